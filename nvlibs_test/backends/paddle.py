"""Paddle on the CPU: its operators, and Paddle Inference on a one-operator program."""

import abc
import dataclasses
import functools
import tempfile
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from nvlibs_test.backends.adapter import Adapter, AdapterBackend, P
from nvlibs_test.backends.ceil_mode import dropped_windows
from nvlibs_test.backends.epilogue import activate_and_add
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.programs import (
    Program,
    as_kernel,
    memory_shape,
    packed,
    with_constant_weights,
)
from nvlibs_test.backends.refusals import require_known, require_one_type
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, Unsupported, WrongShape
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.core.problem import EMPTY, Problem
from nvlibs_test.core.tensor import Layout, Tensor, shape_text
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import MORE_ACTIVATIONS, RESIDUAL, FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "No ccache found")  # Nothing is compiled here.
    import paddle
    from paddle import inference
    from paddle.nn import functional

_ACTIVATIONS: dict[str, Callable[[Any, FusedConvProblem], Any]] = {
    "NO_ACTIVATION": lambda y, p: y,
    "RELU": lambda y, p: functional.relu(y),
    "RELU6": lambda y, p: functional.relu6(y),
    "LEAKY_RELU": lambda y, p: functional.leaky_relu(y, p.activation_slope),
    "SIGMOID": lambda y, p: functional.sigmoid(y),
    "TANH": lambda y, p: functional.tanh(y),
    "GELU": lambda y, p: functional.gelu(y, approximate=p.gelu_tanh),
    "SILU": lambda y, p: functional.silu(y),
    "HARD_SWISH": lambda y, p: functional.hardswish(y),
}
# The stem of each mode's functions, and the options of the sliding one.
_POOLS: dict[str, tuple[str, dict[str, bool]]] = {
    "max": ("max_pool", {}),
    "avg_include_pad": ("avg_pool", {"exclusive": False}),
    "avg_exclude_pad": ("avg_pool", {"exclusive": True}),
}
_PLANAR_ADAPTIVE_MODES = ("max",)  # Their adaptive functions take no `data_format`.
# From the operands, as Paddle's tensors, to the forward result.
_Forward: TypeAlias = Callable[[Mapping[str, Any]], Any]


class PaddleBackend(AdapterBackend):
    """`eager` calls the operators; `inference` is the deployed program, with oneDNN."""

    alignment = 1

    def __init__(self, threads: int = 1) -> None:
        paddle.disable_signal_handler()  # It would turn a crash into a long dump of its own.
        paddle.set_device("cpu")
        paddle.base.core.set_num_threads(threads)
        self._threads = threads
        self.adapters = (
            Conv(threads),
            FusedConv(threads),
            Pool(threads),
            AdaptivePool(threads),
            PoolIndices(threads),
        )

    def copied_operands(self, problem: Problem, algorithm: Algorithm) -> Collection[str]:
        return problem.operands

    def environment(self) -> dict[str, Any]:
        return {"version": paddle.__version__, "device": "cpu", "threads": self._threads}


