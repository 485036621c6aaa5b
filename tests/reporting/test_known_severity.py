"""A known failure excuses only itself: no much worse result, and no other exception."""

import itertools
from pathlib import Path
from unittest import mock

import pytest

from nvlibs_test.reporting.known_file import KnownFile
from nvlibs_test.reporting.severity import Origin, Severity, element_count
from tests.support import faulty_kernels
from tests.support.known_files import entries, entry, marked, state, update
from tests.support.project import conv, off_by, raising
from tests.support.rows import mismatch, row, run_diff
from tests.support.running import check, items

SLIGHT = mismatch("s/x", 1, 1e-4)


def test_zeros_do_not_hide_behind_one_slightly_wrong_element(project, capsys):
    project.update(off_by(1e-3))
    Path("run.json").rename("old.json")
    assert project.run(off_by(3e-3, elements=3)).status == 0
    assert project.run(off_by(1e-3), "--gtest_random_seed=7", isa="avx2").status == 0
    assert project.run(off_by(0.1)).status == 1
    assert project.run(faulty_kernels.zeros, "--gtest_random_seed=7", isa="avx2").status == 1
    red = project.run(faulty_kernels.zeros)
    assert red.status == 1
    assert "wrong elements in the rounding pass went from 0.35% to 100%" in red.output
    assert run_diff("old.json", "run.json") == 1
    assert "Failing much worse: 1 (regression: worse)" in capsys.readouterr().out


def test_an_entry_with_no_record_gates_as_before_until_an_update_adds_one(project):
    written = '# Mine.\nformat_version: 1\nknown_failure { reason: "r" id: "*" kind: "rounding" }\n'
    project.known.write_text(written)
    assert project.run(faulty_kernels.zeros).status == 0
    text = project.update(off_by(1e-3))
    assert text.startswith("# Mine.\nformat_version: 2\n")
    assert project.run(faulty_kernels.zeros).status == 1
    assert project.update(off_by(2e-3)) == text


def test_a_known_error_is_of_one_type(project):
    project.update(raising(RuntimeError("one")))
    assert project.run(raising(RuntimeError("other words"))).status == 0
    red = project.run(raising(TypeError("one")))
    assert red.status == 1
    assert "it raises TypeError, not RuntimeError" in red.output
    project.update(raising(TypeError("one")))
    assert project.run(raising(RuntimeError("one"))).status == 1


def test_a_known_error_in_a_later_pass_hides_no_wrong_values_before_it(project):
    def fails_on_integers(first_pass):
        def kernel(call):
            if not (call.x % 1).any():
                raise RuntimeError("integers")
            first_pass(call)

        return kernel

    project.update(fails_on_integers(faulty_kernels.honest))
    assert project.run(fails_on_integers(faulty_kernels.zeros)).status == 1


def test_a_lone_surrogate_in_an_exception_is_recorded(project):
    assert r"RuntimeError: \\ud800" in project.update({"\udc80": raising(RuntimeError("\ud800"))})


def test_an_internal_error_is_never_known_and_changes_no_record(project):
    project.write("cases.textproto", conv("a"), conv("b"))
    project.known.write_text('known_failure { reason: "r" id: "*/a/*" kind: "*" }\n')
    text = project.update(faulty_kernels.zeros)
    with mock.patch("nvlibs_test.numerics.compare.ExpectedResult.measure", side_effect=IndexError):
        for flags in ([], ["--nv_update_known"]):
            done = project.run(faulty_kernels.zeros, *flags)
            assert done.status != 0
            assert [(r["outcome"], r["check"]) for r in done.rows] == [("failed", "internal")] * 2
            assert "to accept this" not in done.output
    assert project.known.read_text() == text


@pytest.mark.parametrize(
    ("was", "now", "excused"),
    [
        (SLIGHT, mismatch("s/x", 9, 9e-4), True),
        (SLIGHT, mismatch("s/x", 11, 1e-4), False),
        (SLIGHT, mismatch("s/x", 1, 1.1e-3), False),
        (SLIGHT, mismatch("s/x", 1, None), False),  # An infinite distance.
        (mismatch("s/x", 1, None), mismatch("s/x", 1, None), True),
        (SLIGHT, mismatch("s/x", 1, 1e-4, exact=2), True),
        (SLIGHT, mismatch("s/x", 1, 1e-4, exact=500), False),
        # A wrong border, and then zeros: neither figure grows ten times.
        (mismatch("s/x", 150, 0.4), mismatch("s/x", 1000, 0.7), False),
        (mismatch("s/x", 150, 0.4), mismatch("s/x", 400, 0.7), True),
    ],
)
def test_the_margin(was, now, excused):
    assert state(update("", was), now) == ("expected" if excused else "changed")


