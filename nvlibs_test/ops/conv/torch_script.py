"""A floating-point convolution's part of a standalone torch script."""

from collections.abc import Mapping
from typing import cast

from nvlibs_test.core import emulation
from nvlibs_test.core.backend import Algorithm, Numerics
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.passes import summation
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.script_parts import Parts, as_passed, float_judging

DEFINITION = '''\
def convolve(x, w):
    """The definition, one tap at a time."""
    x = torch.nn.functional.pad(x, [pad for pair in reversed(PADS) for pad in pair])
    x, w = x.unflatten(1, (GROUPS, -1)), w.unflatten(0, (GROUPS, -1))
    y = 0
    for tap in itertools.product(*map(range, w.shape[3:])):
        window = [
            slice(t * d, size - (taps - 1 - t) * d, s)
            for t, taps, size, s, d in zip(tap, w.shape[3:], x.shape[3:], STRIDE, DILATION)
        ]
        y = y + torch.einsum("ngc...,gkc->ngk...", x[(..., *window)], w[(..., *tap)])
    return y.flatten(1, 2)
'''
_GRADIENT_BY_PADS = """\
def library(x, w, dy):
    geometry = (STRIDE, PADDING, DILATION, False, [0] * len(STRIDE), GROUPS)
    return torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, {mask})[{index}]
"""
_GRADIENT_BY_RULE = """\
def library(x, w, dy):
    {wrt} = {wrt}.detach().requires_grad_()
    y = torch.nn.functional.conv{rank}d(x, w, None, STRIDE, PADDING, DILATION, GROUPS)
    return torch.autograd.grad(y, {wrt}, dy)[0]
"""
_GRADIENT_REFERENCE = """\
def reference(x, w, dy):
    {wrt} = {wrt}.detach().requires_grad_()
    return torch.autograd.grad(convolve(x, w), {wrt}, dy)[0]
"""
_FORWARD = """\
def library(x, w):
    return torch.nn.functional.conv{rank}d(x, w, None, STRIDE, PADDING, DILATION, GROUPS)


reference = convolve
"""


def torch_parts(item: Item, row: Row) -> Parts:
    p = cast(ConvProblem, item.problem)
    if p.direction == "fwd":
        return float_parts(item, p, row, _FORWARD.format(rank=len(p.axes)), {})
    index = int(p.direction == "bwd_filter")
    library = _GRADIENT_BY_RULE if _passes_rule(p, row) else _GRADIENT_BY_PADS
    calls = f"{library}\n\n{_GRADIENT_REFERENCE}".format(
        mask=[i == index for i in range(3)], index=index, wrt=p.result_name, rank=len(p.axes)
    )
    return float_parts(item, p, row, calls, {"dy": p.y})


def float_parts(
    item: Item,
    p: ConvProblem,
    row: Row,
    calls: str,
    more: Mapping[str, Tensor],
    linear: str = "reference",
) -> Parts:
    """The functions in `calls` take x, w and `more`.

    `linear` names the one that computes the reference before any activation.
    """
    constants, tensors = torch_operands(p, row)
    tensors |= more
    sums = summation(p, Algorithm(row.algo, Numerics(**row.numerics)))
    judging = float_judging(
        item,
        tensors,
        f"{linear}({', '.join(f'{name}.abs()' for name in tensors)})",
        tolerance=sums.relative_error(),
        exact_up_to=0 if sums.gain else sums.output.whole_numbers,
    )
    setup = f"torch.backends.cudnn.allow_tf32 = {p.math_type != 'FMA_MATH'}"
    return Parts(constants, tensors, f"{DEFINITION}\n\n{calls}", judging, setup)


def torch_operands(p: ConvProblem, row: Row) -> tuple[dict[str, object], dict[str, Tensor]]:
    """The geometry, x and w that the adapter passes. What it does around its call is left out."""
    geometry: dict[str, object] = {"STRIDE": p.stride, "DILATION": p.dilation, "GROUPS": p.groups}
    if _passes_rule(p, row):
        x = p.x
        geometry |= {"PADDING": p.padding.lower(), "PADS": tuple(zip(p.pad_before, p.pad_after))}
    else:
        pads, before, after = emulation.split_pads(p.axes)
        x = as_passed(p.x, lambda x: emulation.padded(x, before, after))
        geometry |= {"PADDING": pads, "PADS": tuple(zip(pads, pads))}
    w = as_passed(p.w, emulation.flipped) if emulation.FLIP in row.emulated else p.w
    return geometry, {"x": x, "w": w}


def _passes_rule(p: ConvProblem, row: Row) -> bool:
    """Whether torch got the padding rule by its name."""
    return p.padding != "EXPLICIT" and emulation.PADDING_MODE not in row.emulated
