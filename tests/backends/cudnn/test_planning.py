"""The real libcudnn plans our graphs for an H100 that is not there."""

import collections
import contextlib
import dataclasses
import functools
import re
import sys
from typing import NamedTuple

import pytest

from nvlibs_test.backends.cudnn import (
    attributes,
    graph_convolution,
    graph_operation,
    graph_pooling,
    notes,
    planning,
)
from nvlibs_test.backends.cudnn.datatypes import type_mix
from nvlibs_test.backends.cudnn.graph import CudnnGraphBackend
from nvlibs_test.cases.loader import load_paths, suite_path
from nvlibs_test.core.backend import KernelError, Unavailable, Unsupported
from nvlibs_test.core.element_types import HALF
from nvlibs_test.ops.conv.problem import DIRECTIONS
from tests.support import running, standins
from tests.support.cudnn_problems import (
    FUSED_VARIANTS,
    INTEGER_VARIANTS,
    VARIANTS,
    fused,
    integer,
    named,
    problem,
)

pytestmark = pytest.mark.needs("nvidia.cudnn")
LAYER = {"x": (8, 64, 28, 28), "w": (64, 64, 3, 3), "pad": (1, 1)}


class Split(NamedTuple):
    parts: int = 1  # Tests, which xdist can spread.
    heuristics_every: int = 1  # Prime to 3, so that the sample has every direction.
    cases_every: int = 1  # The same.


SUITES = {"smoke": Split(), "regressions": Split(), "standard": Split(4, 10, cases_every=2)}


@pytest.fixture(scope="module")
def backend():
    return CudnnGraphBackend(target="h100")


def past_cudnns_limits(case):
    """cuDNN calls these a bad parameter, and is right to."""
    conv = getattr(case, "conv", case)
    return type_mix(conv) or conv.w.span > conv.w.size


def assert_plans(backend, case):
    """A bad-parameter status raises, or leaves a contradiction. Returns whether anything plans."""
    try:
        listed = backend.algorithms(case)
    except Unsupported as refusal:
        assert past_cudnns_limits(case) or "BAD_PARAM" not in str(refusal)
        return False
    assert [a.contradiction for a in listed if a.contradiction] == [], case.describe()
    return True


@functools.cache
def convolutions(suite):
    """Each distinct problem, with the id of an item that has it."""
    items = [item for file in load_paths([suite_path(suite)]) for item in file.items]
    items = [item for item in items if not item.problem.is_empty]  # cuDNN takes no size of 0.
    return list({i.problem: i.id for i in items if i.problem.operation == "conv"}.items())


@pytest.mark.parametrize(
    ("suite", "part"), [(suite, part) for suite in SUITES for part in range(SUITES[suite].parts)]
)
def test_a_suite_plans_with_no_bad_parameter(backend, suite, part):
    """A graph goes to every engine. The heuristics cost five times that, and get a sample."""
    parts, heuristics_every, cases_every = SUITES[suite]
    engines_only = CudnnGraphBackend(target="h100", heuristics=False)
    cases = convolutions(suite)[::cases_every][part::parts]
    unplanned = {
        name: past_cudnns_limits(case)
        for number, (case, name) in enumerate(cases)
        if not assert_plans(engines_only if number % heuristics_every else backend, case)
    }
    assert len(unplanned) < len(cases)
    assert [name for name, excuse in unplanned.items() if not excuse] == []


def test_the_engines_that_keep_half_partial_sums_on_resnets_stem(backend):
    """docs/cudnn.md names them, since the legacy algorithms that may run them do not declare it."""
    layers = load_paths([running.ROOT / "tools/gpu_check/layers.textproto"])[0].items
    found = {
        item.problem.direction: {
            planning.Config.parse(a.name).engine
            for a in backend.algorithms(item.problem)
            if a.numerics.partial_sums == "float16" and a.numerics.deterministic
        }
        for item in layers
        if "/resnet_stem/" in item.id
    }
    assert found == {"fwd": {63}, "bwd_data": set(), "bwd_filter": {24, 47, 63}}


