"""The operations of cuDNN's graph API, with the pointwise ones that follow a convolution."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nvlibs_test.core.element_types import is_integer
from nvlibs_test.importers import cudnn_descriptors as descriptors
from nvlibs_test.importers import geometry, pointwise
from nvlibs_test.importers.cudnn_records import Field
from nvlibs_test.importers.epilogue import Addend, Epilogue, Step, residual
from nvlibs_test.importers.findings import Entry
from nvlibs_test.ops.conv.problem import Direction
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
_FUNCTIONS: dict[str, pointwise.Function] = {
    "GELU_APPROX_TANH_FWD": pointwise.gelu(by_tanh=True),
    "GELU_FWD": pointwise.gelu(by_tanh=False),
    "SIGMOID_FWD": pointwise.SIGMOID,
    "SWISH_FWD": pointwise.SILU,  # The log leaves out its beta, which is 1 by default.
    "TANH_FWD": pointwise.TANH,
}


@dataclass
class _Epilogue:
    x: Field
    y: Field
    beta: float
    steps: Epilogue

    def absorb(self, entry: Entry, step: Field) -> bool:
        """Takes in a pointwise operation on `y`, if the result is still a fused convolution."""
        how = step.child("pwDesc")
        sides = [(step.get("xDesc"), step.real("alpha1")), (step.get("bDesc"), step.real("alpha2"))]
        (_, own_scale), (other, scale) = (
            sides if sides[0][0] and self.is_y(sides[0][0]) else sides[::-1]
        )
        if own_scale != 1:
            return False
        if how.word("mode") != "CUDNN_POINTWISE_ADD":
            is_taken = self._take(_activation(how))
        else:
            is_taken = bool(other and not self.is_y(other) and self._add(entry, other, scale))
        if is_taken:
            self.y = step.child("yDesc")
        return is_taken

    def _add(self, entry: Entry, other: Field, scale: float) -> bool:
        shape, added = self.y.integers("dimA"), other.integers("dimA")
        per_channel = tuple(size if axis == 1 else 1 for axis, size in enumerate(shape))
        is_activated = self.steps.activation.name != "NO_ACTIVATION"
        # Ahead of the activation, the order of a bias and a residual makes no difference.
        if added == per_channel and scale == 1 and not self.steps.bias and not is_activated:
            self.steps.bias = True
            return True
        if added != shape:
            return False
        if scale == 1 and not self.steps.integers:
            layout = geometry.layout_of(descriptors.tensor(entry, other, "residual"))
            return self._take(residual(Addend(other.get("uid") == self.x.get("uid"), layout)))
        if self.beta or is_activated:
            return False
        self.beta = scale
        return True

    def _take(self, step: Step | None) -> bool:
        extended = copy.deepcopy(self.steps)
        if not step or not extended.take(step) or extended.lost:
            return False
        self.steps = extended
        return True

    def is_y(self, tensor: Field) -> bool:
        return tensor.name != "yDesc" and tensor.get("uid") == self.y.child("uid")


def _activation(how: Field) -> Step | None:
    mode = how.word("mode").removeprefix("CUDNN_POINTWISE_")
    if mode == "RELU_FWD":
        if how.real("ReluLowerClip"):
            return None
        leaky, upper = (
            pointwise.leaky_relu(how.real("ReluLowerClipSlope")),
            how.real("ReluUpperClip"),
        )
        return pointwise.step_of(mode, lambda z: np.minimum(leaky(z), upper))
    return pointwise.step_of(mode, _FUNCTIONS[mode]) if mode in _FUNCTIONS else None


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
        x, y = operation.child("xDesc", "dxDesc"), operation.child("yDesc", "dyDesc")
        steps = Epilogue(integers=is_integer(descriptors.tensor(entry, x, "input").dtype))
        tail = _Epilogue(x, y, operation.real("beta"), steps)
        while direction == "fwd":
            users = [step for step in others if any(map(tail.is_y, step.children))]
            is_pointwise = len(users) == 1 and users[0].kind == _KIND("POINTWISE")
            if not is_pointwise or not tail.absorb(entry, users[0]):
                break
            others.remove(users[0])
        alpha = operation.real("alpha")
        conv = descriptors.convolution(entry, operation, direction, tail.y, alpha, tail.beta)
        entry.problems.append(tail.steps.after(conv))
    for step in others:
        if step.kind not in LAYERS:
            how = step.get("pwDesc")
            entry.changes.append(f"the fused {how.word('mode') if how else step.kind} is dropped")
