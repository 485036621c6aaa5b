"""The `opencl` back end: every tile shape of depthwise.cl is an algorithm."""

import math
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np

from nvlibs_test.backends.adapter import Adapter, AdapterBackend, P
from nvlibs_test.backends.opencl import arguments
from nvlibs_test.backends.opencl.device import Device
from nvlibs_test.backends.opencl.tiles import TARGETS, default_tile, legal_tiles
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import (
    Algorithm,
    Kernel,
    Numerics,
    Requantization,
    Unavailable,
    Unsupported,
)
from nvlibs_test.core.element_types import FLOAT, HALF, INT8, INT32, UINT8
from nvlibs_test.core.errors import near_miss
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

_STORAGE = {FLOAT: "STORE_FLOAT", HALF: "STORE_HALF", INT8: "STORE_BYTE", UINT8: "STORE_BYTE"}
_SUM_BYTES = 4  # A packed weight is a float or an int.
_CLAMPS = ("NO_ACTIVATION", "RELU", "RELU6")  # The epilogue can only clamp.


class OpenclBackend(AdapterBackend):
    """`target` picks the default tile; `device` is part of a device's or a platform's name."""

    alignment = 1
    page_guards = False  # The guards go to the device and back with each array.

    source = files(__package__).joinpath("depthwise.cl").read_text()

    def __init__(self, target: str = "g7x", device: str = "", threads: int = 1) -> None:
        if target not in TARGETS:
            raise Unavailable(f"there is no target {target}; {near_miss(target, TARGETS)}")
        self._target = target
        self._device = Device(device, threads)
        depthwise = _Depthwise(self._device, self.source, target)
        self.adapters = (
            Conv(depthwise),
            FusedConv(depthwise),
            QuantizedConv(depthwise),
        )

    def environment(self) -> dict[str, Any]:
        return {**self._device.environment(), "target": self._target}


