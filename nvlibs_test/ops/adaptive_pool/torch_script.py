"""Adaptive pooling's part of a standalone torch script."""

import dataclasses
from typing import cast

from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool import torch_script as pool
from nvlibs_test.ops.script_parts import Parts


def torch_parts(item: Item, row: Row) -> Parts:
    p = cast(AdaptivePoolProblem, item.problem)
    if p.rule == "FIXED_WINDOW" and p.sliding:
        return pool.torch_parts(dataclasses.replace(item, problem=p.sliding), row)
    return pool.pooling_parts(item, p, "adaptive_", {"output_size": p.output_size})
