"""The `fitted` suite, and fuzzing inside a declaration."""

import functools

import pytest

import nvlibs_test
from nvlibs_test import Accepts, BadInput, kernel
from nvlibs_test.cases.loader import load_file, load_text
from nvlibs_test.fitted import fitting
from nvlibs_test.fitted.fitting import Fitter
from nvlibs_test.fitted.suite import suite_text
from tests.support.own_kernels import narrow
from tests.support.running import ROOT, run_command, run_pytest, run_python

NARROW = Accepts(layouts=["NHWC"], features=["stride", "padding"])
DECLARATIONS = {
    "narrow": NARROW,
    "bare": Accepts(),
    "multiples": Accepts(
        features=["padding"], where=lambda p: p.x.shape[1] % 8 == 0 and p.w.shape[0] % 16 == 0
    ),
    "one window": Accepts(
        features=["padding"], where=lambda p: p.w.shape[2:] == (3, 3) and p.pad_before == (1, 1)
    ),
    "depthwise": Accepts(features=["groups"], where=lambda p: p.w.shape[1] == 1 and p.groups > 1),
    "broad": Accepts(
        dtypes=["float32", "bfloat16"],
        layouts=["strided"],
        ranks=[1, 3],
        features=["stride", "padding", "dilation", "groups", "bias", "flip", "uneven_padding"],
        directions=["fwd", "bwd_filter"],
    ),
}
BUGGY = """
import nvlibs_test
from tests.support.own_kernels import narrow

@nvlibs_test.kernel(layouts=["NHWC"])
def conv(x, w, stride, padding):
    kept = x.shape[1] - (x.shape[1] % 8 in (2, 5))
    return narrow(x[:, :kept], w[:, :kept], stride, padding)
"""
ENV = {"PYTHONPATH": str(ROOT)}


def text_for(accepts):
    def takes(problem):
        is_aligned = not any(tensor.offset for tensor in problem.tensors.values())
        return is_aligned and not accepts.why_not(problem)

    return suite_text(Fitter(accepts, takes))


@functools.cache
def problems_for(accepts):
    return [item.problem for item in load_text(text_for(accepts)).items]


@pytest.mark.parametrize("name", DECLARATIONS)
def test_it_has_enough_items_and_the_kernel_takes_them_all(name):
    accepts = DECLARATIONS[name]
    problems = problems_for(accepts)
    assert len(set(problems)) == len(problems) >= 500
    assert not any(accepts.why_not(p) or p.is_always_zero for p in problems)
    assert {(p.x.dtype, len(p.x.shape) - 2, p.direction) for p in problems} == {
        (dtype, rank, direction)
        for dtype in accepts.dtypes
        for rank in accepts.ranks
        for direction in accepts.directions
    }


def test_it_covers_what_a_narrow_kernel_gets_wrong():
    problems = problems_for(NARROW)
    for size in (lambda p: p.x.shape[1], lambda p: p.w.shape[0], lambda p: p.y.shape[3]):
        assert set(range(1, 129)) <= set(map(size, problems))
    assert set(range(1, 65)) <= {p.x.shape[0] for p in problems}
    for has in (
        lambda p: p.stride[0] != p.stride[1],
        lambda p: p.pad_before[0] != p.pad_before[1],
        lambda p: p.w.shape[2] != p.w.shape[3],
        lambda p: (p.w.shape[2:], p.pad_before, p.stride) == ((1, 7), (0, 3), (1, 1)),
        lambda p: (p.w.shape[2:], p.pad_before, p.stride) == ((3, 1), (1, 0), (1, 1)),
        lambda p: p.y.shape[3] == 1 < p.y.shape[2],
        lambda p: (p.x.shape[1:], p.w.shape, p.stride) == ((3, 224, 224), (64, 3, 7, 7), (2, 2)),
        lambda p: p.w.size // p.w.shape[0] > 30_000,
        lambda p: p.y.shape[2] * p.y.shape[3] > 65_536,
    ):
        assert any(map(has, problems))


def test_a_limit_leaves_the_other_sizes_as_they_were():
    problems = problems_for(DECLARATIONS["multiples"])
    assert set(range(8, 129, 8)) <= {p.x.shape[1] for p in problems}
    assert set(range(1, 129)) <= {p.y.shape[3] for p in problems}