@pytest.mark.parametrize(
    "kernel", [faulty_kernels.drops_one_product, faulty_kernels.tf32_inputs, "one element"]
)
def test_a_fault_is_excused_with_any_other_seed_and_zeros_are_not(kernel):
    def scales_one_element(call):
        faulty_kernels.honest(call)
        call.y.flat[0] *= 1.01

    (item,) = items(
        "input { dimension: [2, 3, 8, 8] } filter { dimension: [4, 3, 3, 3] }"
        " all_algos: CONVOLUTION_FWD"
    )
    faulty = scales_one_element if kernel == "one element" else kernel
    rows = [check(faulty, item, seed=seed)[0] for seed in range(12)]
    found, size = (
        [Severity.of(one, Origin(seed)) for seed, one in enumerate(rows)],
        element_count(rows[0]),
    )
    assert [now.much_worse(was, size) for was, now in itertools.permutations(found, 2)] == [
        None
    ] * 132
    assert Severity.of(check(faulty_kernels.zeros, item, seed=1)[0], Origin(1)).much_worse(
        found[0], size
    )


def test_a_grave_row_excuses_no_other_row_of_its_entry():
    text = update("", SLIGHT, mismatch("s/y", 1000, 0.7), mismatch("s/x", 1000, 0.7, algo="b"))
    assert state(text, mismatch("s/x", 1000, 0.7)) == "changed"
    assert state(text + entry(id="s/*"), mismatch("s/x", 1000, 0.7)) == "changed"


def test_a_record_follows_a_fault_that_worsens_or_mends():
    grave = mismatch("s/x", 1000, 0.7)
    text = update(update("", SLIGHT), grave)
    assert state(text, grave) == "expected"
    assert state(update(text, SLIGHT), grave) == "changed"
    assert state(update(text, SLIGHT, isa="avx2"), grave) == "expected"
    assert state(update(text, SLIGHT, every_algorithm=False), grave) == "expected"


def test_another_processor_has_a_wider_margin_until_it_has_its_own_record():
    text, worse = update("", SLIGHT), mismatch("s/x", 100, 1e-2)
    assert (state(text, worse), state(text, worse, isa="avx2")) == ("changed", "expected")
    assert state(text, mismatch("s/x", 1000, 0.7), isa="avx2") == "changed"
    assert state(update(text, SLIGHT, isa="avx2"), worse, isa="avx2") == "changed"


@pytest.mark.parametrize(
    "text", [entry('seen_on: "avx2"', id="s/*"), entry("flaky: true") + entry('isa: "avx2"')]
)
def test_a_record_says_nothing_of_a_fault_that_only_other_hardware_has(text):
    text, grave = update(text, SLIGHT), mismatch("s/x", 1000, 0.7)
    assert (state(text, grave), state(text, grave, isa="avx2")) == ("changed", "expected")


def test_a_record_goes_with_its_row():
    text = update("", SLIGHT, mismatch("s/y", 1, 1e-4))
    (left,) = entries(update(text, row("s/x"), loaded=["s/y"]))
    assert list(left.recorded) == [("s/y", "a")]


def test_each_tolerance_has_its_own_record():
    def upstream(count):
        return mismatch("s/x", count, 0.1, check="tolerance", wrong={"tolerance": count / 1000})

    text = update(entry(kind="*"), SLIGHT)
    assert state(text, upstream(1000), tolerance="upstream") == "expected"
    text = update(text, upstream(1), tolerance="upstream")
    assert state(text, upstream(1000), tolerance="upstream") == "changed"
    assert state(text, mismatch("s/x", 1000, 0.7)) == "changed"
    assert update(text, SLIGHT) == text


def test_an_engines_record_outlasts_its_knobs():
    text = update(entry('algo: "eng1_*"'), mismatch("s/x", 1, 1e-4, algo="eng1_k2=4"))
    assert state(text, mismatch("s/x", 1000, 0.7, algo="eng1_k2=5")) == "changed"


def test_a_kernel_that_reads_stray_memory_may_give_anything():
    text = entry("flaky: true", kind="*")
    assert update(text, SLIGHT) == text
    assert marked(text, SLIGHT).known.erratic
    assert state(update(entry("flaky: true"), SLIGHT), mismatch("s/x", 1000, 0.7)) == "changed"


def test_format_2_stays_readable():
    file = KnownFile.read(Path(__file__).parent / "fixtures/known_v2.textproto")
    assert (
        file.entries[0].recorded["conv/a/reference/fwd", "direct"]["avx2"].passes["rounding"].wrong
        == 0.0035
    )
    assert list(file.coverage[0].checked.values()) == [{"direct", "gemm"}] * 2
    blank = KnownFile("\n")
    assert KnownFile.parse(blank.edited([], file.entries), "k").entries == file.entries
    assert KnownFile.parse(blank.with_coverage(file.coverage), "k").coverage == file.coverage
