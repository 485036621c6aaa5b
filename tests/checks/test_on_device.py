"""The reference and the comparison, run through CuPy."""

import dataclasses

import numpy as np
import pytest

from nvlibs_test.backends.cupy import CupyBackend
from nvlibs_test.checks import arena
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.checks.memory import tensor_view
from nvlibs_test.core.arrays import bits, convert, module_of, to_host
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import Settings
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv import reference as conv
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem
from tests.support.running import check

DIRECT = {"algos": ("implicit_gemm",)}


@pytest.fixture(autouse=True)
def no_arena(monkeypatch):
    """These problems are small, and would otherwise be judged on the host."""
    monkeypatch.setattr(arena, "MAX_BYTES", 0)


def problem(x=(2, 4, 7, 9), w=(6, 4, 3, 2), dtype=FLOAT, layout="NCHW", **more):
    return ConvProblem.build(Tensor.build(x, dtype, layout), Tensor.build(w, dtype), **more)


PROBLEMS = {
    "flipped": problem(dtype=BFLOAT16, layout="NHWC", flip=True, pad=(2, 0), pad_after=(0, 3)),
    "gapped": problem(dtype=HALF, layout=(400, 90, 12, 1), stride=(2, 3), alpha=-2, beta=0.5),
    "cropped": problem(dtype=DOUBLE, pad=(-1, 4), dilation=(2, 1)),
    "depthwise_1d": problem((3, 5, 11), (10, 1, 4), groups=5),
    "sparse_3d": problem((1, 2, 9, 20, 20), (3, 2, 2, 1, 2), stride=(1, 7, 9)),
}


