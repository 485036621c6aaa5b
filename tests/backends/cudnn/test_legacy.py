"""The `cudnn` back end's calls, made directly."""

import numpy as np
import pytest

from nvlibs_test.backends.cudnn.algorithms import PASSES, numerics
from nvlibs_test.backends.cudnn.legacy import CudnnBackend
from nvlibs_test.core.backend import DeviceLost, KernelError, Numerics, Unavailable, Unsupported
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, HALF
from nvlibs_test.ops.conv.problem import DIRECTIONS
from tests.support.cudnn_problems import VARIANTS, named, problem, run

on_standin = pytest.mark.needs("cupy", "nvidia.cudnn")
QUERY, V7 = "cudnnGetConvolutionForwardWorkspaceSize", "cudnnGetConvolutionForwardAlgorithm_v7"


@pytest.fixture
def backend(standin):
    return CudnnBackend(**standin)


def contradictions(algorithms):
    return {a.name.partition("ALGO_")[2]: a.contradiction for a in algorithms if a.contradiction}


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_direct_algorithms_are_exact_on_integers(options, variant, direction):
    backend, case = CudnnBackend(**options), problem(direction, **VARIANTS[variant])
    listed = backend.algorithms(case)
    assert [algorithm.name for algorithm in listed] == list(PASSES[direction].algorithms)
    assert not contradictions(listed)
    direct = [a for a in listed if not a.refusal and not a.numerics.transform]
    if not direct and not options:
        pytest.skip(listed[0].refusal)
    assert direct
    for algorithm in direct:
        np.testing.assert_array_equal(*run(backend, case, algorithm), err_msg=algorithm.name)


@on_standin
def test_only_a_copied_input_is_marked(backend):
    for variant, mark in (("geometry", ()), ("unequal pads", ("pads",)), ("crop", ("pads",))):
        algorithm = backend.algorithms(problem(**VARIANTS[variant]))[0]
        assert (algorithm.emulated, algorithm.guarded) == (mark, not mark)


@on_standin
def test_refusals_and_workspaces_come_from_the_library(backend):
    case = problem(stride=(2, 2))
    listed = backend.algorithms(case)
    assert [algorithm.workspace_bytes for algorithm in listed[:2]] == [0, 8 * case.y.size]
    assert "NOT_SUPPORTED (3002)" in named(listed, "_FFT").refusal


@on_standin
@pytest.mark.parametrize(
    ("status", "fault", "raised"),
    [
        (1001, "", KernelError),
        (2000, "", KernelError),
        (2003, "", KernelError),
        (3000, "", Unsupported),
        (3010, "", Unsupported),
        (4000, "", KernelError),
        (4000, "sticky", DeviceLost),
        (5003, "", DeviceLost),
    ],
)
def test_each_class_of_status_at_run_time(backend, monkeypatch, status, fault, raised):
    monkeypatch.setenv("STANDIN_STATUS", f"cudnnConvolutionForward {status}")
    monkeypatch.setenv("STANDIN_FAULT", fault)
    with pytest.raises(raised, match=rf"cudnnConvolutionForward returned \w+ \({status}\): inj"):
        run(backend, problem(), backend.algorithms(problem())[0])


@on_standin
def test_bad_param_refuses_only_what_cudnn_does_not_document(backend, monkeypatch):
    listed = backend.algorithms(problem(w_dtype=HALF))
    assert all("float32 x, float16 w" in a.refusal and not a.contradiction for a in listed)
    monkeypatch.setenv("STANDIN_STATUS", f"{QUERY} 2000 0")
    assert "BAD_PARAM" in backend.algorithms(problem())[0].contradiction
    monkeypatch.setenv("STANDIN_STATUS", "cudnnConvolutionForward 2000")
    mixed = problem(w_layout="NHWC")
    with pytest.raises(Unsupported, match="mixes of layouts"):
        run(backend, mixed, backend.algorithms(mixed)[0])


@on_standin
@pytest.mark.parametrize(
    ("variable", "value", "blamed", "cause"),
    [
        ("STANDIN_FAULT", "unlisted 4", ["FFT"], "the _v7 list omits it"),
        ("STANDIN_STATUS", f"{QUERY} 3000 4", ["FFT"], "offers it with DEFAULT_MATH"),
        ("STANDIN_STATUS", f"{QUERY} 4000 2", ["GEMM"], "INTERNAL_ERROR"),
        ("STANDIN_STATUS", f"{V7} 4000", ["IMPLICIT_GEMM", "IMPLICIT_PRECOMP_GEMM", "FFT"], "_v7"),
    ],
)
def test_the_list_is_held_against_the_queries(backend, monkeypatch, variable, value, blamed, cause):
    monkeypatch.setenv(variable, value)
    found = contradictions(backend.algorithms(problem()))
    assert list(found) == blamed
    assert all(cause in text for text in found.values())


