"""What an import has found: its problems, each once, and all that it had to change or leave out."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.element_types import is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor, shape_text
from nvlibs_test.importers.epilogue import AnyConvProblem
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue, FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.ops.registry import operation_of
from nvlibs_test.schema.textproto import printable

AnyProblem: TypeAlias = AnyConvProblem | PoolProblem | AdaptivePoolProblem | PoolIndicesProblem

_MAX_NUMBER = 2**31 - 1  # The schema's dimensions, strides and pads are int32.
_MAX_LABEL = 100
_MAX_REASONS_SHOWN = 20


class Inexpressible(Exception):
    """Something that its source allows, but that no case can state."""


@dataclass
class Entry:
    """What one operator, call or line stands for."""

    place: str
    name: str = ""  # Gives the case its label.
    keep_batch: bool = False  # Whether its batch already follows from --batch.
    problems: list[AnyProblem] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # How the problems differ from the source.
    refusal: Exception | None = None  # Why it has no case.

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Keeps the reason if the block finds that no case can state the entry."""
        try:
            yield
        except (Inexpressible, InvalidProblem) as error:
            self.refusal = error.with_traceback(None)


@dataclass
class _Case:
    name: str
    directions: set[str] = field(default_factory=set)
    places: dict[str, None] = field(default_factory=dict)


@dataclass
class Findings:
    batch: int | None = None  # Replaces every problem's own.
    plain: bool = False
    all_directions: bool = False
    # From a reason to the places that it applies to, in order and each once.
    left_out: dict[str, dict[str, None]] = field(default_factory=dict)
    changed: dict[str, dict[str, None]] = field(default_factory=dict)
    entries: int = 0  # How many layers were met, counting repeats and those left out.
    refusals: int = 0  # How many of them were left out.
    # Files that the imported ones refer to: included batch files, and models' weights.
    other_files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # How a file was read, where there was a choice.
    incomplete_models: list[Path] = field(default_factory=list)  # Those with a layer left out.
    _cases: dict[AnyProblem, _Case] = field(default_factory=dict)  # By the forward problem.

    @contextlib.contextmanager
    def entry(self, place: str, name: str = "") -> Iterator[Entry]:
        """Keeps what the block puts in the entry, or else the reason that it raises."""
        entry = Entry(place, name)
        with entry.reading():
            yield entry
        self.add(entry)

    def add(self, entry: Entry) -> None:
        place, problems = entry.place, entry.problems
        if not entry.refusal:
            with entry.reading():
                if self.batch and not entry.keep_batch:
                    problems = [_with_batch(problem, self.batch) for problem in problems]
                problems = [variant for p in problems for variant in self._variants(p)]
        if entry.refusal:
            self.leave_out(place, str(entry.refusal))
            return
        self.entries += 1
        for reason in entry.changes:
            self.changed.setdefault(reason, {})[place] = None
        for problem in problems:
            case = self._cases.setdefault(_toward(problem, "fwd"), _Case(entry.name))
            case.directions.add(problem.direction)
            case.places[place] = None

    def leave_out(self, place: str, reason: str) -> None:
        self.entries += 1
        self.refusals += 1
        self.left_out.setdefault(reason, {})[place] = None

    @property
    def problems(self) -> list[AnyProblem]:
        return [
            _toward(problem, direction)
            for problem, case in self._cases.items()
            for direction in operation_of(problem).directions
            if direction in case.directions
        ]

    def text(self, title: str) -> str:
        """The case file, which opens with every remark in full."""
        remarks = [
            f"{kind}: {place}: {reason}"
            for kind, reasons in self._remarks()
            for reason, places in reasons.items()
            for place in places
        ]
        parts = ["".join(map(_comment, [title, *self.notes, *remarks]))]
        uses: dict[str, int] = {}
        for problem, case in self._cases.items():
            possible = operation_of(problem).directions
            directions = [d for d in possible if d in case.directions]
            whole = len(directions) == len(possible)  # Then one case stands for all of them.
            for direction in ["fwd"] if whole else directions:
                label = _unused(_label(case.name) or _shape_label(problem), uses)
                item = Item(_toward(problem, direction), label=label)
                parts.append(_comment(_first(case.places)) + case_text(item, all_directions=whole))
        return "\n".join(parts)

    def remarks(self) -> list[str]:
        """One line for each reason."""
        lines = []
        for kind, reasons in self._remarks():
            shown = [f"{kind}: {_first(places)}: {reason}" for reason, places in reasons.items()]
            if (more := len(shown) - _MAX_REASONS_SHOWN) > 0:
                shown[_MAX_REASONS_SHOWN:] = [f"{kind}: and for {more} more reasons"]
            lines += shown
        return list(map(_one_line, lines))

    def tally(self) -> str:
        counts = [
            f"{len({place for places in reasons.values() for place in places})} {kind}"
            for kind, reasons in self._remarks()
        ]
        return ", ".join([f"{len(self.problems)} items", *counts])

    def _remarks(self) -> list[tuple[str, dict[str, dict[str, None]]]]:
        return [("left out", self.left_out), ("changed", self.changed)]

    def _variants(self, problem: AnyProblem) -> list[AnyProblem]:
        core = _core(problem)
        _check_range(core)
        if self.plain and isinstance(problem, FusedConvProblem):
            problem = core
        if not self.all_directions or is_integer(core.x.dtype):
            return [problem]
        return [problem, *(_toward(core, d) for d in operation_of(core).directions)]


