"""The `cudnn-graph` back end's calls, made directly."""

import dataclasses

import numpy as np
import pytest

from nvlibs_test.backends.cudnn.graph import CudnnGraphBackend
from nvlibs_test.backends.cudnn.notes import numerics
from nvlibs_test.backends.cudnn.planning import Planner
from nvlibs_test.core.backend import Algorithm, DeviceLost, KernelError, Numerics, Unsupported
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, HALF
from nvlibs_test.ops.conv.problem import DIRECTIONS
from tests.support.cudnn_problems import VARIANTS, named, problem, run
from tests.support.running import check

on_standin = pytest.mark.needs("nvidia.cudnn")
SUGGESTED = ["eng1_k2=2", "eng1_k2=-1"]


@pytest.fixture
def backend(standin):
    return CudnnGraphBackend(**standin)


def names(backend, **case):
    return [algorithm.name for algorithm in backend.algorithms(problem(**case))]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_plain_engines_are_exact_on_integers(options, variant, direction):
    backend = CudnnGraphBackend(**options, heuristics=False)
    case = problem(direction, **VARIANTS[variant], math_type="FMA_MATH")
    plain = [a for a in backend.algorithms(case) if not a.numerics.transform]
    assert plain
    for algorithm in plain:
        np.testing.assert_array_equal(*run(backend, case, algorithm), err_msg=algorithm.name)


@on_standin
def test_a_graph_declares_the_alignment_that_each_tensor_has(backend):
    """The stand-in refuses a pointer that has less than was declared."""
    plain = problem(math_type="FMA_MATH")
    moved = dataclasses.replace(plain, x=plain.x.at_offset(1), y=plain.y.at_offset(2))
    assert [row.outcome for row in check(backend, moved, algos=("eng0",))] == ["passed"]


@on_standin
def test_the_math_type_filters_the_engines(backend):
    assert names(backend) == [*SUGGESTED, "eng0", "eng1", "eng4"]
    assert names(backend, math_type="FMA_MATH") == ["eng0", "eng4"]
    assert "eng2" in names(backend, math_type="TENSOR_OP_MATH_ALLOW_CONVERSION")
    assert "eng2" in names(backend, dtype=HALF)


@on_standin
def test_one_sided_pads_go_to_the_library_and_only_crops_are_copied(backend):
    listed = backend.algorithms(problem(**VARIANTS["unequal pads"]))
    assert all(a.guarded and not a.emulated and a.name != "eng4" for a in listed)
    listed = backend.algorithms(problem(**VARIANTS["crop"]))
    assert all(not a.guarded and a.emulated == ("pads",) for a in listed)


@on_standin
def test_a_name_rebuilds_its_config_in_another_process_or_pass(backend, standin):
    algorithm = named(backend.algorithms(problem(alpha=0.3)), "k2=-1")
    assert algorithm.workspace_bytes == 8 * problem().y.size + 16
    for runner in (backend, CudnnGraphBackend(**standin)):
        np.testing.assert_array_equal(*run(runner, problem(alpha=0.25), algorithm))
    with pytest.raises(Unsupported, match="bytes of workspace"):
        backend.prepare(problem(), dataclasses.replace(algorithm, name="eng1_k2=8"))


@on_standin
@pytest.mark.parametrize(
    ("name", "case", "outcome", "reason"),
    [
        ("eng1_k2=6", {}, "passed", ""),
        ("eng1_k2=6", VARIANTS["crop"], "passed", ""),
        ("eng1_k2=6", {"math_type": "FMA_MATH"}, "unsupported", "FMA_MATH does not admit"),
        ("eng1_k2=4000000", {}, "unsupported", "bytes of workspace"),
        ("eng1_k2=3", {}, "unsupported", "BAD_PARAM"),
        ("eng1_k2=2_k2=4", {}, "unsupported", "sets a knob twice"),
        ("eng3", {}, "unsupported", "(3007)"),
        ("eng5", {}, "unsupported", "engines 0 to 4"),
    ],
)
def test_a_config_that_nothing_listed_can_be_named(backend, name, case, outcome, reason):
    assert name not in names(backend, **case)
    (row,) = check(backend, problem(**case), algos=(name, name), memory_limit_mb=1)
    assert (row.algo, row.outcome) == (name, outcome)
    assert reason in row.reason
    assert row.emulated == (("pads",) if "pad" in case else ())


@on_standin
@pytest.mark.parametrize("name", ["eng", "eng1_k2", "eng1_k2=6*", f"eng1_k2={2**64 + 6}", "fft"])
def test_what_is_no_configs_name_matches_nothing(backend, name):
    assert check(backend, problem(), algos=(name,)) == []


