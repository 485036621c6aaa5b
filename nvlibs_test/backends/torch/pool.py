"""Pooling in PyTorch, through torch.nn.functional and autograd."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.backends.torch.tensors import Device
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, Unsupported, check_shape
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.problem import Pooling, PoolProblem
from nvlibs_test.ops.pool_indices.call import PoolIndicesCall
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem

# The stem of each mode's functions, and the options of the sliding one.
_STEMS = {"max": "max_pool", "avg_include_pad": "avg_pool", "avg_exclude_pad": "avg_pool"}
_OPTIONS: dict[str, Callable[[PoolProblem], dict[str, Any]]] = {
    "max": lambda problem: {"dilation": problem.dilation},
    "avg_include_pad": lambda problem: {"count_include_pad": True},
    "avg_exclude_pad": lambda problem: {"count_include_pad": False},
}


class Pool(Adapter[PoolProblem]):
    problem_type = PoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def __init__(self, device: Device) -> None:
        self._device = device

    def dialect(self, problem: PoolProblem) -> Dialect:
        require_known(problem.mode, _OPTIONS)
        if _STEMS[problem.mode] == "avg_pool" and max(problem.dilation) > 1:
            raise Unsupported("torch has no dilated average")
        if _takes_pads(problem):
            return Dialect("symmetric")
        return Dialect("none", pool_padding="always")

    def algorithms(self, problem: PoolProblem) -> list[Algorithm]:
        return _algorithms(self._device, problem)

    def prepare(self, problem: PoolProblem, algorithm: Algorithm) -> Kernel:
        return functools.partial(_run, self._device, _sliding_function(problem))


class AdaptivePool(Adapter[AdaptivePoolProblem]):
    problem_type = AdaptivePoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def __init__(self, device: Device) -> None:
        self._device = device

    def dialect(self, problem: AdaptivePoolProblem) -> Dialect:
        return Dialect(adaptive=problem.rule == "PER_BIN")

    def algorithms(self, problem: AdaptivePoolProblem) -> list[Algorithm]:
        require_known(problem.rule, ("PER_BIN",))
        return _algorithms(self._device, problem)

    def prepare(self, problem: AdaptivePoolProblem, algorithm: Algorithm) -> Kernel:
        return functools.partial(_run, self._device, _adaptive_function(problem))


class PoolIndices(Adapter[PoolIndicesProblem]):
    """torch's indices are ours."""

    problem_type = PoolIndicesProblem
    extensions = (EMPTY,)

    def __init__(self, device: Device) -> None:
        self._device = device

    def dialect(self, problem: PoolIndicesProblem) -> Dialect:
        pool = problem.pool
        if isinstance(pool, PoolProblem):
            return Pool(self._device).dialect(pool)
        return AdaptivePool(self._device).dialect(pool)

    def algorithms(self, problem: PoolIndicesProblem) -> list[Algorithm]:
        return _algorithms(self._device, problem.pool)

    def prepare(self, problem: PoolIndicesProblem, algorithm: Algorithm) -> Kernel:
        pool, device = problem.pool, self._device
        function = (
            _sliding_function(pool) if isinstance(pool, PoolProblem) else _adaptive_function(pool)
        )

        def run(call: PoolIndicesCall) -> Array:
            y, indices = function(device.tensor(call.x), return_indices=True)
            return device.array(y if problem.judged == "y" else indices)

        return run


def _sliding_function(problem: PoolProblem) -> Callable[..., Any]:
    return functools.partial(
        getattr(torch.nn.functional, f"{_STEMS[problem.mode]}{len(problem.axes)}d"),
        kernel_size=problem.window,
        stride=problem.stride,
        padding=problem.pad_before,
        ceil_mode=problem.ceil_mode,
        **_OPTIONS[problem.mode](problem),
    )


def _adaptive_function(problem: AdaptivePoolProblem) -> Callable[..., Any]:
    name = f"adaptive_{_STEMS[problem.mode]}{len(problem.output_size)}d"
    return functools.partial(getattr(torch.nn.functional, name), output_size=problem.output_size)


def _algorithms(device: Device, problem: Pooling) -> list[Algorithm]:
    require_known(problem.mode, _STEMS)
    atomics = problem.direction == "bwd" and device.cuda  # They add each window's share.
    return [Algorithm("default", Numerics(deterministic=not atomics))]


def _takes_pads(p: PoolProblem) -> bool:
    is_avg_pool3d = _STEMS[p.mode] == "avg_pool" and len(p.axes) == 3
    if is_avg_pool3d and any(axis.size < axis.taps for axis in p.axes):
        return False  # It compares the window with the input before padding.
    return all(0 <= axis.before == axis.after <= axis.taps // 2 for axis in p.axes)


def _run(device: Device, function: Callable[[Any], Any], call: PoolCall) -> Array:
    x = device.tensor(call.x)
    if call.problem.direction == "fwd":
        return device.array(function(x))
    y = function(x.requires_grad_())
    check_shape(y, call.y.shape)
    return device.array(torch.autograd.grad(y, x, device.tensor(call.y))[0])
