"""Convolution with a bias and an activation: the record that the registry holds."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.config import CONVOLUTION_CONFIG
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv import config
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.fused_conv.definition import definition
from nvlibs_test.ops.fused_conv.mistakes import mistakes
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.fused_conv.special_passes import passes
from nvlibs_test.ops.operation import Operation, Search

if TYPE_CHECKING:
    from nvlibs_test.sampling.family import Family


def _samples() -> Iterator[FusedConvProblem]:
    x, w = Tensor.build((2, 4, 7, 9), HALF, "NHWC"), Tensor.build((4, 4, 3, 2), HALF)
    yield FusedConvProblem.build(ConvProblem.build(x, w), bias=True, activation="RELU6")
    conv = ConvProblem.build(x, w, padding="SAME")
    yield FusedConvProblem.build(conv, activation="GELU", residual=Tensor.build(x.shape, HALF))
    yield FusedConvProblem.build(conv, activation="SIGMOID", residual_is_input=True)
    yield FusedConvProblem.build(
        conv, activation="LEAKY_RELU", activation_slope=0.2, residual=conv.y, residual_last=True
    )


def _failure_notes(p: FusedConvProblem, check: str | None) -> list[str]:
    if check == "stray_read" and p.activation_function.is_curved:
        return [f"a NaN also results if exp overflows inside {p.activation}, on a large sum"]
    return []


def _families() -> Sequence["Family"]:
    from nvlibs_test.ops.fused_conv import epilogue_families, families

    return [families.FAMILY, epilogue_families.FAMILY]


def _search() -> Search[FusedConvProblem]:
    from nvlibs_test.ops.fused_conv.search import SEARCH

    return SEARCH


FUSED_CONV: Operation[FusedConvProblem] = Operation(
    problem_type=FusedConvProblem,
    directions=("fwd",),
    call_type=FusedConvCall,
    config_kind=CONVOLUTION_CONFIG,
    matches=config.matches,
    read=config.read,
    write=config.write_fused,
    definition=definition,
    passes=passes,
    samples=_samples,
    families=_families,
    search=_search,
    mistakes=mistakes,
    failure_notes=_failure_notes,
)
