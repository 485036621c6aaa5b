import pytest

from nvlibs_test.core.errors import BadInput
from tests.support.importing import (
    from_text,
    imported,
    problems,
)
from tests.support.miopen_lines import MEANINGS
from tests.support.running import SHARED


@pytest.mark.parametrize("command", MEANINGS)
def test_meaning(tmp_path, command):
    log = f"epoch 1\nMIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {command}\x1b[0m\n"
    found = from_text(tmp_path, log + "# MIOpenDriver conv -n 7\n")
    assert (found.problems, found.remarks()) == (problems(*MEANINGS[command]), [])


def test_what_no_case_can_state_is_listed(tmp_path):
    commands = ["convfp8", "bnorm -n 3", "conv -r 1", "conv -U fp8", "conv -y 99", "conv --new 1"]
    found = from_text(tmp_path, "\n".join(f"MIOpenDriver {command}" for command in commands))
    assert [list(places) for places in found.left_out.values()] == [
        [f"input:{line}"] for line in range(1, 6)
    ]
    assert found.changed == {"the unknown flag --new is ignored": {"input:6": None}}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-n", "-n has no value"),
        ("-n 3.5", "--batchsize takes a whole number"),
        ("--batchsize=3", "expected a flag, then a space"),
        ("-m transposed", "did you mean trans"),
        ("-F 9", "unknown --forw"),
    ],
)
def test_errors_name_the_line(tmp_path, flags, cause):
    with pytest.raises(BadInput, match=f"input:2: .*{cause}"):
        from_text(tmp_path, f"MIOpenDriver conv\nMIOpenDriver conv {flags}")


@pytest.mark.shared
def test_real_command_lists_import_whole():
    paths = list((SHARED / "miopen").glob("*.txt"))
    for path in paths:
        found, commands = imported(path), set(path.read_text().splitlines())
        assert (len(found.problems), found.remarks()) == (len(commands), [])
    assert paths
