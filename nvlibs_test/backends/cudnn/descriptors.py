"""The legacy API's descriptors. Building them needs no GPU."""

from collections.abc import Sequence
from ctypes import c_int
from typing import Any

from nvlibs_test.backends.cudnn.datatypes import data_type, element_type
from nvlibs_test.backends.cudnn.library import Handle, Library
from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.backend import KernelError, Unsupported
from nvlibs_test.core.emulation import lifted
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem

MATH_TYPES = {
    "DEFAULT_MATH": 0,
    "TENSOR_OP_MATH": 1,
    "TENSOR_OP_MATH_ALLOW_CONVERSION": 2,
    "FMA_MATH": 3,
}
FORMATS = {"NCHW": 0, "NHWC": 1, "NCHW_VECT_C": 2}
_INT_MAX = 2**31 - 1


class ConvDescriptors:
    """The descriptors of a problem whose pads are equal on both sides."""

    def __init__(self, library: Library, problem: ConvProblem) -> None:
        self.tensors = {
            "x": tensor_descriptor(library, problem.x),
            "w": filter_descriptor(library, problem.w),
            "y": tensor_descriptor(library, problem.y),
        }
        self.convolution = convolution_descriptor(library, problem)
        sources = (self.convolution, self.tensors["x"], self.tensors["w"])
        check_output_size(library, "Convolution", sources, problem.y)


def check_output_size(library: Library, kind: str, sources: Sequence[Handle], y: Tensor) -> None:
    """Raises KernelError unless cuDNN derives the shape of `y` from these descriptors."""
    expected = lifted(y).shape
    found = (c_int * len(expected))()
    library.call(f"cudnnGet{kind}NdForwardOutputDim", *sources, len(found), found)
    if tuple(found) != expected:
        raise KernelError(f"cuDNN sizes the output as {list(found)}, not {list(expected)}")


def tensor_descriptor(library: Library, tensor: Tensor) -> Handle:
    tensor = lifted(tensor)
    handle = library.create("cudnnCreateTensorDescriptor")
    shape = (element_type(tensor), len(tensor.shape), ints(tensor.shape, "dimensions"))
    if tensor.layout == "NCHW_VECT_C":
        library.call("cudnnSetTensorNdDescriptorEx", handle, FORMATS[tensor.layout], *shape)
    else:
        library.call("cudnnSetTensorNdDescriptor", handle, *shape, ints(tensor.strides, "strides"))
    return handle


def filter_descriptor(library: Library, tensor: Tensor) -> Handle:
    if tensor.layout not in FORMATS:
        raise Unsupported("cuDNN's legacy calls take no filter strides")
    ints([tensor.size], "filter sizes")  # cuDNN checks this for tensors only.
    shape = lifted(tensor).shape
    handle = library.create("cudnnCreateFilterDescriptor")
    library.call(
        "cudnnSetFilterNdDescriptor",
        *(handle, element_type(tensor), FORMATS[tensor.layout]),
        *(len(shape), ints(shape, "dimensions")),
    )
    return handle


def convolution_descriptor(library: Library, problem: ConvProblem) -> Handle:
    pad = lifted_axes(problem.pad_before, 0)
    handle = library.create("cudnnCreateConvolutionDescriptor")
    library.call(
        "cudnnSetConvolutionNdDescriptor",
        *(handle, len(pad), ints(pad, "pads")),
        ints(lifted_axes(problem.stride, 1), "filter strides"),
        ints(lifted_axes(problem.dilation, 1), "dilations"),
        convolution_mode(problem),
        data_type(problem.compute_dtype),
    )
    library.call("cudnnSetConvolutionGroupCount", handle, problem.groups)
    library.call("cudnnSetConvolutionMathType", handle, MATH_TYPES[problem.math_type])
    return handle


def convolution_mode(problem: ConvProblem) -> int:
    return 0 if problem.flip else 1


def lifted_axes(values: Shape, neutral: int) -> Shape:
    return (neutral, *values) if len(values) == 1 else values


def ints(values: Sequence[int], what: str) -> Any:
    """A C array of `values`, which ctypes would wrap silently if they were too large."""
    if max(values) > _INT_MAX:
        raise Unsupported(f"cuDNN's legacy calls take {what} up to {_INT_MAX}, not {max(values)}")
    return (c_int * len(values))(*values)
