"""Watches what PyTorch does with a convolution's result, to find the steps that follow it."""

import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import Layout, Tensor, packed_strides
from nvlibs_test.importers import pointwise
from nvlibs_test.importers.epilogue import BIAS, Addend, Step, arithmetic_step
from nvlibs_test.importers.pointwise import Pointwise
from nvlibs_test.importers.torch_calls import Arguments

_ACTIVATIONS = (
    *("celu", "clamp", "clamp_max", "clamp_min", "elu", "erf", "gelu", "hardsigmoid", "hardswish"),
    *("hardtanh", "leaky_relu", "mish", "prelu", "prelu_kernel", "relu", "relu6", "selu"),
    *("sigmoid", "silu", "softplus", "tanh"),
)
_PACKED: tuple[Layout, ...] = ("NCHW", "NHWC")


@dataclass(eq=False)
class Use:
    """A call that reads a result. It may be a bias or a residual, or part of an activation."""

    output: "Result"
    step: Step | None = None
    operator: Pointwise | None = None


@dataclass(eq=False)
class Result:
    """The result of a convolution, or of a step after one."""

    source: Any  # A weak reference to the convolution's input.
    uses: list[Use] = field(default_factory=list)

    def steps(self) -> Iterator[Step]:
        """Each step that alone used the result of the one before it."""
        result = self
        while True:
            if len(result.uses) == 1 and (step := result.uses[0].step):
                result = result.uses[0].output
            elif found := pointwise.activation_after(
                result, lambda r: r.uses, lambda u: u.operator
            ):
                step, result = found
            else:
                return
            yield step


class Watcher:
    def __init__(self) -> None:
        from torch.utils.weak import WeakIdKeyDictionary

        self._results = WeakIdKeyDictionary()  # By tensor. It keeps no tensor alive.

    def watch(self, tensor: Any, source: Any) -> Result:
        """`tensor` is the result of a convolution of `source`."""
        result = self._results[tensor] = Result(weakref.ref(source))
        return result

    def see(self, kind: str, arguments: Arguments, returned: Any) -> None:
        """Takes note of a call that has been made."""
        import torch

        # Autograd's own uses of a result are no part of the model.
        if kind == "aten::detach" or torch._C._current_graph_task_id() != -1:
            return
        operands = [
            operand
            for value in arguments.values()
            for operand in (value if isinstance(value, list | tuple) else [value])
            if isinstance(operand, torch.Tensor)
        ]
        used = [
            (operand, self._results[operand]) for operand in operands if operand in self._results
        ]
        if not used:
            return
        name = kind.partition("::")[2].strip("_")  # A trailing underscore means in place.
        # Under inference_mode, calls arrive that do nothing, such as contiguous and to.
        does_nothing = returned is operands[0] and not (kind.endswith("_") or "out" in arguments)
        if does_nothing or ("dropout" in name and arguments.get("train") is False):
            self._results[returned[0] if isinstance(returned, tuple) else returned] = used[0][1]
            return
        following = Result(used[0][1].source)
        shared = Use(following, operator=self._operator(name, arguments, following))
        is_followed = shared.operator is not None
        for operand, result in used:
            step = _step(name, arguments, operand, result)
            is_followed = is_followed or step is not None
            if len(result.uses) <= 2 * pointwise.MAX_OPERATORS:  # No activation has more.
                result.uses.append(Use(following, step, shared.operator) if step else shared)
        if is_followed:  # After an in-place step, the output is the operand.
            self._results[returned[0] if isinstance(returned, tuple) else returned] = following

    def _operator(self, name: str, arguments: Arguments, output: Result) -> Pointwise | None:
        import torch

        def known(value: Any) -> Result | float | None:
            if isinstance(value, int | float):
                return float(value)
            if isinstance(value, torch.Tensor) and value in self._results:
                return self._results[value]
            is_number = isinstance(value, torch.Tensor) and not value.dim() and value.is_cpu
            return float(value.detach()) if is_number and not value.is_complex() else None

        values = list(arguments.values())
        if name in _ACTIVATIONS:
            function = _function(name, arguments)
            return Pointwise(name.removesuffix("_kernel"), function, [known(values[0])], output)
        is_plain = arguments.get("alpha", 1) == 1 and not arguments.get("rounding_mode")
        if name in pointwise.ARITHMETIC and is_plain:
            function = pointwise.ARITHMETIC[name]
            inputs = list(map(known, values[: getattr(function, "nin", 1)]))
            return Pointwise(name, function, inputs, output, is_arithmetic=True)
        return None


def _function(name: str, arguments: Arguments) -> pointwise.Function | None:
    def number(default: float, *keys: str) -> float:
        value = next((arguments[key] for key in keys if arguments.get(key) is not None), default)
        return float(value) if isinstance(value, int | float) else math.nan

    clip = pointwise.clip(number(-math.inf, "min", "min_val"), number(math.inf, "max", "max_val"))
    functions: dict[str, pointwise.Function] = {
        **dict.fromkeys(("clamp", "clamp_max", "clamp_min", "hardtanh"), clip),
        "erf": pointwise.ERF,
        "gelu": pointwise.gelu(by_tanh=arguments.get("approximate") == "tanh"),
        "hardsigmoid": pointwise.hard_sigmoid(1 / 6, 0.5),
        "hardswish": pointwise.HARD_SWISH,
        "leaky_relu": pointwise.leaky_relu(number(0.01, "negative_slope")),
        "relu": pointwise.leaky_relu(0),
        "relu6": pointwise.clip(0, 6),
        "sigmoid": pointwise.SIGMOID,
        "silu": pointwise.SILU,
        "tanh": pointwise.TANH,
    }
    return functions.get(name)


def _step(name: str, arguments: Arguments, tensor: Any, result: Result) -> Step | None:
    """The scale, the bias or the residual that a call applies to `tensor`."""
    if name in ("add", "sub", "mul", "div"):
        return _arithmetic(name, arguments, tensor, result)
    if "batch_norm" in name and tensor is next(iter(arguments.values())):
        is_training = arguments.get("training") or "with_update" in name
        return None if is_training else BIAS
    return None


def _arithmetic(name: str, arguments: Arguments, tensor: Any, result: Result) -> Step | None:
    is_first = arguments.get("self") is tensor
    if name == "div" and (not is_first or arguments.get("rounding_mode")):
        return None
    other: Any = arguments.get("other" if is_first else "self")
    shape, other_shape = tuple(tensor.shape), tuple(getattr(other, "shape", ()))  # Or a number.
    addend = None
    is_plain = other_shape == shape and arguments.get("alpha", 1) == 1
    if is_plain and other.dtype == tensor.dtype and str(other.layout) == "torch.strided":
        addend = Addend(other is result.source(), _layout(shape, tuple(other.stride())))
    return arithmetic_step(name, shape, other_shape, 1, addend)


def _layout(shape: Shape, strides: Shape) -> Layout | Shape | None:
    """Strides that overlap, as an expanded tensor's do, give way to the output's layout."""
    for layout in _PACKED:
        if packed_strides(shape, layout) == strides:
            return layout
    try:
        return Tensor.build(shape, FLOAT, strides).strides
    except InvalidProblem:
        return None
