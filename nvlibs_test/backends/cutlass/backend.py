"""The `cutlass` back end: implicit-GEMM kernels, compiled on first use."""

import ctypes
import os
import re
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from typing import Any

from nvlibs_test.backends.adapter import Adapter, AdapterBackend
from nvlibs_test.backends.cupy import describe_device
from nvlibs_test.backends.cutlass.compiler import Compiler
from nvlibs_test.backends.cutlass.families import FAMILIES, Family
from nvlibs_test.backends.refusals import require_one_type
from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.backend import (
    Algorithm,
    Kernel,
    KernelError,
    Unavailable,
    Unsupported,
)
from nvlibs_test.core.tensor import packed_strides
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED

_DIRECTIONS = {"fwd": 0, "bwd_data": 1, "bwd_filter": 2}  # As conv.cu numbers them.
_SLICES = (1, 3)  # Of the reduction. Three leave a remainder on most channel counts.
_OLDEST_ARCHITECTURE = 80
_INT_MAX = 2**31 - 1


class Problem(ctypes.Structure):
    """conv.cu's struct."""

    _fields_ = (
        *((name, c_int) for name in ("direction", *"nhwckrspq")),
        *((f"{name}_{axis}", c_int) for name in ("pad", "stride", "dilation") for axis in "hw"),
        *((name, c_int) for name in ("flip", "slices", "groups")),
        *((name, c_float) for name in ("alpha", "beta")),
    )


class CutlassBackend(AdapterBackend):
    """Its options:

    include: the include folder of a CUTLASS to test in place of the wheel's.
    nvcc: the compiler to use.
    cache: the folder for compiled kernels.
    target: compile for this architecture, such as sm_90, with no GPU. Nothing can run then.
    """

    alignment = 16  # The kernels load and store 128 bits at a time.

    array_module = "cupy"

    def __init__(
        self,
        cuda_device: int = 0,
        include: str = "",
        nvcc: str = "",
        cache: str = "",
        target: str = "",
    ) -> None:
        if target:
            self.array_module = "numpy"
            self._device = {"device": f"no device (compiled for {target})"}
        else:
            self._device = describe_device(cuda_device)
        architecture = target or "sm_" + self._device["compute_capability"].replace(".", "")
        number = re.fullmatch(r"sm_(\d+)", architecture)
        if not number or int(number[1]) < _OLDEST_ARCHITECTURE:
            raise Unavailable(f"its kernels need sm_80, sm_90 or later, not {architecture}")
        self._compiler = Compiler(architecture, include, nvcc, cache)
        self.adapters = (Conv(self._compiler, target),)

    def environment(self) -> dict[str, Any]:
        return {
            "version": self._compiler.version,
            **self._device,
            "include": str(self._compiler.include),
            "nvcc": self._compiler.nvcc_version,
        }


class Conv(Adapter[ConvProblem]):
    """Flip, alpha, beta and unequal pads all go to CUTLASS as they are."""

    problem_type = ConvProblem
    directions = _DIRECTIONS
    extensions = (TRANSPOSED,)  # As the data gradient that it is.

    def __init__(self, compiler: Compiler, target: str) -> None:
        self._compiler, self._target = compiler, target
        self._pool = ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2))
        # A future also keeps a failure, so that nvcc does not fail again for every item.
        self._libraries: dict[Family, Future[Any]] = {}

    def algorithms(self, problem: ConvProblem) -> list[Algorithm]:
        problem = problem.ordinary
        _require_expressible(problem)
        families = [family for family in FAMILIES if family.dtype == problem.x.dtype]
        for family in families:
            if family not in self._libraries:
                self._libraries[family] = self._pool.submit(self._load, family)
        return [self._algorithm(problem, family, n) for family in families for n in _SLICES]

    def prepare(self, problem: ConvProblem, algorithm: Algorithm) -> Kernel:
        if self._target:
            raise Unsupported(f"option target={self._target} compiles, but cannot run")
        family, slices = next(
            (family, n)
            for family in FAMILIES
            for n in _SLICES
            if _name(family, n) == algorithm.name
        )
        launch, struct = self._libraries[family].result().launch, _struct(problem.ordinary, slices)

        def run(call: ConvCall) -> None:
            call = call.ordinary
            arrays = (call.x, call.w, call.y, call.workspace)
            buffers = (c_void_p * len(arrays))(*(array.data.ptr for array in arrays))
            if status := launch(byref(struct), buffers):
                raise KernelError(f"the launch returned {status.decode()}")

        return run

    def _algorithm(self, problem: ConvProblem, family: Family, slices: int) -> Algorithm:
        name, workspace = _name(family, slices), c_size_t()
        if family.tensor_cores and problem.math_type == "FMA_MATH":
            return Algorithm(name, refusal="FMA_MATH forbids tensor cores")
        library = self._libraries[family].result()
        if status := library.can_implement(byref(_struct(problem, slices)), byref(workspace)):
            return Algorithm(name, refusal=f"can_implement returned {status.decode()}")
        return Algorithm(name, family.numerics(slices), workspace.value)

    def _load(self, family: Family) -> ctypes.CDLL:
        library = ctypes.CDLL(str(self._compiler.build(family.macros)))
        library.can_implement.restype = library.launch.restype = c_char_p
        return library


def _name(family: Family, slices: int) -> str:
    return family.name if slices == 1 else f"{family.name}_split{slices}"


def _require_expressible(problem: ConvProblem) -> None:
    """Refuses what `can_implement` cannot be asked about. It decides all the rest."""
    require_one_type(problem)
    if not any(family.dtype == problem.x.dtype for family in FAMILIES):
        raise Unsupported("the kernels are built for half and float")
    if len(problem.axes) > 2:
        raise Unsupported("the kernels are built for one or two spatial axes")
    for tensor in problem.tensors.values():
        axes = zip(tensor.shape, tensor.strides, packed_strides(tensor.shape, "NHWC"))
        if any(size > 1 and stride != packed for size, stride, packed in axes):
            raise Unsupported("the kernels need packed NHWC tensors")
    if min(problem.pad_before) < 0:
        raise Unsupported("CUTLASS has no negative leading pad")
    if any(axis.size + axis.before + max(axis.after, 0) > _INT_MAX for axis in problem.axes):
        raise Unsupported("CUTLASS's coordinates are 32-bit")


def _struct(p: ConvProblem, slices: int) -> Problem:
    def plane(values: Shape, height: int = 1) -> Shape:
        """One spatial axis is an image of height 1."""
        return (height, *values)[-2:]

    return Problem(
        _DIRECTIONS[p.direction],
        *(p.x.shape[0], *plane(p.x.shape[2:]), p.x.shape[1]),
        *(p.w.shape[0], *plane(p.w.shape[2:]), *plane(p.y.shape[2:])),
        *(*plane(p.pad_before, 0), *plane(p.stride), *plane(p.dilation)),
        *(p.flip, slices, p.groups, p.alpha, p.beta),
    )
