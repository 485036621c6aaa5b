"""Every operation that the suite knows."""

from typing import Any

from nvlibs_test.core.problem import Problem
from nvlibs_test.ops.adaptive_pool.operation import ADAPTIVE_POOL
from nvlibs_test.ops.bias_gradient.operation import BIAS_GRADIENT
from nvlibs_test.ops.conv.operation import CONV
from nvlibs_test.ops.fused_conv.operation import FUSED_CONV
from nvlibs_test.ops.layout_copy.operation import LAYOUT_COPY
from nvlibs_test.ops.operation import Config, ConfigKind, Operation
from nvlibs_test.ops.pool.operation import POOL
from nvlibs_test.ops.pool_indices.operation import POOL_INDICES
from nvlibs_test.ops.quantized_conv.operation import QUANTIZED_CONV

# A special case stands after the operation that it refines, since the last match takes a config.
# The families of the `standard` suite come in this order too.
_REGISTERED: tuple[Operation[Any], ...] = (
    CONV,
    POOL,
    ADAPTIVE_POOL,
    POOL_INDICES,
    FUSED_CONV,
    QUANTIZED_CONV,
    BIAS_GRADIENT,
    LAYOUT_COPY,
)

OPERATIONS = {operation.name: operation for operation in _REGISTERED}
# By their fields in the schema's Tests and Benchmarks.
TEST_KINDS = {f: o.config_kind for o in _REGISTERED if (f := o.config_kind.test_field)}
BENCHMARK_KINDS = {f: o.config_kind for o in _REGISTERED if (f := o.config_kind.benchmark_field)}
# Those that `fuzz` and `shrink` can handle, each with the function that loads its Search.
SEARCHABLE = {operation.name: operation.search for operation in _REGISTERED if operation.search}


def operation_of(problem: Problem) -> Operation[Any]:
    return OPERATIONS[problem.operation]


def operation_for(kind: ConfigKind, config: Config) -> Operation[Any]:
    """The operation that a merged config asks for."""
    return next(o for o in reversed(_REGISTERED) if o.config_kind is kind and o.matches(config))
