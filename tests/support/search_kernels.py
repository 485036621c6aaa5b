"""Kernels with one planted fault each, whose minimal cases are known."""

import itertools
import os
import signal
import time

from nvlibs_test import Unsupported
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.backend import Algorithm, Backend

_NUMPY = NumpyBackend()
_calls = itertools.count()


def honest(call):
    _NUMPY.run(call, Algorithm("implicit_gemm"))


def spoil(call):
    call.result[(0,) * call.result.ndim] += 64


def wrong_when(condition):
    def kernel(call):
        honest(call)
        if condition(call.problem):
            spoil(call)

    return kernel


def _tail(p):
    return p.direction == "fwd" and p.x.shape[1] > 16 and p.x.shape[1] % 16 and max(p.stride) > 1


channel_tail = wrong_when(_tail)
one_column = wrong_when(lambda p: p.y.shape[-1] == 1 and p.w.shape[-1] > 2 and p.x.layout == "NHWC")
square = wrong_when(lambda p: p.x.shape[1] == p.w.shape[0] > 4)
gapped = wrong_when(lambda p: p.x.span > p.x.size)
always = wrong_when(lambda p: True)
two_faults = wrong_when(lambda p: p.direction == "fwd" and (p.x.shape[0] > 8 or p.groups > 2))


def comes_and_goes(call):
    """As a stray read does: NaN, a wrong number, or by luck the right one."""
    honest(call)
    if max(call.dilation) > 1 and (turn := next(_calls) % 7) < 2:
        call.result[(0,) * call.result.ndim] += (64, float("nan"))[turn]


def skips_a_store(call):
    first = (0,) * call.result.ndim
    old = call.result[first]
    honest(call)
    if call.groups > 1:
        call.result[first] = old


def crashes(call):
    """It is also wrong on simpler cases, which must not lead the search away."""
    if _tail(call.problem):
        os.kill(os.getpid(), signal.SIGSEGV)
    always(call)


def hangs(call):
    if call.groups > 1:
        time.sleep(3600)
    honest(call)


def slow(call):
    if next(_calls) == 0:
        time.sleep(0.3)
    honest(call)


def raises(call):
    if call.groups > 1:
        raise RuntimeError(f"no kernel for {call.groups} groups\n}} convolution_test {{")
    raise RuntimeError("something else")


def wears_out(call):
    honest(call)
    if next(_calls) == 40:  # Later than the reruns of one case reach.
        spoil(call)


class ThreeAlgorithms(Backend):
    """Two share a fault, and the third has another."""

    def algorithms(self, problem):
        return [Algorithm(name) for name in "abc"]

    def run(self, call, algorithm):
        (two_faults if algorithm.name == "c" else channel_tail)(call)


class OneFaultPerOperation(NumpyBackend):
    def run(self, call, algorithm):
        super().run(call, algorithm)
        p = call.problem
        if p.operation == "pool" and p.mode != "max" and p.y.shape[-1] > p.axes[-1].outputs > 0:
            spoil(call)
        if p.operation == "adaptive_pool" and p.x.shape[-1] % p.y.shape[-1] > 1:
            spoil(call)
        if p.operation == "fused_conv" and p.bias and p.groups > 1:
            spoil(call)
        if p.operation == "quantized_conv" and p.zero_points[0] and max(p.conv.pad_before) > 0:
            call.result[...] = 77


def refuses(call):
    raise Unsupported("not today")
