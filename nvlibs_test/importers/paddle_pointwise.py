"""The element-wise operators of a Paddle program, of which its activations are made."""

import math

from nvlibs_test.importers import pointwise
from nvlibs_test.importers.epilogue import Step
from nvlibs_test.importers.paddle_program import Operator, Value

_ACTIVATIONS = (
    *("brelu", "celu", "clip", "elu", "erf", "gelu", "hard_sigmoid", "hard_swish", "hardsigmoid"),
    *("hardswish", "hardtanh", "leaky_relu", "mish", "prelu", "relu", "relu6", "selu", "sigmoid"),
    *("silu", "softplus", "softsign", "swish", "tanh"),
)
ARITHMETIC = {
    **{f"elementwise_{name}": name for name in ("add", "sub", "mul", "div", "pow")},
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"},
}


def activation_after(value: Value) -> tuple[Step, Value] | None:
    return pointwise.activation_after(value, readers, _read)


def readers(value: Value) -> list[Operator]:
    """The operators that use a value's elements."""
    return [op for op in value.users if op.kind not in ("shape", "shape64")]


def _read(op: Operator) -> pointwise.Pointwise | None:
    if op.kind in ARITHMETIC:
        inputs = [_constant(value) if _is_number(value) else value for value in op.inputs]
        function = pointwise.ARITHMETIC[ARITHMETIC[op.kind]]
        return pointwise.Pointwise(op.kind, function, inputs, op.output, is_arithmetic=True)
    if op.kind not in (*_ACTIVATIONS, "scale", "pow"):
        return None
    is_arithmetic = op.kind not in _ACTIVATIONS
    return pointwise.Pointwise(op.kind, _function(op), op.inputs[:1], op.output, is_arithmetic)


def _function(op: Operator) -> pointwise.Function | None:
    """Paddle 3 names some attributes anew, and passes others as operands."""

    def number(default: float, *names: str, operand: int = 0) -> float:
        if 0 < operand < len(op.inputs) and op.inputs[operand].producer:
            return _constant(op.inputs[operand])
        return _real(next((op.attributes[n] for n in names if n in op.attributes), default))

    factor, offset = number(1, "scale", operand=1), number(0, "bias")
    if not op.attributes.get("bias_after_scale", True):
        offset *= factor
    gate = pointwise.hard_sigmoid(number(0.2, "slope"), number(0.5, "offset"))
    is_usual = (number(6, "threshold"), number(6, "scale"), number(3, "offset")) == (6, 6, 3)
    functions: dict[str, pointwise.Function | None] = {
        "clip": pointwise.clip(
            number(-math.inf, "min", operand=1), number(math.inf, "max", operand=2)
        ),
        "erf": pointwise.ERF,
        "gelu": pointwise.gelu(by_tanh=bool(op.attributes.get("approximate"))),
        "hardsigmoid": gate,
        "hardswish": pointwise.HARD_SWISH if is_usual else None,
        "hardtanh": pointwise.clip(number(-1, "t_min"), number(1, "t_max")),
        "leakyrelu": pointwise.leaky_relu(number(0.02, "negative_slope", "alpha")),
        "pow": lambda z: z ** number(1, "y", "factor"),
        "relu": pointwise.leaky_relu(0),
        "relu6": pointwise.clip(0, number(6, "threshold")),
        "scale": lambda z: factor * z + offset,
        "sigmoid": pointwise.SIGMOID,
        "silu": pointwise.SILU,
        "swish": pointwise.swish(number(1, "beta")),
        "tanh": pointwise.TANH,
    }
    return functions.get(op.kind.replace("_", ""))


def _is_number(value: Value) -> bool:
    return value.producer is not None and value.producer.kind in ("full", "fill_constant")


def _constant(value: Value) -> float:
    """The number that fills a value, or NaN."""
    if value.producer and _is_number(value):
        return _real(value.producer.attributes.get("value"))
    return math.nan


def _real(attribute: object) -> float:
    if isinstance(attribute, float) or (isinstance(attribute, int) and abs(attribute) < 2**63):
        return float(attribute)
    return math.nan
