"""Offsets, filter strides, and the alignment that a back end declares."""

import numpy as np
import pytest

import nvlibs_test
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.lower import lower
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.backends.own.arrays import _surroundings
from nvlibs_test.backends.registry import as_backend
from nvlibs_test.cases.loader import load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.settings import Settings
from nvlibs_test.fitted.fitting import Fitter
from nvlibs_test.fitted.layer import Layer
from nvlibs_test.fitted.offsets import offset_items
from nvlibs_test.search.candidates import steps, traits
from tests.support.running import check


def items(text):
    return load_text(text, "views.textproto", "views").items


def conv(x="", w="", y="", more="all_algos: CONVOLUTION_FWD"):
    return (
        f"convolution_test {{ reference {{ input {{ dimension: [2, 4, 5] {x} }}"
        f" filter {{ dimension: [4, 4, 1] {w} }} output {{ {y} }} {more} }} }}"
    )


def pooling(how):
    return (
        "pooling_test { reference { input { dimension: [2, 4, 6] offset: 1 } output { offset: 3 }"
        f" pooling {{ mode: POOLING_MAX {how} }} direction: POOLING_BWD }} }}"
    )


MOVED = ("offset: 1", "offset: 66 stride: [1, 5, 1]", "offset: 3")
ADDRESSES = {
    conv(*MOVED): {"x": 4, "w": 8, "y": 12},
    conv(*MOVED, "bias: true"): {"x": 4, "w": 8, "y": 12},
    conv(*MOVED, "all_algos: CONVOLUTION_BWD_BIAS"): {"y": 12},
    conv("data_type: DATA_INT8 offset: 1", *MOVED[1:]): {"x": 1, "w": 66, "y": 3},
    conv("data_type: DATA_INT8x4 offset: 4", "", "offset: 8"): {"x": 4, "y": 8},
    pooling("window: 2"): {"x": 4, "dx": 4, "y": 12},
    pooling("output_size: 4"): {"x": 4, "dx": 4, "y": 12},
}


class Recording(NumpyBackend):
    def run(self, call, algorithm):
        arrays = {name: getattr(call, name) for name in call.problem.tensors}
        self.addresses = {name: array.ctypes.data % 256 for name, array in arrays.items()}
        super().run(call, algorithm)


@pytest.mark.parametrize("text", ADDRESSES, ids=range(len(ADDRESSES)))
def test_every_operation_gets_its_offsets_and_writes_them_back(text):
    (item,), backend = items(text), Recording()
    assert {row.outcome for row in check(backend, item)} == {"passed"}
    assert backend.addresses.items() >= ADDRESSES[text].items()
    assert items(case_text(item))[0].problem == item.problem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (conv(y="offset: -1"), "the output's offset must not be negative"),
        (conv("data_type: DATA_INT8x4 offset: 2"), "a multiple of 4, but the input's is 2"),
        (conv(w="stride: [1, 1, 1]"), "the filter's strides .* overlap"),
        (conv(w="stride: [4, 1, 1] format: TENSOR_NHWC"), "both a format and strides"),
    ],
)
def test_a_bad_view_is_refused_with_its_line(text, message):
    with pytest.raises(BadInput, match=f"views.textproto:1: .*{message}"):
        items(text)


def pointwise(x, w):
    return np.einsum("ncw,kc->nkw", x, w[:, :, 0])


@pytest.mark.parametrize(
    ("alignment", "offset", "taken"),
    [(256, 64, True), (256, 32, False), (16, 4, True), (16, 6, False), (1, 1, True)],
)
def test_a_kernel_gets_only_the_alignment_that_it_declares(alignment, offset, taken):
    (item,), backend = items(conv(w=f"offset: {offset}")), NumpyBackend()
    backend.alignment = alignment
    declared = nvlibs_test.kernel(ranks=[1], alignment=alignment)(pointwise)
    of_class, of_function = check(backend, item)[0], check(declared, item)[0]
    assert {of_class.outcome, of_function.outcome} == {"passed" if taken else "unsupported"}
    assert taken or (of_function.outside and f"it needs {alignment}" in of_class.reason)


