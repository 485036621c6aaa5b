"""Reads MIOpenDriver commands, from a list, a script or MIOpen's log."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF, INT8, INT32, DType
from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.core.window import Padding, rule_pads
from nvlibs_test.importers import geometry, shell_variables
from nvlibs_test.importers.epilogue import with_epilogue
from nvlibs_test.importers.findings import Entry, Findings, Inexpressible
from nvlibs_test.importers.lines import numbered_lines
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem
from nvlibs_test.ops.conv.transposed import full_size
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS, PoolMode, PoolProblem
from nvlibs_test.schema.textproto import printable

# Each flag's letter, its name, and its default. One with no default has no bearing on the problem.
_SHARED_FLAGS = """
    F:forw=0 n:batchsize=100 c:in_channels=3 H:in_h=32 W:in_w=32 p:pad_h=0 q:pad_w=0 r:pad_val=0
    z:pad_mode=default i:iter V:verify t:time w:wall G:gpualloc
"""
_FLAGS = {
    "conv": """
        _:spatial_dim=2 k:out_channels=32 g:group_count=1 m:mode=conv b:bias=0 !:in_d=32 $:pad_d=0
        @:fil_d=3 y:fil_h=3 x:fil_w=3 #:conv_stride_d=1 u:conv_stride_h=1 v:conv_stride_w=1
        ^:dilation_d=1 l:dilation_h=1 j:dilation_w=1
        %:trans_output_pad_d=0 Y:trans_output_pad_h=0 X:trans_output_pad_w=0
        I:in_layout=NCHW f:fil_layout=NCHW O:out_layout=NCHW Z:tensor_vect=0 L:vector_length=1
        U:in_cast_type=-1 R:wei_cast_type=-1 T:out_cast_type=-1
        C:verification_cache s:search P:printconv o:dump_output S:solution
        d:in_data e:weights a:in_bias D:dout_data
    """,
    # Here -u is the stride of the width, and -v that of the height.
    "pool": """
        d:spatial_dim=2 m:mode=max D:in_d=32 o:pad_d=0 Z:win_d=3 y:win_h=3 x:win_w=3
        s:pool_stride_d=1 v:pool_stride_h=1 u:pool_stride_w=1 :input=
        M:index_position I:index_type P:print
    """,
}
_TYPES = {"": FLOAT, "fp16": HALF, "bfp16": BFLOAT16, "int8": INT8}
# The driver's float8_fnuz and bfloat8_fnuz. MIOPEN_FP8_IEEE_EXPONENT_BIAS gives them the biases
# of our types in some builds and on some GPUs, but a command does not record that.
_FNUZ_TYPES = {
    "convfp8": "E4M3 FNUZ, with an exponent bias of 8 where DATA_FP8_E4M3 has 7",
    "convbfp8": "E5M2 FNUZ, with an exponent bias of 16 where DATA_FP8_E5M2 has 15",
}
_LAYOUTS: dict[str, Layout] = {"NCHW": "NCHW", "NCDHW": "NCHW", "NHWC": "NHWC", "NDHWC": "NHWC"}
_POOL_MODES: dict[str, PoolMode] = {
    "max": "max",
    "avg": "avg_exclude_pad",
    "avg_in": "avg_include_pad",
}
_OPERATION = r"(?:conv|pool)[\w${}]*[\"']?\s+[-$\"]"
# What comes before the operation.
_PROGRAMS = (
    r"MIOpenDriver(?:\.exe)?[\"']?\s+",
    # A variable that is named for the driver, but that the script does not set.
    r"\$\{?(?i:\w{0,40}driver)\}?\"?\s+",
    # Nothing, or a driver under another name, if a known operation follows.
    rf"(?:^\s*|(?i:driver)[\w.]{{0,40}}\"?\s+)(?={_OPERATION})",
)
# Whatever its name and its value, a variable in this place stands for the driver.
_DRIVER_VARIABLE = re.compile(
    rf"(?:\$\{{?\w+(?:\[[@*]\])?\}}?|\$\([^()$]*\)|`[^`]*`|%\w+%)(?=\"?\s+[\"']?{_OPERATION})"
)
# What looks like a command, whichever program or function it is given to.
_LOOKALIKE = re.compile(r"(?<![\w-])(?:conv|pool)(?:b?fp[0-9]+|int8)?[\"']?\s+--?\w+\s+[$\w]")
# The operation, and its flags up to a comment or a shell's next command.
_COMMAND = re.compile(
    rf"(?:{'|'.join(_PROGRAMS)})[\"']?([\w$][\w${{}}@*]*)(.*?)(?=\s#|\s2?>|[|;&`)]|MIOpenDriver|$)"
)
_SIZES = r"[0-9]{1,18}(?:x[0-9]{1,18})+"

_T = TypeVar("_T")


class _Command:
    def __init__(self, kind: str, words: list[str], place: str) -> None:
        self._place = place
        table = re.findall(r"(\S?):(\w+)(=?)(\S*)", _SHARED_FLAGS + _FLAGS[kind])
        names = {flag: name for letter, name, *_ in table for flag in (f"-{letter}", f"--{name}")}
        self.values = {name: default for _, name, matters, default in table if matters}
        self.unknown = []
        for flag, value in itertools.zip_longest(words[::2], words[1::2]):
            if not re.fullmatch(r"-\D|--\w+", flag):
                raise self.error(f"expected a flag, then a space and its value, at {flag[:40]}")
            if value is None:
                raise self.error(f"{flag} has no value")
            if flag in names:
                self.values[names[flag]] = value
            else:
                self.unknown.append(flag)

    def error(self, cause: str) -> BadInput:
        return BadInput(printable(f"{self._place}: {cause}"))

    def number(self, name: str) -> int:
        if not re.fullmatch("[-+]?[0-9]{1,18}", value := self.values[name]):
            raise self.error(f"--{name} takes a whole number, not {value[:40]}")
        return int(value)

    def numbers(self, prefix: str, rank: int) -> Shape:
        return tuple(self.number(f"{prefix}_{axis}") for axis in "dhw"[-rank:])

    def choice(self, name: str, choices: Mapping[str, _T]) -> _T:
        if (value := self.values[name]) not in choices:
            raise self.error(f"unknown --{name} {value[:40]}; {near_miss(value, choices)}")
        return choices[value]

    def word(self, name: str, *words: str) -> str:
        return self.choice(name, {word: word for word in words})

    def directions(self, directions: tuple[_T, ...]) -> list[_T]:
        mask = int(self.word("forw", *map(str, range(1 << len(directions)))))
        return [d for bit, d in enumerate(directions) if not mask or mask >> bit & 1]


def read(path: Path, found: Findings) -> None:
    variables = shell_variables.Variables()
    for number, line in _joined_lines(path):
        expanded = variables.expand(number, _DRIVER_VARIABLE.sub("MIOpenDriver", line))
        if _LOOKALIKE.search(_COMMAND.sub("", expanded).partition(" #")[0]):
            found.leave_out(f"{path.name}:{number}", "it is not clear that MIOpenDriver runs it")
        for operation, flags in _COMMAND.findall(expanded):
            with found.entry(f"{path.name}:{number}") as entry:
                _add_command(entry, operation, flags, f"{path}:{number}")
    for (number, name), value in variables.unused.items():
        if _COMMAND.search(value):
            found.leave_out(f"{path.name}:{number}", f"it is not clear where ${name} is run")


def _add_command(entry: Entry, operation: str, flags: str, place: str) -> None:
    kind, suffix = operation[:4], operation[4:]
    if kind not in _FLAGS and "$" not in operation:
        raise Inexpressible(f"{operation} is neither conv nor pool")
    if unknown := shell_variables.UNKNOWN.search(operation + flags):
        raise Inexpressible(f"the value of {unknown[0]} depends on how the script is run")
    if operation in _FNUZ_TYPES:
        raise Inexpressible(
            f"no case has the type of {operation}: it is {_FNUZ_TYPES[operation]},"
            " unless MIOpen's build or GPU changes that"
        )
    if kind not in _FLAGS or suffix not in _TYPES:
        raise Inexpressible(f"no case has the type of {operation}")
    # A shell needs -! and -$ quoted.
    command = _Command(kind, re.sub(r"[\\'\"]", "", flags).split(), place)
    if command.number("pad_val"):
        raise Inexpressible("no case has a pad_val other than 0")
    if kind == "conv":
        _add_convolution(entry, command, _TYPES[suffix])
    else:
        _add_pooling(entry, command, _TYPES[suffix])
    entry.changes += [f"the unknown flag {flag} is ignored" for flag in command.unknown]


def _joined_lines(path: Path) -> Iterator[tuple[int, str]]:
    start, parts = 0, list[str]()
    for number, line in itertools.chain(numbered_lines(path), [(0, "")]):
        if not line.lstrip().startswith("#"):
            start = start if parts else number
            parts.append(line.rstrip().removesuffix("\\"))
            if not line.rstrip().endswith("\\"):
                yield start, " ".join(parts)
                parts = []


def _add_convolution(entry: Entry, command: _Command, dtype: DType) -> None:
    rank = int(command.word("spatial_dim", "2", "3"))
    transposed = command.word("mode", "conv", "trans") == "trans"
    pad_mode = command.word("pad_mode", "default", "same", "valid")
    directions = command.directions(DIRECTIONS)
    batch, c, k = map(command.number, ("batchsize", "in_channels", "out_channels"))
    groups, bias = max(1, command.number("group_count")), bool(command.number("bias"))
    sizes, taps, stride, dilation, pad, extra = (
        command.numbers(prefix, rank)
        for prefix in ("in", "fil", "conv_stride", "dilation", "pad", "trans_output_pad")
    )
    axes = geometry.axes_of(sizes, taps, stride, dilation, pad, pad)
    if c % groups or k % groups:
        raise Inexpressible(f"{c} and {k} channels do not divide into {groups} groups")
    if any(command.values[f"{role}_cast_type"] != "-1" for role in ("in", "wei", "out")):
        raise Inexpressible("no case casts its operands")
    if command.number("tensor_vect") or command.number("vector_length") != 1:
        entry.changes.append("no case has its vectorized layout, so it is packed")
    x_layout, w_layout, y_layout = (
        _layout(entry, command.values[f"{role}_layout"]) for role in ("in", "fil", "out")
    )
    x = Tensor.build((batch, c, *sizes), dtype, x_layout)
    channels = (c, k // groups) if transposed else (k, c // groups)
    w = Tensor.build((*channels, *taps), dtype, w_layout, "filter")

    window: dict[str, Any] = {"pad": pad, "stride": stride, "dilation": dilation}
    if transposed:
        grown = [full_size(axis) - 2 * axis.before + more for axis, more in zip(axes, extra)]
        window = geometry.transposed(axes, grown)
    elif pad_mode != "default" and (max(dilation) == 1 or max(taps) == 1):
        # Its `same` has the leading pad of ours on both sides, so the output may shrink.
        rule: Padding = "SAME" if pad_mode == "same" else "VALID"
        window["pad"], _ = rule_pads(rule, sizes, taps, stride, dilation)
    y_dtype = INT32 if dtype == INT8 else dtype
    conv = ConvProblem.build(x, w, y_dtype=y_dtype, y_layout=y_layout, groups=groups, **window)
    if dtype == INT8 and len(directions) > 1 and "fwd" in directions:
        directions = ["fwd"]
        entry.changes.append("an integer convolution is forward only")
    for direction in directions:
        directed = dataclasses.replace(conv, direction=direction)
        entry.problems.append(with_epilogue(directed, bias=bias and direction == "fwd"))
    if bias and directions != ["fwd"]:
        entry.changes.append(geometry.NO_BIAS_GRADIENT)


def _add_pooling(entry: Entry, command: _Command, dtype: DType) -> None:
    x = _pooling_input(entry, command, dtype)
    rank = len(x.shape) - 2
    pad_mode = command.word("pad_mode", "default", "same", "valid")
    window: dict[str, Any] = {
        "mode": command.choice("mode", _POOL_MODES),
        "stride": command.numbers("pool_stride", rank),
    }
    if pad_mode == "default":
        window["pad"] = command.numbers("pad", rank)
    else:
        window["padding"] = pad_mode.upper()
    for direction in command.directions(POOL_DIRECTIONS):
        entry.problems.append(
            PoolProblem.build(x, command.numbers("win", rank), direction, **window)
        )


def _pooling_input(entry: Entry, command: _Command, dtype: DType) -> Tensor:
    """Later releases took -W from the width, and gave it to a whole tensor: --input."""
    text = command.values["input"] or command.values["in_w"]
    if "x" not in text and not command.values["input"]:
        sizes = command.numbers("in", int(command.word("spatial_dim", "2", "3")))
        return Tensor.build((*map(command.number, ("batchsize", "in_channels")), *sizes), dtype)
    if not (match := re.fullmatch(rf"({_SIZES})(?:,({_SIZES})|,([A-Z]+))?", text)):
        raise command.error(f"--input takes sizes such as 8x3x32x32,NCHW, not {text[:40]}")
    shape = tuple(map(int, match[1].split("x")))
    if match[2]:
        strides = tuple(map(int, match[2].split("x")))
        return geometry.strided_tensor(entry, shape, dtype, strides, "input")
    return Tensor.build(shape, dtype, _layout(entry, match[3] or "NCHW"))


def _layout(entry: Entry, name: str) -> Layout:
    if name not in _LAYOUTS:
        entry.changes.append(f"no case has the layout {name}, so it is NCHW")
    return _LAYOUTS.get(name, "NCHW")
