"""Imports a file in this process, and checks that the text written loads as what was found."""

from collections import Counter

from nvlibs_test.cases.loader import load_text
from nvlibs_test.importers import formats
from nvlibs_test.importers.findings import Findings
from nvlibs_test.importers.options import ReadOptions


def imported(path, kind=None, batch=None, plain=False, all_directions=False, **options):
    """`options` are those of ReadOptions. No model is run unless they say so."""
    found = Findings(batch, plain, all_directions)
    formats.read(path, found, kind, ReadOptions(**{"run": False} | options))
    items = load_text(found.text("test").encode().decode()).items
    assert Counter(item.problem.describe() for item in items) == Counter(
        problem.describe() for problem in found.problems
    )
    assert not any(item.disabled or "#" in item.id for item in items)
    return found


def from_text(folder, text, kind=None, **options):
    (path := folder / "input").write_text(text, encoding="utf-8")
    return imported(path, kind, **options)


def problems(*configs):
    """Those of some configs, in a case's own words. A convolution is a cross-correlation."""
    cases = []
    for config in configs:
        kind = "pooling_test" if "pooling {" in config else "convolution_test"
        if kind == "convolution_test" and " mode:" not in config:
            config += "" if "convolution {" in config else " convolution {}"
            config = config.replace("convolution {", "convolution { mode: CROSS_CORRELATION ")
        cases.append(f"{kind} {{ reference {{ {config} }} }}")
    return [item.problem for item in load_text("\n".join(cases)).items]


def conv(x, w, geometry="", rest="all_algos: CONVOLUTION_FWD", tensor=""):
    return (
        f"input {{ dimension: {x} {tensor} }} filter {{ dimension: {w} }}"
        f" convolution {{ {geometry} }} {rest}"
    )


def pool(x, mode, geometry, rest="direction: POOLING_FWD", tensor=""):
    return f"input {{ dimension: {x} {tensor} }} pooling {{ mode: {mode} {geometry} }} {rest}"


MAX = "POOLING_MAX"
COUNTED = "POOLING_AVERAGE_COUNT_INCLUDE_PADDING"
UNCOUNTED = "POOLING_AVERAGE_COUNT_EXCLUDE_PADDING"
BWD_DATA = "all_algos: CONVOLUTION_BWD_DATA"
BWD_FILTER = "all_algos: CONVOLUTION_BWD_FILTER"
NHWC = "format: TENSOR_NHWC"
HALF_NHWC = f"data_type: DATA_HALF {NHWC}"
