"""Kernels with one planted fault each, one for every check."""

import ctypes
import dataclasses
import os
import sys
import time

import numpy as np

from nvlibs_test import Algorithm, Backend, Numerics, Unsupported
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.element_types import HALF
from tools.honest_kernels import tf32


def honest(call, **replaced):
    call = dataclasses.replace(call, **replaced)
    NumpyBackend().run(call, Algorithm("implicit_gemm"))


def outside(array, offset):
    """The element that lies `offset` elements from the first, as a writable array."""
    address = array.ctypes.data + offset * array.itemsize
    return np.frombuffer((ctypes.c_char * array.itemsize).from_address(address), array.dtype)


def zeros(call):
    call.result[...] = 0


def tf32_inputs(call):
    honest(call, x=tf32(call.x), w=tf32(call.w))


def half_accumulator(call):
    honest(call, problem=dataclasses.replace(call.problem, compute_dtype=HALF))


def drops_one_product(call):
    w = call.w.copy()
    w[-1, -1, -1, -1] = 0
    honest(call, w=w)


def skips_last_element(call):
    old = call.y[-1, -1, -1, -1]
    honest(call)
    call.y[-1, -1, -1, -1] = old


def reads_result_with_beta_zero(call):
    old = call.y.copy()
    honest(call)
    call.y[...] += 0 * old


def writes_past_the_end(call):
    honest(call)
    outside(call.y, call.problem.y.span)[0] = 0


def adds_before_the_start(call):
    honest(call)
    outside(call.y, -1)[0] += 0.01


def writes_in_a_gap(call):
    honest(call)
    outside(call.y, 1)[0] = 1


def writes_past_an_operand(call):
    honest(call)
    outside(call.w, call.w.size)[0] = 0


def reads_past_the_end(call):
    honest(call)
    call.y[0, 0, 0, 0] += 0 * outside(call.x, call.problem.x.span)[0]


def reads_a_gap(call):
    honest(call)
    call.y[0, 0, 0, 0] += 0 * outside(call.x, 1)[0]


def changes_an_operand(call):
    honest(call)
    call.x[0, 1, 2, 3] *= -1


def raises(call):
    raise RuntimeError("a bug in the kernel")


def refuses_gradients(call):
    if call.direction != "fwd":
        raise Unsupported("forward only")
    honest(call)


def segfaults(call):
    ctypes.string_at(0)


def exits(call):
    os._exit(0)


def calls_sys_exit(call):
    sys.exit(3)


def hangs(call):
    time.sleep(600)


def prints(call):
    print("a word from the kernel")
    zeros(call)


class Several(Backend):
    """Runs the named functions of this module as its algorithms."""

    def __init__(self, names="honest", workspace=0, deterministic=False):
        self._names, self._workspace = names.split(","), workspace
        self._numerics = Numerics(deterministic=deterministic)

    def algorithms(self, problem):
        return [
            Algorithm(f"{number}_{name}", self._numerics, self._workspace)
            for number, name in enumerate(self._names)
        ]

    def run(self, call, algorithm):
        globals()[algorithm.name.partition("_")[2]](call)


def trusts_the_workspace(call):
    honest(call)
    call.y[0, 0, 0, 0] += call.workspace.view(call.y.dtype)[0]


def overruns_the_workspace(call):
    honest(call)
    outside(call.workspace, call.workspace.size)[0] += 1


_runs = []


def wobbles(call):
    honest(call)
    _runs.append(None)
    if len(_runs) % 2 and call.y[0, 0, 0, 0] % 1:
        call.y[0, 0, 0, 0] = np.nextafter(call.y[0, 0, 0, 0], 99, dtype=call.y.dtype)
