"""Pooling as an operation graph. The graph API calls it resampling."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from nvlibs_test.backends.cudnn.attributes import Descriptor
from nvlibs_test.backends.cudnn.datatypes import SIXTEEN_BIT, data_type
from nvlibs_test.backends.cudnn.descriptors import lifted_axes
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.dialects import undocumented_pooling
from nvlibs_test.backends.cudnn.graph_operation import GraphOperation, Launch, graph_tensor
from nvlibs_test.backends.cudnn.planning import Planner
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.backend import Kernel, Numerics
from nvlibs_test.core.element_types import DOUBLE, FLOAT, INT8, INT32
from nvlibs_test.core.emulation import lifted, zeros
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.pool.problem import PoolProblem

RESAMPLE_MODES = {"avg_include_pad": 2, "max": 3, "avg_exclude_pad": 4}
ZERO_PAD, NEG_INF_PAD = 0, 1
_PADDING_MODES = {"max": NEG_INF_PAD, "avg_include_pad": ZERO_PAD, "avg_exclude_pad": ZERO_PAD}
_PROPAGATE_NAN = 1


class GraphPooling:
    """The gradient of a maximum takes the forward result, so it runs a second graph first.

    `any_engine` takes that second operation and returns a function that runs it.
    """

    def __init__(
        self,
        problem: PoolProblem,
        any_engine: Callable[[GraphOperation], Callable[[dict[str, Any]], None]],
    ) -> None:
        require_known(problem.mode, RESAMPLE_MODES)
        self._pool = pool = problem
        self.emulated: tuple[str, ...] = ()
        self.wanted_engine = "engine"
        self._any_engine = any_engine
        self.excuse = undocumented_pooling(pool)
        self._needs_maxima = (pool.mode, pool.direction) == ("max", "bwd")
        self._index = _index_tensor(pool) if self._needs_maxima else None

    def nodes(self, planner: Planner) -> list[Descriptor]:
        pool = self._pool

        def tensor(name: str, like: Tensor) -> Descriptor:
            return graph_tensor(planner, name, lifted(like))

        fields = {"DESC": _resampling(planner, pool)}
        if pool.direction == "fwd" or self._needs_maxima:
            fields |= {"XDESC": tensor("x", pool.x), "YDESC": tensor("y", pool.y)}
        if pool.direction == "bwd":
            fields |= {"DXDESC": tensor("dx", pool.x), "DYDESC": tensor("dy", pool.y)}
        if self._index:
            fields["IDXDESC"] = tensor("index", self._index)
        return [planner.finalize(f"OPERATION_RESAMPLE_{pool.direction.upper()}", **fields)]

    def numerics(self, notes: Collection[str]) -> Numerics:
        atomics = "NONDETERMINISTIC" in notes
        narrow = atomics or "REDUCED_PRECISION_REDUCTION" in notes
        partial_sums = SIXTEEN_BIT.get(self._pool.x.dtype) if narrow else None
        return Numerics(partial_sums=partial_sums, deterministic=not atomics)

    def kernel(self, launch: Launch, device: Device) -> Kernel:
        maxima = {}
        if self._needs_maxima:
            maxima["y"] = zeros(device.xp, self._pool.y)
        if self._index:
            maxima["index"] = zeros(device.xp, self._index)
        find_maxima = self._forward_pass if maxima else None

        def run(call: Any) -> None:
            if self._pool.direction == "fwd":
                return launch({"x": call.x, "y": call.y}, call.workspace)
            arrays = {"dx": call.dx, "dy": call.y}
            if find_maxima:
                find_maxima({"x": call.x, **maxima})
                arrays |= {"x": call.x, **maxima}
            return launch(arrays, call.workspace)

        return run

    @functools.cached_property
    def _forward_pass(self) -> Callable[[dict[str, Any]], None]:
        forward = GraphPooling(dataclasses.replace(self._pool, direction="fwd"), self._any_engine)
        forward._index = self._index
        return self._any_engine(forward)


def _index_tensor(pool: PoolProblem) -> Tensor | None:
    """Where in each window the maximum lies. The engine for NCHW finds that again from x and y.

    The other engines need it: without one, cuDNN 9.19 crashes while it plans them.
    """
    x = pool.x
    also_channels_last = x.shape[1] == 1 or math.prod(x.shape[2:]) == 1
    if x.layout == "NCHW" and not also_channels_last:
        return None
    return tap_tensor(pool)


def tap_tensor(pool: PoolProblem) -> Tensor:
    """The tensor in which cuDNN numbers the tap of each window that holds its maximum."""
    fits = math.prod(pool.window) - 1 <= np.iinfo(INT8).max
    return dataclasses.replace(pool.y, dtype=INT8 if fits else INT32)


def _resampling(planner: Planner, pool: PoolProblem) -> Descriptor:
    window = lifted_axes(pool.window, 1)
    return planner.finalize(
        "RESAMPLE",
        MODE=RESAMPLE_MODES[pool.mode],
        COMP_TYPE=data_type(DOUBLE if pool.x.dtype == DOUBLE else FLOAT),
        SPATIAL_DIMS=len(window),
        WINDOW_DIMS=window,
        STRIDES=lifted_axes(pool.stride, 1),
        PRE_PADDINGS=lifted_axes(pool.pad_before, 0),
        POST_PADDINGS=lifted_axes(pool.pad_after, 0),
        PADDING_MODE=_PADDING_MODES[pool.mode],
        NAN_PROPAGATION=_PROPAGATE_NAN,
    )
