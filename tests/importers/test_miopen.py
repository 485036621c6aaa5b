import pytest

from nvlibs_test.core.errors import BadInput
from tests.support.importing import (
    conv,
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
        ("-m transposed", "choose from conv, trans"),
        ("-F 9", "unknown --forw"),
    ],
)
def test_errors_name_the_line(tmp_path, flags, cause):
    with pytest.raises(BadInput, match=f"input:2: .*{cause}"):
        from_text(tmp_path, f"MIOpenDriver conv\nMIOpenDriver conv {flags}")


@pytest.mark.parametrize(
    "script",
    [
        "$DRIVER conv -n 7 -F 1",
        'time "${BIN}" conv -n 7 -F 1 > log',
        "DRIVER=./bin/MIOpenDriver\n$DRIVER conv -n 7 -F 1",
        "export RUN=./renamed  # a comment\nfor i in 1 2; do\n  $RUN conv -n 7 -F 1\ndone",
        'D=$(which MIOpenDriver)\nN=3; N=7\nARGS="-n $N"\nARGS+=" -F ${F:-1}"\n$D conv $ARGS',
        'DRIVER="./MIOpenDriver conv"\nif true; then echo; fi\nN=7\n$DRIVER -n ${N} -F 1',
        '"${DRIVER[@]}" conv -n 7 -F 1',
        "$(which MIOpenDriver) conv -n 7 -F 1",
        "`which MIOpenDriver` conv -n 7 -F 1",
        "\t$(DRIVER) conv -n 7 -F 1",
        "%DRIVER% conv -n 7 -F 1",
        "$DRIVER 'conv' -n 7 -F 1",
        'OUT="$(MIOpenDriver conv -n 7 -F 1)"',
    ],
)
def test_a_script_with_variables(tmp_path, script):
    found = from_text(tmp_path, script)
    assert (found.problems, found.remarks()) == (problems(conv([7, 3, 32, 32], [32, 3, 3, 3])), [])


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("$DRIVER conv -n $N", "the value of $N depends"),
        ("N=$1\n$DRIVER conv -n $N", "the value of $1 depends"),
        ("N=1\nfor N in 2 3; do $DRIVER conv -n $N; done", "the value of $N depends"),
        ("N=1\nif x; then\n N=2\nfi\n$DRIVER conv -n $N", "the value of $N depends"),
        ("N=1\nrun() {\n $DRIVER conv -n $N\n}\nN=2\nrun", "the value of $N depends"),
        ("N=1\n" + "N=$N$N\n" * 60 + "$DRIVER conv -n $N", "the value of $N depends"),
        ("$DRIVER $OP -n 1", "the value of $OP depends"),
        ('$DRIVER conv$TYPE "$@"', "the value of $TYPE depends"),
        ('C="MIOpenDriver conv -n 1"\nrun() { $C; }', "it is not clear where $C is run"),
        ("run convfp16 -n 1", "it is not clear that MIOpenDriver runs it"),
        ("$DRIVER bnorm -n 1", "bnorm is neither conv nor pool"),
    ],
)
def test_a_command_that_cannot_be_read_is_counted(tmp_path, script, cause):
    found = from_text(tmp_path, script, "miopen")
    (reason,) = found.left_out
    assert (found.problems, reason[: len(cause)]) == ([], cause)


@pytest.mark.shared
def test_real_command_lists_import_whole():
    paths = list((SHARED / "miopen").glob("*.txt"))
    for path in paths:
        found, commands = imported(path), set(path.read_text().splitlines())
        assert (len(found.problems), found.remarks()) == (len(commands), [])
    assert paths
