"""JAX, and so XLA, on the CPU or on a CUDA device."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from nvlibs_test.backends.adapter import Adapter, AdapterBackend, AdaptiveAsSliding, P
from nvlibs_test.backends.ceil_mode import least_trailing_pad, needs_ceil_mode
from nvlibs_test.backends.epilogue import activate_and_add
from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.programs import (
    as_kernel,
    memory_order,
    memory_shape,
    packed,
    with_packed_residual,
)
from nvlibs_test.backends.refusals import require_known, require_one_type
from nvlibs_test.core.arrays import Array, Shape
from nvlibs_test.core.backend import (
    Algorithm,
    DeviceLost,
    Kernel,
    Numerics,
    Unavailable,
    Unsupported,
)
from nvlibs_test.core.element_types import DOUBLE, FLOAT, INT32, is_fp8
from nvlibs_test.core.emulation import CEIL_MODE, DIVISOR
from nvlibs_test.core.problem import EMPTY, Problem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.core.window import Padding
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem, usual_sum_type
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import (
    MORE_ACTIVATIONS,
    RESIDUAL,
    ConvWithEpilogue,
    FusedConvProblem,
)
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem

_RULES: tuple[Padding, ...] = ("VALID", "SAME", "SAME_LOWER")
# What `jnp.clip` takes for each activation.
_CLIPS = {"NO_ACTIVATION": (None, None), "RELU": (0, None), "RELU6": (0, 6)}
_ACTIVATIONS: dict[str, Callable[[Any, FusedConvProblem], Any]] = {
    **dict.fromkeys(_CLIPS, lambda y, p: jnp.clip(y, *_CLIPS[p.activation])),
    "LEAKY_RELU": lambda y, p: jax.nn.leaky_relu(y, p.activation_slope),
    "SIGMOID": lambda y, p: jax.nn.sigmoid(y),
    "TANH": lambda y, p: jnp.tanh(y),
    "GELU": lambda y, p: jax.nn.gelu(y, approximate=p.gelu_tanh),
    "SILU": lambda y, p: jax.nn.silu(y),
    "HARD_SWISH": lambda y, p: jax.nn.hard_swish(y),
}


class _Reduction(NamedTuple):
    start: float
    combine: Any
    divides: bool


_REDUCTIONS = {
    "max": _Reduction(-np.inf, lax.max, divides=False),
    "avg_include_pad": _Reduction(0.0, lax.add, divides=True),
    "avg_exclude_pad": _Reduction(0.0, lax.add, divides=True),
}
# From a problem and its operands, with their axes in memory order, to the result. JAX traces it.
_Compute: TypeAlias = Callable[[Any, Mapping[str, Any]], Any]


class JaxBackend(AdapterBackend):
    """`lax.conv_general_dilated` and `lax.reduce_window`, and their gradients, under `jit`."""

    alignment = 1

    def __init__(self, threads: int = 1, device: str = "cpu", cuda_device: int = 0) -> None:
        if device not in ("cpu", "cuda"):
            raise Unavailable(f"device must be cpu or cuda, not {device}")
        os.environ["PJRT_NPROC"] = str(threads)  # Sizes the thread pool when the client starts.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax.config.update("jax_enable_x64", True)
        try:
            self._device = jax.devices(device)[cuda_device if device == "cuda" else 0]
        except (RuntimeError, IndexError) as error:
            raise Unavailable(f"jax {jax.__version__} finds no such device: {error}") from error
        self._threads = threads
        compiler = _Compiler(self._device, cuda=device == "cuda")
        self.adapters = (
            Conv(compiler),
            FusedConv(compiler),
            QuantizedConv(compiler),
            Pool(compiler),
            AdaptiveAsSliding(Pool(compiler)),
            BiasGradient(compiler),
        )

    def copied_operands(self, problem: Problem, algorithm: Algorithm) -> Collection[str]:
        return problem.operands

    def environment(self) -> dict[str, Any]:
        device = self._device.device_kind
        return {"version": jax.__version__, "device": device, "threads": self._threads}


class _Compiler:
    def __init__(self, device: Any, cuda: bool) -> None:
        self._device, self.cuda = device, cuda
        self._compiled = functools.lru_cache(maxsize=1)(self._compile)  # Serves both passes.

    def kernel(self, compute: _Compute, problem: Problem) -> Kernel:
        compiled = self._compiled(compute, problem)

        def run(operands: Mapping[str, Array]) -> Array:
            try:
                return np.asarray(compiled(jax.device_put(operands, self._device)))
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" in str(error):
                    raise MemoryError(str(error)) from error
                if "CUDA_ERROR" in str(error):
                    raise DeviceLost(str(error)) from error
                raise

        return as_kernel(problem, run)

    def _compile(self, compute: _Compute, problem: Problem) -> Any:
        place = jax.sharding.SingleDeviceSharding(self._device)
        operands = {
            name: jax.ShapeDtypeStruct(memory_shape(tensor), tensor.dtype, sharding=place)
            for name, tensor in problem.operands.items()
        }
        try:
            return jax.jit(functools.partial(compute, problem)).lower(operands).compile()
        except NotImplementedError as error:
            raise Unsupported(str(error)) from error
        except jax.errors.JaxRuntimeError as error:
            if str(error).startswith("UNIMPLEMENTED"):
                raise Unsupported(str(error)) from error
            raise


class _JaxAdapter(Adapter[P]):
    def __init__(self, compiler: _Compiler) -> None:
        self._compiler = compiler
        self._default = Algorithm("default", Numerics(deterministic=not compiler.cuda))

    def _float_algorithms(self, conv: ConvProblem) -> list[Algorithm]:
        widens_fp8 = is_fp8(conv.x.dtype) and conv.direction == "fwd" and not is_fp8(conv.y.dtype)
        require_one_type(dataclasses.replace(conv, y=conv.x) if widens_fp8 else conv)
        if self._compiler.cuda:  # XLA tries all of cuDNN's engines and keeps the fastest.
            return [cudnn_algorithm("default", conv)]
        return [self._default]


class Conv(_JaxAdapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED, "fp8", EMPTY)
    directions = ("fwd", "bwd_data", "bwd_filter")

    def dialect(self, problem: ConvProblem) -> Dialect:
        return _conv_dialect(problem)

    def algorithms(self, problem: ConvProblem) -> list[Algorithm]:
        return self._float_algorithms(problem)

    def prepare(self, problem: ConvProblem, algorithm: Algorithm) -> Kernel:
        return self._compiler.kernel(_CONVOLUTIONS[problem.direction], problem)


class FusedConv(_JaxAdapter[FusedConvProblem]):
    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, "fp8", EMPTY, MORE_ACTIVATIONS, RESIDUAL)

    def dialect(self, problem: FusedConvProblem) -> Dialect:
        return with_packed_residual(_conv_dialect(problem.conv), problem)

    def algorithms(self, problem: FusedConvProblem) -> list[Algorithm]:
        require_known(problem.activation, _ACTIVATIONS)
        if is_fp8(problem.y.dtype):
            raise Unsupported("jax would round the sum to FP8 ahead of the bias and activation")
        return self._float_algorithms(problem.conv)

    def prepare(self, problem: FusedConvProblem, algorithm: Algorithm) -> Kernel:
        return self._compiler.kernel(_fused, problem)


class QuantizedConv(_JaxAdapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem
    extensions = (TRANSPOSED, EMPTY)

    def dialect(self, problem: QuantizedConvProblem) -> Dialect:
        return _conv_dialect(problem.conv)

    def algorithms(self, problem: QuantizedConvProblem) -> list[Algorithm]:
        require_known(problem.activation, _CLIPS)
        if problem.y.dtype != INT32 or any(problem.zero_points):
            raise Unsupported("jax has no zero points and no requantization")
        if problem.x.dtype != problem.w.dtype:
            raise Unsupported("jax needs one type for the input and the filter")
        return [self._default]

    def prepare(self, problem: QuantizedConvProblem, algorithm: Algorithm) -> Kernel:
        return self._compiler.kernel(_clipped, problem)


class Pool(_JaxAdapter[PoolProblem]):
    """JAX has no ceil mode and no average. Both are traced into the program, for its gradient."""

    problem_type = PoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def dialect(self, problem: PoolProblem) -> Dialect:
        rules = () if problem.ceil_mode else _RULES
        return Dialect("non_negative", rules, dict.fromkeys("xy", packed(problem.x)))

    def algorithms(self, problem: PoolProblem) -> list[Algorithm]:
        require_known(problem.mode, _REDUCTIONS)
        emulated = []
        if needs_ceil_mode(problem):
            emulated.append(CEIL_MODE)
        if _REDUCTIONS[problem.mode].divides:
            emulated.append(DIVISOR)
        return [dataclasses.replace(self._default, emulated=tuple(emulated))]

    def prepare(self, problem: PoolProblem, algorithm: Algorithm) -> Kernel:
        return self._compiler.kernel(_POOLINGS[problem.direction], problem)


class BiasGradient(_JaxAdapter[BiasGradientProblem]):
    problem_type = BiasGradientProblem
    directions = ("bwd_bias",)
    extensions = (EMPTY,)

    def dialect(self, problem: BiasGradientProblem) -> Dialect:
        return Dialect(layouts={"y": packed(problem.y)})

    def algorithms(self, problem: BiasGradientProblem) -> list[Algorithm]:
        if problem.compute_dtype != usual_sum_type(problem.y):
            raise Unsupported(f"jax does not sum {problem.y.dtype} in {problem.compute_dtype}")
        return [self._default]

    def prepare(self, problem: BiasGradientProblem, algorithm: Algorithm) -> Kernel:
        return self._compiler.kernel(_bias_gradient, problem)


def _bias_gradient(p: BiasGradientProblem, operands: Mapping[str, Any]) -> Any:
    """`jnp.sum` keeps a 16-bit sum in float, as the case asks."""
    channel_axis = memory_order(p.y).index(1)
    others = tuple(axis for axis in range(len(p.y.shape)) if axis != channel_axis)
    return jnp.sum(operands["y"], others).reshape(p.db.shape)


def _conv_dialect(problem: ConvProblem) -> Dialect:
    layouts = {name: packed(tensor) for name, tensor in problem.tensors.items()}
    rules = _transposed_rules(problem) if problem.transposed else _RULES
    return Dialect("any", rules, layouts, wide_output_padding=True)


def _transposed_rules(p: ConvProblem) -> tuple[Padding, ...]:
    """Only `lax.conv_transpose` names them. Its VALID fills a last stride, as SAME does."""
    if p.groups > 1:
        return ()
    fills = p.output_padding == tuple(max(0, axis.stride - axis.reach) for axis in p.axes)
    return ("VALID", "SAME") if fills else ()


_CONVOLUTIONS: dict[str, _Compute] = {
    "fwd": lambda p, given: _convolve(p, given["x"], given["w"]),
    "bwd_data": lambda p, given: _transposed(
        lambda x: _convolve(p, x, given["w"]), p.x, given["y"]
    ),
    "bwd_filter": lambda p, given: _transposed(
        lambda w: _convolve(p, given["x"], w), p.w, given["y"]
    ),
}
_POOLINGS: dict[str, _Compute] = {
    "fwd": lambda p, given: _pool(p, given["x"]),
    "bwd": lambda p, given: jax.vjp(functools.partial(_pool, p), given["x"])[1](given["y"])[0],
}


def _with_bias(problem: ConvWithEpilogue, operands: Mapping[str, Any]) -> Any:
    y = _convolve(problem.conv, operands["x"], operands["w"])
    if problem.bias:
        y += operands["bias"].transpose(memory_order(problem.y))
    return y


def _clipped(problem: QuantizedConvProblem, operands: Mapping[str, Any]) -> Any:
    return jnp.clip(_with_bias(problem, operands), *_CLIPS[problem.activation])


def _fused(p: FusedConvProblem, operands: Mapping[str, Any]) -> Any:
    y, activation = _with_bias(p, operands), _ACTIVATIONS[p.activation]
    if not p.residual:
        return activation(y, p)
    planar = operands[p.residual_name].transpose(np.argsort(memory_order(p.residual)))
    return activate_and_add(p, activation, y, planar.transpose(memory_order(p.y)))


def _transposed(linear: Callable[[Any], Any], argument: Tensor, gradient: Any) -> Any:
    spec = jax.ShapeDtypeStruct(memory_shape(argument), argument.dtype)
    return jax.linear_transpose(linear, spec)(gradient)[0]


def _convolve(p: ConvProblem, x: Any, w: Any) -> Any:
    places = (tuple(np.argsort(memory_order(tensor)).tolist()) for tensor in (p.x, p.w, p.y))
    if p.transposed:
        return _convolve_transposed(p, x, w, lax.ConvDimensionNumbers(*places))
    return lax.conv_general_dilated(
        x,
        w,
        p.stride,
        list(zip(p.pad_before, p.pad_after)) if p.padding == "EXPLICIT" else p.padding,
        rhs_dilation=p.dilation,
        dimension_numbers=lax.ConvDimensionNumbers(*places),
        feature_group_count=p.groups,
        precision="highest" if p.math_type == "FMA_MATH" else None,
        preferred_element_type=p.y.dtype,
    )


def _convolve_transposed(p: ConvProblem, x: Any, w: Any, places: Any) -> Any:
    """JAX's pads lie around the input, once that has been spread out by the stride."""
    pads = [
        (axis.reach - 1 - axis.before, axis.reach - 1 - axis.after + more)
        for axis, more in zip(p.stated_axes, p.output_padding)
    ]
    options: dict[str, Any] = {
        "rhs_dilation": p.dilation,
        "dimension_numbers": places,
        "precision": "highest" if p.math_type == "FMA_MATH" else None,
        "preferred_element_type": p.y.dtype,
    }
    if p.groups == 1:
        padding = pads if p.padding == "EXPLICIT" else p.padding
        return lax.conv_transpose(x, w, p.stride, padding, transpose_kernel=True, **options)
    # `conv_transpose` has no groups, so this is the call that it would make.
    by_group = w.transpose(places.rhs_spec).reshape(p.groups, -1, *p.w.shape[1:]).swapaxes(1, 2)
    taps = jnp.flip(by_group.reshape(-1, *by_group.shape[2:]), tuple(range(2, w.ndim)))
    return lax.conv_general_dilated(
        x,
        taps.transpose(memory_order(p.w)),
        (1,) * len(pads),
        pads,
        lhs_dilation=p.stride,
        feature_group_count=p.groups,
        **options,
    )


