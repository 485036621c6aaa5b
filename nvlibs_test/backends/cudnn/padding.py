"""Pads that cuDNN cannot take, applied as frameworks apply them: to a copy of the input."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nvlibs_test.core.arrays import Array, Shape, bits, convert
from nvlibs_test.core.backend import Algorithm, Kernel
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.emulation import PADS, overlap, split_pads
from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.ops.conv.problem import ConvProblem


@dataclass(frozen=True)
class Repadded:
    """`problem` as the library sees it: `inner`, whose input holds the rest of the padding.

    A crop is copied too, since a view would start at an address that kernels may not expect.
    """

    problem: ConvProblem
    inner: ConvProblem

    @classmethod
    def symmetric(cls, problem: ConvProblem) -> "Repadded":
        """For a library that takes one pad per axis."""
        pads = split_pads(problem.axes)[0]
        return cls._with_pads(problem, pads, pads)

    @classmethod
    def uncropped(cls, problem: ConvProblem) -> "Repadded":
        """For a library that takes any pads but negative ones."""
        pads = [
            # An axis that is cropped away whole is all padding, which the copy must then hold.
            (max(0, before), max(0, after)) if size + min(0, before, after) > 0 else (0, 0)
            for size, _, _, _, before, after in problem.axes
        ]
        return cls._with_pads(problem, *zip(*pads))

    @classmethod
    def _with_pads(cls, problem: ConvProblem, before: Shape, after: Shape) -> "Repadded":
        if (before, after) == (problem.pad_before, problem.pad_after):
            return cls(problem, problem)
        sizes = [
            axis.size + axis.before + axis.after - first - last
            for axis, first, last in zip(problem.axes, before, after)
        ]
        x = problem.x
        x = Tensor.build((*x.shape[:2], *sizes), x.dtype, inherited_layout(x))
        return cls(problem, dataclasses.replace(problem, x=x, pad_before=before, pad_after=after))

    def label(self, algorithm: Algorithm) -> Algorithm:
        """`algorithm`, saying what is done in its place."""
        return algorithm if self.inner is self.problem else on_a_copy(algorithm)

    def wrap(self, kernel: Callable[[Any], None], xp: Any) -> Kernel:
        """Turns a kernel for `inner` into one for `problem`."""
        if self.inner is self.problem:
            return kernel
        copy = device_zeros(xp, self.inner.x)
        outer, inner = overlap(
            self.problem.x.shape,
            [given - seen for given, seen in zip(self.problem.pad_before, self.inner.pad_before)],
            [given - seen for given, seen in zip(self.problem.pad_after, self.inner.pad_after)],
        )

        def run(call: Any) -> None:
            # A result goes in as well, with its old values or its poison.
            bits(copy)[inner] = bits(call.x)[outer]
            kernel(dataclasses.replace(call, x=copy))
            if self.problem.direction == "bwd_data":
                _scale(call.x, call.beta)  # All that happens to the elements cropped away.
                bits(call.x)[outer] = bits(copy)[inner]

        return run


def on_a_copy(algorithm: Algorithm) -> Algorithm:
    return dataclasses.replace(algorithm, emulated=(*algorithm.emulated, PADS), guarded=False)


def device_zeros(xp: Any, tensor: Tensor) -> Array:
    t = tensor.stored
    strides = tuple(stride * t.dtype.itemsize for stride in t.strides)
    return xp.ndarray(t.shape, t.dtype, xp.zeros(t.nbytes, "uint8").data, strides)


def _scale(array: Array, beta: float) -> None:
    bits(array)[...] = bits(convert(convert(array, DOUBLE) * beta, array.dtype)) if beta else 0
