"""Other ways to write the same ONNX model. A graph compiler takes another path for each."""

from nvlibs_test.backends.ceil_mode import dropped_windows
from nvlibs_test.core.problem import Problem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem

# Each is also the name of its algorithm.
DYNAMIC = "dynamic"  # The batch and the spatial sizes are unknown until the model runs.
PAD_NODE = "pad_node"  # The pads are a node of their own, for the optimizer to fuse.

# What a Pad node adds, for each pooling whose result that leaves as it is.
POOL_FILLS = {"max": float("-inf"), "avg_include_pad": 0.0}


def other_forms(problem: Problem) -> list[str]:
    if isinstance(problem, PoolIndicesProblem):  # Its values get them in a case without indices.
        return []
    return [DYNAMIC, PAD_NODE] if _has_pad_node_form(problem) else [DYNAMIC]


def _has_pad_node_form(problem: Problem) -> bool:
    if isinstance(problem, FusedConvProblem):
        problem = problem.conv
    if isinstance(problem, ConvProblem):
        means_the_same = not problem.transposed
    elif isinstance(problem, PoolProblem):
        # Ceil mode drops a window that starts in a pooling's own padding, but not in a Pad node's.
        means_the_same = problem.mode in POOL_FILLS and not dropped_windows(problem)
    else:
        return False
    has_pads = problem.padding == "EXPLICIT" and any(problem.pad_before + problem.pad_after)
    return means_the_same and has_pads and problem.direction == "fwd"