@on_standin
def test_a_variant_pack_is_built_once_for_each_set_of_buffers(backend, monkeypatch):
    built, finalize = [], Planner.finalize
    algorithm = named(backend.algorithms(problem()), "eng1")
    kernel, calls = backend.prepare(problem(), algorithm), []

    def counted(planner, kind, **attributes):
        built.append(kind)
        return finalize(planner, kind, **attributes)

    def thrice(call):
        calls.append(call)  # So that the next buffers lie elsewhere.
        for _ in range(3):
            kernel(call)

    monkeypatch.setattr(Planner, "finalize", counted)
    monkeypatch.setattr(backend, "prepare", lambda *_: thrice)
    for _ in range(2):
        np.testing.assert_array_equal(*run(backend, problem(), algorithm))
    assert built == ["VARIANT_PACK"] * 2


@on_standin
def test_knob_samples_follow_their_seed_and_drop_what_does_not_plan(standin):
    def sampled(count, seed):
        backend = CudnnGraphBackend(**standin, heuristics=False, knob_samples=count, knob_seed=seed)
        return names(backend)[3:]

    assert sorted(sampled(100, 0)) == [f"eng1_k2={value}" for value in (0, 2, 4, 6, 8)]
    assert sampled(6, 0) == sampled(6, 0) != sampled(6, 1)


@on_standin
@pytest.mark.parametrize("status", [2000, 4001])
def test_an_error_in_planning_costs_one_engine(backend, monkeypatch, status):
    monkeypatch.setenv("STANDIN_STATUS", f"plan {status} 4")
    *others, broken = backend.algorithms(problem())
    assert f"({status})" in broken.contradiction
    assert others
    assert not any(algorithm.contradiction for algorithm in others)


@on_standin
def test_a_heuristic_may_decline_but_not_fail(backend, monkeypatch):
    monkeypatch.setenv("STANDIN_STATUS", "heuristic 3000")
    assert names(backend) == ["eng0", "eng1", "eng4"]
    monkeypatch.setenv("STANDIN_STATUS", "heuristic 4000")
    with pytest.raises(KernelError, match="INTERNAL_ERROR"):
        names(backend)


@on_standin
def test_a_legacy_name_picks_an_engine_of_its_family(backend):
    usable = [Algorithm("eng5", notes=("FFT",)), Algorithm("eng0"), Algorithm("eng7")]
    picks = [backend.nearest(f"CONVOLUTION_FWD_ALGO_{n}", usable) for n in ("GEMM", "FFT_TILING")]
    assert picks == [usable[1], usable[0]]
    assert backend.nearest("CONVOLUTION_FWD_ALGO_WINOGRAD", usable[1:]) == usable[1]


@on_standin
def test_with_no_engine_the_problem_is_unsupported(backend):
    with pytest.raises(Unsupported, match="float32 x, float16 w"):
        names(backend, w_dtype=HALF)


@on_standin
@pytest.mark.parametrize(
    ("status", "raised"),
    [(2000, KernelError), (3000, Unsupported), (4000, KernelError), (5000, DeviceLost)],
)
def test_each_class_of_status_at_run_time(backend, monkeypatch, status, raised):
    monkeypatch.setenv("STANDIN_STATUS", f"cudnnBackendExecute {status}")
    with pytest.raises(raised, match=rf"cudnnBackendExecute returned \w+ \({status}\)"):
        run(backend, problem(), backend.algorithms(problem())[0])


@pytest.mark.parametrize(
    ("notes", "case", "declared"),
    [
        ("STRICT_NAN_PROP", {}, {}),
        ("TENSOR_CORE", {}, {"inputs": "tf32", "truncates": True}),
        ("TENSOR_CORE FULL_PRECISION_MATH", {}, {"truncates": True}),
        ("TENSOR_CORE", {"dtype": HALF}, {"truncates": True}),
        ("TENSOR_CORE", {"dtype": DOUBLE}, {}),
        (
            "TENSOR_CORE DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION",
            {},
            {"inputs": "float16", "partial_sums": "float16", "truncates": True},
        ),
        (
            "REDUCED_PRECISION_REDUCTION NONDETERMINISTIC",
            {"dtype": BFLOAT16},
            {"partial_sums": "bfloat16", "deterministic": False},
        ),
        ("FFT", {}, {"transform": "fft"}),
        ("WINOGRAD", {"dtype": HALF}, {"transform": "winograd_4x4"}),
        ("WINOGRAD WINOGRAD_TILE_13x13", {}, {"transform": "winograd_13x13"}),
        (
            "WINOGRAD WINOGRAD_TILE_6x6",
            {"dtype": HALF},
            {"inputs": "float16", "transform": "winograd_6x6"},
        ),
    ],
)
def test_notes_become_numerics(notes, case, declared):
    expected = Numerics(**{"deterministic": True} | declared)
    assert numerics(problem(**case), notes.split()) == expected