@pytest.mark.parametrize("name", ["x", "w", "y"])
@pytest.mark.parametrize("how", ["", "mode: CROSS_CORRELATION pad: 1", "mode: CROSS_CORRELATION"])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_row_says_if_the_kernel_never_met_an_offset(name, how, in_place):
    more = f"convolution {{ {how} }} all_algos: CONVOLUTION_FWD"
    (item,) = items(conv(**{name: "offset: 1"}, more=more).replace("[4, 4, 1]", "[4, 4, 2]"))
    met = set()

    def run(x, w, out):
        met.update(n for n, array in zip("xwy", (x, w, out)) if array.ctypes.data % 16)
        out[...] = pointwise(x[..., :-1], w) + pointwise(x[..., 1:], w[..., 1:])
        return out

    def returning(x, w):
        return run(x, w, np.empty((2, 4, x.shape[2] - 1), x.dtype))

    (row,) = check(nvlibs_test.kernel(ranks=[1], alignment=1)(run if in_place else returning), item)
    assert row.outcome == "passed"
    assert met == (set() if "offset" in row.emulated else {name})


def test_so_does_one_whose_library_copies_the_operand():
    (item,) = items(conv(x="offset: 1"))
    lowered, algorithm = lower(item.problem, Dialect()), Algorithm("default")
    assert [lowered.label(algorithm, [name]).emulated for name in "xw"] == [("offset",), ()]


def test_a_strided_filter_goes_only_to_those_who_ask():
    (row,) = check(lambda call: None, items(conv(w="stride: [1, 4, 1]"))[0])
    assert (row.outcome, row.reason) == ("unsupported", "the back end does not take filter_strides")


@pytest.mark.parametrize("alignment", [0, 24, 512, 16.0])
def test_a_bad_alignment_stops_the_run(alignment):
    with pytest.raises(ValueError, match="a power of two from 1 to 256"):
        nvlibs_test.kernel(alignment=alignment)
    backend = NumpyBackend()
    backend.alignment = alignment
    with pytest.raises(BadInput, match="a power of two from 1 to 256"):
        CheckEngine(Settings(), backend)


@pytest.mark.parametrize(("alignment", "offsets"), [(256, []), (16, [(4, 0, 0), (0, 4, 0)])])
def test_fitted_has_the_least_offset_that_a_kernel_takes(alignment, offsets):
    backend = as_backend(nvlibs_test.kernel(ranks=[1], alignment=alignment)(pointwise), {}, 0)
    fitter = Fitter(backend.accepts, lambda problem: not backend.outside(problem))
    layer = Layer(2, 4, 4, (5,), (1,), (1,), (1,), (0,), (0,))
    problems = [item.problem for item in offset_items([layer] * 2, "fwd", fitter.takes)]
    assert [(p.x.offset, p.w.offset, p.y.offset) for p in problems] == offsets


def test_shrinking_can_drop_each_offset_and_the_filters_strides():
    (item,) = items(conv(*MOVED))
    assert traits(item) >= {"offset", "filter offset", "output offset", "filter layout strided"}
    simpler = [step.problem for step in steps(item)]
    found = {(p.x.offset, p.w.offset, p.y.offset, p.w.layout) for p in simpler}
    assert found >= {(0, 66, 3, "strided"), (1, 0, 3, "strided"), (1, 66, 0, "strided")}
    assert (1, 66, 3, "NCHW") in found


def test_a_copy_of_an_arrays_surroundings_keeps_its_offset():
    class Copying(NumpyBackend):
        def run(self, call, algorithm):
            memory, offset = _surroundings(call.x)
            assert (offset % 256, memory.ctypes.data + offset) == (4, call.x.ctypes.data)
            super().run(call, algorithm)

    assert {row.outcome for row in check(Copying(), items(conv(*MOVED))[0])} == {"passed"}