def test_a_limit_on_the_gradients_leaves_the_forward_cases_as_they_were():
    accepts = Accepts(
        layouts=["NHWC"],
        features=["stride", "padding"],
        directions=["fwd", "bwd_data"],
        where=lambda p: p.direction == "fwd" or p.stride == (1, 1),
    )
    problems = problems_for(accepts)
    assert [p for p in problems if p.direction == "fwd"] == problems_for(NARROW)
    assert sum(p.direction == "bwd_data" for p in problems) >= 500
    assert not any(map(accepts.why_not, problems))


@pytest.mark.parametrize(
    "where",
    [
        lambda p: p.x.shape[1] % 24 == 0 and p.w.shape[0] % 12 == 0,
        lambda p: p.x.shape[1] % 512 == 0,
        lambda p: p.w.shape[2:] == (1, 7),
        lambda p: p.w.shape[2:] == (9, 9),
    ],
)
def test_shapes_are_found_for_less_usual_limits(where, monkeypatch):
    monkeypatch.setattr(fitting, "_START_DRAWS", 1000)
    accepts = Accepts(features=["padding"], where=where)
    assert Fitter(accepts, lambda problem: not accepts.why_not(problem)).variants()


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        (kernel(where=lambda p: p.x.shape[1] == 1234)(narrow), "no convolution was found"),
        (
            kernel(dtypes=["float32", "float16"], where=lambda p: p.x.dtype == "float32")(narrow),
            "declares type float16, but no such convolution",
        ),
        (kernel(where=lambda p: p.channels)(narrow), "`where` raised AttributeError"),
        ("numpy", "numpy declares nothing"),
    ],
)
def test_a_kernel_that_nothing_fits_is_an_error(subject, words, monkeypatch):
    monkeypatch.setattr(fitting, "_START_DRAWS", 1000)
    with pytest.raises(BadInput, match=words):
        nvlibs_test.check(subject, in_process=True)


@pytest.fixture
def buggy(tmp_path):
    (tmp_path / "mine.py").write_text(BUGGY)
    return tmp_path


def test_generate_writes_the_same_text_in_another_process(buggy):
    flags = ("fitted", "--backend=mine.py:conv", "--output=out.textproto")
    assert run_command(buggy, "generate", *flags, env=ENV).status == 0
    assert (buggy / "out.textproto").read_text().endswith(text_for(NARROW))
    assert len(load_file(buggy / "out.textproto").items) == len(problems_for(NARROW))


def test_a_failure_leads_to_the_bug(buggy):
    flags = ("--nv_suite=fitted", "--nv_backend=mine.py:conv", "--gtest_filter=*/channels.*")
    run = run_pytest(buggy, *flags, env=ENV)
    assert run.status == 1
    assert "failing items have channels % 8 = 2 or 5; that is true of no item" in run.output
    assert "[wrong values]" in run.output and "far beyond rounding" in run.output
    row = next(row for row in reversed(run.rows) if row["outcome"] == "failed")
    assert row["check"] == "rounding"
    assert f"shrink: {row['shrink']}" in run.output

    shell = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1], shell=True))"
    assert "1 failed" in run_python(buggy, "-c", shell, row["rerun"], env=ENV).output
    shrunk = run_python(buggy, "-c", shell, row["shrink"], env=ENV)
    assert shrunk.status == 0, shrunk.output
    assert "dimension: [1, 2, 1, 1]" in shrunk.output
    assert "[wrong values]" in shrunk.output


def test_known_failures_work_on_it(buggy):
    flags = ("--nv_suite=fitted", "--nv_backend=mine.py:conv", "--gtest_filter=*/batch.1*")
    flags += ("--nv_known=known.textproto",)
    run_pytest(buggy, *flags, "--nv_update_known", env=ENV)
    run = run_pytest(buggy, *flags, env=ENV)
    assert (run.status, run.report["summary"]["known"] > 0) == (0, True), run.output


def test_items_outside_the_declaration_print_no_letter(buggy):
    run = run_pytest(buggy, "--nv_suite=smoke", "--nv_backend=mine.py:conv", "-q", env=ENV)
    assert "sss" not in run.output
    assert "items outside what the kernel declares" in run.output


def test_fuzz_draws_inside_the_declaration(tmp_path):
    limited = BUGGY.replace('["NHWC"]', '["NHWC"], where=lambda p: p.x.shape[1] % 8 == 0')
    (tmp_path / "mine.py").write_text(limited)
    run = run_command(
        tmp_path, "fuzz", "--backend=mine.py:conv", "--cases=100", "--seed=1", env=ENV
    )
    assert run.status == 0, run.output
    assert "100 cases, 100 checked" in run.output
