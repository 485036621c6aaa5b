"""MegEngine on the CPU."""

import abc
import dataclasses
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from nvlibs_test.backends.adapter import Adapter, AdapterBackend, P
from nvlibs_test.backends.ceil_mode import needs_ceil_mode
from nvlibs_test.backends.epilogue import activate_and_add
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.programs import as_kernel
from nvlibs_test.backends.refusals import require_known, require_one_type
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import (
    Algorithm,
    Kernel,
    KernelError,
    Numerics,
    Unsupported,
    check_shape,
)
from nvlibs_test.core.element_types import FLOAT, HALF, INT8, INT32, UINT8, DType
from nvlibs_test.core.problem import EMPTY, Problem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import (
    MORE_ACTIVATIONS,
    RESIDUAL,
    ConvWithEpilogue,
    FusedConvProblem,
)
from nvlibs_test.ops.pool.problem import Pooling, PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    import megengine as mge
    from megengine import functional
    from megengine.autodiff import GradManager
    from megengine.core.tensor import dtype as types

# For each mode: the sliding function, its arguments after the pads, and the adaptive function.
_POOLS = {
    "max": ("max_pool2d", (), "adaptive_max_pool2d"),
    "avg_include_pad": ("avg_pool2d", ("average",), "adaptive_avg_pool2d"),
    "avg_exclude_pad": ("avg_pool2d", ("average_count_exclude_padding",), "adaptive_avg_pool2d"),
}
_CONV_BIAS_MODES = {
    "NO_ACTIVATION": "identity",
    "RELU": "relu",
    "SIGMOID": "sigmoid",
    "HARD_SWISH": "h_swish",
}
_ACTIVATIONS: dict[str, Callable[[Any, FusedConvProblem], Any]] = {
    "NO_ACTIVATION": lambda y, p: y,
    "RELU": lambda y, p: functional.relu(y),
    "RELU6": lambda y, p: functional.relu6(y),
    "LEAKY_RELU": lambda y, p: functional.leaky_relu(y, p.activation_slope),
    "SIGMOID": lambda y, p: functional.sigmoid(y),
    "TANH": lambda y, p: functional.tanh(y),
    "GELU": lambda y, p: functional.gelu(y),
    "SILU": lambda y, p: functional.silu(y),
    "HARD_SWISH": lambda y, p: functional.hswish(y),
}
_DEFAULT = Algorithm("default", Numerics(deterministic=True))
_ELEMENTWISE = dataclasses.replace(_DEFAULT, name="elementwise")


class MegEngineBackend(AdapterBackend):
    """The kernel that MegEngine's heuristic picks, in eager mode."""

    alignment = 1

    def __init__(self, threads: int = 1) -> None:
        mge.set_default_device("cpu0" if threads == 1 else f"multithread{threads}:0")
        mge.config.async_level = 0  # So that an error is raised by the call that caused it.
        self._threads = threads
        self.adapters = (
            Conv(),
            FusedConv(),
            QuantizedConv(),
            Pool(),
            AdaptivePool(),
        )

    def copied_operands(self, problem: Problem, algorithm: Algorithm) -> Collection[str]:
        return problem.operands

    def environment(self) -> dict[str, Any]:
        return {"version": mge.__version__, "device": "cpu", "threads": self._threads}


class _EagerAdapter(Adapter[P]):
    @abc.abstractmethod
    def _run(self, problem: P, arrays: dict[str, Array]) -> Array:
        """From the operands to the result."""

    def dialect(self, problem: P) -> Dialect:
        return Dialect("symmetric", (), dict.fromkeys("xwy", "NCHW"), one_axis=False)

    def prepare(self, problem: P, algorithm: Algorithm) -> Kernel:
        return self._kernel(problem, self._run)

    def _kernel(self, problem: P, compute: Callable[[P, dict[str, Array]], Array]) -> Kernel:
        def run(operands: Mapping[str, Array]) -> Array:
            try:
                return compute(problem, dict(operands))
            except RuntimeError as error:  # The library wraps its message, and appends a backtrace.
                message = " ".join(str(error.__cause__ or error).partition("backtrace:")[0].split())
                raise (Unsupported if self._is_refusal(problem, message) else KernelError)(
                    message
                ) from error

        return as_kernel(problem, run)

    def _is_refusal(self, problem: P, message: str) -> bool:
        """Whether an error is the library's right answer."""
        return False


