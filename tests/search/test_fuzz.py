import signal
import subprocess
import sys

import pytest

from nvlibs_test.cases.loader import load_file, load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.settings import Settings
from nvlibs_test.ops.registry import OPERATIONS, SEARCHABLE
from nvlibs_test.search.candidates import complexity, steps, traits
from nvlibs_test.search.client import SearchClient
from nvlibs_test.search.fuzzing import Fuzzer, draw
from tests.support import search_kernels
from tests.support.running import run_command

KERNELS = search_kernels.__file__


def fuzzed(backend, cases, operations=("conv",), **settings):
    with SearchClient(Settings(backend=backend, **{"in_process": True, **settings})) as client:
        fuzzer = Fuzzer(client, 0, lambda line: None)
        fuzzer.run(operations, None, cases)
    return fuzzer


def test_every_operation_is_searched():
    # Only a benchmark file can state a layout copy, so a finding could not be written as a case.
    assert SEARCHABLE.keys() == OPERATIONS.keys() - {"transform"}


@pytest.mark.parametrize("operation", SEARCHABLE)
def test_a_drawn_case_survives_its_text_and_every_view(operation):
    for number in range(300):
        item = draw(1, number, [operation])
        assert item.problem.operation == operation
        (loaded,) = load_text(case_text(item)).items
        assert (loaded.problem, loaded.values) == (item.problem, item.values)
        for view in SEARCHABLE[operation]().views(item.problem):
            assert view.build(view.knobs) == item.problem


@pytest.mark.parametrize("operation", SEARCHABLE)
def test_steps_lead_every_case_to_the_simplest(operation):
    for number in range(15):
        item = draw(2, number, [operation])
        while less := next((s for s in steps(item) if complexity(s) < complexity(item)), None):
            item = less
        assert item.problem.result.size == 1 and len(traits(item)) <= 1


def test_the_corners_are_common():
    problems = [draw(3, number, ["conv"]).problem for number in range(1000)]
    corners = {
        "one column": lambda p: p.y.shape[-1] == 1 < p.y.shape[-2],
        "window in padding": lambda p: any(a.before >= a.reach for a in p.axes),
        "filter past image": lambda p: any(a.reach > a.size for a in p.axes),
        "stride past filter": lambda p: any(a.stride > a.reach for a in p.axes),
        "widest filters": lambda p: any(a.taps > 17 for a in p.axes),
        "windows that tile": lambda p: any(a.stride == a.taps > 1 for a in p.axes),
        "uneven pads": lambda p: p.padding == "EXPLICIT" and p.pad_before != p.pad_after,
        "negative pad": lambda p: min(p.pad_before + p.pad_after) < 0,
        "depth multiplier": lambda p: p.w.shape[1] == 1 < p.groups < p.w.shape[0],
        "channel tail": lambda p: p.w.shape[1] > 8 and p.w.shape[1] % 8 == 1,
        "batch tail": lambda p: p.x.shape[0] > 8 and p.x.shape[0] % 8 == 1,
        "gaps": lambda p: p.x.span > p.x.size,
        "dilated SAME": lambda p: p.padding == "SAME" and max(p.dilation) > 1,
    }
    assert [name for name, has in corners.items() if sum(map(has, problems)) < 10] == []


def test_a_seed_gives_its_own_sequence():
    first, again, other = ([draw(s, n, list(SEARCHABLE)) for n in range(20)] for s in (5, 5, 6))
    assert first == again != other


def test_two_faults_give_two_findings():
    fuzzer = fuzzed(f"{KERNELS}:two_faults", 400)
    found = fuzzer.findings.found
    assert sorted(f.failure.item.problem.x.shape for f in found) == [(1, 3, 1), (9, 1, 1)]
    assert sum(1 + f.repeats + f.lookalikes for f in found) == fuzzer.failed > 10


@pytest.mark.parametrize(
    ("operation", "needs"),
    [
        ("pool", {"ceil mode", "mode avg_include_pad", "size", "stride", "taps"}),
        ("adaptive_pool", {"outputs", "size"}),
        ("fused_conv", {"bias", "groups"}),
        ("quantized_conv", {"quantization", "input zero point", "pad"}),
    ],
)
def test_each_operation_shrinks_to_what_its_fault_needs(operation, needs):
    fuzzer = fuzzed(
        f"{KERNELS}:OneFaultPerOperation", 130 if operation == "pool" else 40, [operation]
    )
    assert needs in [traits(finding.failure.item) for finding in fuzzer.findings.found]


def test_the_numpy_back_end_is_clean():
    fuzzer = fuzzed("numpy", 200, list(SEARCHABLE))
    assert (fuzzer.failed, fuzzer.checked > 190) == (0, True), fuzzer.findings.text("")


def test_a_failure_that_never_returns_is_still_reported():
    fuzzer = fuzzed(f"{KERNELS}:wears_out", 40, in_process=False)
    (finding,) = fuzzer.findings.found
    assert (finding.minimal, finding.alone) == (False, False)
    assert "It passed in a new worker" in fuzzer.findings.text("")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ([f"--backend={KERNELS}:honest"], 0, "5 cases, 5 checked, 0 failed"),
        ([f"--backend={KERNELS}:always"], 1, "convolution_test"),
        ([f"--backend={KERNELS}:refuses"], 5, "nothing was checked: not today"),
        (["--backend=numpy", "--algo=none"], 5, "no algorithm matches"),
        (["--operation=cnov"], 4, "did you mean conv?"),
        (["--output=."], 4, "it is a folder"),
    ],
)
def test_exit_status(tmp_path, flags, status, words):
    run = run_command(tmp_path, "fuzz", "--cases=5", "--seed=0", *flags)
    assert (run.status, words in run.output) == (status, True), run.output


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_what_was_found(tmp_path, stop):
    output = tmp_path / "found.textproto"
    flags = [f"--backend={KERNELS}:two_faults", "--seconds=600", "--seed=0", f"--output={output}"]
    with subprocess.Popen(
        [sys.executable, "-m", "nvlibs_test", "fuzz", *flags],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job starts with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("finding 1"))
        process.send_signal(stop)
        rest = process.stderr.read()
    assert (process.returncode, "Traceback" in rest) == (1, False), rest
    assert load_file(output).items
