"""A stand-in for a library's module, which makes each call and writes it down as Python."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.search.scripts.statements import Statement

UNWRITABLE = "\1"  # Stands around the description of a value that has no source text.
_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "matmul": "@", "and": "&", "or": "|"},
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class Trace:
    """`describe` gives the source text of an array or of bytes, or None if it has none."""

    def __init__(self, describe: Callable[[Any], str | None]) -> None:
        self.statements: list[Statement] = []
        self.arrays: list[tuple[str, Array]] = []  # Those that the library gave.
        self.before_each_call: Callable[[], None] = lambda: None
        self._describe = describe
        self._first_bytes: dict[int, bytes] = {}
        self._function: Statement | None = None

    def add(self, text: str, name: str, **fields: Any) -> Statement:
        self.statements.append(
            Statement(len(self.statements), text, name, parent=self._function, **fields)
        )
        return self.statements[-1]

    def untouched_arrays(self) -> list[tuple[str, Array]]:
        """Those of `arrays` that nothing has changed since the library gave them, latest first."""
        return [(t, a) for t, a in self.arrays[::-1] if a.tobytes() == self._first_bytes[id(a)]]

    def run(self, text: str, name: str, action: Callable[[], Any]) -> Any:
        statement = self.add(text, name, is_running=True)
        self.before_each_call()
        try:
            value = action()
        except Exception as error:
            statement.error, statement.is_query = error, True
            raise
        finally:
            statement.is_running = False
        statement.has_value = value is not None
        statement.is_query = statement.has_value and _is_plain(value)
        return self.wrap(value, statement.variable)

    def wrap(self, value: Any, text: str) -> Any:
        """What the adapter gets in place of the library's `value`, which `text` evaluates to."""
        if _is_plain(value):
            return value
        if isinstance(value, np.ndarray):
            self.arrays.append((text, value))
            self._first_bytes[id(value)] = value.tobytes()
            return value
        if type(value) in (list, tuple):
            return type(value)(self.wrap(one, f"{text}[{n}]") for n, one in enumerate(value))
        if type(value) is dict:
            return {key: self.wrap(one, f"{text}[{key!r}]") for key, one in value.items()}
        return Traced(self, value, text)

    def unwrap(self, value: Any) -> tuple[Any, str]:
        """What the library gets in place of the adapter's `value`, and its source text."""
        if isinstance(value, Traced):
            return value._value, value._text
        if type(value) in (list, tuple):
            pairs = [self.unwrap(one) for one in value]
            inside = ", ".join(text for _, text in pairs)
            if type(value) is list:
                return [real for real, _ in pairs], f"[{inside}]"
            return tuple(real for real, _ in pairs), f"({inside}{',' if len(pairs) == 1 else ''})"
        if type(value) is dict:
            entries = {key: self.unwrap(one) for key, one in value.items()}
            inside = ", ".join(f"{key!r}: {text}" for key, (_, text) in entries.items())
            return {key: real for key, (real, _) in entries.items()}, f"{{{inside}}}"
        if (text := literal(value) or self._describe(value)) is not None:
            return value, text
        if callable(value):
            return self._callback(value)
        return value, f"{UNWRITABLE}a {type(value).__name__}{UNWRITABLE}"

    def _callback(self, function: Callable[..., Any]) -> tuple[Any, str]:
        """JAX calls a function with tracers. What it then does becomes that function's body."""
        unseen = f"{UNWRITABLE}a function that the library did not trace{UNWRITABLE}"
        definition = self.add(unseen, "function", parameters=[])

        def traced(*arguments: Any) -> Any:
            outer, self._function = self._function, definition
            try:
                definition.text = "None"
                definition.parameters = [
                    self.add("", "given", is_parameter=True) for _ in arguments
                ]
                names = (parameter.variable for parameter in definition.parameters)
                value, definition.text = self.unwrap(function(*map(self.wrap, arguments, names)))
                return value
            finally:
                self._function = outer

        return traced, definition.variable


