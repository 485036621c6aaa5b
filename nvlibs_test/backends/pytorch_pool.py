"""Pooling in PyTorch, through torch.nn.functional and autograd."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from nvlibs_test.backends import emulation, pool_emulation
from nvlibs_test.backends.pytorch_tensors import Device
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Numerics, Unsupported, check_shape
from nvlibs_test.core.emulation import PADS
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.problem import PoolProblem


def algorithms(device: Device, problem: PoolProblem | AdaptivePoolProblem) -> list[Algorithm]:
    emulated: tuple[str, ...] = ()
    if sliding := _sliding(problem):
        if problem.mode != "max" and max(sliding.dilation) > 1:
            raise Unsupported("torch has no dilated average")
        emulated += () if sliding is problem else (pool_emulation.ADAPTIVE,)
        emulated += () if _takes_pads(sliding) else pool_emulation.emulated_pads(sliding)
        emulated += emulation.padding_mode(sliding.padding)
    # On a GPU, a gradient adds each window's share with atomics.
    numerics = Numerics(deterministic=not (problem.direction == "bwd" and device.cuda))
    return [Algorithm("default", numerics, emulated=emulated, guarded=False)]


def run(device: Device, call: PoolCall, algorithm: Algorithm) -> None:
    sliding, padded = _sliding(call.problem), PADS in algorithm.emulated
    library = functools.partial(_apply, device, _function(sliding or call.problem, padded))
    if sliding and padded:
        pool_emulation.run_unpadded(call, sliding, library)
    else:
        emulation.store(call.result, library(call.x, None if call.dx is None else call.y))


def _sliding(problem: PoolProblem | AdaptivePoolProblem) -> PoolProblem | None:
    """None for the problems that torch's adaptive functions compute."""
    if isinstance(problem, PoolProblem):
        return problem
    return problem.sliding if problem.rule == "FIXED_WINDOW" else None


def _takes_pads(p: PoolProblem) -> bool:
    if p.mode != "max" and len(p.axes) == 3 and any(axis.size < axis.taps for axis in p.axes):
        return False  # avg_pool3d compares the window with the input before padding.
    return all(0 <= axis.before == axis.after <= axis.taps // 2 for axis in p.axes)


def _function(p: PoolProblem | AdaptivePoolProblem, padded: bool) -> Callable[[Any], Any]:
    name = f"{'max' if p.mode == 'max' else 'avg'}_pool{len(p.x.shape) - 2}d"
    if isinstance(p, AdaptivePoolProblem):
        function = getattr(torch.nn.functional, f"adaptive_{name}")
        return functools.partial(function, output_size=p.output_size)
    options: dict[str, Any] = {"kernel_size": p.window, "stride": p.stride}
    if not padded:
        options |= {"padding": p.pad_before, "ceil_mode": p.ceil_mode}
    if p.mode == "max":
        options["dilation"] = p.dilation
    else:
        options["count_include_pad"] = p.mode == "avg_include_pad"
    return functools.partial(getattr(torch.nn.functional, name), **options)


def _apply(device: Device, function: Callable[[Any], Any], x: Array, dy: Array | None) -> Array:
    inputs = device.tensor(x).requires_grad_(dy is not None)
    y = function(inputs)
    if dy is None:
        return device.array(y)
    check_shape(y, dy.shape)
    return device.array(torch.autograd.grad(y, inputs, device.tensor(dy))[0])
