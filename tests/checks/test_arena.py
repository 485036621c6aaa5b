"""Small items on a device: the arena sees what the plain buffers do, with few launches."""

import dataclasses

import pytest

from nvlibs_test import Algorithm, Numerics
from nvlibs_test.backends.cupy import CupyBackend
from nvlibs_test.checks import arena
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.arrays import module_of
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.settings import Settings
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from tests.support.running import check
from tools.benchmarks import device_traffic

PLAIN = ConvProblem.build(
    Tensor.build((2, 4, 7, 9), FLOAT, (300, 70, 10, 1)).at_offset(1),
    Tensor.build((6, 4, 3, 2), FLOAT),
    y_layout=(400, 60, 10, 1),
)


def poke(name, index, value=3):
    """Stores an element by its place in memory, which may lie outside the array."""

    def action(call):
        array = getattr(call, name)
        module_of(array).ndarray((1,), array.dtype, array.data + index * array.itemsize).fill(value)

    return action


def use_workspace(call):
    call.y[0, 0, 0, :1] += call.workspace.view(FLOAT)[-1:]


FAULTS = {
    "before x": (poke("x", -1), "stray_write"),
    "in a gap of x": (poke("x", 9), "stray_write"),
    "far after w": (poke("w", 144 + 1000), "stray_write"),
    "in w": (poke("w", 143), "operand_changed"),
    "before y": (poke("y", -1), "stray_write"),
    "in a gap of y": (poke("y", 8), "stray_write"),
    "after y": (poke("y", PLAIN.y.span), "stray_write"),
    "before the workspace": (poke("workspace", -1), "stray_write"),
    "after the workspace": (poke("workspace", 100), "stray_write"),
    "in y": (poke("y", 11, 100), "rounding"),
    "the workspace is read": (use_workspace, "stray_read"),
    "nothing is written": (None, "unwritten"),
}


class Between(CupyBackend):
    """A faulty algorithm between two honest ones, which leave zeros in their workspace."""

    def __init__(self, action):
        super().__init__()
        self.action = action

    def algorithms(self, problem):
        return [Algorithm(n, Numerics(deterministic=True), 100) for n in ("a", "faulty", "z")]

    def run(self, call, algorithm):
        if algorithm.name != "faulty" or self.action:
            super().run(call, Algorithm("implicit_gemm"))
        if algorithm.name == "faulty" and self.action:
            self.action(call)
        call.workspace.fill(0)


def verdicts(backend, problem, **settings):
    rows = check(backend, problem, **settings)
    return {row.algo: (row.outcome, row.check, row.reason, row.distance) for row in rows}


@pytest.mark.parametrize("name", FAULTS)
def test_it_gives_the_rows_of_the_hosts_checks(cupy, name):
    action, kind = FAULTS[name]
    found = verdicts(Between(action), PLAIN)
    assert found == verdicts(Between(action), PLAIN, reference="cpu")
    assert (found["a"][0], found["faulty"][1], found["z"][0]) == ("passed", kind, "passed")


def test_the_old_result_is_restored_for_each_call(cupy):
    found = verdicts(Between(lambda call: None), dataclasses.replace(PLAIN, beta=0.5))
    assert {verdict[0] for verdict in found.values()} == {"passed"}


@pytest.mark.parametrize("method", ["restore", "inspect"])
def test_kernels_that_miss_the_last_byte_are_refused_at_the_start(cupy, monkeypatch, method):
    sound = getattr(arena.ArenaKernels, method)

    def short(self, live, first, *more):
        sound(self, live[:-1], first[:-1], *more)

    monkeypatch.setattr(arena.ArenaKernels, method, short)
    with pytest.raises(BadInput, match=r"check of memory on the device.*--nv_reference=cpu"):
        CheckEngine(Settings("cupy"))


@pytest.mark.needs("cupy")
def test_a_further_algorithm_takes_few_launches_and_copies(cupy_on_host):
    launches, copies = device_traffic.per_further_algorithm()
    assert 0 < launches <= device_traffic.MAX_LAUNCHES
    assert 0 < copies <= device_traffic.MAX_COPIES
