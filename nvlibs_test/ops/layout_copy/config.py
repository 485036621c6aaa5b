"""Between a TransformConfig and its problem."""

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import shape_text
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem
from nvlibs_test.ops.operation import Config, ConfigKind, Fields
from nvlibs_test.schema.tensors import read_tensor, tensor_fields


def read(config: Config) -> list[LayoutCopyProblem]:
    x = read_tensor(config.input, "input", FLOAT, "NCHW")
    if not config.output.dimension:
        config.output.dimension.extend(x.shape)
    return [LayoutCopyProblem(x, read_tensor(config.output, "output", x.dtype, "NCHW"))]


def write(p: LayoutCopyProblem) -> Fields:
    return {
        "input": {"dimension": p.x.shape, **tensor_fields(p.x, FLOAT, "NCHW")},
        "output": tensor_fields(p.y, p.x.dtype, "NCHW"),
    }


TRANSFORM_CONFIG = ConfigKind(
    test_field=None,
    benchmark_field="transform_benchmark",
    default_label=lambda config: shape_text(config.input.dimension),
)
