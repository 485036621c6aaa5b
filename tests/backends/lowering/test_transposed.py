"""A transposed convolution keeps its result in every dialect. The library here is `numpy`."""

import dataclasses

import pytest

from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.lower import lower
from nvlibs_test.core.backend import Unsupported
from tests.backends.lowering.test_lower import DIALECTS, Strict
from tests.support.running import check, items

SHAPES = "input { dimension: [2, 4, 5] } filter { dimension: [4, 3, 3] }"
GEOMETRIES = (
    "pad: 2 pad_after: 1 filter_stride: 2 output_padding: 1 group_count: 2",
    "pad: -1 pad_after: 3 filter_stride: 3",
    "pad: 6 pad_after: -3",
    "pad: 1 dilation: 3 filter_stride: 2 output_padding: 2",
    "padding: VALID dilation: 3 output_padding: 1",
    "padding: SAME filter_stride: 4",
    "padding: SAME_LOWER filter_stride: 2",
)
WIDE = dataclasses.replace(DIALECTS["symmetric"], wide_output_padding=True)


def transposed(geometry, more=""):
    return items(f"{SHAPES} convolution {{ transposed: true {geometry} }} {more}")


@pytest.mark.parametrize("dialect", [*DIALECTS.values(), WIDE], ids=[*DIALECTS, "wide"])
def test_results_are_kept(dialect):
    plain = [item for geometry in GEOMETRIES for item in transposed(geometry, "beta: 0.5")]
    fused = [transposed(GEOMETRIES[n], "bias: true activation: RELU")[0] for n in (0, 5, 6)]
    rows = [row for item in plain + fused for row in check(Strict(dialect), item, reference="cpu")]
    assert [row for row in rows if row.outcome != "passed"] == []


def test_output_padding_past_the_stride_reaches_a_library_that_takes_it():
    problem = transposed(GEOMETRIES[3])[0].problem
    assert (
        lower(problem, Dialect("symmetric", flip=True, wide_output_padding=True)).problem == problem
    )
    assert lower(problem, Dialect("symmetric", flip=True)).emulated == ("pads",)


@pytest.mark.parametrize("geometry", ["pad: -1 pad_after: 0", "pad: 0 pad_after: -1"])
def test_an_output_is_not_lengthened_without_its_bias(geometry):
    with pytest.raises(Unsupported, match="cannot lengthen its output"):
        lower(transposed(geometry, "bias: true")[0].problem, Dialect("non_negative"))
