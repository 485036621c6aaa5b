"""Max pooling with indices as an operation graph. cuDNN's index is a tap of the window."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.graph_operation import GraphOperation, Launch
from nvlibs_test.backends.cudnn.graph_pooling import GraphPooling, tap_tensor
from nvlibs_test.core.arrays import Array, module_of
from nvlibs_test.core.backend import Kernel
from nvlibs_test.core.emulation import zeros
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.call import PoolIndicesCall

_WINDOW_INDEX = "window_index"


class GraphPoolIndices(GraphPooling):
    def __init__(
        self,
        problem: PoolProblem,
        any_engine: Callable[[GraphOperation], Callable[[dict[str, Any]], None]],
    ) -> None:
        super().__init__(problem, any_engine)
        self._index = tap_tensor(problem)
        self.emulated = (_WINDOW_INDEX,)

    def kernel(self, launch: Launch, device: Device) -> Kernel:
        taps = zeros(device.xp, tap_tensor(self._pool))

        def run(call: PoolIndicesCall) -> None:
            taps.fill(-1)  # So that one which cuDNN does not write is wrong.
            launch({"x": call.x, "y": call.y, "index": taps}, call.workspace)
            call.indices[...] = _positions(taps.astype(np.int64), self._pool)

        return run


def _positions(taps: Array, pool: PoolProblem) -> Array:
    """The index that each row-major tap reads, or -1 for a tap outside the window or the image."""
    xp = module_of(taps)
    inside = (taps >= 0) & (taps < math.prod(pool.window))
    result, step = 0, 1
    for later_axes, axis in enumerate(reversed(pool.axes)):
        outputs = xp.arange(taps.shape[-1 - later_axes]).reshape(-1, *[1] * later_axes)
        position = outputs * axis.stride - axis.before + taps % axis.taps
        inside &= (position >= 0) & (position < axis.size)
        result, step, taps = result + position * step, step * axis.size, taps // axis.taps
    return xp.where(inside, result, -1)
