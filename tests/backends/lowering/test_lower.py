"""Restating a problem in a library's dialect changes no result. The library here is `numpy`."""

import dataclasses

import numpy as np
import pytest

from nvlibs_test.backends.adapter import Adapter, AdapterBackend
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.lower import lower
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.arrays import module_of
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.emulation import zeros
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.layout_copy.call import LayoutCopyCall
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem
from tests.support.operation_problems import OPERATIONS, random_items
from tests.support.running import check, items
from tools import random_problems as problems

NCHW, NHWC = dict.fromkeys("xwy", "NCHW"), dict.fromkeys("xwy", "NHWC")
DIALECTS = {
    "any": Dialect("any", ("VALID", "SAME", "SAME_LOWER"), NCHW | {"x": "NHWC"}, relu6=False),
    "non_negative": Dialect("non_negative", ("VALID",), NHWC | {"x": "NCHW"}, adaptive=False),
    "symmetric": Dialect("symmetric", (), NCHW, one_axis=False),
    "none": Dialect("none", ("VALID", "SAME"), NHWC, one_axis=False),
    "own strides": Dialect("none", epilogue=False, pool_padding="always"),
    "in place, own strides": Dialect("none", in_place=True, pool_padding="always"),
    "in place": Dialect(
        "symmetric", (), NHWC, one_axis=False, in_place=True, epilogue=False, pool_padding="always"
    ),
    "as cuDNN": Dialect(
        "symmetric", None, in_place=True, flip=True, alpha_beta=True, pool_padding="where_exact"
    ),
}
SHAPES = "input { dimension: [1, 2, 8, 8] } filter { dimension: [3, 2, 3, 3] }"