class _Depthwise:
    """The kernel that serves all three operations. They differ only in its epilogue."""

    def __init__(self, device: Device, source: str, target: str) -> None:
        self._device, self._source, self._target = device, source, target
        self._kernels: dict[tuple[str, str, int], Any] = {}

    def algorithms(self, conv: ConvProblem, rule: Requantization | None = None) -> list[Algorithm]:
        default = default_tile(conv, self._target)
        return [
            Algorithm(
                tile.name,
                Numerics(deterministic=True, requantization=rule),
                conv.w.size * _SUM_BYTES,
                notes=(f"default for {self._target}",) if tile == default else (),
            )
            for tile in sorted(legal_tiles(conv), key=lambda tile: tile != default)
        ]

    def prepare(
        self, conv: ConvProblem, name: str, epilogue: bytes, multipliers: Array | None = None
    ) -> Callable[[Any, Array | None], None]:
        """Returns a function of a call and its bias, for the tile of that name."""
        device = self._device
        tile = next(tile for tile in legal_tiles(conv) if tile.name == name)
        scales = None if multipliers is None else device.upload(multipliers)
        geometry, columns = arguments.geometry(conv), np.int32(tile.columns)
        images, channels, *rows, width = conv.y.shape
        weights = (channels, conv.w.shape[-1], math.prod(conv.w.shape[2:-1]))
        tiles = (-(-channels // tile.channels), -(-width // tile.columns), images * math.prod(rows))

        # With a geometry of zeros a kernel returns at once.
        idle = (arguments.longs(*[0] * 5), bytes(len(geometry)), epilogue)
        storage = _STORAGE[conv.x.dtype]
        pack = self._kernel("pack", storage, 1, None, None, *idle)
        depthwise = self._kernel("depthwise", storage, tile.channels, *[None] * 5, columns, *idle)

        def run(call: Any, given_bias: Array | None) -> None:
            packed = call.workspace.view(INT32)
            arrays = (call.x, call.w, call.y, packed, given_bias)
            mirrors = [_Mirror(device, array) for array in arrays]
            x, w, y, scratch, bias = (mirror.buffer for mirror in mirrors)
            shared = (arguments.longs(*(mirror.start for mirror in mirrors)), geometry, epilogue)
            device.launch(pack, weights, w, scratch, *shared)
            device.launch(depthwise, tiles, x, scratch, y, bias, scales, columns, *shared)
            for mirror in mirrors:
                mirror.copy_back()

        return run

    def _kernel(self, name: str, storage: str, lanes: int, *idle: object) -> Any:
        """Builds it once, and launches it on `idle`, since PoCL compiles at the first launch."""
        key = (name, storage, lanes)
        if key not in self._kernels:
            kernel = self._device.build(self._source, name, (storage, f"LANES={lanes}"))
            self._device.launch(kernel, (1, 1, 1), *idle)
            self._kernels[key] = kernel
        return self._kernels[key]


class _DepthwiseAdapter(Adapter[P]):
    def __init__(self, depthwise: _Depthwise) -> None:
        self._depthwise = depthwise


class Conv(_DepthwiseAdapter[ConvProblem]):
    problem_type = ConvProblem
    directions = ("fwd", "bwd_data", "bwd_filter")

    def algorithms(self, problem: ConvProblem) -> list[Algorithm]:
        _require_depthwise(problem)
        _require_floats(problem)
        return self._depthwise.algorithms(problem)

    def prepare(self, problem: ConvProblem, algorithm: Algorithm) -> Kernel:
        epilogue = arguments.float_epilogue(problem, "NO_ACTIVATION")
        run = self._depthwise.prepare(problem, algorithm.name, epilogue)
        return lambda call: run(call, None)


class FusedConv(_DepthwiseAdapter[FusedConvProblem]):
    problem_type = FusedConvProblem

    def algorithms(self, problem: FusedConvProblem) -> list[Algorithm]:
        require_known(problem.activation, _CLAMPS)
        _require_depthwise(problem.conv)
        _require_floats(problem.conv)
        return self._depthwise.algorithms(problem.conv)

    def prepare(self, problem: FusedConvProblem, algorithm: Algorithm) -> Kernel:
        epilogue = arguments.float_epilogue(problem.conv, problem.activation)
        run = self._depthwise.prepare(problem.conv, algorithm.name, epilogue)
        return lambda call: run(call, call.bias)


class QuantizedConv(_DepthwiseAdapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem

    def algorithms(self, problem: QuantizedConvProblem) -> list[Algorithm]:
        require_known(problem.activation, _CLAMPS)
        _require_depthwise(problem.conv)
        if not problem.quantization or problem.y.dtype == INT32:
            raise Unsupported("the kernel's integers need `quantization` and an 8-bit output")
        return self._depthwise.algorithms(problem.conv, "two_step_float32")

    def prepare(self, problem: QuantizedConvProblem, algorithm: Algorithm) -> Kernel:
        q = problem.quantization or Quantization()
        epilogue, multipliers = arguments.byte_epilogue(problem, q), arguments.fixed_point_scales(q)
        run = self._depthwise.prepare(problem.conv, algorithm.name, epilogue, multipliers)
        return lambda call: run(call, call.bias)


class _Mirror:
    """The whole allocation around an array, on the device, so that guards and poison go too."""

    def __init__(self, device: Device, array: Array | None) -> None:
        self._device, self.buffer, self.start = device, None, 0
        if array is not None:
            self._whole = array
            while isinstance(self._whole.base, np.ndarray):
                self._whole = self._whole.base
            self.buffer = device.upload(self._whole)
            self.start = (array.ctypes.data - self._whole.ctypes.data) // array.itemsize

    def copy_back(self) -> None:
        if self.buffer is not None:
            self._device.download(self.buffer, self._whole)


def _require_depthwise(conv: ConvProblem) -> None:
    x, w, y = conv.x, conv.w, conv.y
    if conv.direction != "fwd":
        raise Unsupported("the kernel is forward only")
    if w.shape[1] != 1:
        raise Unsupported("the kernel is depthwise: it needs one group for each input channel")
    if len(conv.axes) > 2:
        raise Unsupported("the kernel takes 1 or 2 spatial axes")
    if any(t.layout == "NCHW_VECT_C" or (t.shape[1] > 1 and t.strides[1] != 1) for t in (x, y)):
        raise Unsupported("the kernel needs the channels of x and y side by side, as in NHWC")


def _require_floats(conv: ConvProblem) -> None:
    if not (
        conv.x.dtype == conv.w.dtype == conv.y.dtype in _STORAGE and conv.compute_dtype == FLOAT
    ):
        raise Unsupported("the kernel needs all tensors float or all half, summed in float")
