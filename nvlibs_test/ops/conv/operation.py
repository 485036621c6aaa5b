"""Floating-point convolution and its two gradients: the record that the registry holds."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv import config
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.definition import definition
from nvlibs_test.ops.conv.mistakes import mistakes
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem
from nvlibs_test.ops.conv.special_passes import failure_notes, passes
from nvlibs_test.ops.operation import Operation, Search

if TYPE_CHECKING:
    from nvlibs_test.sampling.family import Family


def _samples() -> Iterator[ConvProblem]:
    x = Tensor.build((2, 6, 7, 9), HALF, "NHWC")
    overlapping = ConvProblem.build(
        x,
        Tensor.build((4, 3, 3, 2), BFLOAT16, "NCHW"),
        y_dtype=FLOAT,
        pad=(2, 0),
        pad_after=(1, 1),
        stride=(2, 1),
        dilation=(1, 2),
        groups=2,
        flip=True,
    )
    # Disjoint windows, and more filters than terms, take other paths through the gradients.
    disjoint = ConvProblem.build(x, Tensor.build((9, 6, 1, 1), HALF), stride=(2, 2))
    transposed = ConvProblem.build(
        x,
        Tensor.build((6, 2, 3, 2), HALF),
        pad=(2, 0),
        pad_after=(1, -1),
        stride=(2, 1),
        dilation=(1, 3),
        groups=2,
        transposed=True,
        output_padding=(1, 2),
    )
    for forward, direction in itertools.product((overlapping, disjoint, transposed), DIRECTIONS):
        yield dataclasses.replace(forward, direction=direction)


def _families() -> Sequence["Family"]:
    from nvlibs_test.ops.conv.families import (
        cutlass,
        depthwise,
        edges,
        fast_path_corners,
        fp8,
        large,
        models,
        near_misses,
        pairs,
        special,
        state,
        transposed,
        views,
    )

    modules = (edges, pairs, cutlass, depthwise, models, large, transposed, views, fp8, special)
    return [module.FAMILY for module in (*modules, near_misses, fast_path_corners, state)]


def _search() -> Search[ConvProblem]:
    from nvlibs_test.ops.conv.search import SEARCH

    return SEARCH


CONV: Operation[ConvProblem] = Operation(
    problem_type=ConvProblem,
    directions=DIRECTIONS,
    call_type=ConvCall,
    config_kind=config.CONVOLUTION_CONFIG,
    matches=lambda config: True,
    read=config.read,
    write=config.write,
    definition=definition,
    passes=passes,
    samples=_samples,
    families=_families,
    search=_search,
    mistakes=mistakes,
    failure_notes=failure_notes,
)