class StrictAdapter(Adapter):
    """One of `numpy`'s adapters, which fails on whatever the dialect cannot state."""

    def __init__(self, inner, dialect):
        self._inner, self._dialect = inner, dialect
        self.problem_type, self.directions = inner.problem_type, inner.directions
        self.extensions = inner.extensions

    def dialect(self, problem):
        return self._dialect

    def algorithms(self, problem):
        core, dialect = getattr(problem, "conv", problem), self._dialect
        assert dialect.one_axis or len(core.x.shape) > 3
        assert dialect.flip or not getattr(core, "flip", False)
        assert dialect.alpha_beta or (getattr(core, "alpha", 1), getattr(core, "beta", 0)) == (1, 0)
        for more, step in zip(getattr(core, "output_padding", ()), getattr(core, "stride", ())):
            assert more >= 0 and (dialect.wide_output_padding or more < step)
        assert dialect.epilogue or problem.operation != "fused_conv"
        assert dialect.relu6 or getattr(problem, "activation", None) != "RELU6"
        assert dialect.adaptive or not getattr(problem, "sliding", None)
        assert dialect.pool_padding == "never" or not getattr(problem, "ceil_mode", False)
        if getattr(core, "padding", None) == "EXPLICIT":
            pads = core.pad_before + core.pad_after
            assert {
                "any": True,
                "non_negative": min(pads) >= 0,
                "symmetric": min(pads) >= 0 and core.pad_before == core.pad_after,
                "none": not any(pads),
            }[dialect.pads]
        elif hasattr(core, "padding"):
            assert core.padding in dialect.paddings
        for name, tensor in problem.tensors.items():
            assert tensor.layout == dialect.layouts.get(name, tensor.layout)
        return self._inner.algorithms(problem)[:1]

    def prepare(self, problem, algorithm):
        kernel = self._inner.prepare(problem, algorithm)

        def run(call):
            assert call.problem == problem
            for name, tensor in problem.operands.items():
                if self._dialect.in_place:
                    array = getattr(call, name)
                    assert (
                        tuple(step // array.itemsize for step in array.strides)
                        == tensor.stored.strides
                    )
            own = zeros(module_of(call.x), problem.result)
            with np.errstate(all="ignore"):
                if self._dialect.in_place:
                    return kernel(call)
                kernel(dataclasses.replace(call, **{problem.result_name: own}))
            return own

        return run


class Strict(AdapterBackend):
    def __init__(self, dialect, array_module="numpy"):
        self.array_module = array_module
        self.adapters = [StrictAdapter(inner, dialect) for inner in NumpyBackend.adapters]


def assert_results_are_kept(backend, operation, count, least):
    if operation == "conv":
        some = problems.random_items(3, count)
    else:
        some = random_items(operation, 3, count)
    rows = [row for item in some for row in check(backend, item, reference="cpu")]
    assert [row for row in rows if row.outcome not in ("passed", "unsupported")] == []
    assert sum(row.outcome == "passed" for row in rows) >= least


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("operation", ["conv", *OPERATIONS])
def test_any_problem_keeps_its_result(dialect, operation):
    assert_results_are_kept(Strict(DIALECTS[dialect]), operation, 50, least=8)


@pytest.mark.needs("cupy")
@pytest.mark.parametrize("in_place", [False, True])
def test_it_works_on_cupy_arrays(cupy_on_host, in_place):
    dialect = dataclasses.replace(DIALECTS["in place"], in_place=in_place)
    config = (
        "input { dimension: [2, 2, 7] } filter { dimension: [3, 2, 3] } beta: 1"
        " convolution { pad: -1 pad_after: 2 }"
    )
    for item in items(config):
        (row,) = check(Strict(dialect, "cupy"), item, reference="cpu")
        assert row.outcome == "passed", row.reason
        assert row.emulated == ("flip", "alpha_beta", "pads", "layout", "rank")


def test_a_kernel_in_place_keeps_its_guards_until_something_is_copied():
    (item, *_) = items(f"{SHAPES} convolution {{ padding: SAME mode: CROSS_CORRELATION }}")
    direct = lower(item.problem, Dialect("symmetric", (), NCHW, in_place=True))
    assert (direct.emulated, direct.guarded) == (("padding_mode",), True)
    copied = lower(item.problem, Dialect("symmetric", (), NHWC, in_place=True))
    assert (copied.emulated, copied.guarded) == (("padding_mode", "layout"), False)


def test_an_operation_with_no_steps_of_its_own_gets_its_layouts():
    x = Tensor.build((2, 3, 4), FLOAT)
    problem = LayoutCopyProblem(x, x)
    lowered = lower(problem, Dialect("none", (), NHWC, one_axis=False))
    assert (lowered.problem.x, lowered.emulated) == (
        Tensor.build(x.shape, FLOAT, "NHWC"),
        ("layout",),
    )

    def double(call):
        assert call.x.strides == (48, 4, 12)
        return 2 * call.x

    values = np.arange(24, dtype=FLOAT).reshape(x.shape)
    call = LayoutCopyCall(problem, values, np.zeros_like(values), None)
    lowered.wrap(double, np)(call)
    assert np.array_equal(call.y, 2 * values)


@pytest.mark.parametrize(
    ("dialect", "config", "emulated"),
    [
        ("symmetric", "convolution { pad: [1, 1] mode: CROSS_CORRELATION }", ()),
        ("symmetric", "convolution { padding: SAME mode: CROSS_CORRELATION }", ("padding_mode",)),
        (
            "symmetric",
            "convolution { pad: [1, 1] pad_after: [1, 0] } beta: 1",
            ("flip", "alpha_beta", "pads"),
        ),
        ("none", "convolution { pad: [1, 1] mode: CROSS_CORRELATION }", ("layout",)),
        ("none", "convolution { pad: [2, 2] mode: CROSS_CORRELATION }", ("pads", "layout")),
    ],
)
def test_the_row_names_what_was_emulated(dialect, config, emulated):
    (row,) = check(Strict(DIALECTS[dialect]), items(f"{SHAPES} {config}")[0])
    assert (row.outcome, row.emulated, row.guards) == ("passed", emulated, False)


@pytest.mark.parametrize("shape", [(1, 3, 5, 6), (108,)])
def test_a_wrong_shape_fails_with_both_shapes(shape):
    backend = Strict(DIALECTS["symmetric"])
    backend.adapters[0].prepare = lambda problem, algorithm: lambda call: np.zeros(shape, FLOAT)
    (row,) = check(backend, items(SHAPES)[0])
    assert (row.outcome, row.check) == ("failed", "shape")
    assert f"shape {'x'.join(map(str, shape))}, but should have 1x3x6x6" in row.reason
