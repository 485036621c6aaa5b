import numpy as np
import pytest

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.cli.main import parse
from nvlibs_test.core.backend import Algorithm, Backend
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.settings import Settings
from nvlibs_test.search.candidates import traits
from nvlibs_test.search.causes import SATURATION, cause_of
from nvlibs_test.search.client import Failure, SearchClient, failures
from nvlibs_test.search.fuzzing import Fuzzer
from nvlibs_test.search.known_faults import KnownFaults
from tests.support.running import case, items
from tests.support.search_kernels import honest, spoil, wrong_when

grouped = wrong_when(lambda p: p.direction == "fwd" and p.groups > 2)
grouped_or_batched = wrong_when(
    lambda p: p.direction == "fwd" and (p.groups > 2 or p.x.shape[0] > 2)
)
# This fault needs all that the listed one does, and more.
only_with_a_stride = wrong_when(
    lambda p: p.direction == "fwd" and (p.groups == 7 or (p.groups > 1 and max(p.stride) > 1))
)
LISTED = """label: "listed" all_algos: CONVOLUTION_FWD input { dimension: [2, 14, 5] }
    filter { dimension: [7, 2, 3] } convolution { group_count: 7 }"""
BYTES = """label: "listed" input { dimension: [1, 8, 9] data_type: DATA_UINT8 }
    filter { dimension: [4, 8, 3] data_type: DATA_INT8 } output { data_type: DATA_INT32 }"""


class Saturates(Backend):
    """Wrong only if some pair of products could pass 16 bits."""

    operations = ("quantized_conv",)

    def algorithms(self, problem):
        return [Algorithm("default", NumpyBackend().algorithms(problem)[0].numerics)]

    def run(self, call, algorithm):
        NumpyBackend().prepare(call.problem, NumpyBackend().algorithms(call.problem)[0])(call)
        signed = call.w.dtype == np.int8
        if signed and 2 * int(call.x.max()) * int(abs(call.w.astype(int)).max()) > 32767:
            call.y.flat[0] = 1 - (call.y.flat[0] == 1)


class AlsoWrongWithGroups(Saturates):
    def run(self, call, algorithm):
        super().run(call, algorithm)
        if call.problem.conv.groups > 1:
            call.y[0, -1] = 5


def rounds_to_half(call):
    honest(call)
    call.result[...] = call.result.astype(np.float16)


def rounds_and_spoils(call):
    rounds_to_half(call)
    spoil(call)


def known_file(folder, config=LISTED, entry='kind: ["rounding", "exact"]'):
    (folder / "mine.textproto").write_text(case(config))
    (folder / "known").write_text(
        f'known_failure {{ reason: "old" file: "mine.textproto" id: "mine/listed/*" {entry} }}'
    )
    return folder / "known"


def client_of(kernel):
    return SearchClient(Settings(backend=f"{__name__}:{kernel}", in_process=True))


def fuzzed(kernel, path, cases=40, operation="conv"):
    with client_of(kernel) as client:
        known = KnownFaults(path, client, print) if path else None
        fuzzer = Fuzzer(client, 0, lambda line: None, known)
        fuzzer.run([operation], None, cases)
    return [traits(found.failure.item) for found in fuzzer.findings.found], known and known.counts


@pytest.mark.parametrize(
    ("kernel", "news"),
    [("grouped_or_batched", {"batch"}), ("only_with_a_stride", {"groups", "stride"})],
)
def test_a_known_fault_hides_no_other(tmp_path, kernel, news):
    found, _ = fuzzed(kernel, known_file(tmp_path), 80)
    assert found == [news]


@pytest.mark.parametrize(
    "entry", ['kind: "crash"', 'kind: "*" algo: "fft"', 'kind: "*" backend: "x"']
)
def test_an_entry_for_something_else_excuses_nothing(tmp_path, entry):
    assert fuzzed("grouped", known_file(tmp_path, entry=entry), 30) == ([{"groups"}], {})


def test_a_fault_that_strikes_below_the_known_ones_minimum_is_new(tmp_path):
    with client_of("grouped") as client:
        known = KnownFaults(known_file(tmp_path), client, print)
        (item,) = items(LISTED.replace("14", "8").replace("7", "4"))
        (failure,) = failures(item, client.rows(item))
        assert known.recognise(failure, None, seconds=60) == {"groups"}
        (fewer,) = items(
            "all_algos: CONVOLUTION_FWD input { dimension: [1, 2, 1] }"
            " filter { dimension: [2, 1, 1] }"
            " convolution { group_count: 2 mode: CROSS_CORRELATION }"
        )
        assert traits(fewer) == {"groups"}
        assert known.recognise(Failure(fewer, failure.row), None) is None


def test_a_listed_case_that_passes_here_excuses_nothing(tmp_path):
    passing = LISTED.replace("14", "4").replace("7", "2")
    assert fuzzed("grouped", known_file(tmp_path, passing), 30) == ([{"groups"}], {})


def test_the_command_exits_0_if_all_that_failed_is_known(tmp_path, capsys):
    flags = [f"--backend={__name__}:grouped", "--in_process", "--cases=30", "--seed=0"]
    arguments = parse(["nvlibs-test", "fuzz", *flags, f"--known={known_file(tmp_path)}"])
    assert arguments.main(arguments) == 0
    printed = capsys.readouterr()
    assert "of the failures: old" in printed.out and "0 new" in printed.err
    assert "convolution_test" not in printed.out
    arguments.output = tmp_path / "mine.textproto"
    with pytest.raises(BadInput, match=r"mine\.textproto"):
        arguments.main(arguments)


def test_failures_of_one_cause_are_one_finding():
    found, _ = fuzzed("Saturates", None, 12, "quantized_conv")
    assert len(found) == 1


def test_known_saturation_hides_no_other_fault_of_the_same_cases(tmp_path):
    path = known_file(tmp_path, BYTES)
    found, counts = fuzzed("AlsoWrongWithGroups", path, 12, "quantized_conv")
    assert counts["old"] and found and all("groups" in needs for needs in found)


@pytest.mark.parametrize(
    ("kernel", "config", "cause"),
    [
        ("Saturates", BYTES, SATURATION),
        ("rounds_to_half", LISTED, "lost precision in float32"),
        ("rounds_and_spoils", LISTED, None),
    ],
)
def test_causes(kernel, config, cause):
    (item,) = items(config)
    with client_of(kernel) as client:
        (failure,) = failures(item, client.rows(item))
        assert cause_of(failure, client) == cause
