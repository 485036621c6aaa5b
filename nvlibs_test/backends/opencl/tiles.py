"""The tile shapes that a problem admits, and the one that Arm Compute Library would pick."""

import math
from typing import NamedTuple

from nvlibs_test.core.element_types import HALF, is_integer
from nvlibs_test.ops.conv.problem import ConvProblem

TARGETS = ("g71", "g7x")  # Mali-G71, and the other Bifrost GPUs.
_CHANNELS = (1, 2, 3, 4, 8, 16)  # OpenCL's vector widths.
_MAX_COLUMNS = 5  # As in depthwise.cl.


class Tile(NamedTuple):
    """The outputs of one work item: Arm Compute Library's n0 and m0."""

    channels: int
    columns: int

    @property
    def name(self) -> str:
        return f"tile_{self.channels}x{self.columns}"


def legal_tiles(problem: ConvProblem) -> list[Tile]:
    multiplier = depth_multiplier(problem)
    widest = min(_MAX_COLUMNS, problem.y.shape[-1]) if _slides_by_one(problem) else 1
    return [
        Tile(channels, columns)
        for channels in _CHANNELS
        if channels <= problem.y.shape[1] and (multiplier == 1 or multiplier % channels == 0)
        for columns in range(1, widest + 1)
    ]


def default_tile(problem: ConvProblem, target: str) -> Tile:
    """The choice of the Bifrost heuristic, fitted to the output as the library's kernel fits it."""
    multiplier, unit = depth_multiplier(problem), _slides_by_one(problem)
    if is_integer(problem.x.dtype):
        channels, columns = (4, 2 if unit else 1) if multiplier == 1 else (1, 1)
    else:
        channels, columns = 4, 2
        if problem.x.dtype == HALF:
            channels = 4 if target != "g71" and _weights_fit_an_image(problem) else 8
            columns = 4 if problem.x.shape[-1] % 5 else 5  # By the input's width, not the output's.
        if multiplier > 1:
            channels = math.gcd(multiplier, 4)
        if not (unit and 2 <= problem.w.shape[-1] <= 8):
            columns = 1
    return Tile(_fitted(channels, problem.y.shape[1]), min(columns, problem.y.shape[-1]))


def depth_multiplier(problem: ConvProblem) -> int:
    return problem.y.shape[1] // problem.x.shape[1]


def _slides_by_one(problem: ConvProblem) -> bool:
    return problem.stride[-1] == problem.dilation[-1] == 1


def _weights_fit_an_image(problem: ConvProblem) -> bool:
    """Whether the target would read the filter as an image, four channels to a pixel."""
    return problem.y.shape[1] % 4 == 0 and max(problem.w.shape[2:]) > 1


def _fitted(channels: int, available: int) -> int:
    if available == 3 and channels >= 3:
        return 3
    while channels > available:
        channels //= 2
    return channels