class _PaddleAdapter(Adapter[P]):
    """A subclass gives the forward call, and refuses what that cannot take."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    @abc.abstractmethod
    def _forward(self, problem: P, tensors: Mapping[str, Any]) -> Any:
        """Runs eagerly, or adds to the static program that is being built."""

    def prepare(self, problem: P, algorithm: Algorithm) -> Kernel:
        if algorithm.name == "eager":
            forward = functools.partial(self._forward, problem)
            return as_kernel(problem, functools.partial(_eager, problem, forward))
        build = functools.partial(self._predictor, problem)
        kernel = as_kernel(problem, with_constant_weights(problem, build))

        def run(call: Any) -> object:
            try:
                return kernel(call)
            except ValueError:
                self._absorb_leftovers()
                raise

        return run

    def _absorb_leftovers(self) -> None:
        """A fused operator that fails leaves its activation to the process's next convolution.

        That is this one, so that another case is not blamed.
        """
        one, ones = Tensor.build((1, 1, 1, 1), FLOAT), np.ones((1, 1, 1, 1), FLOAT)
        Conv(self._threads)._predictor(ConvProblem.build(one, one), {"w": ones})({"x": ones})

    def _predictor(self, problem: P, constants: Mapping[str, Array]) -> Program:
        with tempfile.TemporaryDirectory() as folder:
            _save(problem, functools.partial(self._forward, problem), constants, f"{folder}/case")
            config = inference.Config(f"{folder}/case.json", f"{folder}/case.pdiparams")
            config.disable_gpu()
            config.disable_glog_info()
            # Paddle 3.1 has only the older name.
            (getattr(config, "enable_onednn", None) or config.enable_mkldnn)()
            config.set_cpu_math_library_num_threads(self._threads)
            predictor = inference.create_predictor(config)

        def run(operands: Mapping[str, Array]) -> Array:
            for name, array in operands.items():
                predictor.get_input_handle(name).copy_from_cpu(array)
            predictor.run()
            return predictor.get_output_handle(*predictor.get_output_names()).copy_to_cpu()

        return run


class Conv(_PaddleAdapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED, EMPTY)
    directions = ("fwd", "bwd_data", "bwd_filter")

    def dialect(self, problem: ConvProblem) -> Dialect:
        return _conv_dialect(problem)

    def algorithms(self, problem: ConvProblem) -> list[Algorithm]:
        require_one_type(problem)
        return _algorithms(problem)

    def _forward(self, problem: ConvProblem, tensors: Mapping[str, Any]) -> Any:
        return _convolve(problem, tensors)


class FusedConv(_PaddleAdapter[FusedConvProblem]):
    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, EMPTY, MORE_ACTIVATIONS, RESIDUAL)

    def dialect(self, problem: FusedConvProblem) -> Dialect:
        return _conv_dialect(problem.conv)

    def algorithms(self, problem: FusedConvProblem) -> list[Algorithm]:
        require_known(problem.activation, _ACTIVATIONS)
        require_one_type(problem.conv)
        return _algorithms(problem)

    def _forward(self, problem: FusedConvProblem, tensors: Mapping[str, Any]) -> Any:
        y, activation = _convolve(problem.conv, tensors), _ACTIVATIONS[problem.activation]
        return activate_and_add(problem, activation, y, tensors.get(problem.residual_name))


class Pool(_PaddleAdapter[PoolProblem]):
    problem_type = PoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def dialect(self, problem: PoolProblem) -> Dialect:
        dialect = _dialect(packed(problem.x))
        return dataclasses.replace(dialect, paddings=("SAME",)) if problem.ceil_mode else dialect

    def algorithms(self, problem: PoolProblem) -> list[Algorithm]:
        require_known(problem.mode, _POOLS)
        algorithms = _algorithms(problem)
        if max(problem.dilation) > 1:
            raise Unsupported("Paddle's pooling has no dilation")
        if dropped_windows(problem):
            raise Unsupported("Paddle's ceil mode keeps a window that starts past the input")
        return algorithms

    def _forward(self, problem: PoolProblem, tensors: Mapping[str, Any]) -> Any:
        stem, counting = _POOLS[problem.mode]
        pool = getattr(functional, f"{stem}{len(problem.axes)}d")
        options = {"ceil_mode": problem.ceil_mode, "data_format": _format(problem.x), **counting}
        return pool(tensors["x"], problem.window, problem.stride, _padding(problem), **options)


class AdaptivePool(_PaddleAdapter[AdaptivePoolProblem]):
    problem_type = AdaptivePoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def dialect(self, problem: AdaptivePoolProblem) -> Dialect:
        layout = "NCHW" if problem.mode in _PLANAR_ADAPTIVE_MODES else packed(problem.x)
        return dataclasses.replace(_dialect(layout), adaptive=problem.rule == "PER_BIN")

    def algorithms(self, problem: AdaptivePoolProblem) -> list[Algorithm]:
        require_known(problem.rule, ("PER_BIN",))
        require_known(problem.mode, _POOLS)
        return _algorithms(problem)

    def _forward(self, problem: AdaptivePoolProblem, tensors: Mapping[str, Any]) -> Any:
        stem, _ = _POOLS[problem.mode]
        pool = getattr(functional, f"adaptive_{stem}{len(problem.output_size)}d")
        if problem.mode in _PLANAR_ADAPTIVE_MODES:
            return pool(tensors["x"], problem.output_size)
        return pool(tensors["x"], problem.output_size, data_format=_format(problem.x))


class PoolIndices(_PaddleAdapter[PoolIndicesProblem]):
    """Paddle's mask holds our indices. The calls that give one take NCHW and even pads only."""

    problem_type = PoolIndicesProblem
    extensions = (EMPTY,)

    def dialect(self, problem: PoolIndicesProblem) -> Dialect:
        pool = problem.pool
        dialect = dataclasses.replace(_dialect("NCHW"), pads="symmetric", paddings=())
        if isinstance(pool, AdaptivePoolProblem):
            return dataclasses.replace(dialect, adaptive=pool.rule == "PER_BIN")
        if all(0 <= axis.before == axis.after for axis in pool.axes):
            return dialect
        return dataclasses.replace(dialect, pads="none", pool_padding="always")

    def algorithms(self, problem: PoolIndicesProblem) -> list[Algorithm]:
        if isinstance(problem.pool, PoolProblem):
            return Pool(self._threads).algorithms(problem.pool)
        return AdaptivePool(self._threads).algorithms(problem.pool)

    def _forward(self, problem: PoolIndicesProblem, tensors: Mapping[str, Any]) -> Any:
        p, x, rank = problem.pool, tensors["x"], len(problem.x.shape) - 2
        if isinstance(p, PoolProblem):
            y, mask = getattr(functional, f"max_pool{rank}d")(
                x, p.window, p.stride, list(p.pad_before), return_mask=True, ceil_mode=p.ceil_mode
            )
        else:
            pool = getattr(functional, f"adaptive_max_pool{rank}d")
            y, mask = pool(x, p.output_size, return_mask=True)
        return y if problem.judged == "y" else mask


