"""Our own launches and copies on a device. They are counts, so the host CuPy gives the true ones.

They are taken in a process of their own, since the host CuPy has to be the first to import CuPy.
"""

import dataclasses
import json
import subprocess
import sys

from nvlibs_test import Algorithm, Numerics
from nvlibs_test.backends.cupy import CupyBackend
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import Settings
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.numerics import large_data
from nvlibs_test.ops.conv.problem import ConvProblem
from tests.support import host_cupy
from tests.support.host_cupy.traffic import TRAFFIC
from tools.benchmarks.ratio import Ratio

MAX_LAUNCHES, MAX_COPIES = 12, 4
_FURTHER = 4


class Engines(CupyBackend):
    """Lists one kernel many times, as cuDNN lists its engines. Its own work is not counted."""

    def __init__(self, count):
        super().__init__()
        self._count = count

    def algorithms(self, problem):
        twice_run = Numerics(deterministic=True)
        return [Algorithm(f"eng{n}", twice_run, workspace_bytes=4096) for n in range(self._count)]

    def run(self, call, algorithm):
        before = dataclasses.replace(TRAFFIC)
        super().run(call, Algorithm("implicit_gemm"))
        vars(TRAFFIC).update(vars(before))


def traffic_of(problem, algorithms):
    """Of checking `problem` for the second time, when nothing is left to prove."""
    engine = CheckEngine(Settings(), Engines(algorithms))
    for _ in range(2):
        TRAFFIC.clear()
        outcomes = [row.outcome for row in engine.check(Item(problem))]
        if outcomes != ["passed"] * algorithms:
            raise RuntimeError(f"the rows that were counted are {outcomes}")
    return dataclasses.replace(TRAFFIC)


def per_further_algorithm():
    """The launches and the copies."""
    problem = ConvProblem.build(
        Tensor.build((2, 8, 9, 9), FLOAT), Tensor.build((8, 8, 3, 3), FLOAT)
    )
    one, many = traffic_of(problem, 1), traffic_of(problem, 1 + _FURTHER)
    return (many.launches - one.launches) / _FURTHER, (many.copies - one.copies) / _FURTHER


def bytes_moved(batch, side):
    """Between host and device, for a pointwise layer with this many images."""
    x, w = Tensor.build((batch, 8, side, side), FLOAT), Tensor.build((2, 8, 1, 1), FLOAT)
    problem = ConvProblem.build(x, w, stride=(4, 4))
    if not large_data.is_large(problem):
        raise RuntimeError("the problem that was counted is not a large one")
    return traffic_of(problem, 1).bytes_with_host


def measures():
    command = [sys.executable, "-m", __name__]
    counted = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    launches, copies, smaller, larger = json.loads(counted)
    row = "each further algorithm of a small item on a device"
    yield Ratio(f"Our launches for {row}", launches, 1, at_most=MAX_LAUNCHES, unit="row")
    yield Ratio(f"Our copies for {row}", copies, 1, at_most=MAX_COPIES, unit="row")
    name = "Bytes between host and device for a large item, over those for one a third its size"
    yield Ratio(name, larger, smaller, at_most=1.01, unit="B")


if __name__ == "__main__":
    host_cupy.load()
    print(json.dumps([*per_further_algorithm(), bytes_moved(33, 128), bytes_moved(99, 128)]))
