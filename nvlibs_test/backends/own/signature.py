"""What the parameters of a user's function say about the convolutions that it takes."""

import difflib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nvlibs_test.ops.conv.problem import ConvProblem

_GEOMETRY = ("stride", "padding", "dilation", "groups")
_NAMES = (*_GEOMETRY, "bias", "out")
# Other libraries' names for them. Left at its default, such a parameter would go unchecked.
_SYNONYMS = {"pad": "padding", "pads": "padding", "b": "bias", "y": "out", "output": "out"}
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_OPEN_ENDED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...]  # The parameters that are passed by name.
    needs_bias: bool  # Whether `bias` has no default, so that a case without one gets zeros.

    @classmethod
    def of(cls, function: Callable[..., Any], arrays: str = "x, w") -> "Signature":
        """Raises TypeError for a function that we would not know how to call."""
        name = getattr(function, "__name__", repr(function))
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            raise TypeError(f"{name} has no signature; call it from a function of yours") from None
        count = len(arrays.split(", "))
        leading, rest = parameters[:count], parameters[count:]
        if sum(p.kind in _POSITIONAL and p.name not in _NAMES for p in leading) < count:
            raise TypeError(f"the first parameters of {name} must take the arrays {arrays}")
        for parameter in rest:
            if fault := _fault(parameter):
                raise TypeError(f"{name} {fault}")
        named = {p.name: p for p in rest if p.name in _NAMES}
        return cls(tuple(named), "bias" in named and named["bias"].default is not None)

    @property
    def features(self) -> list[str]:
        return [name for name in self.names if name != "out"]

    def geometry(self, p: ConvProblem) -> dict[str, Any]:
        """The arguments that describe `p`, whose pads are the same on both sides."""
        values = dict(zip(_GEOMETRY, (p.stride, p.pad_before, p.dilation, p.groups)))
        return {name: values[name] for name in self.names if name in values}

    def require_same_geometry(self, gradients: Callable[..., Any]) -> None:
        wanted = [name for name in self.names if name in _GEOMETRY]
        if set(Signature.of(gradients, "x, w, dy").names) != set(wanted):
            raise TypeError(f"gradients must be a function of {', '.join(['x, w, dy', *wanted])}")


def _fault(parameter: inspect.Parameter) -> str | None:
    name, choices = parameter.name, f"{', '.join(_NAMES[:-1])} and {_NAMES[-1]}"
    if parameter.kind in _OPEN_ENDED:
        return f"takes {parameter}, which says nothing of what it supports; name those of {choices}"
    if name in _NAMES:
        only_by_place = parameter.kind == inspect.Parameter.POSITIONAL_ONLY
        return f"must be able to take {name} by name" if only_by_place else None
    similar = (
        [_SYNONYMS[name]] if name in _SYNONYMS else difflib.get_close_matches(name, _NAMES, 1, 0.8)
    )
    if similar:
        return f"has a parameter {name}; call it {similar[0]}, or it would never be passed"
    if parameter.default is inspect.Parameter.empty:
        return f"needs {name}, but the only arguments that it can be given are {choices}"
    return None
