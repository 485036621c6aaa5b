"""A fused convolution's part of a standalone torch script."""

import dataclasses
from typing import cast

from nvlibs_test.core import emulation
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.ops.conv import torch_script as conv
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.script_parts import Parts, vector

_CALLS = """\
def library(x, w{parameter}):
    return {call}


def linear(x, w{parameter}):
    return convolve(x, w){added}


def reference(x, w{parameter}):
    return linear(x, w{parameter}){clamp}
"""
_EAGER = "torch.nn.functional.conv{rank}d(x, w, {bias}, STRIDE, PADDING, DILATION, GROUPS){clamp}"
_POINTWISE = """torch.ops.mkldnn._convolution_pointwise(
        x, w, {bias}, PADDING, STRIDE, DILATION, GROUPS, {post_op}, ""
    )"""
# How eager mode and oneDNN spell each activation.
_ACTIVATIONS = {
    "NO_ACTIVATION": ("", '"none", []'),
    "RELU": (".clamp(min=0)", '"relu", []'),
    "RELU6": (".clamp(0, 6)", '"hardtanh", [0.0, 6.0]'),
}


def torch_parts(item: Item, row: Row) -> Parts:
    p = cast(FusedConvProblem, item.problem)
    if emulation.ALPHA_BETA in row.emulated:  # Then torch sees a plain convolution.
        return conv.torch_parts(dataclasses.replace(item, problem=p.conv), row)
    rank, (clamp, post_op) = len(p.conv.axes), _ACTIVATIONS[p.activation]
    call = _EAGER if row.algo == "default" else _POINTWISE
    calls = _CALLS.format(
        call=call.format(rank=rank, bias="bias" if p.bias else None, clamp=clamp, post_op=post_op),
        parameter=", bias" if p.bias else "",
        added=f" + bias.view(-1{', 1' * rank})" if p.bias else "",
        clamp=clamp,
    )
    more = {"bias": vector(p.bias)} if p.bias else {}
    return conv.float_parts(item, p.conv, row, calls, more, "linear")