def _pool(p: PoolProblem, x: Any) -> Any:
    def placed(values: Sequence[Any], outer: Any) -> tuple[Any, ...]:
        return tuple((outer, outer, *values)[axis] for axis in memory_order(p.x))

    pads = placed([*zip(p.pad_before, _trailing_pads(p))], (0, 0))
    reduce = functools.partial(
        lax.reduce_window,
        window_dimensions=placed(p.window, 1),
        window_strides=placed(p.stride, 1),
        padding=pads if p.padding == "EXPLICIT" else p.padding,
        window_dilation=placed(p.dilation, 1),
    )
    reduction = _REDUCTIONS[p.mode]
    y = reduce(x, reduction.start, reduction.combine)
    if not reduction.divides:
        return y
    # JAX has the windowed sum but no average, so only the division is ours.
    wide = DOUBLE if p.x.dtype == DOUBLE else FLOAT
    divisor = math.prod(np.ix_([1], [1], *(bins.divisor for bins in p.bins)), start=np.ones(1))
    return (y.astype(wide) / divisor.transpose(memory_order(p.x)).astype(wide)).astype(x.dtype)


def _trailing_pads(p: PoolProblem) -> Shape:
    """Those that stand in for ceil mode, which JAX lacks."""
    if not needs_ceil_mode(p):
        return p.pad_after
    return tuple(map(least_trailing_pad, p.axes, p.y.shape[2:]))
