"""A copy of a tensor into another layout: the record that the registry holds."""

from collections.abc import Iterator

from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.layout_copy import config
from nvlibs_test.ops.layout_copy.call import LayoutCopyCall
from nvlibs_test.ops.layout_copy.definition import definition
from nvlibs_test.ops.layout_copy.passes import passes
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem
from nvlibs_test.ops.operation import Operation


def _samples() -> Iterator[LayoutCopyProblem]:
    shape = (2, 3, 4, 5)
    yield LayoutCopyProblem(Tensor.build(shape, HALF, "NCHW"), Tensor.build(shape, HALF, "NHWC"))


LAYOUT_COPY: Operation[LayoutCopyProblem] = Operation(
    problem_type=LayoutCopyProblem,
    directions=("transform",),
    call_type=LayoutCopyCall,
    config_kind=config.TRANSFORM_CONFIG,
    matches=lambda config: True,
    read=config.read,
    write=config.write,
    definition=definition,
    passes=passes,
    samples=_samples,
)
