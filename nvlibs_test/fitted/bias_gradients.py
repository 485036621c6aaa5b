"""Cases for a kernel that also has the gradient of its bias."""

from collections.abc import Iterator, Sequence
from random import Random

from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import shape_text
from nvlibs_test.fitted.fitting import Fitter, Variant
from nvlibs_test.fitted.layer import Layer
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem

# The batch, the channels and the last side of the output: every remainder of 32 channels and
# columns, then the least sum, wide ones and long ones.
_OUTPUTS = (
    *((1 + count % 3, count, 34 - count) for count in range(1, 34)),
    *((1, 1, 1), (2, 65, 7), (2, 129, 4), (2, 257, 3), (33, 8, 5), (257, 3, 2), (2, 3, 4099)),
)
_MAX_ELEMENTS = 1 << 22  # Rounding up to a multiple can make a case much larger.


def bias_gradient_items(fitter: Fitter, variants: Sequence[Variant]) -> Iterator[Item]:
    """Those that the back end takes, for each type, layout and rank."""
    for variant in variants:
        if "bwd_filter" not in fitter.directions(variant):
            continue
        wanted = (_pointwise(variant.rank, *sizes) for sizes in _OUTPUTS)
        layers = (fitter.fit(one, variant, "bwd_filter", Random(one.name())) for one in wanted)
        for problem in dict.fromkeys(BiasGradientProblem.build(one.problem().y) for one in layers):
            if problem.y.size <= _MAX_ELEMENTS and fitter.takes(problem):
                words = shape_text(problem.y.shape), variant.dtype.name, variant.layout.lower()
                yield Item(problem, label=f"bias_gradients.{'_'.join(words)}")


def _pointwise(rank: int, batch: int, filters: int, width: int) -> Layer:
    ones, zeros = (1,) * rank, (0,) * rank
    size = (*[min(3, width)] * (rank - 1), width)
    return Layer(batch, 1, filters, size, ones, ones, ones, zeros, zeros)