@pytest.mark.parametrize("tiling", [None, conv.Tiling(64, 8, 128)], ids=["whole", "tiled"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_reference_equals_the_hosts(cupy, name, tiling):
    rng = np.random.default_rng(0)
    for direction in DIRECTIONS:
        p = dataclasses.replace(PROBLEMS[name], direction=direction)
        host = {n: rng.uniform(-1, 1, t.shape).astype(t.dtype) for n, t in p.operands.items()}
        device = {n: cupy.asarray(bits(a)).view(a.dtype) for n, a in host.items()}
        found, wanted = np.full((2, *p.result.shape), np.nan)
        for box, values in conv.convolve(p, device, tiling=tiling):
            assert module_of(values) is cupy
            found[box] = values.get()
        for box, values in conv.convolve(p, host):
            wanted[box] = values
        assert np.abs(found - wanted).max() < 1e-12


def test_bfloat16_converts_as_on_the_host(cupy):
    every = np.arange(1 << 16, dtype=np.uint32) << 16
    wide = convert(cupy.asarray((every >> 16).astype(np.uint16)).view(BFLOAT16), FLOAT)
    assert np.array_equal(to_host(bits(wide)), every)
    # Exact values, ties, and each side of a tie.
    floats = np.concatenate([every + low for low in (0, 0x7FFF, 0x8000, 0x8001)]).view(FLOAT)
    found = to_host(bits(convert(cupy.asarray(floats), BFLOAT16))).view(BFLOAT16)
    with np.errstate(all="ignore"):
        wanted = floats.astype(BFLOAT16)
        assert np.array_equal(found.astype(FLOAT), wanted.astype(FLOAT), equal_nan=True)


@pytest.mark.parametrize("tolerance", ["derived", "upstream"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_both_places_give_the_same_verdict(cupy, name, tolerance):
    for direction in DIRECTIONS:
        p = dataclasses.replace(PROBLEMS[name], direction=direction)
        device, host = (
            check(CupyBackend(), p, reference=place, tolerance=tolerance, **DIRECT)[0]
            for place in ("auto", "cpu")
        )
        assert (device.outcome, host.outcome) == ("passed", "passed"), device.reason
        assert device.distance == pytest.approx(host.distance, abs=1e-12)


class Faulty(CupyBackend):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def run(self, call, algorithm):
        super().run(call, algorithm)
        xp, y = module_of(call.y), call.y
        if self.fault == "stray_write":
            xp.ndarray((1,), y.dtype, y.data + y.nbytes).fill(3)
        elif self.fault == "operand_changed":
            call.w[0, 0, 0, 0] = 3
        else:  # One NaN among many numbers, which a GPU's plain maximum would drop.
            y[1, 2, 3, 4] = np.nan if self.fault == "stray_read" else 100


@pytest.mark.parametrize("fault", ["rounding", "stray_read", "stray_write", "operand_changed"])
def test_both_places_catch_and_describe_a_fault_alike(cupy, fault):
    (device,), (host,) = (
        check(Faulty(fault), problem(), reference=place, **DIRECT) for place in ("auto", "cpu")
    )
    assert (device.outcome, device.check) == ("failed", fault)
    assert (device.reason, device.details) == (host.reason, host.details)


def test_a_pass_copies_no_tensor_to_the_host(cupy, monkeypatch):
    p, copied, get = problem((4, 8, 40, 40), (8, 8, 3, 3)), [], cupy.ndarray.get

    def recorded_get(array, *arguments, **keywords):
        copied.append(array.nbytes)
        return get(array, *arguments, **keywords)

    def largest_copy(reference):
        engine = CheckEngine(Settings("cupy", reference=reference))
        copied.clear()  # Of what the start-up proofs copied.
        assert {row.outcome for row in engine.check(Item(p))} == {"passed"}
        return max(copied)

    monkeypatch.setattr(cupy.ndarray, "get", recorded_get)
    assert largest_copy("auto") <= 1 << 16 < p.y.nbytes <= largest_copy("cpu")  # A guard zone.


def slightly_wrong(a, b):
    return a @ b * (1 if module_of(a) is np else 1 + 1e-9)


def broken(a, b):
    if module_of(a) is not np:
        raise ImportError("libcublas.so.13 is missing")
    return a @ b


@pytest.mark.parametrize(
    ("matmul", "message"), [(slightly_wrong, "away from the host's"), (broken, "libcublas")]
)
def test_a_bad_device_reference_is_refused_at_the_start(cupy, monkeypatch, matmul, message):
    assert CheckEngine(Settings("cupy")).environment["reference"] == "device"
    monkeypatch.setattr(conv, "_matmul", matmul)
    with pytest.raises(BadInput, match=f"{message}.*--nv_reference=cpu"):
        CheckEngine(Settings("cupy"))
    assert CheckEngine(Settings("cupy", reference="cpu")).environment["reference"] == "host"


@pytest.mark.parametrize("dtype", [HALF, BFLOAT16, DOUBLE], ids=str)
def test_cupy_makes_the_views_that_numpy_does(cupy, dtype):
    """Views launch nothing, so CuPy can be given the address of NumPy's array."""
    host = np.zeros(1 << 14, np.uint8)
    memory = cupy.cuda.UnownedMemory(host.ctypes.data, host.size, host, 0)
    device = cupy.ndarray(host.shape, np.uint8, cupy.cuda.MemoryPointer(memory, 0))

    def views(raw):
        xp = module_of(raw)
        a = tensor_view(raw, 256, Tensor.build((2, 3, 4, 5), dtype, (200, 1, 40, 6)))
        windows = xp.lib.stride_tricks.as_strided(bits(a)[1], (3, 2, 2), (a.itemsize, 0, 48))
        return a, a.view(), bits(a).view(dtype), bits(a[..., ::-1, ::-1]), xp.flip(a, 2), windows

    for ours, theirs in zip(views(host), views(device), strict=True):
        assert (ours.shape, ours.strides, ours.dtype, ours.ctypes.data) == (
            theirs.shape, theirs.strides, theirs.dtype, theirs.data.ptr,
        )  # fmt: skip
