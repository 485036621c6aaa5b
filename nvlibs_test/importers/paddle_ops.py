"""Reads the convolution and pooling operators of a Paddle program."""

import re
from pathlib import Path
from typing import Any

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.errors import BadInput, InvalidProblem
from nvlibs_test.core.tensor import Layout, Tensor, shape_text
from nvlibs_test.core.window import rule_pads
from nvlibs_test.importers import geometry
from nvlibs_test.importers.epilogue import (
    BIAS,
    RELU,
    RELU6,
    SCALE,
    Addend,
    Epilogue,
    Step,
    arithmetic_step,
    residual,
)
from nvlibs_test.importers.findings import Entry, Findings, Inexpressible
from nvlibs_test.importers.paddle_pointwise import ARITHMETIC, activation_after, readers
from nvlibs_test.importers.paddle_program import Operator, Value, operators
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import full_size
from nvlibs_test.ops.pool.problem import PoolMode, PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.schema.textproto import printable

_TYPES = {"float64": DOUBLE, "float32": FLOAT, "float16": HALF, "bfloat16": BFLOAT16}
_LAYOUTS: dict[str, Layout] = {
    **dict.fromkeys(("NCHW", "NCDHW", "AnyLayout"), "NCHW"),
    **dict.fromkeys(("NHWC", "NDHWC"), "NHWC"),
}
_CONVOLUTION = re.compile(r"(depthwise_)?conv[23]d(_transpose)?")
_POOLING = re.compile(r"pool[23]d|max_pool[23]d_with_index")


def read(path: Path, found: Findings) -> None:
    listed, described = operators(path)
    for number, op in enumerate(listed, 1):
        if not described and not re.search("conv(?!ert)|pool", op.kind):
            continue
        place = f"operator {number} ({' '.join(filter(None, (op.kind, op.name)))})"
        with found.entry(f"{path.name}: {place}", op.name) as entry:
            try:
                _Layer(entry, op, found.batch).add()
            except (BadInput, Inexpressible, InvalidProblem) as error:
                if described or isinstance(error, BadInput):
                    raise BadInput(printable(f"{path}: {place}: {error}")) from None
                raise


