"""The gradient of a convolution's bias: the record that the registry holds."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nvlibs_test.core.element_types import BFLOAT16, HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.bias_gradient import config
from nvlibs_test.ops.bias_gradient.call import BiasGradientCall
from nvlibs_test.ops.bias_gradient.definition import definition
from nvlibs_test.ops.bias_gradient.passes import passes
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
from nvlibs_test.ops.conv.config import CONVOLUTION_CONFIG
from nvlibs_test.ops.operation import Operation, Search

if TYPE_CHECKING:
    from nvlibs_test.sampling.family import Family


def _samples() -> Iterator[BiasGradientProblem]:
    yield BiasGradientProblem.build(Tensor.build((2, 5, 4, 7), HALF, "NHWC"))
    gapped = Tensor.build((3, 4, 9), BFLOAT16, (50, 11, 1))
    yield BiasGradientProblem.build(gapped, alpha=0.5, beta=-2)


def _families() -> Sequence["Family"]:
    from nvlibs_test.ops.bias_gradient.families import FAMILY

    return [FAMILY]


def _search() -> Search[BiasGradientProblem]:
    from nvlibs_test.ops.bias_gradient.search import SEARCH

    return SEARCH


BIAS_GRADIENT: Operation[BiasGradientProblem] = Operation(
    problem_type=BiasGradientProblem,
    directions=("bwd_bias",),
    call_type=BiasGradientCall,
    config_kind=CONVOLUTION_CONFIG,
    matches=config.matches,
    read=config.read,
    write=config.write,
    definition=definition,
    passes=passes,
    samples=_samples,
    families=_families,
    search=_search,
)
