import numpy as np
import pytest

from nvlibs_test.backends.cupy import CupyBackend
from nvlibs_test.checks import arena, call_buffers, device_proof
from nvlibs_test.checks.memory import CudaMemory
from nvlibs_test.core.arrays import bits, module_of, to_host
from nvlibs_test.core.backend import Unavailable
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF, UINT8
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.numerics import large_data
from nvlibs_test.numerics.counter_generator import splitmix64
from nvlibs_test.numerics.data import Integers, Lattice, Negated, SmallIntegers, Uniform
from nvlibs_test.numerics.large_data import fill_by_index
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from tests.support.running import check
from tools.benchmarks import device_traffic

SHAPE = (3, 5, 31, 33)
DRAWS = [
    (Uniform(-1, 1), FLOAT),
    (Uniform(-1, 1), HALF),
    (Uniform(0.3, 7), BFLOAT16),
    (Uniform(-2, 1), DOUBLE),
    (Uniform(0.1, 0.1), HALF),
    (SmallIntegers(4), BFLOAT16),
    (SmallIntegers(1, 0.25, keeps_ends=True), HALF),
    (Negated(Integers(0, 255, zero=100, density=0.5)), UINT8),
    (Lattice(Integers(1, 4), (2, 3)), FLOAT),
]


def drawn(distribution, dtype, xp=np, key="key"):
    fill_by_index(array := xp.empty(SHAPE, dtype), distribution, key)
    return to_host(bits(array)).view(dtype)


def test_the_generator_is_splitmix64():
    """These are the first outputs of Vigna's reference code for this seed."""
    assert splitmix64(np, 1234567, 0, 2).tolist() == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize(("distribution", "dtype"), DRAWS, ids=str)
def test_a_device_draws_the_hosts_bits_however_they_are_cut(cupy, monkeypatch, distribution, dtype):
    monkeypatch.setattr(large_data, "_HOST_CHUNK", 101)
    assert drawn(distribution, dtype, cupy).tobytes() == drawn(distribution, dtype).tobytes()


@pytest.mark.parametrize(
    "distribution", [Uniform(-1, 3), SmallIntegers(4, 0.5), Integers(-3, 9, density=0.75)], ids=str
)
def test_the_data_is_as_the_bounds_take_it_to_be(distribution):
    values, others = (drawn(distribution, DOUBLE, key=key).ravel() for key in "xw")
    assert np.sqrt(np.mean(values**2)) == pytest.approx(distribution.rms, rel=0.03)
    assert values.mean() == pytest.approx(getattr(distribution, "mean", 0), abs=0.1)
    assert abs(np.corrcoef([values[1:], values[:-1], others[1:]])[0, 1:]).max() < 0.04


def test_a_device_that_draws_other_bits_is_refused(cupy, monkeypatch):
    store = large_data._store

    def skewed(target, values):
        store(target, values if module_of(values) is np else -values)

    monkeypatch.setattr(large_data, "_store", skewed)
    with pytest.raises(Unavailable, match="draws other float32 data than the host"):
        device_proof._prove_draws(Uniform(-1, 1), 4, FLOAT, CudaMemory(0))


def test_a_large_fused_case_passes_with_the_data_of_either_place(cupy, monkeypatch):
    monkeypatch.setattr(large_data, "MAX_STREAMED_ELEMENTS", 0)
    monkeypatch.setattr(arena, "MAX_BYTES", 0)
    x, w = Tensor.build((2, 8, 9, 9), FLOAT).at_offset(1), Tensor.build((2, 8, 1, 1), FLOAT)
    problem = FusedConvProblem.build(ConvProblem.build(x, w), activation="RELU")
    (device,), (host,) = (
        check(CupyBackend(), problem, reference=place, algos=("implicit_gemm",))
        for place in ("auto", "cpu")
    )
    assert (device.outcome, host.outcome) == ("passed", "passed"), device.reason
    assert device.distance == pytest.approx(host.distance, abs=1e-12)


@pytest.mark.needs("cupy")
def test_a_large_item_moves_as_many_bytes_at_any_size(cupy_on_host, monkeypatch):
    monkeypatch.setattr(large_data, "MAX_STREAMED_ELEMENTS", 0)
    monkeypatch.setattr(arena, "MAX_BYTES", 0)
    assert device_traffic.bytes_moved(2, 16) == device_traffic.bytes_moved(20, 16)
    # The count does see data that is drawn on the host.
    monkeypatch.setattr(call_buffers, "is_large", lambda problem: False)
    assert device_traffic.bytes_moved(2, 16) < device_traffic.bytes_moved(20, 16)
