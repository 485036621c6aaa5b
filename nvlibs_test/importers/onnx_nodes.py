"""Reads the convolution and pooling nodes of an ONNX model."""

import dataclasses
from typing import Any

from nvlibs_test.core.arrays import Array, Shape
from nvlibs_test.core.element_types import FLOAT, INT8, INT32, UINT8, is_fp8
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.core.window import Padding
from nvlibs_test.importers import geometry
from nvlibs_test.importers.epilogue import BIAS, Epilogue
from nvlibs_test.importers.findings import AnyProblem, Entry, Inexpressible
from nvlibs_test.importers.onnx_followers import Storage, follow
from nvlibs_test.importers.onnx_graph import DOMAINS, ELEMENT_TYPES, Graph, Node, attribute, name_at
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import full_size
from nvlibs_test.ops.pool.problem import PoolMode, PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization

_PADDINGS: dict[bytes, Padding] = {
    b"": "EXPLICIT",
    b"NOTSET": "EXPLICIT",
    b"VALID": "VALID",
    b"SAME_UPPER": "SAME",
    b"SAME_LOWER": "SAME_LOWER",
}


class Layer:
    """A node, and those around it that an engine runs as one kernel with it."""

    def __init__(self, entry: Entry, graph: Graph, node: Node) -> None:
        self._entry, self._graph, self._node = entry, graph, node
        self._result = name_at(node.output, 0)  # Moves on as followers are taken in.
        self._is_transposed = node.op_type == "ConvTranspose"

    def problem(self) -> AnyProblem:
        """Raises the reason if no case can state the layer."""
        domain, kind = self._node.domain, self._node.op_type
        if domain not in DOMAINS or kind not in _READERS:
            raise Inexpressible(f"no case stands for {domain or 'ai.onnx'}.{kind}")
        return _READERS[kind](self)

    def conv(self) -> AnyProblem:
        x, w, bias = (name_at(self._node.input, index) for index in range(3))
        epilogue = self._epilogue(bias, Storage())
        sources = [self._graph.producer(name, "DequantizeLinear") for name in (x, w)]
        sink = self._graph.follower(self._result, "QuantizeLinear")
        if all(sources) and all(map(self._reads_fp8, sources)):
            return self._fp8(sources, sink, epilogue)
        if all(sources) and sink and epilogue.suits_integers:
            try:
                return self._dequantized(sources, sink, epilogue)
            except Inexpressible as error:
                self._entry.changes.append(f"it is in floating point, since {error}")
        elif any(sources):
            self._entry.changes.append("it is in floating point, being only partly quantized")
        return epilogue.after(self._convolution(x, w))

    def linear_conv(self) -> AnyProblem:
        names = [name_at(self._node.input, index) for index in range(9)]
        q = self._quantization(names[1:3], names[4:6], names[6:8])
        y_dtype = self._graph.dtype(names[7])
        storage = Storage(q.output_scale, q.output_zero_point, 255 if y_dtype == UINT8 else 127)
        epilogue = self._epilogue(names[8], storage)
        return epilogue.after(self._convolution(names[0], names[3], y_dtype), q)

    def integer_conv(self) -> AnyProblem:
        x, w, *points = (name_at(self._node.input, index) for index in range(4))
        x_zero, w_zero = self._zero_point(points[0], x), self._filter_zero_point(points[1], w)
        epilogue = self._epilogue("", Storage(greatest=2**31 - 1))
        q = Quantization(input_zero_point=x_zero, filter_zero_point=w_zero)
        return epilogue.after(self._convolution(x, w, INT32), q if x_zero or w_zero else None)

    def pool(self) -> AnyProblem:
        name = name_at(self._node.input, 0)
        x = self._graph.tensor(name, "input", self._layout(name))
        counted = self._get("count_include_pad", 0)
        mode: PoolMode = "avg_include_pad" if counted else "avg_exclude_pad"
        mode = "max" if "Max" in self._node.op_type else mode
        if self._node.op_type.startswith("Global"):
            return AdaptivePoolProblem.build(x, [1], mode=mode)
        if name_at(self._node.output, 1):
            return PoolIndicesProblem.build(self._sliding(x, mode))
        return self._sliding(x, mode)

    def pooled_shape(self) -> Shape:
        x = Tensor.build(self._graph.shape(name_at(self._node.input, 0)) or (), FLOAT, "NCHW")
        return self._sliding(x, "avg_include_pad").y.shape  # The mode that takes any pads.

    def _sliding(self, x: Tensor, mode: PoolMode) -> PoolProblem:
        window, taps = self._window(x), self._get("kernel_shape", ())
        if len(taps) != len(x.shape) - 2:
            raise Inexpressible("its kernel_shape differs in rank from its input")
        # Under VALID, the operator's output size ignores ceil mode.
        ceil_mode = bool(self._get("ceil_mode", 0)) and window["padding"] != "VALID"
        return PoolProblem.build(x, taps, mode=mode, ceil_mode=ceil_mode, **window)

    def _get(self, name: str, default: Any) -> Any:
        return attribute(self._node, name, default)

    def _window(self, x: Tensor) -> dict[str, Any]:
        rank, rule = len(x.shape) - 2, self._get("auto_pad", b"")
        if rule not in _PADDINGS:
            raise Inexpressible(f"ONNX has no auto_pad {rule.decode(errors='replace')}")
        pads = self._get("pads", ()) if _PADDINGS[rule] == "EXPLICIT" else ()
        stride, dilation = (self._get(name, ()) or (1,) * rank for name in ("strides", "dilations"))
        if len(pads) not in (0, 2 * rank) or {len(stride), len(dilation)} != {rank}:
            raise Inexpressible("its pads, strides or dilations differ in rank from its input")
        return {
            "padding": _PADDINGS[rule],
            "pad": pads[:rank],
            "pad_after": pads[rank:],
            "stride": stride,
            "dilation": dilation,
        }

    def _transposed_window(self, x: Tensor, w: Tensor) -> dict[str, Any]:
        rank, window = len(x.shape) - 2, self._window(x)
        padding, zeros = window["padding"], (0,) * rank
        axes = geometry.axes_of(
            x.shape[2:], w.shape[2:], window["stride"], window["dilation"],
            window["pad"] or zeros, window["pad_after"] or zeros,
        )  # fmt: skip
        extra = self._get("output_padding", ()) or zeros
        stated = self._get("output_shape", ())[-rank:]
        if len(extra) != rank or len(stated) not in (0, rank):
            raise Inexpressible("its output_padding or output_shape differs in rank from its input")
        sizes = []
        for number, axis in enumerate(axes):
            full = full_size(axis) + extra[number]
            if stated or padding.startswith("SAME"):
                total = max(0, full - (stated[number] if stated else axis.size * axis.stride))
                before = total // 2 if padding == "SAME" else total - total // 2
                axis = axes[number] = axis._replace(before=before, after=total - before)
            sizes.append(stated[number] if stated else full - axis.before - axis.after)
        return geometry.transposed(axes, sizes, padding)

    def _layout(self, x: str) -> Layout:
        """Channels-last where an exporter has transposed to channels-first and back."""
        into = self._graph.producer(x, "Transpose")
        back = self._graph.follower(self._result, "Transpose")
        if not (into and back):
            return "NCHW"
        orders = [attribute(node, "perm", ()) for node in (into, back)]
        last = len(orders[0]) - 1
        channels_last = [(0, last, *range(1, last)), (0, *range(2, last + 1), 1)]
        return "NHWC" if orders == channels_last else "NCHW"

    def _operands(self, x: str, w: str) -> tuple[Tensor, Tensor]:
        layout = self._layout(x)
        return self._graph.tensor(x, "input", layout), self._graph.tensor(w, "filter", layout)

    def _convolution(self, x_name: str, w_name: str, y_dtype: Any = None) -> ConvProblem:
        x, w = self._operands(x_name, w_name)
        groups = self._get("group", 1)
        window = self._transposed_window(x, w) if self._is_transposed else self._window(x)
        return ConvProblem.build(x, w, y_dtype=y_dtype, groups=groups, **window)

    def _epilogue(self, bias: str, storage: Storage) -> Epilogue:
        """Takes in the node's own bias, if that names a value, and the nodes that follow it."""
        epilogue = Epilogue(integers=storage != Storage())
        if bias:
            epilogue.take(BIAS)
        source = name_at(self._node.input, 0)
        self._result = follow(self._graph, source, self._result, epilogue, storage, channel_axis=1)
        if self._layout(source) == "NHWC":  # Engines move the Transpose past the later steps.
            source = name_at(self._graph.producer(source, "Transpose").input, 0)
            value = self._graph.follower(self._result, "Transpose").output[0]
            follow(self._graph, source, value, epilogue, storage, channel_axis=-1)
        self._entry.changes += epilogue.lost
        return epilogue

    def _reads_fp8(self, node: Node) -> bool:
        dtype = ELEMENT_TYPES.get(self._graph.element_type(name_at(node.input, 0)))
        return dtype is not None and is_fp8(dtype)

    def _fp8(self, sources: list[Node], sink: Node, epilogue: Epilogue) -> AnyProblem:
        """The convolution that engines make of a Conv whose operands are dequantized FP8."""
        x, w = (name_at(node.input, 0) for node in sources)
        y_dtype = self._graph.dtype(name_at(self._node.output, 0))
        stored = ELEMENT_TYPES.get(self._graph.element_type(sink.output[0])) if sink else None
        if stored is not None and is_fp8(stored) and not epilogue.lost:
            y_dtype = stored
        self._entry.changes.append("its FP8 scales are left out, since a case has its own data")
        return epilogue.after(self._convolution(x, w, y_dtype))

    def _dequantized(self, sources: list[Node], sink: Node, epilogue: Epilogue) -> AnyProblem:
        """The integer convolution that engines make of DequantizeLinear, Conv, QuantizeLinear."""
        x, w = (name_at(node.input, 0) for node in sources)
        dtypes = [self._graph.dtype(name) for name in (x, w, sink.output[0])]
        if not {INT8, UINT8}.issuperset(dtypes):
            raise Inexpressible("its integers do not have 8 bits")
        q = self._quantization(
            *([name_at(n.input, 1), name_at(n.input, 2)] for n in (*sources, sink))
        )
        rank = len(self._graph.shape(w) or ())
        axis = int(self._is_transposed)  # That of the filter's output channels.
        by_output = attribute(sources[1], "axis", 1) in (axis, axis - rank)
        if q.per_channel and (not by_output or attribute(sources[1], "block_size", 0)):
            raise Inexpressible("its filter's scales are not per output channel")
        if q.per_channel and self._is_transposed:  # The groups share that axis's scales.
            q = dataclasses.replace(q, filter_scale=q.filter_scale * self._get("group", 1))
        return epilogue.after(self._convolution(x, w, dtypes[2]), q)

    def _quantization(self, x: list[str], w: list[str], y: list[str]) -> Quantization:
        """Each argument names a scale and a zero point."""
        scales: list[Array] = [self._graph.constant(pair[0]) for pair in (x, w, y)]
        if any(values is None for values in scales):
            raise Inexpressible("a scale is not a constant in the model's own file")
        if len(set(scales[0])) > 1 or len(set(scales[2])) > 1:
            raise Inexpressible("its input or output has a scale for each channel")
        q = Quantization(float(scales[0][0]), 0, tuple(scales[1].tolist()), 0, float(scales[2][0]))
        return dataclasses.replace(
            q,
            input_zero_point=self._zero_point(x[1], x[1]),
            filter_zero_point=self._filter_zero_point(w[1], w[1]),
            output_zero_point=self._zero_point(y[1], y[1]),
        )

    def _filter_zero_point(self, name: str, owner: str) -> int | tuple[int, ...]:
        values = self._graph.constant(name) if name else None
        if values is None or len(set(values)) == 1:
            return self._zero_point(name, owner)
        if not all(float(value).is_integer() for value in values):
            raise Inexpressible("a zero point is not a whole number")
        # The groups of a transposed convolution share them, as they share its scales.
        return tuple(map(int, values)) * (self._get("group", 1) if self._is_transposed else 1)

    def _zero_point(self, name: str, owner: str) -> int:
        if not name:
            return 0
        if (values := self._graph.constant(name)) is None:
            self._entry.changes.append("a zero point is not a constant, so it is mid-range")
            return 128 if self._graph.dtype(owner) == UINT8 else 0
        if not float(values[0]).is_integer():
            raise Inexpressible("a zero point is not a whole number")
        if len(set(values)) > 1:
            self._entry.changes.append(geometry.ONE_ZERO_POINT)
        return int(values[0])


_READERS = {
    "Conv": Layer.conv,
    "ConvTranspose": Layer.conv,
    "QLinearConv": Layer.linear_conv,
    "ConvInteger": Layer.integer_conv,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), Layer.pool),
}
