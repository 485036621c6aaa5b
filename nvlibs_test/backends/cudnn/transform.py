"""cudnnTransformTensor."""

from ctypes import byref

from nvlibs_test.backends.cudnn.datatypes import scalar
from nvlibs_test.backends.cudnn.descriptors import tensor_descriptor
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics
from nvlibs_test.ops.layout_copy.call import LayoutCopyCall
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem

ALGORITHM = Algorithm("TransformTensor", Numerics(deterministic=True))


def prepare(device: Device, problem: LayoutCopyProblem) -> Kernel:
    x, y = (tensor_descriptor(device.library, tensor) for tensor in (problem.x, problem.y))
    one, zero = (byref(scalar(value, problem.x.dtype)) for value in (1, 0))

    def run(call: LayoutCopyCall) -> None:
        device.call("cudnnTransformTensor", one, x, call.x.data.ptr, zero, y, call.y.data.ptr)

    return run
