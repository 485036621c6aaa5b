"""Known failures: matching, reading and updating, without pytest's process."""

import random
from pathlib import Path

import pytest

from nvlibs_test.cases.loader import load_file
from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.environment import hardware, instruction_set
from nvlibs_test.reporting.known_file import KnownFile
from nvlibs_test.reporting.report import fails_gate, known_state
from tests.support.known_files import entries, entry, marked, state, update
from tests.support.rows import FACTS, row
from tests.support.running import ROOT


@pytest.mark.parametrize(
    ("fields", "check", "expected", "red"),
    [
        ("", "rounding", "expected", False),
        ("", "crash", "changed", True),
        ("", None, "fixed", True),
        ("", "unsupported", None, False),
        ("flaky: true", None, None, False),
        ("flaky: true", "crash", "changed", True),
        ('flaky: true kind: "*"', "crash", "expected", False),
        ('algo: "b*"', "rounding", None, True),
        ('exclude { algo: "a" }', "rounding", None, True),
        ('seen_on: "avx512"', None, "fixed", True),
        ('seen_on: "avx2"', None, None, False),
        ('seen_on: "avx2"', "rounding", "expected", False),
    ],
)
def test_the_gate(fields, check, expected, red):
    one = marked(entry(fields), row("s/x", check))
    assert (known_state(one), fails_gate(one)) == (expected, red)
    assert (one.outcome == "known") == (expected == "expected")


@pytest.mark.parametrize(
    ("fields", "applies"),
    [
        ('backend: "li?"', True),
        ('backend: "torch"', False),
        ('since_version: "2.13"', True),
        ('since_version: "2.13.1"', False),
        ('since_version: "2.9" before_version: "2.100"', True),
        ('before_version: "2.13.0"', False),
        ('isa: "avx512*"', True),
        ('isa: "avx2*"', False),
        ('device: "*H100*"', False),
        ('option: "precision=bf16"', False),
    ],
)
def test_conditions(fields, applies):
    assert (state(entry(fields), row("s/x")) == "fixed") == applies


def test_a_flaky_entry_overrides_a_wider_strict_one():
    text = entry(id="s/*") + entry("flaky: true")
    assert (state(text, row("s/x")), state(text, row("s/y"))) == (None, "fixed")


def test_hardware_follows_the_gpu_or_the_limited_instruction_set(tmp_path):
    (tmp_path / "cpuinfo").write_text("flags : sse avx avx2 fma")
    assert instruction_set(tmp_path / "cpuinfo") == "avx2"
    limited = FACTS | {"variables": {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}}
    assert hardware(limited) == "avx2 on avx512"
    assert hardware(FACTS | {"device": "H100", "compute_capability": "9.0"}) == "H100"


