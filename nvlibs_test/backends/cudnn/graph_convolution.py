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
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue, FusedConvProblem

POINTWISE_MODES = {
    "ADD": 0,
    "MUL": 1,
    "RELU_FWD": 100,
    "TANH_FWD": 101,
    "SIGMOID_FWD": 102,
    "GELU_FWD": 104,
    "SWISH_FWD": 106,
    "GELU_APPROX_TANH_FWD": 107,
}
_ZERO_RESIDUAL = "zero_residual"
_HARD_SWISH_CONSTANTS = {"three": 3, "sixth": 1 / 6}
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
    Another activation or a further addition takes an engine that is compiled at run time.
    """

    def __init__(self, problem: ConvWithEpilogue) -> None:
        super().__init__(problem.conv)
        conv = self._conv
        self._is_hard_swish = problem.activation == "HARD_SWISH"
        self._activation = None if self._is_hard_swish else _activation(problem)
        fused = problem if isinstance(problem, FusedConvProblem) else None
        self._addend = fused.residual if fused else None  # The case's own residual.
        self._addend_last = bool(fused and fused.residual_last)
        # It takes the place of the old output in the pattern, if that is free.
        self._addend_in_pattern = bool(self._addend) and not self._addend_last and not conv.beta
        self._bias = bias_layout(problem)
        self._adds_residual = (conv.alpha, conv.beta) != (1, 0)
        self._zero_residual = self._adds_residual and not conv.beta and not self._addend_in_pattern
        self._zero_bias = not problem.bias
        self._math = DOUBLE if conv.compute_dtype == DOUBLE else FLOAT
        self._constant = Tensor.build([1] * len(conv.y.shape), self._math, self._bias.layout)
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

        total = virtual("sum")
        nodes = [_convolution(planner, dataclasses.replace(conv, alpha=1, beta=0), total)]
        steps = self._steps(planner)
        results: dict[str, Descriptor] = {}
        for number, (name, fields) in enumerate(steps.items(), 1):
            out = graph_tensor(planner, "y", y) if number == len(steps) else virtual(name)
            if isinstance(earlier := fields.get("BDESC"), str):
                fields["BDESC"] = results[earlier]
            nodes.append(planner.finalize("OPERATION_POINTWISE", XDESC=total, YDESC=out, **fields))
            total = results[name] = out
        return nodes

    def _steps(self, planner: Planner) -> dict[str, dict[str, object]]:
        """The pointwise operations in order, each under the name of its result.

        Each takes the result of the one before. Its second operand may name an earlier result.
        """
        conv, y = self._conv, self._conv.y

        def add(name: str, term: Tensor, *factors: float) -> dict[str, object]:
            return {
                "PW_DESCRIPTOR": self._pointwise(planner, "ADD"),
                "BDESC": graph_tensor(planner, name, term),
                **{f"ALPHA{n}": scalar(value, self._math) for n, value in enumerate(factors, 1)},
            }

        steps = {}
        if self._addend and self._addend_in_pattern:
            steps["scaled"] = add("addend", self._addend, conv.alpha, 1)
        elif self._adds_residual:
            steps["scaled"] = add("residual", y, conv.alpha, conv.beta)
        # With int8x4 the built-in engines want the bias described in vectors too.
        in_vectors = y.layout == "NCHW_VECT_C"
        bias = dataclasses.replace(self._bias, layout=y.layout) if in_vectors else self._bias
        steps["biased"] = add("bias", bias)
        if self._addend and not self._addend_in_pattern and not self._addend_last:
            steps["added"] = add("addend", self._addend)
        if self._is_hard_swish:
            steps |= self._hard_swish(planner, argument=list(steps)[-1])
        elif self._activation:
            mode, attributes = self._activation
            values = {name: scalar(value, self._math) for name, value in attributes.items()}
            steps["activated"] = {"PW_DESCRIPTOR": self._pointwise(planner, mode, **values)}
        if self._addend and self._addend_last:
            steps["added"] = add("addend", self._addend)
        return steps

    def _hard_swish(self, planner: Planner, argument: str) -> dict[str, dict[str, object]]:
        """cuDNN has no mode for it, so it is RELU6(z + 3) * z * (1 / 6) in four operations."""
        three, sixth = (graph_tensor(planner, n, self._constant) for n in _HARD_SWISH_CONSTANTS)
        clamp = self._pointwise(planner, "RELU_FWD", RELU_UPPER_CLIP=scalar(6, self._math))
        return {
            "shifted": {"PW_DESCRIPTOR": self._pointwise(planner, "ADD"), "BDESC": three},
            "gate": {"PW_DESCRIPTOR": clamp},
            "gated": {"PW_DESCRIPTOR": self._pointwise(planner, "MUL"), "BDESC": argument},
            "activated": {"PW_DESCRIPTOR": self._pointwise(planner, "MUL"), "BDESC": sixth},
        }

    def kernel(self, launch: Launch, device: Device) -> Kernel:
        stand_ins = {}
        if self._is_hard_swish:
            for name, value in _HARD_SWISH_CONSTANTS.items():
                stand_ins[name] = zeros(device.xp, self._constant)
                stand_ins[name][...] = value
        if self._zero_bias:
            stand_ins["bias"] = zeros(device.xp, self._bias)
        if self._zero_residual:
            stand_ins["residual"] = zeros(device.xp, self._conv.y)

        def run(call: Any) -> None:
            arrays = {"x": call.x, "w": call.w, "y": call.y, "bias": call.bias}
            if self._adds_residual and not self._addend_in_pattern:
                arrays["residual"] = call.y  # In place, as frameworks pass it.
            if self._addend:
                arrays["addend"] = call.residual
            launch(arrays | stand_ins, call.workspace)

        return run

    def _pointwise(self, planner: Planner, mode: str, **attributes: object) -> Descriptor:
        return planner.finalize(
            "POINTWISE", MODE=POINTWISE_MODES[mode], MATH_PREC=data_type(self._math), **attributes
        )


def _activation(problem: ConvWithEpilogue) -> tuple[str, dict[str, float]] | None:
    """The pointwise mode and its attributes, or None if it needs no node."""
    nodes: dict[str, tuple[str, dict[str, float]] | None] = {
        "NO_ACTIVATION": None,
        "RELU": ("RELU_FWD", {}),
        "RELU6": ("RELU_FWD", {"RELU_UPPER_CLIP": 6}),
    }
    if isinstance(problem, FusedConvProblem):
        nodes |= {
            "LEAKY_RELU": ("RELU_FWD", {"RELU_LOWER_CLIP_SLOPE": problem.activation_slope}),
            "SIGMOID": ("SIGMOID_FWD", {}),
            "TANH": ("TANH_FWD", {}),
            "GELU": ("GELU_APPROX_TANH_FWD" if problem.gelu_tanh else "GELU_FWD", {}),
            "SILU": ("SWISH_FWD", {"SWISH_BETA": 1}),
        }
    require_known(problem.activation, nodes)
    return nodes[problem.activation]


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
