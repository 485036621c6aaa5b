"""LiteRT's interpreter on a one-operator model, with its kernel sets as algorithms."""

import abc
import dataclasses
import importlib.metadata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nvlibs_test.backends.adapter import Adapter, AdapterBackend, AdaptiveAsSliding, P
from nvlibs_test.backends.ceil_mode import needs_ceil_mode
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.programs import (
    Program,
    as_kernel,
    memory_shape,
    with_constant_weights,
)
from nvlibs_test.backends.refusals import require_known, require_one_type
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, Requantization, Unsupported
from nvlibs_test.core.element_types import FLOAT, INT8, INT32, UINT8, DType
from nvlibs_test.core.problem import EMPTY, Problem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import MORE_ACTIVATIONS, RESIDUAL, FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

_KERNEL_SETS: dict[str, tuple[Any, Requantization | None]] = {
    "xnnpack": (OpResolverType.BUILTIN, "once_float32"),
    "builtin": (OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, None),
    "reference": (OpResolverType.BUILTIN_REF, "two_step_float64"),
}
_ACTIVATIONS = {"NO_ACTIVATION": "NONE", "RELU": "RELU", "RELU6": "RELU6"}
_POOLS = {
    "max": "MAX_POOL_2D",
    "avg_include_pad": "AVERAGE_POOL_2D",
    "avg_exclude_pad": "AVERAGE_POOL_2D",
}


class LiteRtBackend(AdapterBackend):
    alignment = 1

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self.adapters = (
            Conv(threads),
            FusedConv(threads),
            QuantizedConv(threads),
            Pool(threads),
            AdaptiveAsSliding(Pool(threads)),
        )

    def copied_operands(self, problem: Problem, algorithm: Algorithm) -> Collection[str]:
        return problem.operands

    def environment(self) -> dict[str, Any]:
        version = importlib.metadata.version("ai-edge-litert")
        return {"version": version, "device": "cpu", "threads": self._threads}


@dataclass(frozen=True)
class _Follower:
    """An element-wise operator. It makes the tensor that has its name."""

    name: str
    inputs: Sequence[str]
    options: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Operator:
    name: str
    options: str  # The name of its table of options.
    fields: Mapping[str, Any]
    inputs: Sequence[str] = ("x",)
    filter_order: Sequence[int] = field(default=())  # Its filter's axes, from K, spatial, C.
    quantization: Quantization | None = None
    filter_channel: int = 0  # The filter's axis that has the output's channels.
    followers: Sequence[_Follower] = ()  # The first takes its result as "sum".