def test_format_1_stays_readable():
    text = (Path(__file__).parent / "fixtures/known_v1.textproto").read_text()
    old = {"backend": "onnxruntime", "version": "1.20.1", "options": {"threads": "1"}}
    assert state(text, row("pool/ceil/r/fwd", "shape", "default"), **old) == "expected"
    assert state(text, row("pool/ceil_even/r/fwd", "shape", "default"), **old) is None
    assert state(text, row("conv/tail/reference/fwd", "crash")) == "expected"
    file = KnownFile.parse(text, "k")
    assert entries(KnownFile("", [], []).edited([], file.entries)) == file.entries


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('\nknown_failure { id: "x" kind: "y" }', "k:2: the entry has no reason"),
        ('known_failure { reason: "x" kind: "y" }', "k:1: the entry has no id"),
        (entry("\nflakey: true"), "k:2: unknown field flakey in KnownFailure; did you mean flaky?"),
        (entry('\nsince_version: ">=2"'), "k:2: since_version must be numbers and dots"),
        (entry('since_version: "2" before_version: "2.0"'), "must be later"),
        (entry('option: "x"'), "KEY=VALUE"),
        (entry("exclude {}"), "neither an id nor an algo"),
        ("\nformat_version: 3 novelty: 1", "k:2: format_version 3 needs a newer"),
        (entry('\nrecorded { id: "x" }'), "k:2: recorded needs an id and an algo"),
        (entry('recorded { id: "x" algo: "a"\nexact { wrong: nan } }'), "k:2: exact needs a wrong"),
        ('\ncoverage { backend: "b" }', "k:2: the coverage has no file"),
        (
            'coverage { backend: "b" file: "f"\nchecked { count: 2 items: "abcdef" } }',
            "k:2: the coverage is damaged",
        ),
        ("known_failure: [{}, {}]", "not in a list"),
        ("known_failure {", "k:1: syntax error"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(text, words):
    with pytest.raises(BadInput) as error:
        entries(text)
    assert words in str(error.value)


def test_an_update_keeps_what_the_user_wrote():
    untouched = "# Above.\nknown_failure <reason:'elsewhere }' id:'t/*' kind:'crash'>;\n"
    text = untouched + entry('id: "s/y" # Inside.\n id: "s/z"') + "# The end."
    new = update(text, row("s/x"), row("s/y", "crash"), loaded=["s/z"])
    assert new.startswith(untouched)
    assert "# Inside." in new
    assert new.endswith("# The end.")
    assert [(e.reason, e.id, e.kind) for e in entries(new)[1:]] == [
        ("mine", ("s/z",), ("rounding",)),
        ("mine", ("s/y",), ("crash",)),
    ]


def test_a_pattern_goes_only_when_nothing_is_left_of_it():
    text = entry(id="s/*")
    assert entries(update(text, row("s/x"), row("s/y"))) == []
    new = update(text, row("s/x"), loaded=["s/y"])
    assert (state(new, row("s/x")), state(new, row("s/y", "rounding"))) == (None, "expected")
    new = update(text, row("s/x"), every_algorithm=False)
    assert state(new, row("s/x", "rounding", "b")) == "expected"


def test_a_comment_stays_beside_its_line():
    text = update(entry('\n id: "s/y"  # Bug 12.\n'), row("s/x"), row("s/y", "crash"))
    assert '  id: "s/y"  # Bug 12.\n' in text


@pytest.mark.parametrize(
    ("text", "others", "probe"),
    [
        (entry('algo: ["a", "b"]'), [], row("s/x", "rounding", "b")),
        (entry(), [row("s/x", "unsupported", "b")], row("s/x", "rounding", "b")),
        (entry(id="*/x"), [], row("another_file/x", "rounding")),
    ],
)
def test_what_the_run_could_not_try_stays_listed(text, others, probe):
    new = update(text, row("s/x"), *others)
    assert (state(new, row("s/x")), state(new, probe)) == (None, "expected")


def test_the_weaker_tolerance_refutes_no_fault_that_the_derived_one_found():
    assert state(entry(), row("s/x"), tolerance="upstream") is None
    assert update(entry(), row("s/x"), tolerance="upstream") == entry()
    assert state(entry(kind="tolerance"), row("s/x"), tolerance="upstream") == "fixed"
    both = update(entry(), row("s/x", "tolerance"), tolerance="upstream")
    assert state(both, row("s/x"), isa="avx2") == "fixed"


def test_a_file_written_on_one_processor_holds_on_another():
    text = update("", row("s/x", "rounding"), row("s/y", "rounding"))
    elsewhere = [row("s/x"), row("s/y", "rounding")]
    assert not any(fails_gate(marked(text, one, isa="avx2")) for one in elsewhere)
    assert update(text, *elsewhere, isa="avx2") == text
    both = update(text, row("s/x", "rounding"), row("s/y", "rounding"), isa="avx2")
    assert state(both, row("s/x"), isa="avx2") == "fixed"
    mended = update(both, *elsewhere, isa="avx2")
    assert (state(mended, row("s/x"), isa="avx2"), state(mended, row("s/x"))) == (None, "fixed")


def test_a_flaky_entry_gains_kinds_and_is_never_dropped():
    text = update(entry("flaky: true"), row("s/x", "crash"))
    assert entries(update(text, row("s/x")))[0].kind == ("rounding", "crash")


def test_an_item_that_failed_as_a_whole_is_missed_once_it_passes():
    assert state(update("", row("s/x", "error", "*")), row("s/x")) == "fixed"


@pytest.mark.parametrize("seed", range(8))
def test_after_any_update_the_run_is_green_and_other_rows_are_judged_as_before(seed):
    rng = random.Random(seed)
    ids = ["s/a*", "s/a?", "s/a\\", "s/ab", 's/"é\n}#', "s/[b]"]
    keys, kinds = [(i, a) for i in ids for a in "ab"], [None, None, "rounding", "crash"]
    text = entry(id="s/a*") + entry('algo: "b"', id="*", kind="crash")
    for _ in range(12):
        isa, every = rng.choice(["avx2", "avx512"]), rng.random() < 0.6
        ran = [(i, a) for i in rng.sample(ids, 3) for a in ("ab" if every else "a")]
        rows = [row(i, rng.choice(kinds), a) for i, a in ran]
        new = update(text, *rows, loaded=ids, every_algorithm=every, isa=isa)
        assert not any(fails_gate(marked(new, one, isa=isa)) for one in rows), new
        for item, algo in set(keys) - set(ran):
            for probe in (row(item, kind, algo) for kind in kinds[2:]):
                was = state(text, probe) == "expected"
                assert was <= (state(new, probe) == "expected"), (text, new)
                assert (state(text, probe) is None) == (state(new, probe) is None), (text, new)
        text = new


def test_the_upgrade_example_lists_its_own_items():
    ids = [item.id for item in load_file(ROOT / "examples/upgrade/cases.textproto").items]
    listed = KnownFile.read(ROOT / "examples/upgrade/known.textproto").entries
    assert [sum(map(one.id.match, ids)) for one in listed] == [1, 1]
