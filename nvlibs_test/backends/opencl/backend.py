"""The `opencl` back end: every tile shape of depthwise.cl is an algorithm."""

import math
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np

from nvlibs_test.backends.opencl import arguments
from nvlibs_test.backends.opencl.device import Device
from nvlibs_test.backends.opencl.tiles import TARGETS, default_tile, legal_tiles
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Backend, Kernel, Numerics, Unavailable, Unsupported
from nvlibs_test.core.element_types import FLOAT, HALF, INT8, INT32, UINT8
from nvlibs_test.core.errors import near_miss
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem

_Problem: TypeAlias = ConvProblem | ConvWithEpilogue

_STORAGE = {FLOAT: "STORE_FLOAT", HALF: "STORE_HALF", INT8: "STORE_BYTE", UINT8: "STORE_BYTE"}
_SUM_BYTES = 4  # A packed weight is a float or an int.


class OpenclBackend(Backend):
    """`target` picks the default tile; `device` is part of a device's or a platform's name."""

    operations = ("conv", "fused_conv", "quantized_conv")
    source = files(__package__).joinpath("depthwise.cl").read_text()

    def __init__(self, target: str = "g7x", device: str = "", threads: int = 1) -> None:
        if target not in TARGETS:
            raise Unavailable(f"there is no target {target}; {near_miss(target, TARGETS)}")
        self._target = target
        self._device = Device(device, threads)
        self._kernels: dict[tuple[str, str, int], Any] = {}

    def environment(self) -> dict[str, Any]:
        return {**self._device.environment(), "target": self._target}

    def algorithms(self, problem: _Problem) -> list[Algorithm]:
        conv = _accepted(problem)
        default = default_tile(conv, self._target)
        quantized = isinstance(problem, QuantizedConvProblem)
        return [
            Algorithm(
                tile.name,
                Numerics(
                    deterministic=True, requantization="two_step_float32" if quantized else None
                ),
                conv.w.size * _SUM_BYTES,
                notes=(f"default for {self._target}",) if tile == default else (),
            )
            for tile in sorted(legal_tiles(conv), key=lambda tile: tile != default)
        ]

    def prepare(self, problem: _Problem, algorithm: Algorithm) -> Kernel:
        conv, device = _accepted(problem), self._device
        tile = next(tile for tile in legal_tiles(conv) if tile.name == algorithm.name)
        if isinstance(problem, QuantizedConvProblem) and (q := problem.quantization):
            epilogue = arguments.byte_epilogue(problem, q)
            scales = device.upload(arguments.fixed_point_scales(q))
        else:
            activation = "NO_ACTIVATION" if isinstance(problem, ConvProblem) else problem.activation
            epilogue, scales = arguments.float_epilogue(conv, activation), None
        geometry, columns = arguments.geometry(conv), np.int32(tile.columns)
        images, channels, *rows, width = conv.y.shape
        weights = (channels, conv.w.shape[-1], math.prod(conv.w.shape[2:-1]))
        tiles = (-(-channels // tile.channels), -(-width // tile.columns), images * math.prod(rows))

        # With a geometry of zeros a kernel returns at once.
        idle = (arguments.longs(*[0] * 5), bytes(len(geometry)), epilogue)
        storage = _STORAGE[conv.x.dtype]
        pack = self._kernel("pack", storage, 1, None, None, *idle)
        depthwise = self._kernel("depthwise", storage, tile.channels, *[None] * 5, columns, *idle)

        def run(call: Any) -> None:
            packed = call.workspace.view(INT32)
            arrays = (call.x, call.w, call.y, packed, getattr(call, "bias", None))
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
            kernel = self._device.build(self.source, name, (storage, f"LANES={lanes}"))
            self._device.launch(kernel, (1, 1, 1), *idle)
            self._kernels[key] = kernel
        return self._kernels[key]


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


def _accepted(problem: _Problem) -> ConvProblem:
    """The problem's convolution, or Unsupported."""
    conv = problem if isinstance(problem, ConvProblem) else problem.conv
    x, w, y = conv.x, conv.w, conv.y
    if conv.direction != "fwd":
        raise Unsupported("the kernel is forward only")
    if w.shape[1] != 1:
        raise Unsupported("the kernel is depthwise: it needs one group for each input channel")
    if len(conv.axes) > 2:
        raise Unsupported("the kernel takes 1 or 2 spatial axes")
    if any(t.layout == "NCHW_VECT_C" or (t.shape[1] > 1 and t.strides[1] != 1) for t in (x, y)):
        raise Unsupported("the kernel needs the channels of x and y side by side, as in NHWC")
    if isinstance(problem, QuantizedConvProblem):
        if not problem.quantization or y.dtype == INT32:
            raise Unsupported("the kernel's integers need `quantization` and an 8-bit output")
    elif not (x.dtype == w.dtype == y.dtype in _STORAGE and conv.compute_dtype == FLOAT):
        raise Unsupported("the kernel needs all tensors float or all half, summed in float")
    return conv