class _OperatorAdapter(Adapter[P]):
    """Runs a model of one operator on each set of kernels."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    @abc.abstractmethod
    def _operator(self, problem: P) -> _Operator:
        """Raises Unsupported."""

    def dialect(self, problem: P) -> Dialect:
        return Dialect("none", ("VALID", "SAME"), dict.fromkeys("xwy", "NHWC"), one_axis=False)

    def algorithms(self, problem: P) -> Sequence[Algorithm]:
        quantized = self._operator(problem).quantization is not None
        algorithms = []
        for name, (_, rule) in _KERNEL_SETS.items():
            numerics = Numerics(deterministic=True, requantization=rule if quantized else None)
            algorithms.append(Algorithm(name, _with_policy(numerics, name, problem)))
        return algorithms

    def prepare(self, problem: P, algorithm: Algorithm) -> Kernel:
        operator = self._operator(problem)

        def build(constants: Mapping[str, Array]) -> Program:
            interpreter = Interpreter(
                model_content=_model(problem, operator, constants),
                num_threads=self._threads,
                experimental_op_resolver_type=_KERNEL_SETS[algorithm.name][0],
            )
            interpreter.allocate_tensors()
            # An operator that XNNPACK declines goes to the built-in kernel without a word.
            if algorithm.name == "xnnpack" and not _is_delegated(interpreter):
                raise Unsupported("XNNPACK does not take this operator over")
            sources, (result,) = interpreter.get_input_details(), interpreter.get_output_details()

            def run(operands: Mapping[str, Array]) -> Array:
                for source in sources:
                    interpreter.set_tensor(source["index"], operands[source["name"]])
                interpreter.invoke()
                return interpreter.get_tensor(result["index"])

            return run

        return as_kernel(problem, with_constant_weights(problem, build))


def _with_policy(numerics: Numerics, kernels: str, problem: Problem) -> Numerics:
    """Adds what a set of kernels does with special values, if the case has any."""
    conv = problem.conv if isinstance(problem, FusedConvProblem) else problem
    if not isinstance(conv, ConvProblem) or not conv.stated_special:
        return numerics
    if kernels == "xnnpack":  # It sets the processor to flush them while it runs.
        return dataclasses.replace(numerics, flushes_subnormals=True)
    # These clamp every output to its activation's range, which at the widest is the finite floats.
    return dataclasses.replace(numerics, saturates=True)


class Conv(_OperatorAdapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED, EMPTY)
    directions = ("fwd", "bwd_data", "bwd_filter")

    def _operator(self, problem: ConvProblem) -> _Operator:
        _require_float32(problem.x.dtype)
        require_one_type(problem)
        return _conv(problem, _window_fields(problem))


class FusedConv(_OperatorAdapter[FusedConvProblem]):
    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, EMPTY, MORE_ACTIVATIONS, RESIDUAL)

    def _operator(self, problem: FusedConvProblem) -> _Operator:
        _require_float32(problem.x.dtype)
        require_one_type(problem.conv)
        is_first = not problem.residual or problem.residual_last
        fused = problem.activation if is_first and problem.activation in _ACTIVATIONS else None
        operator = _conv(problem.conv, _window_fields(problem.conv, fused or "NO_ACTIVATION"))
        return replace(operator, followers=_followers(problem))


class QuantizedConv(_OperatorAdapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem
    extensions = (TRANSPOSED, EMPTY)

    def _operator(self, problem: QuantizedConvProblem) -> _Operator:
        _require_scheme(problem)
        operator = _conv(problem.conv, _window_fields(problem.conv, problem.activation))
        return replace(operator, quantization=problem.quantization or Quantization())


class Pool(_OperatorAdapter[PoolProblem]):
    problem_type = PoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def _operator(self, problem: PoolProblem) -> _Operator:
        require_known(problem.mode, _POOLS)
        _require_float32(problem.x.dtype)
        return _pool(problem, _window_fields(problem))


def _is_delegated(interpreter: Any) -> bool:
    """Whether a delegate runs the first operator. Others may follow it."""
    first, *rest = interpreter._get_ops_details()
    delegates = (op for op in rest if op["op_name"] == "DELEGATE")
    return any(set(first["inputs"]) <= set(op["inputs"]) for op in delegates)


def _require_float32(dtype: DType) -> None:
    if dtype != FLOAT:
        raise Unsupported("LiteRT's floating-point kernels take float32")


def _window_fields(
    p: ConvProblem | PoolProblem, activation: str = "NO_ACTIVATION"
) -> dict[str, Any]:
    """The options that all the operators have."""
    require_known(activation, _ACTIVATIONS)
    return {
        "padding": schema.Padding.SAME if p.padding == "SAME" else schema.Padding.VALID,
        "fusedActivationFunction": getattr(schema.ActivationFunctionType, _ACTIVATIONS[activation]),
        **{f"stride{axis}": step for axis, step in zip("WHD", p.stride[::-1])},
    }


def _followers(p: FusedConvProblem) -> list[_Follower]:
    """As the converter writes them: it fuses only a clamp, into the convolution or the addition."""
    followers: list[_Follower] = []

    def last() -> str:
        return followers[-1].name if followers else "sum"

    def add_residual(activation: str) -> None:
        clamp = getattr(schema.ActivationFunctionType, _ACTIVATIONS.get(activation, "NONE"))
        fields = {"fusedActivationFunction": clamp}
        followers.append(_Follower("ADD", (last(), p.residual_name), "AddOptions", fields))

    if p.residual and not p.residual_last:
        add_residual(p.activation)
    z = (last(),)
    functions = {
        "LEAKY_RELU": [
            _Follower("LEAKY_RELU", z, "LeakyReluOptions", {"alpha": p.activation_slope})
        ],
        "SIGMOID": [_Follower("LOGISTIC", z)],
        "TANH": [_Follower("TANH", z)],
        "GELU": [_Follower("GELU", z, "GeluOptions", {"approximate": p.gelu_tanh})],
        "SILU": [_Follower("LOGISTIC", z), _Follower("MUL", (*z, "LOGISTIC"), "MulOptions")],
        "HARD_SWISH": [_Follower("HARD_SWISH", z)],
    }
    require_known(p.activation, {*_ACTIVATIONS, *functions})
    followers += functions.get(p.activation, ())
    if p.residual_last:
        add_residual("NO_ACTIVATION")
    return followers


def _require_scheme(problem: QuantizedConvProblem) -> None:
    q, types = problem.quantization or Quantization(), {problem.w.dtype, problem.y.dtype}
    if types != {problem.x.dtype} or len(problem.x.shape) > 4:
        raise Unsupported("LiteRT's quantized convolution is 2-D, and all int8 or all uint8")
    if q.filter_zero_point if types == {INT8} else q.per_channel:
        raise Unsupported("LiteRT's int8 filters have no zero point, and its uint8 ones one scale")


def _conv(p: ConvProblem, fields: dict[str, Any]) -> _Operator:
    gaps = {f"dilation{axis}Factor": gap for axis, gap in zip("WHD", p.dilation[::-1])}
    forward = p.ordinary.direction == "fwd"
    inputs: Sequence[str] = ("x", "w", "bias")
    spread = ("size", "w", "x", "bias") if p.transposed else ("size", "w", "y")
    if p.transposed and p.direction != "fwd":
        raise Unsupported("LiteRT has no gradient of a transposed convolution")
    if p.direction == "bwd_filter":
        raise Unsupported("LiteRT has no filter gradient")
    if p.groups > 1 and (not forward or len(p.stride) == 3):
        raise Unsupported("LiteRT has groups only in its forward 2-D convolution")
    if len(p.stride) == 3:
        name, inputs = ("CONV_3D", inputs) if forward else ("CONV_3D_TRANSPOSE", spread)
        return _Operator(name, "Conv3DOptions", fields | gaps, inputs, (1, 2, 3, 4, 0))
    if not forward:
        if max(p.dilation) > 1:
            raise Unsupported("LiteRT's TRANSPOSE_CONV has no dilation")
        return _Operator(
            "TRANSPOSE_CONV", "TransposeConvOptions", fields, spread, (3, 1, 2, 0), filter_channel=3
        )
    if p.groups > 1 and p.w.shape[1] == 1:
        fields |= {**gaps, "depthMultiplier": p.w.shape[0] // p.groups}
        return _Operator(
            "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", fields, inputs, (3, 1, 2, 0)
        )
    return _Operator("CONV_2D", "Conv2DOptions", fields | gaps, inputs, (0, 1, 2, 3))


def _pool(p: PoolProblem, fields: dict[str, Any]) -> _Operator:
    if p.direction != "fwd" or len(p.window) == 3 or max(p.dilation) > 1 or needs_ceil_mode(p):
        raise Unsupported("LiteRT's pooling is 2-D and forward, without dilation or ceil mode")
    if p.mode == "avg_include_pad" and any(p.pad_after):
        raise Unsupported("LiteRT's average never counts padding")
    fields |= {"filterHeight": p.window[0], "filterWidth": p.window[1]}
    return _Operator(_POOLS[p.mode], "Pool2DOptions", fields)


def _model(problem: Problem, operator: _Operator, constants: Mapping[str, Array]) -> bytes:
    stated = problem.tensors
    arrays = {"size": np.array(memory_shape(problem.result), INT32)}
    if constants:
        arrays["w"] = constants["w"].transpose(operator.filter_order)
        # The 2-D kernels insist on a bias.
        zeros = np.zeros(stated["y"].shape[1], INT32 if operator.quantization else FLOAT)
        arrays["bias"] = constants.get("bias", zeros).ravel()
    result = "sum" if operator.followers else problem.result_name
    steps: dict[str, _Operator | _Follower] = {result: operator}  # By the tensor that each makes.
    steps |= {follower.name: follower for follower in operator.followers}
    names = list(dict.fromkeys([*(n for step in steps.values() for n in step.inputs), *steps]))
    tensors, buffers = [], [_table("Buffer")]  # Buffer 0 stands for no data.
    for name in names:
        if (array := arrays.get(name)) is None:
            like = problem.result if name in steps else stated[name]
            shape, dtype = memory_shape(like), like.dtype
        else:
            shape, dtype = array.shape, array.dtype
            buffers.append(_table("Buffer", data=np.frombuffer(array.tobytes(), UINT8)))
        tensor = _table("Tensor", shape=list(shape), type=_type(dtype), name=name)
        tensor.buffer = 0 if array is None else len(buffers) - 1
        if operator.quantization and name != "size":
            tensor.quantization = _quantization(operator.quantization, name, operator)
        tensors.append(tensor)
    nodes, codes = [], []
    for index, (made, step) in enumerate(steps.items()):
        inputs, outputs = list(map(names.index, step.inputs)), [names.index(made)]
        nodes.append(node := _table("Operator", opcodeIndex=index, inputs=inputs, outputs=outputs))
        if step.options:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, step.options)
            node.builtinOptions = _table(step.options, **step.fields)
        number = getattr(schema.BuiltinOperator, step.name)
        codes.append(
            _table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        )
    sources = [index for index, name in enumerate(names) if name not in {*arrays, *steps}]
    graph = _table("SubGraph", tensors=tensors, inputs=sources, outputs=outputs, operators=nodes)
    model = _table("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _table(kind: str, /, **fields: Any) -> Any:
    """A table of the model's schema. In LiteRT 2.0 their constructors take no arguments."""
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


def _type(dtype: DType) -> int:
    return getattr(schema.TensorType, dtype.name.upper())


def _quantization(q: Quantization, name: str, operator: _Operator) -> Any:
    scales, zero = {
        "x": ([q.input_scale], q.input_zero_point),
        "w": (list(q.filter_scale), q.filter_zero_point),
        "bias": ([q.input_scale * scale for scale in q.filter_scale], 0),
        "y": ([q.output_scale], q.output_zero_point),
    }[name]
    axis = operator.filter_order.index(operator.filter_channel) if name == "w" else 0
    return _table(
        "QuantizationParameters",
        scale=scales,
        zeroPoint=[zero] * len(scales),
        quantizedDimension=axis,
    )
