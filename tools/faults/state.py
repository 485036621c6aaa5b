"""Plans that are kept under too short a key, and races that strike one call in fifty."""

import dataclasses
import random

from nvlibs_test import Numerics
from nvlibs_test.backends.lowering.store import store
from tools.faults import conv, pool
from tools.faults.planting import Fault

_RACE_CHANCE = 1 / 50


def _key(problem, fields, axis):
    """The problem without the named fields, or without their values on one axis."""

    def without(value):
        return None if axis is None else conv.with_axis(value, axis, 0)

    stated = {field.name: getattr(problem, field.name) for field in dataclasses.fields(problem)}
    return tuple(without(value) if name in fields else value for name, value in stated.items())


def _planner(fields, axis, keeps_all):
    """Gives a problem's plan: the first problem that had its key since that was last dropped."""
    plans = {}

    def plan_for(problem):
        key = _key(problem, fields, axis)
        if key not in plans and not keeps_all:
            plans.clear()
        return plans.setdefault(key, problem)

    return plan_for


def _has_twin(item):
    return item.twin is not None


def stale_conv(name, when, *fields, axis=None, keeps_all=True):
    plan_for = _planner(fields, axis, keeps_all)

    def kernel(call):
        plan = plan_for(call.problem)
        store(call.result, conv.sums(call, plan), plan.alpha, plan.beta)

    return dataclasses.replace(conv.fault(name, when, kernel), shown_by=_has_twin)


def stale_pool(name, when, *fields, axis=None):
    plan_for = _planner(fields, axis, keeps_all=True)

    def kernel(call):
        store(call.result, pool.computed(call, plan_for(call.problem).bins))

    return dataclasses.replace(pool.fault("pool", name, when, kernel), shown_by=_has_twin)


def _racing(name, operation, when, honest):
    """Now and then one element loses an update."""
    rng = random.Random(name)

    def kernel(call):
        honest(call)
        if rng.random() < _RACE_CHANCE:
            largest = divmod(abs(call.result).argmax(), call.result[0].size)
            call.result[largest[0]].flat[largest[1]] *= 0.5

    return Fault(
        name, operation, when, kernel, honest, numerics=Numerics(), shown_by=lambda i: i.repeat
    )


def conv_race(name, when):
    return _racing(name, "conv", lambda p: when(conv.facts(p)), conv.honest)


def pool_race(name, when):
    return _racing(name, "pool", lambda p: when(pool.facts(p)), pool.honest)


_PADS = ("pad_before", "pad_after")
FAULTS = [
    stale_conv("the plan's key has no dilation", lambda f: f.fwd, "dilation"),
    stale_conv("the data gradient's key has no pads", lambda f: f.bwd_data, *_PADS),
    stale_conv("the key has no column stride", lambda f: f.bwd_filter, "stride", axis=-1),
    stale_conv("the key has no dilation in depth", lambda f: f.rank == 3, "dilation", axis=0),
    stale_conv("the key has trailing pads only", lambda f: f.flat, "pad_before"),
    stale_conv(
        "the last plan is reused in the other mode", lambda f: True, "flip", keeps_all=False
    ),
    stale_conv("alpha is baked into the last plan", lambda f: f.fwd, "alpha", keeps_all=False),
    stale_pool("pooling's key has no pads", lambda f: f.bwd, *_PADS),
    stale_pool("pooling's key has no row dilation", lambda f: f.fwd, "dilation", axis=0),
    stale_pool("the table of divisors is kept across modes", lambda f: f.average, "mode"),
    conv_race("a race in a split sum over channels", lambda f: f.fwd and f.terms >= 1024),
    conv_race("a race in a split sum over filters", lambda f: f.bwd_data and f.terms >= 1024),
    conv_race("a race in a split filter gradient: NHWC", lambda f: f.bwd_filter and f.nhwc),
    pool_race("a race in a split average", lambda f: f.average and f.terms >= 1024),
    pool_race("a race between overlapping maxima", lambda f: f.bwd and f.max and f.overlapping),
]
