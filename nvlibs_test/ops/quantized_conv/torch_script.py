"""An integer convolution's part of a standalone torch script."""

from typing import cast

from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.numerics.data import Integers
from nvlibs_test.ops.conv import torch_script as conv
from nvlibs_test.ops.quantized_conv.data import Fills, fitted_fills, stated_fills, widest_fills
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from nvlibs_test.ops.script_parts import Parts, vector

_CALLS = """\
def library(x, w, bias=None):
    torch.backends.quantized.engine = ENGINE
    x = torch._make_per_tensor_quantized_tensor(x, X_SCALE, X_ZERO)
    scales = torch.tensor(W_SCALES, dtype=torch.float64)
    if len(scales) == 1:
        w = torch._make_per_tensor_quantized_tensor(w, W_SCALES[0], W_ZERO)
    else:
        w = torch._make_per_channel_quantized_tensor(w, scales, torch.full(scales.shape, W_ZERO), 0)
    if bias is not None:
        bias = (bias * (X_SCALE * scales)).float()
    packed = torch.ops.quantized.conv{rank}d_prepack(w, bias, STRIDE, PADDING, DILATION, GROUPS)
    return torch.ops.quantized.conv{rank}d{relu}(x, packed, Y_SCALE, Y_ZERO).int_repr()


def reference(x, w, bias=None):
    sums = convolve(x - X_ZERO, w - W_ZERO).movedim(1, -1) + (0 if bias is None else bias)
    steps = sums * X_SCALE * torch.tensor(W_SCALES, dtype=torch.float64) / Y_SCALE
    return (steps + Y_ZERO).clamp({floor}, 255).movedim(-1, 1)
"""
_JUDGING = """\
def narrow(shape, dtype):
    return torch.randint(*{narrow}[dtype], shape)


def wide(shape, dtype):
    return torch.randint(*{wide}[dtype], shape)


DRAWS = [narrow, wide]


def allowed_error(draw, expected, *operands):
    return 1  # The reference is not rounded, so either neighbour passes.
"""


def torch_parts(item: Item, row: Row) -> Parts:
    p = cast(QuantizedConvProblem, item.problem)
    q, relu = p.quantization or Quantization(), p.activation != "NO_ACTIVATION"
    constants, tensors = conv.torch_operands(p.conv, row)
    constants |= {"ENGINE": row.algo, "X_SCALE": q.input_scale, "X_ZERO": q.input_zero_point}
    constants |= {"W_SCALES": q.filter_scale, "W_ZERO": q.filter_zero_point}
    constants |= {"Y_SCALE": q.output_scale, "Y_ZERO": q.output_zero_point}
    tensors |= {"bias": vector(p.bias)} if p.bias else {}
    calls = _CALLS.format(
        rank=len(p.conv.axes), relu="_relu" if relu else "", floor="Y_ZERO" if relu else 0
    )

    def ranges(fills: Fills) -> str:
        entries = (
            f"torch.{tensors[name].dtype}: ({values.lower}, {values.upper + 1})"
            for name, values in fills.data
            if isinstance(values, Integers)
        )
        return f"{{{', '.join(entries)}}}"

    first = stated_fills(p, item.values) if item.values else fitted_fills(p)
    judging = _JUDGING.format(narrow=ranges(first), wide=ranges(widest_fills(p)))
    return Parts(constants, tensors, f"{conv.DEFINITION}\n\n{calls}", judging)
