"""Kernels whose results depend on their earlier calls."""

import dataclasses

from tools.faults.conv import finish, honest, sums

_PLANS = {}


def forgets_dilation(call):
    key = dataclasses.replace(call.problem, dilation=None)
    finish(call, sums(call, _PLANS.setdefault(key, call.problem)))


def wrong_when_dilated(call):
    honest(call)
    if max(call.dilation) > 1:
        call.result[...] += 1
