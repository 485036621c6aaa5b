"""The operations of cuDNN's graph API, with the pointwise ones that follow a convolution."""

from collections.abc import Sequence
from dataclasses import dataclass

from nvlibs_test.importers import cudnn_descriptors as descriptors
from nvlibs_test.importers.cudnn_records import Field
from nvlibs_test.importers.epilogue import with_epilogue
from nvlibs_test.importers.findings import Entry
from nvlibs_test.ops.conv.problem import Direction
from nvlibs_test.ops.fused_conv.activations import Activation
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem

_KIND = "CUDNN_BACKEND_OPERATION_{}_DESCRIPTOR".format
_CONVOLUTIONS: dict[str, Direction] = {
    _KIND("CONVOLUTION_FORWARD"): "fwd",
    _KIND("CONVOLUTION_BACKWARD_DATA"): "bwd_data",
    _KIND("CONVOLUTION_BACKWARD_FILTER"): "bwd_filter",
}
LAYERS = (*_CONVOLUTIONS, _KIND("RESAMPLE_FWD"), _KIND("RESAMPLE_BWD"))
GRAPH = "CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR"
_NO_CLIP = 3.4e38  # The default upper clip is the largest float, or the largest double.


@dataclass
class _Epilogue:
    y: Field
    beta: float
    bias: bool = False
    activation: Activation = "NO_ACTIVATION"

    def absorb(self, step: Field) -> bool:
        """Takes in a pointwise operation on `y`, if the result is still a fused convolution."""
        how, mode = step.child("pwDesc"), step.child("pwDesc").word("mode")
        sides = [(step.get("xDesc"), step.real("alpha1")), (step.get("bDesc"), step.real("alpha2"))]
        (_, own_scale), (other, scale) = (
            sides if sides[0][0] and self.is_y(sides[0][0]) else sides[::-1]
        )
        if own_scale != 1 or self.activation != "NO_ACTIVATION":
            return False
        if mode == "CUDNN_POINTWISE_RELU_FWD":
            upper = how.real("ReluUpperClip")
            if how.real("ReluLowerClip") or how.real("ReluLowerClipSlope") or 6 != upper < _NO_CLIP:
                return False
            self.activation = "RELU6" if upper == 6 else "RELU"
        elif mode == "CUDNN_POINTWISE_ADD" and other and not self.is_y(other):
            shape, added = self.y.integers("dimA"), other.integers("dimA")
            per_channel = tuple(size if axis == 1 else 1 for axis, size in enumerate(shape))
            if added == per_channel and scale == 1 and not self.bias:
                self.bias = True
            elif added == shape and not self.beta:
                self.beta = scale
            else:
                return False
        else:
            return False
        self.y = step.child("yDesc")
        return True

    def is_y(self, tensor: Field) -> bool:
        return tensor.name != "yDesc" and tensor.get("uid") == self.y.child("uid")


def add_operation(entry: Entry, operation: Field, graph: Sequence[Field]) -> None:
    """`graph` holds every operation of the graph, this one included."""
    others = [step for step in graph if step is not operation]
    if operation.kind == _KIND("RESAMPLE_FWD"):
        descriptors.pooling(entry, operation, "fwd", "xDesc", "yDesc")
        if (indices := operation.get("idxDesc")) and indices.children:
            pool = entry.problems[-1]
            if isinstance(pool, PoolProblem) and pool.mode == "max":
                entry.problems[-1] = PoolIndicesProblem.build(pool)
    elif operation.kind == _KIND("RESAMPLE_BWD"):
        descriptors.pooling(entry, operation, "bwd", "dxDesc", "dyDesc")
    else:
        direction = _CONVOLUTIONS[operation.kind]
        tail = _Epilogue(operation.child("yDesc", "dyDesc"), operation.real("beta"))
        while direction == "fwd":
            users = [step for step in others if any(map(tail.is_y, step.children))]
            if len(users) != 1 or users[0].kind != _KIND("POINTWISE") or not tail.absorb(users[0]):
                break
            others.remove(users[0])
        alpha = operation.real("alpha")
        conv = descriptors.convolution(entry, operation, direction, tail.y, alpha, tail.beta)
        entry.problems.append(with_epilogue(conv, bias=tail.bias, activation=tail.activation))
    for step in others:
        if step.kind not in LAYERS:
            how = step.get("pwDesc")
            entry.changes.append(f"the fused {how.word('mode') if how else step.kind} is dropped")
