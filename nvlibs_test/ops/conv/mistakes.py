"""The mistakes that are common in convolution kernels."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from nvlibs_test.core.arrays import Array, bits
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.numerics.mistakes import Mistake
from nvlibs_test.ops.conv.problem import ConvProblem

_TF32_DROPPED_BITS = 13


def mistakes(p: ConvProblem, arrays: Mapping[str, Array]) -> Iterator[Mistake]:
    """`arrays` are on the host."""
    yield from _wrong_parameters(p)
    yield from _wrong_layouts(p, arrays)
    yield from _narrowed_operands(p, arrays)


def _wrong_parameters(p: ConvProblem) -> Iterator[Mistake]:
    def mistake(text: str, **changes: object) -> Iterator[Mistake]:
        if (other := dataclasses.replace(p, **changes)) != p:  # type: ignore[arg-type]
            yield Mistake(text, other)

    def leading(pads: Sequence[int]) -> dict[str, object]:
        """Other leading pads, with the trailing ones that keep the output's size."""
        after = tuple(axis.before + axis.after - pad for axis, pad in zip(p.stated_axes, pads))
        return {"pad_before": tuple(pads), "pad_after": after}

    if max(p.w.shape[2:]) > 1:
        flipped = "the filter is flipped, though this case is a cross-correlation"
        unflipped = "the filter is not flipped, though this case's mode is CONVOLUTION"
        yield from mistake(unflipped if p.flip else flipped, flip=not p.flip)
    yield from mistake("alpha is ignored", alpha=1.0)
    yield from mistake("beta is ignored", beta=0.0)
    if p.alpha != 1 and p.beta:
        yield from mistake("alpha and beta are ignored", alpha=1.0, beta=0.0)
    yield from mistake("the leading and trailing pads change sides", **leading(p.pad_after))
    yield from mistake("all the padding goes after the data", **leading([0] * len(p.axes)))
    totals = [axis.before + axis.after for axis in p.stated_axes]
    yield from mistake("all the padding goes before the data", **leading(totals))
    yield from mistake("the axes' pads are in the wrong order", **leading(p.pad_before[::-1]))
    if p.transposed:
        early = [pad - more for pad, more in zip(p.pad_before, p.output_padding)]
        yield from mistake("the output padding goes before the data", **leading(early))
    elif p.direction == "fwd":  # The reference of a gradient needs a geometry that adds up.
        yield from mistake("the axes' strides are in the wrong order", stride=p.stride[::-1])
        yield from mistake("the dilation is ignored", dilation=(1,) * len(p.axes))


def _wrong_layouts(p: ConvProblem, arrays: Mapping[str, Array]) -> Iterator[Mistake]:
    rank = len(p.axes)
    spatial = tuple(range(2, 2 + rank))
    orders = {"NCHW": (0, 1, *spatial), "NHWC": (0, *spatial, 1)}
    tensors = {name: tensor for name, tensor in p.tensors.items() if tensor.layout in orders}

    def misread(name: str, order: Sequence[int], array: Array) -> Array:
        """The same memory, taken to hold its axes in `order`."""
        memory = array.transpose(orders[tensors[name].layout]).ravel()
        return memory.reshape([array.shape[axis] for axis in order]).transpose(np.argsort(order))

    def mistake(text: str, taken: Mapping[str, Sequence[int]]) -> Mistake:
        changed = {name: misread(name, order, arrays[name]) for name, order in taken.items()}
        if p.result_name not in taken:
            return Mistake(text, p, changed)
        reread = functools.partial(misread, p.result_name, taken[p.result_name])
        return Mistake(text, p, changed, reread)

    def other(tensor: Tensor) -> str:
        return "NHWC" if tensor.layout == "NCHW" else "NCHW"

    for names in ("x", "w", "y", "xw", "xy", "wy", "xwy"):
        if set(names) <= set(tensors) and len({tensors[name].layout for name in names}) == 1:
            real = tensors[names[0]]
            subject = f"{names} is" if len(names) == 1 else f"{' and '.join(names)} are"
            text = f"{subject} taken to be {other(real)} in memory, though the layout is"
            yield mistake(f"{text} {real.layout}", dict.fromkeys(names, orders[other(real)]))
    if "w" in tensors:
        text = "w is taken to be spatial, C, K in memory (HWIO), though its layout is"
        yield mistake(f"{text} {p.w.layout}", {"w": (*spatial, 1, 0)})
    if "w" in p.operands and rank == 2 and p.w.shape[2] == p.w.shape[3] > 1:
        yield Mistake(
            "the filter's rows and columns are swapped", p, {"w": arrays["w"].swapaxes(2, 3)}
        )


def _narrowed_operands(p: ConvProblem, arrays: Mapping[str, Array]) -> Iterator[Mistake]:
    if any(tensor.dtype != FLOAT for tensor in p.operands.values()):
        return
    half_step = 1 << (_TF32_DROPPED_BITS - 1)
    kept = np.uint32(0xFFFFFFFF >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS)
    narrowings: list[tuple[str, Callable[[Array], Array]]] = [
        ("cut to TF32", lambda a: (bits(a) & kept).view(FLOAT)),
        # TF32 and float16 keep the same bits. A tie goes away from zero here, and to even below.
        ("rounded to TF32 or float16", lambda a: ((bits(a) + half_step) & kept).view(FLOAT)),
        ("rounded to TF32 or float16", lambda a: a.astype(HALF).astype(FLOAT)),
        ("rounded to bfloat16", lambda a: a.astype(BFLOAT16).astype(FLOAT)),
    ]
    for how, narrow in narrowings:
        text = f"the inputs are {how}; if that is meant, declare it in `numerics`"
        yield Mistake(text, p, {name: narrow(arrays[name]) for name in p.operands})
