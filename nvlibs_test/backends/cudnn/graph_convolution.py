"""A convolution as an operation graph, alone or with a residual, a bias and an activation."""

import dataclasses
from collections.abc import Collection
from typing import Any

from nvlibs_test.backends.cudnn import notes
from nvlibs_test.backends.cudnn.attributes import Descriptor
from nvlibs_test.backends.cudnn.datatypes import data_type, integer_mix, scalar, type_mix
from nvlibs_test.backends.cudnn.descriptors import convolution_mode
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.fusion import ZERO_BIAS, bias_layout
from nvlibs_test.backends.cudnn.graph_operation import Launch, graph_tensor
from nvlibs_test.backends.cudnn.planning import Planner
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.backend import Kernel, Numerics, Unsupported
from nvlibs_test.core.element_types import DOUBLE, FLOAT, INT32, is_integer
from nvlibs_test.core.emulation import zeros
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue

POINTWISE_MODES = {"ADD": 0, "RELU_FWD": 100}
# The limits that each activation sets on RELU_FWD, or None if it needs no node.
_ACTIVATIONS: dict[str, dict[str, float] | None] = {
    "NO_ACTIVATION": None,
    "RELU": {},
    "RELU6": {"RELU_UPPER_CLIP": 6},
}
_ZERO_RESIDUAL = "zero_residual"
# The descriptor's kind, its attributes' prefix, and what those call x, w and y.
DIRECTIONS = {
    "fwd": ("FORWARD", "FORWARD", ("X", "W", "Y")),
    "bwd_data": ("BACKWARD_DATA", "BWD_DATA", ("DX", "W", "DY")),
    "bwd_filter": ("BACKWARD_FILTER", "BWD_FILTER", ("X", "DW", "DY")),
}


class GraphConvolution:
    """A convolution alone, of floating-point numbers or of integers."""

    def __init__(self, problem: ConvProblem) -> None:
        self._conv = conv = problem
        self.emulated: tuple[str, ...] = ()
        self.wanted_engine = f"engine that {problem.math_type} admits"
        self.excuse = integer_mix(conv) if is_integer(conv.x.dtype) else type_mix(conv)
        if conv.w.span > conv.w.size:
            self.excuse = self.excuse or "cuDNN takes no gaps in a filter"

    def nodes(self, planner: Planner) -> list[Descriptor]:
        return [_convolution(planner, self._conv, graph_tensor(planner, "y", self._conv.y))]

    def numerics(self, engine_notes: Collection[str]) -> Numerics:
        if not notes.admitted(self._conv, engine_notes):
            raise Unsupported(f"{self._conv.math_type} does not admit {','.join(engine_notes)}")
        return notes.numerics(self._conv, engine_notes)

    def kernel(self, launch: Launch, device: Device) -> Kernel:
        def run(call: Any) -> None:
            launch({"x": call.x, "w": call.w, "y": call.y}, call.workspace)

        return run