class Traced:
    """One of the library's objects, with the source text that evaluates to it."""

    __array_ufunc__ = None  # So that `array * traced` comes here.
    _trace: Trace
    _value: Any
    _text: str

    def __init__(self, trace: Trace, value: Any, text: str) -> None:
        vars(self).update(_trace=trace, _value=value, _text=text)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._value, name)
        if name.startswith("__"):  # Python's own look-ups, such as those of `import`.
            return value
        return self._trace.wrap(value, f"{self._text}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        real, text = self._trace.unwrap(value)
        self._trace.run(
            f"{self._text}.{name} = {text}", name, lambda: setattr(self._value, name, real)
        )

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        places = [self._trace.unwrap(one) for one in arguments]
        named = {key: self._trace.unwrap(one) for key, one in keywords.items()}
        texts = [*(text for _, text in places), *(f"{k}={text}" for k, (_, text) in named.items())]
        last_word = re.search(r"[A-Za-z_]\w*$", self._text)
        return self._trace.run(
            f"{self._text}({', '.join(texts)})",
            last_word[0] if last_word else "value",
            lambda: self._value(*(v for v, _ in places), **{k: v for k, (v, _) in named.items()}),
        )

    def __getitem__(self, key: Any) -> Any:
        real, text = self._trace.unwrap(key)
        return self._trace.run(f"{self._text}[{text}]", "part", lambda: self._value[real])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._method("__setitem__")(key, value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._trace.run(
            f"np.asarray({self._text})", "result", lambda: np.asarray(self._value)
        )

    def __enter__(self) -> Any:
        return self._method("__enter__")()

    def __exit__(self, *exception: object) -> None:
        self._method("__exit__")(None, None, None)

    def __iter__(self) -> Any:
        return iter(self._trace.run(f"list({self._text})", "parts", lambda: list(self._value)))

    def __neg__(self) -> Any:
        return self._trace.run(f"(-{self._text})", "value", lambda: -self._value)

    def __invert__(self) -> Any:
        return self._trace.run(f"(~{self._text})", "value", lambda: ~self._value)

    def __instancecheck__(self, other: Any) -> bool:
        return isinstance(other._value if isinstance(other, Traced) else other, self._value)

    def __len__(self) -> int:
        return len(self._value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __hash__(self) -> int:
        return hash(self._value)

    def __str__(self) -> str:
        return str(self._value)

    def _method(self, name: str) -> "Traced":
        return Traced(self._trace, getattr(self._value, name), f"{self._text}.{name}")


def _binary(name: str, symbol: str, reflected: bool) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: Any) -> Any:
        sides = [self._trace.unwrap(self), self._trace.unwrap(other)]
        (left, left_text), (right, right_text) = reversed(sides) if reflected else sides
        function = getattr(operator, f"__{name}__")
        text = f"({left_text} {symbol} {right_text})"
        return self._trace.run(text, "value", lambda: function(left, right))

    return method


def _add_operators(symbols: Mapping[str, str], reflected: bool) -> None:
    for name, symbol in symbols.items():
        setattr(Traced, f"__{'r' if reflected else ''}{name}__", _binary(name, symbol, reflected))


_add_operators(_OPERATORS | _COMPARISONS, reflected=False)
_add_operators(_OPERATORS, reflected=True)


def literal(value: Any) -> str | None:
    """The source text of a simple value, for a script that imports NumPy as np."""
    if value is None or value is ... or type(value) in (bool, int, str):
        return repr(value)
    if isinstance(value, np.generic):
        return f"{literal(value.dtype)}({literal(value.item())})"
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else re.sub("[a-z]+", r"np.\g<0>", repr(value))
    if isinstance(value, type) and issubclass(value, np.generic):
        value = np.dtype(value)
    if isinstance(value, np.dtype):
        module = "ml_dtypes" if value.type.__module__ == "ml_dtypes" else "np"
        return f"{module}.{value.type.__name__}"
    if isinstance(value, slice):
        return f"slice({value.start}, {value.stop}, {value.step})"
    if isinstance(value, tuple) and all(type(one) is int for one in value):  # A library's shape.
        return repr(tuple(value))
    return None


def _is_plain(value: Any) -> bool:
    """Whether the adapter can have the value itself, since a literal or nothing stands for it."""
    if isinstance(value, type) and issubclass(value, BaseException):
        return True
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str) or literal(value) is not None