def test_a_config_plans_by_name_with_its_knobs_in_any_order(backend):
    case = problem(**LAYER, dtype=HALF)
    suggested = next(a for a in backend.algorithms(case) if a.name.count("_k") > 1)
    engine, *knobs = suggested.name.split("_")
    fresh = CudnnGraphBackend(target="h100", heuristics=False)
    for name in (suggested.name, "_".join([engine, *knobs[::-1]])):
        assert fresh.unlisted(case, name) == dataclasses.replace(suggested, name=name)
    for name in ("eng999", f"{engine}_k999=1"):
        assert fresh.unlisted(case, name).refusal


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_feature_plans(backend, variant):
    for direction in DIRECTIONS:
        assert assert_plans(backend, problem(direction, **VARIANTS[variant]))


@pytest.mark.parametrize(
    ("case", "engines"),
    [
        ({}, 13),
        ({"beta": 1}, 13),
        ({"alpha": 2}, 13),
        ({"bias": False}, 13),
        ({"activation": "NO_ACTIVATION"}, 13),
        ({"activation": "RELU6"}, 1),
    ],
)
def test_a_fused_layer_reaches_the_built_in_engines(backend, case, engines):
    listed = backend.algorithms(fused(**LAYER, dtype=HALF, layout="NHWC", **case))
    assert len({planning.Config.parse(a.name).engine for a in listed}) >= engines


@pytest.mark.parametrize("epilogue", [{}, {"bias": True, "activation": "RELU", "beta": 1}])
@pytest.mark.parametrize(("layout", "engines"), [("NHWC", 4), ("NCHW_VECT_C", 2)])
def test_an_int8_layer_reaches_the_built_in_engines(backend, layout, engines, epilogue):
    listed = backend.algorithms(integer(**LAYER, layout=layout, **epilogue))
    assert len({planning.Config.parse(a.name).engine for a in listed}) >= engines


def test_each_fused_and_integer_feature_plans(backend):
    cases = [fused(**variant) for variant in FUSED_VARIANTS.values()]
    for case in cases + [integer(**variant) for variant in INTEGER_VARIANTS.values()]:
        assert not any(a.contradiction for a in backend.algorithms(case)), case.describe()


def test_the_other_operations_of_standard_plan_or_are_refused_with_no_bad_parameter():
    """Pooling in NHWC compiles at run time, so without a driver it is refused."""
    backend = CudnnGraphBackend(target="h100", heuristics=False)
    planned = collections.Counter()
    for item in load_paths([suite_path("standard")])[0].items:
        if item.problem.operation != "conv":
            with contextlib.suppress(Unsupported):
                assert not any(a.contradiction for a in backend.algorithms(item.problem)), item.id
                planned[item.problem.operation] += 1
    least = {"fused_conv": 200, "quantized_conv": 60, "pool": 250, "adaptive_pool": 130}
    assert planned >= collections.Counter(least)


def test_numbers_match_the_headers(tmp_path):
    ours = {f"CUDNN_BACKEND_{name}_DESCRIPTOR": n for name, n in attributes.KINDS.items()}
    ours |= {f"CUDNN_TYPE_{name}": kind.number for name, kind in attributes.VALUE_TYPES.items()}
    ours |= {f"CUDNN_ATTR_{name}": n for name, (n, _) in attributes.ATTRIBUTES.items()}
    ours |= {f"CUDNN_HEUR_MODE_{name}": n for name, n in planning.HEURISTICS.items()}
    ours |= {f"CUDNN_POINTWISE_{name}": n for name, n in graph_convolution.POINTWISE_MODES.items()}
    ours |= {
        "CUDNN_RESAMPLE_MAXPOOL": graph_pooling.RESAMPLE_MODES["max"],
        "CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING": graph_pooling.RESAMPLE_MODES["avg_include_pad"],
        "CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING": graph_pooling.RESAMPLE_MODES["avg_exclude_pad"],
        "CUDNN_ZERO_PAD": graph_pooling.ZERO_PAD,
        "CUDNN_NEG_INF_PAD": graph_pooling.NEG_INF_PAD,
    }
    for kind, names in (("NUMERICAL", notes.NUMERICAL_NOTES), ("BEHAVIOR", notes.BEHAVIOR_NOTES)):
        # An older cuDNN has only the first of the notes that we know.
        (count,) = standins.evaluate_c([f"CUDNN_{kind}_NOTE_TYPE_COUNT"], tmp_path).values()
        ours |= {f"CUDNN_{kind}_NOTE_{name}": n for n, name in enumerate(names[:count])}
    assert standins.evaluate_c(ours, tmp_path) == ours