def _core(problem: AnyProblem) -> ConvProblem | PoolProblem | AdaptivePoolProblem:
    """The problem without its epilogue, quantization and indices."""
    if isinstance(problem, PoolIndicesProblem):
        return problem.pool
    return problem.conv if isinstance(problem, ConvWithEpilogue) else problem


def _toward(problem: AnyProblem, direction: str) -> AnyProblem:
    if problem.direction == direction:
        return problem
    return dataclasses.replace(problem, direction=direction)  # type: ignore[arg-type,call-arg]


def _with_batch(problem: AnyProblem, batch: int) -> AnyProblem:
    def resized(tensor: Tensor) -> Tensor:
        layout = tensor.strides if tensor.layout == "strided" else tensor.layout
        shape = (batch, *tensor.shape[1:])
        return Tensor.build(shape, tensor.dtype, layout).at_offset(tensor.offset)

    if isinstance(problem, PoolIndicesProblem):
        pool = dataclasses.replace(problem.pool, x=resized(problem.x), y=resized(problem.y))
        return dataclasses.replace(problem, pool=pool)
    if isinstance(problem, ConvWithEpilogue):
        conv = dataclasses.replace(problem.conv, x=resized(problem.x), y=resized(problem.y))
        problem = dataclasses.replace(problem, conv=conv)
        if isinstance(problem, FusedConvProblem) and problem.residual:
            return dataclasses.replace(problem, residual=resized(problem.residual))
        return problem
    return dataclasses.replace(problem, x=resized(problem.x), y=resized(problem.y))


def _check_range(problem: ConvProblem | PoolProblem | AdaptivePoolProblem) -> None:
    numbers: list[int] = []
    if not isinstance(problem, AdaptivePoolProblem):
        numbers += [number for axis in problem.axes for number in axis]
    for tensor in problem.tensors.values():
        numbers += tensor.shape + (tensor.strides if tensor.layout == "strided" else ())
    if max(map(abs, numbers)) > _MAX_NUMBER:
        raise Inexpressible("a dimension, stride or pad is above 2^31 - 1")


def _label(name: str) -> str:
    """`name` without the characters and the prefix that mean something in an id or a filter."""
    label = re.sub(r"[^\w.]+", "_", name)[-_MAX_LABEL:].strip("_")
    return re.sub(r"^DISABLED(?=_|$)", "disabled", label)


def _shape_label(problem: AnyProblem) -> str:
    core = _core(problem)
    if isinstance(core, AdaptivePoolProblem):
        return f"{core.mode}_{shape_text(core.x.shape)}_to_{shape_text(core.output_size)}"
    stride = f"_s{shape_text(core.stride)}" if max(core.stride) > 1 else ""
    if isinstance(core, PoolProblem):
        return f"{core.mode}_{shape_text(core.x.shape)}_{shape_text(core.window)}{stride}"
    return f"{shape_text(core.x.shape)}_{shape_text(core.w.shape)}{stride}"


def _unused(label: str, uses: dict[str, int]) -> str:
    while (count := uses.get(label, 0)) > 0:
        uses[label] += 1
        label = f"{label}_{count + 1}"
    uses[label] = 1
    return label


def _first(places: dict[str, None]) -> str:
    first = next(iter(places))
    return f"{first} and {len(places) - 1} more" if len(places) > 1 else first


def _one_line(text: str) -> str:
    return printable(text).encode(errors="backslashreplace").decode()


def _comment(text: str) -> str:
    return f"# {_one_line(text)}\n"
