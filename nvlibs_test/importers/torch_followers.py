"""Watches what PyTorch does with a convolution's result, to find the steps that follow it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nvlibs_test.importers.epilogue import BIAS, RELU, RELU6, RESIDUAL, Step
from nvlibs_test.importers.torch_calls import Arguments

_ACTIVATIONS = (
    *("celu", "elu", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "mish", "prelu"),
    *("prelu_kernel", "selu", "sigmoid", "silu", "softplus", "tanh"),
)
_CLAMPS = {"hardtanh": ("min_val", "max_val"), "clamp": ("min", "max"), "clamp_min": ("min", "max")}


@dataclass(eq=False)
class Result:
    """The result of a convolution, or of a step after one."""

    uses: int = 0
    first_use: "tuple[Step, Result] | None" = None  # None if that use was no step.

    def steps(self) -> Iterator[Step]:
        """Each step that alone used the result of the one before it."""
        result = self
        while result.uses == 1 and result.first_use:
            step, result = result.first_use
            yield step


class Watcher:
    def __init__(self) -> None:
        from torch.utils.weak import WeakIdKeyDictionary

        self._results = WeakIdKeyDictionary()  # By tensor. It keeps no tensor alive.

    def watch(self, tensor: Any) -> Result:
        result = self._results[tensor] = Result()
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
        output = returned[0] if isinstance(returned, tuple) and returned else returned
        following = Result()
        for operand, result in used:
            result.uses += 1
            if result.uses == 1 and (step := _step(kind, arguments, operand)):
                result.first_use = step, following
                self._results[output] = following  # After an in-place step, this is the operand.


def _step(kind: str, arguments: Arguments, tensor: Any) -> Step | None:
    name = kind.partition("::")[2].strip("_")  # A trailing underscore means in place.
    if name == "add":
        return _addition(arguments, tensor)
    if tensor is not next(iter(arguments.values())):
        return None
    if "batch_norm" in name:
        is_training = arguments.get("training") or "with_update" in name
        return None if is_training else BIAS
    if name in ("relu", "relu6"):
        return RELU if name == "relu" else RELU6
    if name in _CLAMPS:
        low, high = (arguments.get(key) for key in _CLAMPS[name])
        if isinstance(low, int | float) and isinstance(high, int | float | None) and low == 0:
            return {None: RELU, 6.0: RELU6}.get(high, Step("activation", name))
        return Step("activation", name)
    return Step("activation", name.removesuffix("_kernel")) if name in _ACTIVATIONS else None


def _addition(arguments: Arguments, tensor: Any) -> Step | None:
    other = arguments.get("other") if arguments.get("self") is tensor else arguments.get("self")
    shape, added = tuple(tensor.shape), tuple(getattr(other, "shape", ()))  # It may be a number.
    per_channel = tuple(size if axis == 1 else 1 for axis, size in enumerate(shape))
    if added in (per_channel, per_channel[1:]):
        return BIAS
    return RESIDUAL if added == shape else None
