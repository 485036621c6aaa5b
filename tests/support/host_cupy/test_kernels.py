"""Whole kernels against NumPy: CuPy's own, and a few in which threads cooperate."""

import numpy as np
import pytest

from nvlibs_test.core.arrays import bits
from nvlibs_test.core.element_types import BFLOAT16
from tests.support.host_cupy.probes import launch


def whole_numbers(shape, dtype):
    """Their sums and products are exact in any order."""
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def test_cupy_flushes_subnormal_floats_but_not_doubles_or_halves(cupy):
    for dtype, survives in ((np.float32, False), (np.float64, True), (np.float16, True)):
        tiny = np.array([np.finfo(dtype).smallest_subnormal])
        doubled = (cupy.asarray(tiny) + cupy.asarray(tiny)).get()
        assert doubled.tolist() == (2 * tiny * survives).tolist()


def test_bfloat16_arrays_compute_as_ml_dtypes_does(cupy):
    a, b = np.random.default_rng(0).normal(size=(2, 500)).astype(BFLOAT16)
    found = cupy.asarray(a) * cupy.asarray(b)
    assert np.array_equal(bits(found).get(), bits(a * b))


def test_int8_wraps_through_strided_views(cupy):
    a = np.arange(-120, 120, dtype=np.int8).reshape(4, 6, 10)
    found, wanted = (x[:, ::-2, 1:] * x[::-1, 1::2, :1] for x in (cupy.asarray(a), a))
    assert np.array_equal(found.get(), wanted)


@pytest.mark.parametrize("name", ["sum", "max", "argmax"])
def test_reductions(cupy, name):
    a = whole_numbers((37, 1100), np.float64)  # A row is longer than a block.
    for axis in (None, 0, 1):
        assert np.array_equal(getattr(cupy.asarray(a), name)(axis).get(), getattr(a, name)(axis))


def test_scans(cupy):
    a = whole_numbers(5000, np.int64)
    assert np.array_equal(cupy.cumsum(cupy.asarray(a)).get(), np.cumsum(a))
    assert np.array_equal(cupy.flatnonzero(cupy.asarray(a > 0)).get(), np.flatnonzero(a > 0))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int32])
def test_scattered_adds_all_arrive(cupy, dtype):
    places, values = np.arange(900) % 7, whole_numbers(900, dtype)
    found, wanted = cupy.zeros(7, dtype), np.zeros(7, dtype)
    cupy.add.at(found, cupy.asarray(places), cupy.asarray(values))
    np.add.at(wanted, places, values)
    assert np.array_equal(found.get(), wanted)


def test_integer_atomics(cupy):
    body = """
        atomicMin(a, 5 - t); atomicMax(a + 1, t - 5); atomicOr(a + 2, t); atomicAnd(a + 3, ~t);
        atomicXor(a + 4, t + 1);
        if (atomicCAS(a + 5, 0, 9) == 0) atomicAdd(a + 6, 1);
        atomicAdd(a + 8, atomicExch(a + 7, 1));"""
    found = launch(cupy, body, np.int32([0, 0, 0, -1, 0, 0, 0, 0, 0]))
    assert found.tolist() == [-58, 58, 63, -64, 64, 9, 1, 1, 63]


def test_an_atomic_add_to_global_memory_flushes(cupy):
    assert launch(cupy, "atomicAdd(a, a[1]);", np.float32([0, 1e-40]))[0] == 0


def test_each_thread_of_a_three_dimensional_grid_runs_once(cupy):
    body = """
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + t;
        a[i] += i + 1;"""
    found = launch(cupy, body, np.zeros(24 * 105, np.int32), grid=(2, 3, 4), block=(7, 5, 3))
    assert np.array_equal(found, np.arange(1, 24 * 105 + 1))


def test_a_barrier_orders_shared_memory_and_keeps_local_memory(cupy):
    body = """
        __shared__ int mailbox[64];
        int own[40];
        for (int i = 0; i < 40; i++) own[i] = i * t;
        mailbox[t] = a[t];
        __syncthreads();
        a[t] = own[mailbox[63 - t] % 40];"""
    t = np.arange(64, dtype=np.int32)
    assert np.array_equal(launch(cupy, body, t), t[::-1] % 40 * t)


@pytest.mark.parametrize(
    ("shuffle", "source"),
    [
        ("__shfl_up_sync(~0u, a[t], 3, 16)", lambda t: t - 3 * (t % 16 >= 3)),
        ("__shfl_down_sync(~0u, a[t], 3)", lambda t: t + 3 * (t % 32 < 29)),
        ("__shfl_xor_sync(~0u, a[t], 5)", lambda t: t ^ 5),
        ("__shfl_xor_sync(~0u, __shfl_xor_sync(~0u, a[t], 1), 2)", lambda t: t ^ 3),
        ("__shfl_sync(~0u, a[t], 2, 8)", lambda t: t // 8 * 8 + 2),
    ],
)
def test_shuffles(cupy, shuffle, source):
    t = np.arange(64, dtype=np.int32)
    assert np.array_equal(launch(cupy, f"a[t] = {shuffle};", t), source(t))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_matrix_products(cupy, dtype):
    shapes = [((3, 4), (4, 5)), ((2, 3, 4), (2, 4, 5)), ((2, 1, 3, 4), (6, 4, 5))]
    for a, b in ([whole_numbers(shape, dtype) for shape in pair] for pair in shapes):
        on_device = cupy.asarray(a), cupy.asarray(b)
        assert np.array_equal((on_device[0] @ on_device[1]).get(), a @ b)
        assert np.array_equal((on_device[1].mT @ on_device[0].mT).get(), b.mT @ a.mT)


def test_a_fourier_transform_keeps_single_precision(cupy):
    impulse = np.float32([[0, 1, 0, 0]])
    spectrum = cupy.fft.rfftn(cupy.asarray(impulse), axes=(1,))
    assert (spectrum.dtype, spectrum.get().tolist()) == (np.complex64, [[1, -1j, -1]])
    restored = cupy.fft.irfftn(spectrum, (4,), (1,))
    assert (restored.dtype, restored.get().tolist()) == (np.float32, impulse.tolist())
