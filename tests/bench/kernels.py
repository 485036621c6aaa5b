"""Back ends whose algorithms cost a known time on a clock of their own, or misbehave."""

import os
import time

import numpy as np

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.backend import Algorithm, KernelError, Numerics

CHECK_CALLS = 2  # The rounding pass and the exact pass.


class Scripted(NumpyBackend):
    """Each name in `algos` says what that algorithm does."""

    def __init__(self, algos="right"):
        self.names = algos.split(",")
        self.calls = dict.fromkeys(self.names, 0)
        self.clock = 0.0
        self.workspaces = {}
        self.largest_old_result = 0.0

    def algorithms(self, problem):
        return [Algorithm(name, Numerics(), workspace_bytes=2048) for name in self.names]

    def prepare(self, problem, algorithm):
        self.clock += 100
        return super().prepare(problem, algorithm)

    def run(self, call, algorithm):
        name = algorithm.name
        self.calls[name] += 1
        if call.beta:
            self.largest_old_result = max(self.largest_old_result, np.abs(call.result).max())
        self.workspaces[id(call.workspace)] = call.workspace
        stale = self.calls[name] > CHECK_CALLS + 1
        if not (stale and name == "late_idle"):
            super().run(call, Algorithm("implicit_gemm"))
        self.clock += int(name[2:]) / 1000 if name.startswith("ms") else 0.001
        if name == "wrong" or (stale and name == "late_wrong"):
            call.result[...] = 0
        if self.calls[name] == CHECK_CALLS + 1:
            self.clock += 7  # The warm-up.
            if name == "late_crash":
                os.abort()
            if name == "late_hang":
                time.sleep(600)
            if name == "late_error":
                raise KernelError("out of luck")
            if name == "late_write":
                call.x[...] = 0
