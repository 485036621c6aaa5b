"""For libraries that take contiguous host arrays, with their axes in memory order."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.core.arrays import Array, Shape, bits
from nvlibs_test.core.backend import Kernel
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

# From operands by name to the result.
Program: TypeAlias = Callable[[Mapping[str, Array]], Array]

WEIGHTS = ("w", "bias")


def as_kernel(problem: Problem, program: Program) -> Kernel:
    """The problem's tensors must be packed, which a dialect's `layouts` sees to."""
    orders = {name: memory_order(tensor) for name, tensor in problem.operands.items()}
    back = np.argsort(memory_order(problem.result))

    def kernel(call: Any) -> Array:
        values = program(
            {
                name: np.ascontiguousarray(getattr(call, name).transpose(order))
                for name, order in orders.items()
            }
        )
        # Any other rank is reported as a wrong shape when the result is stored.
        return values.transpose(back) if values.ndim == len(back) else values

    return kernel


def memory_order(tensor: Tensor) -> Shape:
    """The axes of a packed tensor, outermost first."""
    spatial = range(2, len(tensor.shape))
    return (0, *spatial, 1) if tensor.layout == "NHWC" else (0, 1, *spatial)


def memory_shape(tensor: Tensor) -> Shape:
    return tuple(tensor.shape[axis] for axis in memory_order(tensor))


def packed(tensor: Tensor) -> Layout:
    """The tensor's own layout, if that is a packed one."""
    return "NHWC" if tensor.layout == "NHWC" else "NCHW"


def with_packed_residual(dialect: Dialect, problem: FusedConvProblem) -> Dialect:
    """For a library that takes a residual in either packed layout, whatever the output's."""
    if not problem.residual:
        return dialect
    layouts = {**dialect.layouts, "residual": packed(problem.residual)}
    return dataclasses.replace(dialect, layouts=layouts)


def with_constant_weights(
    problem: Problem, build: Callable[[dict[str, Array]], Program]
) -> Program:
    """Engines pack weights and pick their fast kernels only when the weights are constants."""
    return with_constants(WEIGHTS, build) if "w" in problem.operands else build({})


def with_constants(names: Collection[str], build: Callable[[dict[str, Array]], Program]) -> Program:
    """A program that is built around the values of some operands, and again when they change."""
    constants: dict[str, Array] = {}
    program: Program | None = None

    def run(operands: Mapping[str, Array]) -> Array:
        nonlocal constants, program
        given = {name: array for name, array in operands.items() if name in names}
        if program is None or not all(
            np.array_equal(bits(array), bits(constants[name])) for name, array in given.items()
        ):
            copies = {name: array.copy() for name, array in given.items()}
            constants, program = copies, build(copies)
        return program({name: array for name, array in operands.items() if name not in given})

    return run