@on_standin
def test_an_entry_for_another_math_type_is_no_contradiction(backend):
    # The filter gradient has an algorithm after this one, which must see the case's math type.
    for direction in DIRECTIONS:
        algorithm = named(backend.algorithms(problem(direction)), "NONFUSED")
        assert algorithm.refusal
        assert not algorithm.contradiction
    assert not named(backend.algorithms(problem(math_type="TENSOR_OP_MATH")), "NONFUSED").refusal


@on_standin
def test_the_list_can_widen_what_is_declared(backend, monkeypatch):
    assert backend.algorithms(problem())[0].numerics == Numerics(deterministic=True)
    monkeypatch.setenv("STANDIN_FAULT", "lists_tensor_op 0")
    assert backend.algorithms(problem())[0].numerics.inputs == "tf32"
    monkeypatch.setenv("STANDIN_FAULT", "lists_nondeterministic 0")
    assert backend.algorithms(problem())[0].numerics == Numerics()


@on_standin
def test_a_wrong_output_size_is_an_error(backend, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "wrong_output_size")
    with pytest.raises(KernelError, match=r"sizes the output as \[2, 7, 5, 5\], not \[2, 6, 5, 5"):
        backend.algorithms(problem())


@on_standin
@pytest.mark.parametrize(
    ("variables", "arguments", "cause"),
    [
        ({}, {"library": "/no/such.so"}, "names no file"),
        ({}, {"library": __file__}, "cannot load cuDNN"),
        ({}, {"cuda_device": 1}, "no CUDA device 1; this machine has 1"),
        ({"STANDIN_FAULT": "version_8"}, {}, "8907, not cuDNN 9"),
        ({"STANDIN_FAULT": "cuda_99"}, {}, "needs cuBLAS"),
        ({"STANDIN_STATUS": "cudnnCreate 1001"}, {}, "cudnnCreate returned"),
        ({"STANDIN_STATUS": "cudnnCreate 3007"}, {}, "cudnnCreate returned"),
    ],
)
def test_what_stops_it_from_starting_is_named(standin, monkeypatch, variables, arguments, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Unavailable, match=cause):
        CudnnBackend(**standin | arguments)


CONVERT = {"math_type": "TENSOR_OP_MATH_ALLOW_CONVERSION"}


@pytest.mark.parametrize(
    ("name", "case", "declared"),
    [
        ("FWD_ALGO_GEMM", CONVERT, {}),
        ("FWD_ALGO_IMPLICIT_PRECOMP_GEMM", {}, {"inputs": "tf32", "truncates": True}),
        ("FWD_ALGO_IMPLICIT_PRECOMP_GEMM", CONVERT, {"inputs": "float16", "truncates": True}),
        ("FWD_ALGO_IMPLICIT_PRECOMP_GEMM", {"math_type": "FMA_MATH"}, {}),
        ("FWD_ALGO_IMPLICIT_PRECOMP_GEMM", {"dtype": DOUBLE}, {}),
        ("BWD_DATA_ALGO_1", {"dtype": HALF}, {"truncates": True}),
        ("BWD_DATA_ALGO_0", {}, {"deterministic": False}),
        (
            "BWD_FILTER_ALGO_3",
            {"dtype": BFLOAT16},
            {"partial_sums": "bfloat16", "deterministic": False},
        ),
        ("FWD_ALGO_FFT", {"dtype": HALF}, {"transform": "fft"}),
        ("FWD_ALGO_WINOGRAD", {}, {"transform": "winograd_4x4"}),
        (
            "FWD_ALGO_WINOGRAD_NONFUSED",
            {"dtype": HALF, "w": (6, 4, 5, 5), "math_type": "FMA_MATH"},
            {"inputs": "float16", "transform": "winograd_13x13"},
        ),
    ],
)
def test_declared_numerics(monkeypatch, name, case, declared):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    direction = name.partition("_ALGO")[0].lower()
    traits = PASSES[direction].algorithms[f"CONVOLUTION_{name}"]
    expected = Numerics(**{"deterministic": True} | declared)
    assert numerics(problem(direction, **case), traits) == expected


def test_with_tf32_turned_off_float_is_held_to_float(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    traits = PASSES["fwd"].algorithms["CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM"]
    assert numerics(problem(), traits) == Numerics(deterministic=True)
