"""What closed pages catch that guards alone cannot."""

import ctypes
import gc
import signal
import threading

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import nvlibs_test
from nvlibs_test import Algorithm, Backend
from nvlibs_test.checks import page_faults
from nvlibs_test.checks.pages import GuardedPages, Placement
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from tests.support.running import check, run_python
from tools.faults.conv import honest

pytestmark = pytest.mark.skipif(not page_faults.SUPPORTED, reason="this system has no closed pages")

# x has 168 bytes, so it ends 8 short of a multiple of 16 and 88 short of one of 256.
PROBLEM = ConvProblem.build(Tensor.build((2, 3, 7), FLOAT), Tensor.build((5, 3, 3), FLOAT))


def element(array, index):
    """By its place in memory, which may lie outside the array."""
    return as_strided(array, (2,), (index * array.itemsize,))[1:]


class Then(Backend):
    """Two algorithms that compute the right result. The first then does `action`."""

    def __init__(self, action, alignment=1, reads_past_end=0):
        self.action, self.alignment, self.reads_past_end = action, alignment, reads_past_end

    def algorithms(self, problem):
        return [Algorithm(name, workspace_bytes=512) for name in ("faulty", "honest")]

    def run(self, call, algorithm):
        honest(call)
        assert all(a.ctypes.data % self.alignment == 0 for a in (call.x, call.w, call.y))
        assert call.x.flags.writeable and call.x.flags.aligned
        if algorithm.name == "faulty":
            self.action(call)


def faulty_row(backend, **settings):
    rows = {row.algo: row for row in check(backend, PROBLEM, **settings)}
    assert rows["honest"].outcome == "passed", rows["honest"].reason
    return rows["faulty"]


def read(name, index):
    return lambda call: element(getattr(call, name), index).copy()


def add(name, index, value):
    return lambda call: element(getattr(call, name), index).__iadd__(value)


def read_in_a_thread(call):
    thread = threading.Thread(
        target=ctypes.memmove, args=(call.workspace.ctypes.data, call.x.ctypes.data + 168, 1)
    )
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("action", "kind", "reason"),
    [
        (read("x", 42), "stray_read", "read after x, at byte 1 past its end"),
        (read("w", -1), "stray_read", "read before w, at byte 4 before its start"),
        (read("y", 50), "stray_read", "read after y, at byte 1 past its end"),
        (read("x", 100_042), "stray_read", "read after x, at byte 400001 past its end"),
        (read("workspace", 512), "stray_read", "read after the workspace, at byte 1 past its end"),
        (read_in_a_thread, "stray_read", "read after x, at byte 1 past its end"),
        (add("w", 2, 0), "operand_changed", "wrote to its operand w, first at byte 8"),
        (add("x", 42, 1), "stray_write", "wrote after x, at byte 1 past its end"),
        (add("x", -2, 1), "stray_write", "wrote before x, at byte 8 before its start"),
        (add("y", 50, 0), "stray_write", "wrote after y, at byte 1 past its end"),
    ],
)
def test_the_row_names_the_tensor_and_the_side(action, kind, reason):
    row = faulty_row(Then(action))
    assert (row.outcome, row.check, row.reason) == ("failed", kind, f"the kernel {reason}")


def test_without_a_worker_no_page_is_closed():
    assert faulty_row(Then(read("x", 42)), in_process=True).outcome == "passed"


@pytest.mark.parametrize(
    ("alignment", "reads_past_end", "first_closed"),
    [(1, 0, 42), (16, 0, 44), (256, 0, 64), (1, 16, 46), (16, 16, 48)],
)
def test_the_page_is_as_near_as_the_declaration_allows(alignment, reads_past_end, first_closed):
    outcomes = [
        faulty_row(Then(read("x", index), alignment, reads_past_end)).outcome
        for index in (first_closed - 1, first_closed)
    ]
    assert outcomes == ["passed", "failed"]


def test_declared_reads_excuse_neither_a_write_nor_a_used_value():
    def use(call):
        call.y[0, 0, 0] += 0 * element(call.x, 42)[0]

    assert faulty_row(Then(add("x", 42, 1), reads_past_end=16)).check == "stray_write"
    assert faulty_row(Then(use, reads_past_end=16)).check == "stray_read"


def test_a_row_that_fails_anyway_keeps_its_kind():
    def wrong(call):
        call.y[0, 0, 0] += 1
        read("x", 42)(call)

    row = faulty_row(Then(wrong))
    assert row.check == "rounding"
    assert row.reason.endswith("; also, the kernel read after x, at byte 1 past its end")


def test_the_decorator_passes_its_declaration_on():
    def conv(x, w):
        element(x, 45).copy()
        return np.einsum("ncwt,kct->nkw", np.lib.stride_tricks.sliding_window_view(x, 3, 2), w)

    def outcome(nbytes):
        declared = nvlibs_test.kernel(ranks=[1], alignment=4, reads_past_end=nbytes)(conv)
        return check(declared, PROBLEM)[0].outcome

    assert (outcome(12), outcome(16)) == ("failed", "passed")
    with pytest.raises(ValueError, match="reads_past_end is -1"):
        outcome(-1)


def test_a_mapping_is_reused_but_not_while_a_view_of_it_is_left():
    def new():
        return GuardedPages("x", 300_000, slice(4096, 8192), Placement("start"), True).array

    gc.collect()
    kept = new()[5:]
    second = new().ctypes.data
    assert new().ctypes.data == second != kept.ctypes.data - 5


@pytest.mark.parametrize("crash", ["ctypes.string_at(8)", "signal.raise_signal(signal.SIGSEGV)"])
def test_any_other_fault_still_ends_the_process(tmp_path, crash):
    script = (
        "import ctypes, faulthandler, resource, signal\n"
        "from nvlibs_test.checks.page_faults import FaultTrap\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); faulthandler.enable()\n"
        f"with FaultTrap(lambda address: False): {crash}"
    )
    done = run_python(tmp_path, "-c", script)
    assert done.status == -signal.SIGSEGV
    assert "Segmentation fault" in done.output
