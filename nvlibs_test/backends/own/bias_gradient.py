"""A bias gradient's case states only the output, so a function needs a layer to go with it."""

import itertools
from collections.abc import Iterator

from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.ops.accepts import Accepts
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
from nvlibs_test.ops.conv.problem import ConvProblem

# The simplest come first. The others meet the usual limits of a `where`.
_CHANNELS = (1, 3, 8, 16, 32, 64, 128)
_WINDOWS = ((1, 0), (3, 1), (3, 0), (5, 2), (5, 0), (7, 3), (7, 0), (2, 0), (4, 0))  # Taps and pad.
_STRIDES = (1, 2)


def layers_ending_in(problem: BiasGradientProblem, accepts: Accepts) -> Iterator[ConvProblem]:
    """Filter gradients with the same output gradient, since libraries compute the two together."""
    y, layout = problem.y, inherited_layout(problem.y)
    batch, filters, *outputs = y.shape
    rank = len(outputs)
    counts = [*((1, channels) for channels in (*_CHANNELS, filters)), (filters, 1)]
    for stride, (taps, pad), (groups, channels) in itertools.product(_STRIDES, _WINDOWS, counts):
        # A stride of 2 gets even sides, as in a network.
        sizes = [(n - 1) * stride + taps - 2 * pad + (stride - 1) * (taps % 2) for n in outputs]
        try:
            yield ConvProblem.build(
                Tensor.build((batch, groups * channels, *sizes), y.dtype, layout),
                Tensor.build((filters, channels, *[taps] * rank), y.dtype, layout),
                "bwd_filter",
                y_layout=y.strides if y.layout == "strided" else y.layout,
                pad=[pad] * rank,
                stride=[stride] * rank,
                groups=groups,
                compute_dtype=problem.compute_dtype,
                math_type=accepts.math_types[0],
            )
        except InvalidProblem:
            continue