def _dialect(layout: Layout) -> Dialect:
    layouts: dict[str, Layout] = {"x": layout, "w": "NCHW", "y": layout}
    return Dialect("non_negative", ("VALID", "SAME"), layouts, one_axis=False)


def _conv_dialect(problem: ConvProblem) -> Dialect:
    dialect = _dialect(packed(problem.x))
    if problem.transposed:  # Paddle's SAME gives the pads of a convolution of the input.
        return dataclasses.replace(dialect, paddings=("VALID",))
    return dialect


def _algorithms(problem: Problem) -> list[Algorithm]:
    if (dtype := problem.result.dtype) not in (FLOAT, DOUBLE):
        raise Unsupported(f"Paddle has no {dtype} kernel on the CPU")
    eager = Algorithm("eager", Numerics(deterministic=True))
    refusal = None if problem.direction == "fwd" else "Paddle Inference runs forward only"
    return [eager, dataclasses.replace(eager, name="inference", refusal=refusal)]


def _eager(problem: Problem, forward: _Forward, operands: Mapping[str, Array]) -> Array:
    tensors = {name: paddle.to_tensor(array) for name, array in operands.items()}
    if problem.direction == "fwd":
        return forward(tensors).numpy()
    name = problem.result_name.removeprefix("d")
    if name not in tensors:  # A convolution's gradient does not depend on its values.
        tensors[name] = paddle.zeros(memory_shape(problem.result), problem.result.dtype.name)
    tensors[name].stop_gradient = False
    y = forward(tensors)
    if y.shape != tensors["y"].shape:
        found, expected = (shape_text(t.shape) for t in (y, tensors["y"]))
        raise WrongShape(f"the forward result has shape {found}, but should have {expected}")
    return paddle.grad(y, tensors[name], tensors["y"])[0].numpy()


def _save(problem: Problem, forward: _Forward, constants: Mapping[str, Array], prefix: str) -> None:
    static = paddle.static
    paddle.enable_static()
    try:
        program, startup = static.Program(), static.Program()
        with static.program_guard(program, startup), static.scope_guard(static.Scope()):
            tensors = {
                name: static.data(name, memory_shape(tensor), tensor.dtype.name)
                for name, tensor in problem.operands.items()
                if name not in constants
            }
            inputs = list(tensors.values())
            for name, array in constants.items():
                shape = (array.size,) if name == "bias" else array.shape
                tensors[name] = static.create_parameter(shape, array.dtype.name)
                held = static.global_scope().var(tensors[name].name).get_tensor()
                held.set(array.reshape(shape), paddle.CPUPlace())
            y = forward(tensors)
            executor = static.Executor(paddle.CPUPlace())
            static.save_inference_model(prefix, inputs, y, executor, program=program)
    finally:
        paddle.disable_static()


def _convolve(p: ConvProblem, tensors: Mapping[str, Any]) -> Any:
    bias = tensors.get("bias")
    if bias is not None and bias.ndim > 1:
        bias = bias.flatten()
    if p.transposed:
        return getattr(functional, f"conv{len(p.axes)}d_transpose")(
            *(tensors["x"], tensors["w"], bias, p.stride, _padding(p), list(p.output_padding)),
            groups=p.groups,
            dilation=p.dilation,
            data_format=_format(p.x),
        )
    convolve = getattr(functional, f"conv{len(p.axes)}d")
    geometry = (p.stride, _padding(p), p.dilation, p.groups)
    return convolve(tensors["x"], tensors["w"], bias, *geometry, data_format=_format(p.x))


def _format(x: Tensor) -> str:
    axes = "DHW"[2 - len(x.shape) :]
    return f"N{axes}C" if x.layout == "NHWC" else f"NC{axes}"


def _padding(problem: ConvProblem | PoolProblem) -> str | list[int]:
    if problem.padding != "EXPLICIT":
        return problem.padding
    return [pad for axis in problem.axes for pad in (axis.before, axis.after)]
