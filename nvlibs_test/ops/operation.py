"""The contract between one operation and the code that serves them all."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.numerics.mistakes import Mistake
from nvlibs_test.numerics.passes import Criteria, Pass

if TYPE_CHECKING:
    from nvlibs_test.sampling.family import Family
    from nvlibs_test.sampling.knobs import View

P = TypeVar("P", bound=Problem)
Config: TypeAlias = Any  # A protobuf message, such as a ConvolutionConfig.
Fields: TypeAlias = dict[str, Any]  # A config's fields, as `schema.writing` takes them.


@dataclass(frozen=True)
class ConfigKind:
    """One config message of the schema. Several operations can share it."""

    test_field: str | None  # The field of Tests that holds such cases.
    benchmark_field: str | None  # The field of Benchmarks that holds such configs.
    default_label: Callable[[Config], str]
    # The path and text of each valid thing that is probably not what its writer meant.
    warnings: Callable[[Config], Iterable[tuple[str, str]]] = lambda config: ()
    # What a config says of its items besides their problems, as arguments of Item.
    read_options: Callable[[Config], dict[str, Any]] = lambda config: {}
    # The fields that narrow a config to an item's direction and algorithm.
    write_selection: Callable[[Item], Fields] = lambda item: {}
    # A test config that states a key does not inherit the fields that it maps to.
    displaces: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Search(Generic[P]):
    """What `fuzz` and `shrink` need to know about an operation."""

    share: float  # Its weight, against the other operations', when `fuzz` chooses what to draw.
    draw: Callable[[Random], Item]  # May raise InvalidProblem, and is then called again.
    # Ways to take a problem apart into knobs. The first one names the traits of a finding.
    views: Callable[[P], Iterator["View"]]


@dataclass(frozen=True)
class Operation(Generic[P]):
    """Each folder of `ops` makes one of these in its `operation.py`."""

    problem_type: type[P]
    directions: tuple[str, ...]
    # Takes the problem, and by keyword each tensor's array and `workspace`.
    call_type: Callable[..., object]

    config_kind: ConfigKind
    # Whether a config of that kind asks for this operation. The last one in the registry wins.
    matches: Callable[[Config], bool]
    # One problem for each direction that a config asks for. Raises InvalidProblem.
    read: Callable[[Config], Sequence[P]]
    write: Callable[[P], Fields]  # The inverse of `read`, leaving out what the defaults give.

    # The result in float64, from each tensor's first contents. It is slow and plain, and the
    # fast reference in `passes` is tested against it.
    definition: Callable[[P, Mapping[str, Array]], Array]
    passes: Callable[[P, Criteria], list[Pass]]
    # Small problems that between them take every path through the reference. They drive the
    # tests that every operation gets, and the proof of the reference on a device.
    samples: Callable[[], Iterable[P]]

    # These two import their modules when they are called, since only some commands need them.
    families: Callable[[], Sequence["Family"]] = lambda: ()
    search: Callable[[], Search[P]] | None = None

    # The values of `Numerics` that lead to different expected values, as keyword arguments.
    reference_variants: Sequence[Mapping[str, Any]] = ({},)
    # The common mistakes that a wrong result is compared with, given the tensors on the host.
    mistakes: Callable[[P, Mapping[str, Array]], Iterable[Mistake]] = lambda problem, arrays: ()
    # What to tell the reader of a row that failed the named check.
    failure_notes: Callable[[P, str | None], list[str]] = lambda problem, check: []

    @property
    def name(self) -> str:
        return self.problem_type.operation