class _Layer:
    def __init__(self, entry: Entry, op: Operator, batch: int | None) -> None:
        self._entry, self._op, self._batch = entry, op, batch
        self._layout = _LAYOUTS[self._word("data_format", *_LAYOUTS)]

    def add(self) -> None:
        kind = self._op.kind
        if not (_CONVOLUTION.fullmatch(kind) or _POOLING.fullmatch(kind)):
            raise Inexpressible(f"no case stands for {kind}")
        x = self._tensor(0, "input")
        if f"{len(x.shape) - 2}d" not in kind:
            raise Inexpressible(f"{kind} cannot take an input of rank {len(x.shape)}")
        if _POOLING.fullmatch(kind):
            self._pool(x)
        elif kind.endswith("transpose"):
            self._transposed(x, self._tensor(1, "filter"))
        else:
            self._convolution(x, self._tensor(1, "filter"))
        producers = [value.producer.kind for value in self._op.inputs if value.producer]
        if any("quantize" in producer for producer in producers):
            self._entry.changes.append(
                "it is in floating point, as its scales are with the weights"
            )
        declared, ours = self._logical(self._op.output.shape)[1:], self._entry.problems[0].result
        if declared and min(declared) > 0 and declared != ours.shape[1:]:
            raise Inexpressible(
                f"the program's output is {shape_text(declared)} for each image, where a case"
                f" would have {shape_text(ours.shape[1:])}"
            )

    def _convolution(self, x: Tensor, w: Tensor) -> None:
        window, groups = self._window(x), self._get("groups", 1)
        dilations = [self._per_axis("dilations", x, 1)]
        if window["padding"] == "SAME" and max(dilations[0]) > 1:
            dilations.insert(0, (1,) * len(dilations[0]))
            self._entry.changes.append(
                "under SAME, Paddle ignores the dilation; one case does too, and one keeps it"
            )
        epilogue = self._epilogue()
        for dilation in dilations:
            conv = ConvProblem.build(x, w, groups=groups, dilation=dilation, **window)
            self._entry.problems.append(epilogue.after(conv))

    def _transposed(self, source: Tensor, w: Tensor) -> None:
        window, dilation = self._window(source), self._per_axis("dilations", source, 1)
        sizes, taps, stride = source.shape[2:], w.shape[2:], window["stride"]
        pads = window["pad"], window["pad_after"]
        if window["padding"] != "EXPLICIT":
            if window["padding"] == "SAME" and max(dilation) > 1:
                dilation = (1,) * len(dilation)
                self._entry.changes.append(
                    "under SAME, Paddle ignores the dilation, as the case does"
                )
            # Paddle works out the pads of a convolution of the source, not of the result.
            pads = rule_pads(window["padding"], sizes, taps, stride, dilation)
        axes = geometry.axes_of(sizes, taps, stride, dilation, *pads)
        extra = self._per_axis("output_padding", source, 0)
        grown = self._integers("output_size", 2) or [
            full_size(axis) - axis.before - axis.after + more for axis, more in zip(axes, extra)
        ]
        groups = self._get("groups", 1)
        arguments = geometry.transposed(axes, grown, window["padding"])
        conv = ConvProblem.build(source, w, groups=groups, **arguments)
        self._entry.problems.append(self._epilogue().after(conv))

    def _pool(self, x: Tensor) -> None:
        pool = self._plain_pool(x)
        has_indices = self._op.kind.endswith("index")
        if has_indices and isinstance(pool, AdaptivePoolProblem):
            # Paddle's adaptive maximum always makes them, so only a use shows that they are wanted.
            has_indices = any(value.users for value in self._op.other_outputs)
        self._entry.problems.append(PoolIndicesProblem.build(pool) if has_indices else pool)

    def _plain_pool(self, x: Tensor) -> PoolProblem | AdaptivePoolProblem:
        mode: PoolMode = "avg_exclude_pad" if self._get("exclusive", True) else "avg_include_pad"
        if self._word("pooling_type", "max", "avg") == "max":
            mode = "max"
        if self._get("global_pooling", False):
            return AdaptivePoolProblem.build(x, [1], mode=mode)
        taps = self._integers("ksize") or self._integers("kernel_size", 1)
        if len(taps) != len(x.shape) - 2:
            raise Inexpressible("its window is not a constant with one size for each axis")
        if self._get("adaptive", False):
            return AdaptivePoolProblem.build(x, taps, mode=mode)
        window: dict[str, Any] = self._window(x) | {"dilation": self._per_axis("dilations", x, 1)}
        ceil_mode = self._get("ceil_mode", False)
        return PoolProblem.build(x, taps, mode=mode, ceil_mode=ceil_mode, **window)

    def _epilogue(self) -> Epilogue:
        """Paddle saves a layer's bias and activation as operators, and fuses them when it loads."""
        epilogue, value = Epilogue(), self._op.output
        if self._get("bias", False):
            epilogue.take(BIAS)
        while True:
            op = _follower(value)
            if op and _is_copy(op) and op.output is not value:
                value = op.output
                continue
            step = self._step(op, value) if op else None
            found = (step, op.output) if op and step else activation_after(value)
            if not found or found[1] is value or not epilogue.take(found[0]):
                break
            value = found[1]
        self._entry.changes += epilogue.lost
        return epilogue

    def _step(self, op: Operator, value: Value) -> Step | None:
        """What `op` does to `value`, if a fused kernel can do that."""
        if ARITHMETIC.get(op.kind) in ("add", "sub", "mul", "div"):
            return self._arithmetic(op, value)
        if op.kind == "scale" and op.inputs[0] is value:
            return BIAS if op.attributes.get("bias") else SCALE
        if op.kind == "batch_norm":
            is_fixed = op.attributes.get("is_test") or op.attributes.get("use_global_stats")
            return BIAS if is_fixed else None
        if op.kind == "relu":
            return RELU
        if op.kind == "relu6" and op.attributes.get("threshold", 6) == 6:
            return RELU6
        return None

    def _arithmetic(self, op: Operator, value: Value) -> Step | None:
        name = ARITHMETIC[op.kind]
        if not value.shape or (name == "div" and op.inputs[0] is not value):
            return None
        other = next(one for one in (*op.inputs, Value()) if one is not value)
        shape, rank = other.shape, len(value.shape)
        start = op.attributes.get("axis", -1)
        if isinstance(start, int) and 0 <= start <= rank:  # Older programs align the shapes there.
            shape += (1,) * (rank - start - len(shape))
        addend = Addend(is_input=other is self._op.inputs[0])
        axis = -1 if self._layout == "NHWC" else 1
        step = arithmetic_step(
            name, value.shape, shape, axis, addend if other.dtype == value.dtype else None
        )
        is_open = name == "add" and -1 in (*shape, *value.shape) and shape[1:] == value.shape[1:]
        return step or (residual(None) if is_open else None)

    def _logical(self, shape: Shape) -> Shape:
        return (*shape[:1], *shape[-1:], *shape[1:-1]) if self._layout == "NHWC" else shape

    def _tensor(self, index: int, role: str) -> Tensor:
        value = self._op.inputs[index] if index < len(self._op.inputs) else Value()
        # A filter is K, C, spatial under either data_format.
        shape = self._logical(value.shape) if role == "input" else value.shape
        if not shape or -1 in shape[1:]:
            raise Inexpressible(f"its {role}'s sizes are unknown; save the program with fixed ones")
        if value.dtype not in _TYPES:
            raise Inexpressible(f"its type is {value.dtype}, not one of {', '.join(_TYPES)}")
        if shape[0] == -1 and role == "input":
            if not self._batch:
                raise BadInput("its batch is symbolic; give --batch=N")
            shape = (self._batch, *shape[1:])
        return Tensor.build(shape, _TYPES[value.dtype], self._layout, role)

    def _window(self, x: Tensor) -> dict[str, Any]:
        rank, pads = len(x.shape) - 2, self._integers("paddings")
        padding = self._word("padding_algorithm", "EXPLICIT", "SAME", "VALID")
        if len(pads) not in (0, rank, 2 * rank):
            raise Inexpressible(f"paddings has {len(pads)} values, not {rank} or {2 * rank}")
        # Four pads are top, bottom, left, right.
        before, after = (pads[::2], pads[1::2]) if len(pads) > rank else (pads or (0,) * rank,) * 2
        if padding != "EXPLICIT":
            before = after = ()
        stride = self._per_axis("strides", x, 1)
        return {"padding": padding, "pad": before, "pad_after": after, "stride": stride}

    def _get(self, name: str, default: Any) -> Any:
        value = self._op.attributes.get(name, default)
        if type(value) is not type(default):
            raise Inexpressible(f"{name} must be like {str(default).lower()}, not {value!r:.40}")
        return value

    def _word(self, name: str, *words: str) -> str:
        """The first of `words` is the default."""
        if (value := self._op.attributes.get(name, words[0])) not in words:
            raise Inexpressible(f"{name} is {value!s:.40}, not one of {', '.join(words)}")
        return value

    def _integers(self, name: str, operand: int = 0) -> Shape:
        """Paddle 3 passes some lists as an operand, which an operator makes from a constant."""
        values = self._op.attributes.get(name, [])
        source = self._op.inputs[operand].producer if 0 < operand < len(self._op.inputs) else None
        if source and source.kind == "full_int_array":
            values = source.attributes.get("value", [])
        if not isinstance(values, list) or any(type(value) is not int for value in values):
            raise Inexpressible(f"{name} must be a list of integers, not {values!r:.40}")
        return tuple(values)

    def _per_axis(self, name: str, x: Tensor, default: int) -> Shape:
        rank = len(x.shape) - 2
        if len(values := self._integers(name) or (default,) * rank) != rank:
            raise Inexpressible(f"{name} has {len(values)} values for {rank} spatial axes")
        if min(values) < default:
            raise Inexpressible(f"{name} must be at least {default}: {list(values)}")
        return values


def _is_copy(op: Operator) -> bool:
    """Paddle removes these before it fuses."""
    return op.kind == "assign" or (op.kind == "dropout" and bool(op.attributes.get("is_test")))


def _follower(value: Value) -> Operator | None:
    """The operator that alone uses a value's elements."""
    users = readers(value)
    return users[0] if len(users) == 1 else None
