"""The reference on a device has to agree with the one on the host before it judges anything."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from nvlibs_test.arrays import BFLOAT16, DOUBLE, FLOAT, HALF, INT8, Array, to_host
from nvlibs_test.backends.api import Algorithm, Numerics, Unavailable
from nvlibs_test.cases.conv import DIRECTIONS, ConvProblem
from nvlibs_test.cases.fused import FusedConvProblem
from nvlibs_test.cases.item import Item, Problem
from nvlibs_test.cases.pool import POOL_DIRECTIONS, AdaptivePoolProblem, PoolProblem
from nvlibs_test.cases.quantized import Quantization, QuantizedConvProblem
from nvlibs_test.cases.tensor import Tensor
from nvlibs_test.checks.buffers import TensorBuffer
from nvlibs_test.checks.data import Distribution, SmallIntegers, Uniform, generator
from nvlibs_test.checks.memory import HOST, Memory
from nvlibs_test.checks.operations import OPERATIONS
from nvlibs_test.checks.settings import Settings
from nvlibs_test.checks.trial import Trial
from nvlibs_test.reference.conv import convolve

_AGREEMENT = 1e-12  # Sums of under 100 products below 1, in float64.
_ADVICE = "--nv_reference=cpu keeps the reference on the host"


def prove_device_reference(device: Memory) -> None:
    """Raises Unavailable unless both passes' references agree in every direction."""
    overlapping = ConvProblem.build(
        Tensor.build((2, 6, 7, 9), HALF, "NHWC"),
        Tensor.build((4, 3, 3, 2), BFLOAT16, "NCHW"),
        y_dtype=FLOAT,
        pad=(2, 0),
        pad_after=(1, 1),
        stride=(2, 1),
        dilation=(1, 2),
        groups=2,
        flip=True,
    )
    # Disjoint windows, and more filters than terms, take other paths through the gradients.
    disjoint = ConvProblem.build(overlapping.x, Tensor.build((9, 6, 1, 1), HALF), stride=(2, 2))
    for forward, direction in itertools.product((overlapping, disjoint), DIRECTIONS):
        problem = dataclasses.replace(forward, direction=direction)
        for data in (Uniform(-1, 1), SmallIntegers(4)):
            _require_agreement(direction, functools.partial(_reference, problem, data), device)


def prove_device_operation(device: Memory, operation: str) -> None:
    """The same for the other operations, on first use: a run without them compiles none of it."""
    for problem in _samples():
        if problem.operation != operation:
            continue
        for rule in ("once", "two_step_float64") if operation == "quantized_conv" else (None,):
            algorithm = Algorithm("", Numerics(requantization=rule))  # type: ignore[arg-type]
            for trial, _ in OPERATIONS[operation].passes(Item(problem), algorithm, Settings()):
                _require_agreement(
                    f"{operation} {problem.direction}", functools.partial(_expected, trial), device
                )


def _require_agreement(name: str, compute: Callable[[Memory], Array], device: Memory) -> None:
    try:
        found = compute(device)
    except Exception as error:
        raise Unavailable(
            f"the reference fails on the device ({type(error).__name__}: {error}); {_ADVICE}"
        ) from error
    wanted = compute(HOST)
    wrong = ~np.isclose(found, wanted, rtol=0, atol=_AGREEMENT, equal_nan=True)
    if wrong.any():
        difference = np.abs(found[wrong] - wanted[wrong]).max()
        raise Unavailable(
            f"the {name} reference on the device is {difference:g} away from the host's; {_ADVICE}"
        )


def _samples() -> Iterator[Problem]:
    x = Tensor.build((2, 4, 7, 9), HALF, "NHWC")
    for direction in POOL_DIRECTIONS:
        yield PoolProblem.build(x, (3, 2), direction, pad=(1, 1), non_finite="INFINITIES_AND_NAN")
        yield PoolProblem.build(x, (3, 2), direction, mode="avg_exclude_pad", pad=(1, 1))
        yield AdaptivePoolProblem.build(x, (4,), direction)
        yield AdaptivePoolProblem.build(x, (4,), direction, mode="avg_exclude_pad")
    conv = ConvProblem.build(x, Tensor.build((4, 4, 3, 2), HALF))
    yield FusedConvProblem.build(conv, bias=True, activation="RELU6")
    tensors = (Tensor.build(tensor.shape, INT8, "NCHW_VECT_C") for tensor in (conv.x, conv.w))
    yield QuantizedConvProblem.build(
        ConvProblem.build(next(tensors), next(tensors), pad=(1, 1)),
        bias=True,
        quantization=Quantization(0.5, 3, (0.01, 0.02, 0.03, 0.25), 0, 0.7, -5),
    )


def _expected(trial: Trial, memory: Memory) -> Array:
    """What the trial expects of a kernel that returns zeros."""
    problem, rng, data = trial.problem, generator(0, []), dict(trial.data)
    arrays = {
        name: TensorBuffer(
            name, tensor, data.get(name), rng, is_result=False, memory=memory, judge=memory
        ).original
        for name, tensor in {**problem.operands, problem.result_name: problem.result}.items()
    }
    result = np.full(problem.result.shape, np.nan)
    for box, values, _, nearest in trial.expected(problem, arrays):
        result[box] = to_host(nearest(memory.xp.zeros_like(values)) if nearest else values)
    return result


def _reference(problem: ConvProblem, data: Distribution, memory: Memory) -> Array:
    rng = generator(0, [])
    operands = {
        name: TensorBuffer(
            name, tensor, data, rng, is_result=False, memory=memory, judge=memory
        ).original
        for name, tensor in problem.operands.items()
    }
    result = np.full(problem.result.shape, np.nan)
    for box, values in convolve(problem, operands, DOUBLE if isinstance(data, Uniform) else FLOAT):
        result[box] = to_host(values)
    return result
