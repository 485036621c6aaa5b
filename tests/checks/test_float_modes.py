"""A library that changes the processor's floating-point modes."""

import ctypes
import platform
import shutil
import subprocess

import numpy as np
import pytest

from nvlibs_test import Algorithm, Backend
from tests.support.running import check, items
from tools.faults.conv import honest

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

SOURCE = """
#include <fenv.h>
void round_up(void) { fesetround(FE_UPWARD); }
void reset(void) { fesetenv(FE_DFL_ENV); }
"""
FLUSH = {
    "x86_64": "__builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);",
    "aarch64": "__builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24);",
}
PLAIN = "input { dimension: [2, 4, 11] } filter { dimension: [4, 4, 3] } all_algos: CONVOLUTION_FWD"
SUBNORMAL = f"{PLAIN} special_data: SUBNORMALS"


@pytest.fixture(scope="module")
def modes(tmp_path_factory):
    path = tmp_path_factory.mktemp("modes") / "modes.so"
    source = f"{SOURCE} void flush(void) {{ {FLUSH[platform.machine()]} }}"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path, "-lm"]
    subprocess.run(command, input=source, text=True, check=True)
    library = ctypes.CDLL(str(path))
    yield library
    library.reset()


def is_default():
    one, tiny = np.float32(1), np.float32(1e-40)
    return one + np.float32(1e-10) == one and (tiny * one).view(np.uint32) != 0


@pytest.mark.parametrize(("mode", "words"), [("flush", "flushing"), ("round_up", "rounding")])
def test_a_call_that_leaves_a_mode_set_fails_for_that_and_spoils_nothing(modes, mode, words):
    def kernel(call):
        honest(call)
        getattr(modes, mode)()

    (row,) = check(kernel, *items(SUBNORMAL))
    assert (row.outcome, row.check, row.exact) == ("failed", "float_modes", "passed")
    assert f"left its caller's thread {words}" in row.reason
    assert is_default()


def test_a_call_that_restores_the_modes_passes(modes):
    def kernel(call):
        modes.flush()
        modes.reset()
        honest(call)

    assert [row.outcome for row in check(kernel, *items(SUBNORMAL))] == ["passed"]


def test_a_mode_set_while_preparing_applies_to_the_kernel_but_not_to_the_reference(modes):
    class Flushing(Backend):
        def algorithms(self, problem):
            return [Algorithm("default")]

        def prepare(self, problem, algorithm):
            modes.flush()
            return honest

    assert check(Flushing(), *items(PLAIN))[0].outcome == "passed"
    assert check(Flushing(), *items(SUBNORMAL))[0].check == "exact"
    assert is_default()
