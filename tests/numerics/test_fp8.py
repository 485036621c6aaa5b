"""FP8: its conversions, the rule for its results, and the back ends that take it."""

import numpy as np
import pytest

import nvlibs_test
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.checks import device_proof
from nvlibs_test.checks.memory import CudaMemory
from nvlibs_test.core import fp8
from nvlibs_test.core.arrays import bits, convert, to_host
from nvlibs_test.core.element_types import DOUBLE, E4M3, E5M2, ELEMENT_TYPES, FLOAT
from nvlibs_test.core.errors import BadInput
from nvlibs_test.numerics.data import Uniform
from nvlibs_test.numerics.fp8 import unrounded
from nvlibs_test.ops.conv.definition import definition
from tests.support.fp8_cases import fp8_items
from tests.support.running import check, items

each_type = pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
SMALL = "input { dimension: [2, 5, 4, 6] data_type: DATA_FP8_E4M3 } filter { dimension: [3,5,3,3] }"
NAN, INF = np.nan, np.inf


def awkward_floats():
    """Every half, which includes each FP8 value and each tie, and the floats on either side."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(FLOAT)
    finite = halves[np.isfinite(halves)]
    beside = [np.nextafter(finite, FLOAT.type(end)) for end in (INF, -INF)]
    return np.concatenate([finite, *beside, np.array([1e30, INF, -INF, NAN], FLOAT)])


@each_type
def test_our_encoding_is_that_of_ml_dtypes(dtype):
    floats = awkward_floats()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(fp8.encode(np, floats, dtype), bits(floats.astype(dtype)))


@each_type
def test_conversion_on_a_device(dtype, cupy):
    floats = awkward_floats()[::97]
    stored = convert(cupy.asarray(floats), dtype)
    np.testing.assert_array_equal(bits(to_host(stored[::2])), bits(floats.astype(dtype))[::2])
    np.testing.assert_array_equal(
        convert(stored, DOUBLE).get(), floats.astype(dtype).astype(DOUBLE)
    )


def test_a_device_draws_the_same_data_for_a_large_case(cupy):
    device_proof._prove_draws(Uniform(-1, 1), 4, E4M3, CudaMemory(0))  # Raises where they differ.


@each_type
def test_poison_and_guards_are_nan(dtype):
    assert np.isnan(fp8.values(dtype)[[ELEMENT_TYPES[dtype].poison, 0xFF]]).all()


@each_type
def test_the_nearest_value_is_right_and_its_neighbours_are_not(dtype):
    rng = np.random.default_rng(0)
    expected = rng.choice([-1, 1], 5000) * 2 ** rng.uniform(-8, 8.5, 5000)
    nearest = expected.astype(dtype)
    assert (unrounded(nearest.astype(DOUBLE), expected, dtype) == expected).all()
    for step in (1, 255):
        neighbour = (bits(nearest) + np.uint8(step)).view(dtype).astype(DOUBLE)
        assert (unrounded(neighbour, expected, dtype) != expected).all()


@pytest.mark.parametrize(
    ("dtype", "expected", "right", "wrong"),
    [
        (E4M3, 1000, [448, NAN], [416, -448, 0]),
        (E4M3, -465, [-448, NAN], [448]),
        (E4M3, 463, [448], [NAN]),
        (E5M2, 70000, [57344, INF], [49152, -INF, NAN]),
        (E5M2, 61000, [57344], [INF]),
    ],
)
def test_the_overflow_rule(dtype, expected, right, wrong):
    found = np.array(right + wrong, DOUBLE)
    is_right = unrounded(found, np.full(len(found), expected, DOUBLE), dtype) == expected
    assert is_right.tolist() == [True] * len(right) + [False] * len(wrong)


def test_both_passes_are_conclusive():
    rows = [row for item in fp8_items()[::5] for row in check(NumpyBackend(), item)]
    assert {(row.outcome, row.rounding, row.exact) for row in rows} == {("passed",) * 3}


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", ["E4M3", "E5M2"])
def test_torch_in_float64_with_its_own_fp8_conversions_passes(name):
    import torch

    class Oracle(nvlibs_test.Backend):
        extensions = ("fp8",)

        def run(self, call, algorithm):
            kind = getattr(torch, call.x.dtype.name)
            x, w = (torch.from_numpy(bits(a)).view(kind).double() for a in (call.x, call.w))
            y = torch.nn.functional.conv2d(x, w.flip(2, 3))
            bits(call.y)[...] = y.to(kind).view(torch.uint8).numpy()

    assert [row.outcome for row in check(Oracle(), items(SMALL.replace("E4M3", name))[0])] == [
        "passed"
    ]


class Writes(nvlibs_test.Backend):
    extensions = ("fp8",)

    def __init__(self, change):
        self._change = change

    def run(self, call, algorithm):
        call.y[:1] = self._change(definition(call.problem, vars(call)))[:1]


@pytest.mark.parametrize("name", ["E4M3", "E5M2"])
def test_an_unwritten_result_fails(name):
    (row,) = check(Writes(lambda y: y), items(SMALL.replace("E4M3", name))[0])
    assert (row.outcome, row.check) == ("failed", "unwritten")


def test_results_that_all_round_to_zero_prove_nothing_under_a_tolerance():
    (item,) = items(f"{SMALL} all_algos: CONVOLUTION_FWD one_minus_alpha: 0.99999 tolerance: 0")
    assert {row.outcome for row in check(NumpyBackend(), item)} == {"unsupported"}


def test_results_that_mostly_underflow_are_not_a_rounding_bias():
    large = SMALL.replace("[2, 5, 4, 6]", "[2, 5, 20, 20]")
    (item,) = items(f"{large} all_algos: CONVOLUTION_FWD one_minus_alpha: {1 - 2**-12}")
    assert {row.outcome for row in check(NumpyBackend(), item)} == {"passed"}


def test_only_a_back_end_that_asks_is_offered_it():
    (row,) = check(nvlibs_test.Backend(), items(SMALL)[0])
    assert (row.outcome, row.reason) == ("unsupported", "the back end does not take fp8")
    with pytest.raises(ValueError, match="dtypes cannot have FP8"):
        nvlibs_test.Accepts(dtypes=[E4M3.type])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("convolution { compute_mode: DATA_FP8_E5M2 }", "compute_mode cannot be an FP8 type"),
        ("all_algos: CONVOLUTION_BWD_BIAS", "cannot be FP8; state a wider output"),
        ("} values_upper_bound: 449 test {", "449 is not finite in float8_e4m3fn"),
        (
            "} } pooling_test { reference { pooling { window: 2 }"
            " input { dimension: [1, 1, 4] data_type: DATA_FP8_E5M2 }",
            "FP8 is for convolutions only",
        ),
    ],
)
def test_what_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        items(f"{SMALL} {text}")
