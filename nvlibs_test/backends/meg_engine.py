"""MegEngine on the CPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import megengine as mge
import numpy as np
from megengine import functional
from megengine.autodiff import GradManager
from megengine.core.tensor import dtype as types

from nvlibs_test.backends import emulation
from nvlibs_test.backends.lowering import (
    Dialect,
    LoweringBackend,
    Problem,
    Program,
    core_of,
    needs_ceil_mode,
)
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, KernelError, Numerics, Unsupported
from nvlibs_test.core.element_types import FLOAT, HALF, INT8
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

_MODES = {"avg_include_pad": "average", "avg_exclude_pad": "average_count_exclude_padding"}
_ACTIVATIONS = {"NO_ACTIVATION": "identity", "RELU": "relu"}


class MegEngineBackend(LoweringBackend):
    """The kernel that MegEngine's heuristic picks, in eager mode."""

    operations = ("conv", "fused_conv", "quantized_conv", "pool", "adaptive_pool")

    def __init__(self, threads: int = 1) -> None:
        mge.set_default_device("cpu0" if threads == 1 else f"multithread{threads}:0")
        mge.config.async_level = 0  # So that an error is raised by the call that caused it.
        self._threads = threads

    def environment(self) -> dict[str, Any]:
        return {"version": mge.__version__, "device": "cpu", "threads": self._threads}

    def dialect(self, problem: Problem) -> Dialect:
        return Dialect("symmetric", (), dict.fromkeys("xwy", "NCHW"), one_axis=False)

    def offers(self, problem: Problem) -> Sequence[Algorithm]:
        core = core_of(problem)
        if len(core.x.shape) == 5 and problem.operation != "conv":
            raise Unsupported("of MegEngine's operators only plain convolution is 3-D")
        if isinstance(problem, ConvWithEpilogue) and problem.activation not in _ACTIVATIONS:
            raise Unsupported(f"MegEngine's ConvBias has no {problem.activation}")
        if isinstance(problem, QuantizedConvProblem):
            _quantized_types(problem)
        elif core.x.dtype not in (FLOAT, HALF):
            raise Unsupported(f"MegEngine has no {core.x.dtype}")
        elif isinstance(core, ConvProblem):
            emulation.require_one_type(core)
            if core.x.dtype == HALF and len(core.x.shape) == 5:
                raise Unsupported("MegEngine's 3-D convolution cannot sum float16 in float32")
        elif isinstance(core, AdaptivePoolProblem):
            # Its rule has no answer for more outputs than inputs: the library must refuse those.
            grows = any(o > i for i, o in zip(core.x.shape[2:], core.output_size))
            if core.sliding is None and not grows:
                raise Unsupported("MegEngine's adaptive pooling follows FIXED_WINDOW")
        elif max(core.dilation) > 1 or needs_ceil_mode(core):
            raise Unsupported("MegEngine's pooling has no dilation and no ceil mode")
        return [Algorithm("default", Numerics(deterministic=True))]

    def compile(self, problem: Problem, algorithm: Algorithm) -> Program:
        def run(operands: Mapping[str, Array]) -> Array:
            try:
                return _run(problem, operands)
            except RuntimeError as error:  # The library wraps its message, and appends a backtrace.
                message = " ".join(str(error.__cause__ or error).partition("backtrace:")[0].split())
                refused = isinstance(problem, AdaptivePoolProblem) and problem.sliding is None
                raise (Unsupported if refused else KernelError)(message) from error

        return run


def _run(problem: Problem, operands: Mapping[str, Array]) -> Array:
    arrays, name = dict(operands), problem.result_name.removeprefix("d")
    if problem.direction != "fwd":  # A convolution's gradient does not depend on its values.
        arrays.setdefault(name, np.zeros(problem.result.shape, problem.result.dtype))
    if "w" in arrays and (groups := getattr(problem, "groups", 1)) > 1:
        arrays["w"] = arrays["w"].reshape(groups, -1, *arrays["w"].shape[1:])
    if isinstance(problem, ConvWithEpilogue):
        return _conv_bias(problem, arrays)
    tensors = {key: mge.Tensor(array) for key, array in arrays.items()}
    if problem.direction == "fwd":
        return _forward(problem, tensors).numpy()
    with GradManager().attach([tensors[name]]) as manager:
        manager.backward(_forward(problem, tensors), tensors["y"])
    gradient = tensors[name].grad.numpy()
    return gradient.reshape(-1, *gradient.shape[1 - len(problem.x.shape) :])


def _forward(p: ConvProblem | PoolProblem | AdaptivePoolProblem, tensors: Mapping[str, Any]) -> Any:
    x = tensors["x"]
    if isinstance(p, AdaptivePoolProblem):
        kind = "max" if p.mode == "max" else "avg"
        return getattr(functional, f"adaptive_{kind}_pool2d")(x, p.output_size)
    if isinstance(p, PoolProblem):
        if p.mode == "max":
            return functional.max_pool2d(x, p.window, p.stride, p.pad_before)
        return functional.avg_pool2d(x, p.window, p.stride, p.pad_before, _MODES[p.mode])
    if len(p.stride) == 3:
        return functional.conv3d(
            x, tensors["w"], None, p.stride, p.pad_before, p.dilation, p.groups
        )
    return functional.conv2d(x, tensors["w"], **_geometry(p))


def _conv_bias(problem: ConvWithEpilogue, arrays: dict[str, Array]) -> Array:
    quantized = isinstance(problem, QuantizedConvProblem)
    zeros = np.zeros((1, problem.y.shape[1], 1, 1), np.int32 if quantized else problem.y.dtype)
    arrays.setdefault("bias", zeros)
    dtypes = _quantized_types(problem) if isinstance(problem, QuantizedConvProblem) else {}
    x, w, bias = (
        mge.Tensor(arrays[k].astype(dtypes.get(k, problem.y.dtype))) for k in ("x", "w", "bias")
    )
    return functional.quantized.conv_bias_activation(
        x, w, bias, dtypes.get("y", problem.y.dtype),
        nonlinear_mode=_ACTIVATIONS[problem.activation], **_geometry(problem.conv),
    ).numpy()  # fmt: skip


def _geometry(p: ConvProblem) -> dict[str, Any]:
    mode = "float32" if p.x.dtype == HALF else "default"
    sizes = {"stride": p.stride, "padding": p.pad_before, "dilation": p.dilation}
    return {**sizes, "groups": p.groups, "compute_mode": mode}


def _quantized_types(problem: QuantizedConvProblem) -> dict[str, Any]:
    """MegEngine keeps the scale and the zero point in the element type."""
    q, dtype = problem.quantization or Quantization(), problem.x.dtype
    if not dtype == problem.w.dtype == problem.y.dtype or q.per_channel:
        raise Unsupported("MegEngine's quantized convolution has one type, and one filter scale")
    if dtype == INT8 and any(problem.zero_points):
        raise Unsupported("MegEngine's int8 has no zero point")
    scales = (q.input_scale, *q.filter_scale, q.output_scale)
    found = {
        name: types.qint8(scale) if dtype == INT8 else types.quint8(scale, zero)
        for name, scale, zero in zip("xwy", scales, problem.zero_points)
    }
    return {**found, "bias": types.qint32(scales[0] * scales[1])}