class Conv(_EagerAdapter[ConvProblem]):
    problem_type = ConvProblem
    directions = ("fwd", "bwd_data", "bwd_filter")
    extensions = (TRANSPOSED, EMPTY)

    def algorithms(self, problem: ConvProblem) -> list[Algorithm]:
        _require_float_conv(problem)
        return [_DEFAULT]

    def _run(self, problem: ConvProblem, arrays: dict[str, Array]) -> Array:
        if problem.direction != "fwd":  # A convolution's gradient does not depend on its values.
            arrays[problem.result_name] = np.zeros(problem.result.shape, problem.result.dtype)
        arrays["w"] = _by_group(arrays["w"], problem.groups)
        return _result(problem, lambda tensors: _convolve(problem, tensors), arrays)


class FusedConv(_EagerAdapter[FusedConvProblem]):
    """`default` is the one operator ConvBias. `elementwise` is the operators that a layer calls."""

    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, EMPTY, MORE_ACTIVATIONS, RESIDUAL)

    def algorithms(self, problem: FusedConvProblem) -> list[Algorithm]:
        require_known(problem.activation, _ACTIVATIONS)
        _require_float_conv(problem.conv)
        if problem.gelu_tanh:
            raise Unsupported("MegEngine has no GELU by tanh")
        refusal = _conv_bias_refusal(problem)
        if problem.residual:
            refusal = "MegEngine's call of ConvBias takes no residual"
        return [dataclasses.replace(_DEFAULT, refusal=refusal), _ELEMENTWISE]

    def prepare(self, problem: FusedConvProblem, algorithm: Algorithm) -> Kernel:
        is_fused = algorithm.name == _DEFAULT.name
        return self._kernel(problem, self._run if is_fused else _elementwise)

    def _run(self, problem: FusedConvProblem, arrays: dict[str, Array]) -> Array:
        dtypes = dict.fromkeys(("x", "w", "bias", "y"), problem.y.dtype)
        return _conv_bias(problem, arrays, dtypes, problem.y.dtype)


