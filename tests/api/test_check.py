"""`nvlibs_test.check`, from a script, from a test and on a terminal."""

import fcntl
import importlib.util
import os
import pty
import struct
import subprocess
import sys
import termios
import threading

import pytest

from nvlibs_test import BadInput, check, kernel
from nvlibs_test.api.result import take_failed_results
from tests.support.own_kernels import layer, narrow
from tests.support.running import ROOT, run_python

ENV = {"PYTHONPATH": str(ROOT)}
PREAMBLE = "import nvlibs_test\nfrom tests.support.own_kernels import layer, narrow\n"


def run_script(folder, text):
    return run_python(folder, "-c", PREAMBLE + text, env=ENV)


def test_cases_are_a_suite_a_file_or_text(tmp_path):
    (file := tmp_path / "mine.textproto").write_text(layer())
    result = check(kernel(narrow), ["smoke", file, layer(), layer()], in_process=True)
    assert result.ok
    assert {row.id.split("/")[0] for row in result.rows} == {"smoke", "mine", "text", "text#2"}
    with pytest.raises(BadInput, match="did you mean smoke"):
        check(kernel(narrow), "smok", in_process=True)


@pytest.mark.parametrize("limit", [{"timeout": -1}, {"max_unsupported": 50}])
def test_a_limit_out_of_range_is_refused(limit):
    with pytest.raises(BadInput, match=next(iter(limit))):
        check(kernel(narrow), layer(), **limit)


def test_asserting_ok_also_keeps_the_report_for_pytest():
    result = check(kernel(lambda x, w: x), layer(), in_process=True)
    assert not result.ok
    assert take_failed_results() == [result]


def test_a_module_is_not_taken_for_another_of_its_name(tmp_path, monkeypatch):
    for folder, factor in (("on_path", 1), ("loaded", 2)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "twin.py").write_text(
            f"{PREAMBLE}@nvlibs_test.kernel\n"
            f"def conv(x, w): return {factor} * narrow(x, w, None, None)\n"
        )
    monkeypatch.syspath_prepend(tmp_path / "on_path")
    spec = importlib.util.spec_from_file_location("twin", tmp_path / "loaded" / "twin.py")
    monkeypatch.setitem(sys.modules, "twin", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert [row.outcome for row in check(module.conv, layer()).rows] == ["failed"]


def test_a_crash_or_a_hang_in_a_function_of_main_costs_one_row(tmp_path):
    run = run_script(
        tmp_path,
        """
import ctypes, time

@nvlibs_test.kernel
def conv(x, w):
    if len(x) == 2:
        ctypes.string_at(0)
    time.sleep(100 * (len(x) == 3))
    return narrow(x, w, None, None)

result = nvlibs_test.check(conv, "".join(layer(f"{n}, 3, 7, 9") for n in (1, 2, 3, 4)), timeout=1)
print([row.outcome for row in result.rows], bool(result))
""",
    )
    assert run.output == "['passed', 'crashed', 'timeout', 'passed'] False\n"


def test_a_c_library_that_main_has_loaded_goes_to_the_worker(tmp_path):
    source = ROOT / "examples/c_conv.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libconv.so"], check=True)
    run = run_script(
        tmp_path,
        """
import ctypes, numpy as np
library = ctypes.CDLL("./libconv.so")
pointer, floats = ctypes.POINTER(ctypes.c_float), np.ctypeslib.ndpointer(np.float32)
library.conv.argtypes = [floats, floats, pointer] + [ctypes.c_int] * 13
direct = library.conv

@nvlibs_test.kernel(layouts=["NHWC"])
def conv(x, w, out, stride, padding):
    sizes = (*x.shape, len(w), *w.shape[2:], *out.shape[2:], *stride, *padding)
    for function in (library.conv, direct):
        function(x, w, out.ctypes.data_as(pointer), *sizes)

print(nvlibs_test.check(conv, layer(layout="NHWC")))
""",
    )
    assert run.output.endswith("1 passed\nnvlibs-test: passed\n"), run.output


def test_what_cannot_be_sent_gets_the_remedy():
    lock = threading.Lock()
    with pytest.raises(BadInput, match="Make that object inside the function"):
        check(kernel(lambda x, w: lock), layer())


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_one_assert_is_a_whole_test_and_shows_the_report(tmp_path, mode):
    (tmp_path / "test_mine.py").write_text(
        PREAMBLE
        + """
@nvlibs_test.kernel
def conv(x, w):
    return narrow(x, w[:, :, ::-1, ::-1], None, None)

def test_conv():
    assert nvlibs_test.check(conv, layer())
"""
    )
    run = run_python(tmp_path, "-m", "pytest", f"--import-mode={mode}", env=ENV)
    assert run.status == 1
    assert "likely cause: the result is what you get if the filter is flipped" in run.output


def test_a_module_that_checks_as_it_is_imported_starts_no_chain_of_workers(tmp_path):
    text = (
        "conv = nvlibs_test.kernel(narrow)\nconv.__module__, conv.__qualname__ = 'mine', 'conv'\n"
    )
    (tmp_path / "mine.py").write_text(f"{PREAMBLE}{text}nvlibs_test.check(conv, layer())\n")
    assert "under `if __name__" in run_script(tmp_path, "import mine").output


def test_progress_shows_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    script = PREAMBLE + "nvlibs_test.check(nvlibs_test.kernel(narrow), layer(), in_process=True)"
    subprocess.run([sys.executable, "-c", script], stderr=theirs, cwd=ROOT, check=True)
    assert "0/1" in os.read(ours, 4096).decode()
