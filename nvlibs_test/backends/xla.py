"""JAX, and so XLA, on the CPU or on a CUDA device."""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from nvlibs_test.backends import emulation, pool_emulation
from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.lowering import (
    Dialect,
    LoweringBackend,
    Problem,
    Program,
    as_sliding,
    core_of,
    memory_order,
    memory_shape,
    needs_ceil_mode,
    packed,
)
from nvlibs_test.core.arrays import Array, Shape
from nvlibs_test.core.backend import Algorithm, DeviceLost, Numerics, Unavailable, Unsupported
from nvlibs_test.core.element_types import DOUBLE, FLOAT, INT32
from nvlibs_test.core.emulation import DIVISOR
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ACTIVATION_RANGES, ConvWithEpilogue
from nvlibs_test.ops.pool.problem import Pooling, PoolProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem


class JaxBackend(LoweringBackend):
    """`lax.conv_general_dilated` and `lax.reduce_window`, and their gradients, under `jit`."""

    operations = ("conv", "fused_conv", "quantized_conv", "pool", "adaptive_pool")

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
        self._threads, self._cuda = threads, device == "cuda"
        self._compiled = functools.lru_cache(maxsize=1)(self._compile)  # Serves both passes.

    def environment(self) -> dict[str, Any]:
        device = self._device.device_kind
        return {"version": jax.__version__, "device": device, "threads": self._threads}

    def dialect(self, problem: Problem) -> Dialect:
        core = core_of(problem)
        layouts = {name: packed(getattr(core, name, core.x)) for name in "xwy"}
        if isinstance(core, ConvProblem):
            return Dialect("any", ("VALID", "SAME", "SAME_LOWER"), layouts)
        rules: Any = () if getattr(core, "ceil_mode", False) else ("VALID", "SAME", "SAME_LOWER")
        return Dialect("non_negative", rules, {**layouts, "y": layouts["x"]})

    def offers(self, problem: Problem) -> Sequence[Algorithm]:
        core, numerics = core_of(problem), Numerics(deterministic=not self._cuda)
        if isinstance(core, Pooling):
            pool = as_sliding(core) if isinstance(core, AdaptivePoolProblem) else core
            used = {
                pool_emulation.ADAPTIVE: pool is not core,
                "ceil_mode": needs_ceil_mode(pool),
                DIVISOR: pool.mode != "max",
            }
            return [Algorithm("default", numerics, emulated=tuple(filter(used.get, used)))]
        if isinstance(problem, QuantizedConvProblem):
            if problem.y.dtype != INT32 or any(problem.zero_points):
                raise Unsupported("jax has no zero points and no requantization")
            if problem.x.dtype != problem.w.dtype:
                raise Unsupported("jax needs one type for the input and the filter")
            return [Algorithm("default", numerics)]
        emulation.require_one_type(core)
        if self._cuda:  # XLA tries all of cuDNN's engines and keeps the fastest.
            return [cudnn_algorithm("default", core)]
        return [Algorithm("default", numerics)]

    def compile(self, problem: Problem, algorithm: Algorithm) -> Program:
        compiled = self._compiled(problem)

        def run(operands: Mapping[str, Array]) -> Array:
            try:
                return np.asarray(compiled(jax.device_put(operands, self._device)))
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" in str(error):
                    raise MemoryError(str(error)) from error
                if "CUDA_ERROR" in str(error):
                    raise DeviceLost(str(error)) from error
                raise

        return run

    def _compile(self, problem: Problem) -> Any:
        place = jax.sharding.SingleDeviceSharding(self._device)
        operands = {
            name: jax.ShapeDtypeStruct(memory_shape(tensor), tensor.dtype, sharding=place)
            for name, tensor in problem.operands.items()
        }
        try:
            return jax.jit(functools.partial(_compute, problem)).lower(operands).compile()
        except NotImplementedError as error:
            raise Unsupported(str(error)) from error
        except jax.errors.JaxRuntimeError as error:
            if str(error).startswith("UNIMPLEMENTED"):
                raise Unsupported(str(error)) from error
            raise


def _compute(problem: Problem, operands: Mapping[str, Any]) -> Any:
    if isinstance(problem, Pooling):
        pool = as_sliding(problem) if isinstance(problem, AdaptivePoolProblem) else problem
        forward, x = functools.partial(_pool, pool), operands["x"]
        return forward(x) if pool.direction == "fwd" else jax.vjp(forward, x)[1](operands["y"])[0]
    if isinstance(problem, ConvWithEpilogue):
        y = _convolve(problem.conv, operands["x"], operands["w"])
        if problem.bias:
            y += operands["bias"].transpose(memory_order(problem.y))
        low, high = ACTIVATION_RANGES[problem.activation]
        return jnp.clip(y, *(int(end) if math.isfinite(end) else None for end in (low, high)))
    if problem.direction == "fwd":
        return _convolve(problem, operands["x"], operands["w"])
    if problem.direction == "bwd_data":
        return _transposed(lambda x: _convolve(problem, x, operands["w"]), problem.x, operands["y"])
    return _transposed(lambda w: _convolve(problem, operands["x"], w), problem.w, operands["y"])


def _transposed(linear: Callable[[Any], Any], argument: Tensor, gradient: Any) -> Any:
    spec = jax.ShapeDtypeStruct(memory_shape(argument), argument.dtype)
    return jax.linear_transpose(linear, spec)(gradient)[0]


def _convolve(p: ConvProblem, x: Any, w: Any) -> Any:
    places = (tuple(np.argsort(memory_order(tensor)).tolist()) for tensor in (p.x, p.w, p.y))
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
    if p.mode == "max":
        return reduce(x, -np.inf, lax.max)
    # JAX has the windowed sum but no average, so only the division is ours.
    wide = DOUBLE if p.x.dtype == DOUBLE else FLOAT
    divisor = math.prod(np.ix_([1], [1], *(bins.divisor for bins in p.bins)), start=np.ones(1))
    total = reduce(x, 0.0, lax.add).astype(wide)
    return (total / divisor.transpose(memory_order(p.x)).astype(wide)).astype(x.dtype)


def _trailing_pads(p: PoolProblem) -> Shape:
    """Those that stand in for ceil mode, which JAX lacks."""
    if not needs_ceil_mode(p):
        return p.pad_after
    return tuple(
        max(0, (outputs - 1) * a.stride + a.reach - a.size - a.before)
        for a, outputs in zip(p.axes, p.y.shape[2:])
    )