class FusedGraphConvolution(GraphConvolution):
    """The pattern that cuDNN has built-in engines for: convolve, add a residual, add a bias, clamp.

    That pattern always has a bias, and takes alpha only where it adds the residual. So a case with
    no bias gets one of zeros, and a case with alpha but no beta gets a residual of zeros.
    """

    def __init__(self, problem: ConvWithEpilogue) -> None:
        require_known(problem.activation, _ACTIVATIONS)
        super().__init__(problem.conv)
        conv = self._conv
        self._limits = _ACTIVATIONS[problem.activation]
        self._bias = bias_layout(problem)
        self._adds_residual = (conv.alpha, conv.beta) != (1, 0)
        self._zero_residual = self._adds_residual and not conv.beta
        self._zero_bias = not problem.bias
        self._math = DOUBLE if conv.compute_dtype == DOUBLE else FLOAT
        if self._zero_bias:
            self.emulated += (ZERO_BIAS,)
        if self._zero_residual:
            self.emulated += (_ZERO_RESIDUAL,)

    def nodes(self, planner: Planner) -> list[Descriptor]:
        conv, y = self._conv, self._conv.y

        def virtual(name: str) -> Descriptor:
            dtype = INT32 if name == "sum" and is_integer(conv.x.dtype) else self._math
            layout = "NCHW" if y.layout == "strided" else y.layout
            tensor = dataclasses.replace(Tensor.build(y.shape, y.dtype, layout), dtype=dtype)
            return graph_tensor(planner, name, tensor, virtual=True)

        def add(total: Descriptor, term: Descriptor, out: Descriptor, **factors: Any) -> Descriptor:
            how = self._pointwise(planner, "ADD")
            tensors = {"XDESC": total, "BDESC": term, "YDESC": out}
            return planner.finalize("OPERATION_POINTWISE", PW_DESCRIPTOR=how, **tensors, **factors)

        total = virtual("sum")
        nodes = [_convolution(planner, dataclasses.replace(conv, alpha=1, beta=0), total)]
        if self._adds_residual:
            residual, scaled = graph_tensor(planner, "residual", y), virtual("scaled")
            alpha, beta = scalar(conv.alpha, self._math), scalar(conv.beta, self._math)
            nodes.append(add(total, residual, scaled, ALPHA1=alpha, ALPHA2=beta))
            total = scaled
        result = graph_tensor(planner, "y", y)
        biased = result if self._limits is None else virtual("biased")
        # With int8x4 the built-in engines want the bias described in vectors too.
        in_vectors = y.layout == "NCHW_VECT_C"
        bias = dataclasses.replace(self._bias, layout=y.layout) if in_vectors else self._bias
        nodes.append(add(total, graph_tensor(planner, "bias", bias), biased))
        if self._limits is not None:
            limits = {name: scalar(value, self._math) for name, value in self._limits.items()}
            relu = self._pointwise(planner, "RELU_FWD", **limits)
            nodes.append(
                planner.finalize(
                    "OPERATION_POINTWISE", PW_DESCRIPTOR=relu, XDESC=biased, YDESC=result
                )
            )
        return nodes

    def kernel(self, launch: Launch, device: Device) -> Kernel:
        stand_ins = {}
        if self._zero_bias:
            stand_ins["bias"] = zeros(device.xp, self._bias)
        if self._zero_residual:
            stand_ins["residual"] = zeros(device.xp, self._conv.y)

        def run(call: Any) -> None:
            arrays = {"x": call.x, "w": call.w, "y": call.y, "bias": call.bias}
            if self._adds_residual:
                arrays["residual"] = call.y  # In place, as frameworks pass it.
            launch(arrays | stand_ins, call.workspace)

        return run

    def _pointwise(self, planner: Planner, mode: str, **attributes: object) -> Descriptor:
        return planner.finalize(
            "POINTWISE", MODE=POINTWISE_MODES[mode], MATH_PREC=data_type(self._math), **attributes
        )


def _convolution(planner: Planner, problem: ConvProblem, y: Descriptor) -> Descriptor:
    """cuDNN infers the groups from the channels. Its transposed convolution is a data gradient."""
    x, w = graph_tensor(planner, "x", problem.x), graph_tensor(planner, "w", problem.w)
    if problem.transposed:
        x, y, problem = y, x, problem.ordinary
    kind, prefix, roles = DIRECTIONS[problem.direction]
    fields: dict[str, object] = dict(zip(roles, (x, w, y)))
    fields["CONV_DESC"] = planner.finalize(
        "CONVOLUTION",
        COMP_TYPE=data_type(problem.compute_dtype),
        CONV_MODE=convolution_mode(problem),
        SPATIAL_DIMS=len(problem.axes),
        PRE_PADDINGS=problem.pad_before,
        POST_PADDINGS=problem.pad_after,
        FILTER_STRIDES=problem.stride,
        DILATIONS=problem.dilation,
    )
    fields["ALPHA"] = scalar(problem.alpha, problem.compute_dtype)
    fields["BETA"] = scalar(problem.beta, problem.compute_dtype)
    named = {f"OPERATION_CONVOLUTION_{prefix}_{name}": value for name, value in fields.items()}
    return Descriptor(planner.library, f"OPERATION_CONVOLUTION_{kind}", named)
