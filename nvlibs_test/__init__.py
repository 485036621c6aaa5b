"""A conformance suite for convolution and pooling kernels.

The names below load on first use, because pytest imports this package in every run.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nvlibs_test.api.checking import check
    from nvlibs_test.api.result import CheckResult
    from nvlibs_test.backends.own.decorator import kernel
    from nvlibs_test.core.backend import Algorithm, Backend, Numerics, Unsupported
    from nvlibs_test.core.errors import BadInput
    from nvlibs_test.importers.torch_recorder import record_torch
    from nvlibs_test.numerics.upstream import tensor_data_equal
    from nvlibs_test.ops.accepts import Accepts
    from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
    from nvlibs_test.ops.bias_gradient.call import BiasGradientCall
    from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
    from nvlibs_test.ops.conv.call import ConvCall
    from nvlibs_test.ops.conv.problem import ConvProblem
    from nvlibs_test.ops.fused_conv.call import FusedConvCall
    from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
    from nvlibs_test.ops.pool.call import PoolCall
    from nvlibs_test.ops.pool.problem import PoolProblem
    from nvlibs_test.ops.pool_indices.call import PoolIndicesCall
    from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
    from nvlibs_test.ops.quantized_conv.call import QuantizedConvCall
    from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem

__version__ = "0.1.0"
__all__ = [
    "Accepts",
    "AdaptivePoolProblem",
    "Algorithm",
    "Backend",
    "BadInput",
    "BiasGradientCall",
    "BiasGradientProblem",
    "CheckResult",
    "ConvCall",
    "ConvProblem",
    "FusedConvCall",
    "FusedConvProblem",
    "Numerics",
    "PoolCall",
    "PoolIndicesCall",
    "PoolIndicesProblem",
    "PoolProblem",
    "QuantizedConvCall",
    "QuantizedConvProblem",
    "Unsupported",
    "check",
    "kernel",
    "record_torch",
    "tensor_data_equal",
]

_HOMES = {
    "Accepts": "ops.accepts",
    "AdaptivePoolProblem": "ops.adaptive_pool.problem",
    "Algorithm": "core.backend",
    "Backend": "core.backend",
    "BadInput": "core.errors",
    "BiasGradientCall": "ops.bias_gradient.call",
    "BiasGradientProblem": "ops.bias_gradient.problem",
    "CheckResult": "api.result",
    "ConvCall": "ops.conv.call",
    "ConvProblem": "ops.conv.problem",
    "FusedConvCall": "ops.fused_conv.call",
    "FusedConvProblem": "ops.fused_conv.problem",
    "Numerics": "core.backend",
    "PoolCall": "ops.pool.call",
    "PoolIndicesCall": "ops.pool_indices.call",
    "PoolIndicesProblem": "ops.pool_indices.problem",
    "PoolProblem": "ops.pool.problem",
    "QuantizedConvCall": "ops.quantized_conv.call",
    "QuantizedConvProblem": "ops.quantized_conv.problem",
    "Unsupported": "core.backend",
    "check": "api.checking",
    "kernel": "backends.own.decorator",
    "record_torch": "importers.torch_recorder",
    "tensor_data_equal": "numerics.upstream",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