@pytest.mark.parametrize("workspace", [None, 1 << 44])
def test_a_variant_pack_is_accepted_with_or_without_workspace(real_library, workspace):
    pack = functools.partial(
        planning.Planner(real_library).finalize,
        "VARIANT_PACK",
        UNIQUE_IDS=list(graph_operation.TENSOR_IDS.values())[:3],
        WORKSPACE=workspace,
    )
    pointers = [n << 40 for n in (1, 2, 3)]
    pack(DATA_POINTERS=pointers)
    with pytest.raises(KernelError, match="BAD_PARAM"):
        pack(DATA_POINTERS=pointers[:2])


def test_math_types_admit_ever_more_engines(backend):
    fma, default, converted = (
        {a.name: a.numerics.inputs for a in backend.algorithms(problem(**LAYER, math_type=math))}
        for math in ("FMA_MATH", "DEFAULT_MATH", "TENSOR_OP_MATH_ALLOW_CONVERSION")
    )
    assert fma.keys() < default.keys() < converted.keys()
    assert set(fma.values()) == {None}
    assert set(default.values()) == {None, "tf32"}
    assert set(converted.values()) == {None, "tf32", "float16"}


def test_names_are_unique_and_parse_back(backend):
    names = [algorithm.name for algorithm in backend.algorithms(problem(**LAYER, dtype=HALF))]
    assert len(set(names)) == len(names)
    assert any("_k" in name for name in names)
    assert [planning.Config.parse(name).name for name in names] == names


def test_knob_samples_add_configs(backend):
    sampling = CudnnGraphBackend(target="h100", knob_samples=4)
    plain, sampled = (b.algorithms(problem(**LAYER)) for b in (backend, sampling))
    assert sampled[: len(plain)] == plain
    assert len(sampled) > len(plain)


def test_a_target_needs_no_cupy_and_runs_nothing(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    backend = CudnnGraphBackend(target="h100")
    assert (backend.array_module, backend.environment()["device"][:4]) == ("numpy", "none")
    with pytest.raises(Unsupported, match="target=h100 only plans"):
        backend.prepare(problem(), named(backend.algorithms(problem()), "eng0"))


def test_algos_lists_engines_and_pytest_never_passes_them(tmp_path):
    config = "input { dimension: [8, 64, 28, 28] } filter { dimension: [64, 64, 3, 3] }"
    (tmp_path / "a.textproto").write_text(running.case(f"{config} all_algos: CONVOLUTION_FWD"))
    flags = ("backend=cudnn-graph", "option=target=h100")
    listed = running.run_command(tmp_path, "algos", "a.textproto", *(f"--{flag}" for flag in flags))
    assert listed.status == 0, listed.output
    assert re.search(r"/fwd  eng\d+  workspace=\d+ inputs=tf32 .*notes=TENSOR_CORE", listed.output)

    run = running.run_pytest(
        tmp_path, "--proto_path=a.textproto", *(f"--nv_{flag}" for flag in flags)
    )
    assert (run.status, {row["outcome"] for row in run.rows}) == (5, {"unsupported"})
    assert len(run.rows) == len(listed.output.splitlines())


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"target": "H100"}, "did you mean h100"), ({"knob_samples": -1}, "must not be negative")],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(Unavailable, match=cause):
        CudnnGraphBackend(**options)