class QuantizedConv(_EagerAdapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem
    extensions = (TRANSPOSED, EMPTY)

    def algorithms(self, problem: QuantizedConvProblem) -> list[Algorithm]:
        if problem.conv.transposed:
            _require_two_axes(problem.x)
            if problem.x.dtype == UINT8:  # "unsupported data type on matrix mul", for any shape.
                raise Unsupported("MegEngine has no transposed convolution of uint8")
            if problem.bias or problem.groups > 1 or problem.activation != "NO_ACTIVATION":
                raise Unsupported(
                    "MegEngine's quantized transposed convolution has no bias, groups or activation"
                )
        elif refusal := _conv_bias_refusal(problem):
            raise Unsupported(refusal)
        _quantized_types(problem)  # Refuses what MegEngine has no types for.
        return [_DEFAULT]

    def _run(self, problem: QuantizedConvProblem, arrays: dict[str, Array]) -> Array:
        p, dtypes = problem.conv, _quantized_types(problem)
        if not p.transposed:
            return _conv_bias(problem, arrays, dtypes, INT32)
        x, w = (mge.Tensor(arrays[name].astype(dtypes[name])) for name in "xw")
        return functional.quantized.conv_transpose2d(
            x, w, None, dtypes["y"], **_geometry(p)
        ).numpy()


class Pool(_EagerAdapter[PoolProblem]):
    problem_type = PoolProblem
    extensions = (EMPTY,)
    directions = ("fwd", "bwd")

    def algorithms(self, problem: PoolProblem) -> list[Algorithm]:
        _require_pooling(problem)
        if max(problem.dilation) > 1 or needs_ceil_mode(problem):
            raise Unsupported("MegEngine's pooling has no dilation and no ceil mode")
        return [_DEFAULT]

    def _is_refusal(self, problem: PoolProblem, message: str) -> bool:
        """The library checks that a window fits in the padded input."""
        return problem.is_empty and "inp + 2 * pad >= flt" in message

    def _run(self, problem: PoolProblem, arrays: dict[str, Array]) -> Array:
        name, counting, _ = _POOLS[problem.mode]
        pool = getattr(functional, name)
        arguments = (problem.window, problem.stride, problem.pad_before, *counting)
        return _result(problem, lambda tensors: pool(tensors["x"], *arguments), arrays)


class AdaptivePool(_EagerAdapter[AdaptivePoolProblem]):
    problem_type = AdaptivePoolProblem
    extensions = (EMPTY,)
    directions = ("fwd", "bwd")

    def algorithms(self, problem: AdaptivePoolProblem) -> list[Algorithm]:
        _require_pooling(problem)
        grows = any(o > i for i, o in zip(problem.x.shape[2:], problem.output_size))
        if problem.sliding is None and not grows:
            raise Unsupported("MegEngine's adaptive pooling follows FIXED_WINDOW")
        return [_DEFAULT]

    def _is_refusal(self, problem: AdaptivePoolProblem, message: str) -> bool:
        """Its rule has no answer for more outputs than inputs."""
        return problem.sliding is None

    def _run(self, problem: AdaptivePoolProblem, arrays: dict[str, Array]) -> Array:
        *_, name = _POOLS[problem.mode]
        pool = getattr(functional, name)
        return _result(problem, lambda tensors: pool(tensors["x"], problem.output_size), arrays)


def _require_two_axes(x: Tensor) -> None:
    if len(x.shape) == 5:
        raise Unsupported("of MegEngine's operators only floating-point convolution is 3-D")


def _require_float(x: Tensor) -> None:
    if x.dtype not in (FLOAT, HALF):
        raise Unsupported(f"MegEngine has no {x.dtype}")


def _require_float_conv(problem: ConvProblem) -> None:
    _require_float(problem.x)
    require_one_type(problem)
    if problem.x.dtype == HALF and len(problem.axes) == 3:
        raise Unsupported("MegEngine's 3-D convolution cannot sum float16 in float32")


def _conv_bias_refusal(problem: ConvWithEpilogue) -> str | None:
    if problem.conv.transposed or len(problem.conv.axes) == 3:
        return "MegEngine's ConvBias is neither transposed nor 3-D"
    if problem.activation not in _CONV_BIAS_MODES:
        return f"MegEngine's ConvBias has no {problem.activation}"
    return None


def _require_pooling(problem: Pooling) -> None:
    require_known(problem.mode, _POOLS)
    _require_two_axes(problem.x)
    _require_float(problem.x)


def _result(
    problem: Problem, forward: Callable[[Mapping[str, Any]], Any], arrays: Mapping[str, Array]
) -> Array:
    """What `forward` makes of the tensors, or going backward its gradient."""
    tensors = {name: mge.Tensor(array) for name, array in arrays.items()}
    if problem.direction == "fwd":
        return forward(tensors).numpy()
    wanted = tensors[problem.result_name.removeprefix("d")]
    with GradManager().attach([wanted]) as manager:
        y = forward(tensors)
        check_shape(y, tensors["y"].shape)
        manager.backward(y, tensors["y"])
    gradient = wanted.grad.numpy()
    # A filter's gradient has its groups on an axis of their own, which this merges.
    return gradient.reshape(-1, *gradient.shape[1 - len(problem.result.shape) :])


def _by_group(w: Array, groups: int) -> Array:
    return w.reshape(groups, -1, *w.shape[1:]) if groups > 1 else w


def _convolve(p: ConvProblem, tensors: Mapping[str, Any]) -> Any:
    convolve = getattr(functional, f"conv{'_transpose' if p.transposed else ''}{len(p.axes)}d")
    return convolve(tensors["x"], tensors["w"], tensors.get("bias"), **_geometry(p))


def _elementwise(problem: FusedConvProblem, arrays: dict[str, Array]) -> Array:
    def layer(tensors: Mapping[str, Any]) -> Any:
        y, activation = _convolve(problem.conv, tensors), _ACTIVATIONS[problem.activation]
        return activate_and_add(problem, activation, y, tensors.get(problem.residual_name))

    return _result(problem, layer, {**arrays, "w": _by_group(arrays["w"], problem.groups)})


def _conv_bias(
    problem: ConvWithEpilogue,
    arrays: dict[str, Array],
    dtypes: Mapping[str, Any],
    bias_dtype: DType,
) -> Array:
    """`dtypes` has MegEngine's type for each tensor. The call always takes a bias."""
    arrays["w"] = _by_group(arrays["w"], problem.groups)
    arrays.setdefault("bias", np.zeros((1, problem.y.shape[1], 1, 1), bias_dtype))
    x, w, bias = (mge.Tensor(arrays[name].astype(dtypes[name])) for name in ("x", "w", "bias"))
    options = {"nonlinear_mode": _CONV_BIAS_MODES[problem.activation], **_geometry(problem.conv)}
    return functional.quantized.conv_bias_activation(x, w, bias, dtypes["y"], **options).numpy()


def _geometry(p: ConvProblem) -> dict[str, Any]:
    options: dict[str, Any] = {"stride": p.stride, "padding": p.pad_before, "dilation": p.dilation}
    if p.transposed:
        options["output_padding"] = p.output_padding
    if p.x.dtype == HALF:
        options["compute_mode"] = "float32"
    return {**options, "groups": p.groups}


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
