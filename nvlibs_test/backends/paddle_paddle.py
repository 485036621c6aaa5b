"""Paddle on the CPU: its operators, and Paddle Inference on a one-operator program."""

import dataclasses
import functools
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from nvlibs_test.backends import emulation, pool_emulation
from nvlibs_test.backends.lowering import (
    Dialect,
    LoweringBackend,
    Problem,
    Program,
    Sliding,
    as_sliding,
    core_of,
    dropped_windows,
    memory_shape,
    packed,
    with_constants,
)
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Numerics, Unsupported, WrongShape
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.core.tensor import shape_text
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "No ccache found")  # Nothing is compiled here.
    import paddle
    from paddle import inference
    from paddle.nn import functional

_ACTIVATIONS = {"RELU": functional.relu, "RELU6": functional.relu6}


class PaddleBackend(LoweringBackend):
    """`eager` calls the operators; `inference` is the deployed program, with oneDNN."""

    operations = ("conv", "fused_conv", "pool", "adaptive_pool")

    def __init__(self, threads: int = 1) -> None:
        paddle.disable_signal_handler()  # It would turn a crash into a long dump of its own.
        paddle.set_device("cpu")
        paddle.base.core.set_num_threads(threads)
        self._threads = threads

    def environment(self) -> dict[str, Any]:
        return {"version": paddle.__version__, "device": "cpu", "threads": self._threads}

    def dialect(self, problem: Problem) -> Dialect:
        adaptive_max = isinstance(problem, AdaptivePoolProblem) and problem.mode == "max"
        layout = "NCHW" if adaptive_max else packed(problem.x)
        rules: Any = ("SAME",) if getattr(problem, "ceil_mode", False) else ("VALID", "SAME")
        layouts: dict[str, Any] = {"x": layout, "w": "NCHW", "y": layout}
        return Dialect("non_negative", rules, layouts, one_axis=False)

    def offers(self, problem: Problem) -> Sequence[Algorithm]:
        core = core_of(problem)
        if isinstance(core, ConvProblem):
            emulation.require_one_type(core)
        if core.x.dtype not in (FLOAT, DOUBLE):
            raise Unsupported(f"Paddle has no {core.x.dtype} kernel on the CPU")
        if isinstance(core, PoolProblem) and max(core.dilation) > 1:
            raise Unsupported("Paddle's pooling has no dilation")
        if isinstance(core, PoolProblem) and dropped_windows(core):
            raise Unsupported("Paddle's ceil mode keeps a window that starts past the input")
        slides = isinstance(core, AdaptivePoolProblem) and core.rule != "PER_BIN"
        emulated = (pool_emulation.ADAPTIVE,) if slides else ()
        eager = Algorithm("eager", Numerics(deterministic=True), emulated=emulated)
        refusal = None if problem.direction == "fwd" else "Paddle Inference runs forward only"
        return [eager, dataclasses.replace(eager, name="inference", refusal=refusal)]

    def compile(self, problem: Problem, algorithm: Algorithm) -> Program:
        if algorithm.name == "eager":
            return functools.partial(_eager, problem)
        build = functools.partial(self._predictor, problem)
        return with_constants(("w", "bias"), build) if "w" in problem.operands else build({})

    def _predictor(self, problem: Problem, constants: Mapping[str, Array]) -> Program:
        with tempfile.TemporaryDirectory() as folder:
            _save(problem, constants, f"{folder}/case")
            config = inference.Config(f"{folder}/case.json", f"{folder}/case.pdiparams")
            config.disable_gpu()
            config.disable_glog_info()
            # Paddle 3.1 has only the older name.
            (getattr(config, "enable_onednn", None) or config.enable_mkldnn)()
            config.set_cpu_math_library_num_threads(self._threads)
            predictor = inference.create_predictor(config)

        def run(operands: Mapping[str, Array]) -> Array:
            predictor.get_input_handle("x").copy_from_cpu(operands["x"])
            predictor.run()
            return predictor.get_output_handle(*predictor.get_output_names()).copy_to_cpu()

        return run


def _eager(problem: Problem, operands: Mapping[str, Array]) -> Array:
    tensors = {name: paddle.to_tensor(array) for name, array in operands.items()}
    if problem.direction == "fwd":
        return _forward(problem, tensors).numpy()
    name = problem.result_name.removeprefix("d")
    if name not in tensors:  # A convolution's gradient does not depend on its values.
        tensors[name] = paddle.zeros(memory_shape(problem.result), problem.result.dtype.name)
    tensors[name].stop_gradient = False
    y = _forward(problem, tensors)
    if y.shape != tensors["y"].shape:
        found, expected = (shape_text(t.shape) for t in (y, tensors["y"]))
        raise WrongShape(f"the forward result has shape {found}, but should have {expected}")
    return paddle.grad(y, tensors[name], tensors["y"])[0].numpy()


def _save(problem: Problem, constants: Mapping[str, Array], prefix: str) -> None:
    static = paddle.static
    paddle.enable_static()
    try:
        program, startup = static.Program(), static.Program()
        with static.program_guard(program, startup), static.scope_guard(static.Scope()):
            tensors = {"x": static.data("x", memory_shape(problem.x), problem.x.dtype.name)}
            for name, array in constants.items():
                shape = (array.size,) if name == "bias" else array.shape
                tensors[name] = static.create_parameter(shape, array.dtype.name)
                held = static.global_scope().var(tensors[name].name).get_tensor()
                held.set(array.reshape(shape), paddle.CPUPlace())
            y = _forward(problem, tensors)
            executor = static.Executor(paddle.CPUPlace())
            static.save_inference_model(prefix, tensors["x"], y, executor, program=program)
    finally:
        paddle.disable_static()


def _forward(problem: Problem, tensors: Mapping[str, Any]) -> Any:
    x, rank = tensors["x"], len(problem.x.shape) - 2
    axes = "DHW"[-rank:]
    layout = {"data_format": f"N{axes}C" if problem.x.layout == "NHWC" else f"NC{axes}"}
    core = core_of(problem)
    if isinstance(core, ConvProblem):
        bias = tensors.get("bias")
        y = getattr(functional, f"conv{rank}d")(
            x, tensors["w"], bias.flatten() if bias is not None and bias.ndim > 1 else bias,
            core.stride, _padding(core), core.dilation, core.groups, **layout,
        )  # fmt: skip
        fused = isinstance(problem, FusedConvProblem) and _ACTIVATIONS.get(problem.activation)
        return fused(y) if fused else y
    kind = "max" if core.mode == "max" else "avg"
    if isinstance(core, AdaptivePoolProblem):
        if core.rule == "PER_BIN":
            pool = getattr(functional, f"adaptive_{kind}_pool{rank}d")
            return pool(x, core.output_size, **({} if kind == "max" else layout))
        core = as_sliding(core)
    counting = {} if kind == "max" else {"exclusive": core.mode == "avg_exclude_pad"}
    return getattr(functional, f"{kind}_pool{rank}d")(
        x, core.window, core.stride, _padding(core), ceil_mode=core.ceil_mode, **counting, **layout
    )


def _padding(problem: Sliding) -> str | list[int]:
    if problem.padding != "EXPLICIT":
        return problem.padding
    return [pad for axis in problem.axes for pad in (axis.before, axis.after)]
