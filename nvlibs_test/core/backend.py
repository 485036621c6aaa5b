"""What a back end implements. docs/own-backend.md is the guide."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from nvlibs_test.core.arrays import ALIGNMENT, Array, Shape
from nvlibs_test.core.element_types import BFLOAT16, HALF, DType
from nvlibs_test.core.tensor import shape_text

if TYPE_CHECKING:
    from nvlibs_test.ops.accepts import Accepts

Precision: TypeAlias = Literal["float32", "float22", "tf32", "float16", "bfloat16"]
NARROW: dict[DType, Precision] = {HALF: "float16", BFLOAT16: "bfloat16"}
Transform: TypeAlias = Literal["fft", "winograd_4x4", "winograd_6x6", "winograd_13x13"]
Requantization: TypeAlias = Literal[
    "once", "once_float32", "once_float64", "two_step_float32", "two_step_float64"
]
Kernel: TypeAlias = Callable[[Any], object]  # Takes the operation's call, such as a ConvCall.

_MAX_READ_PAST_END = 4096  # The smallest guard.


class Unsupported(Exception):
    """The kernel declines this problem. The row is `unsupported`, neither passed nor failed."""


class Unavailable(Exception):
    """The back end cannot start. The message says what to install or change."""


class KernelError(Exception):
    """The library reported an error. The row fails with this message and no traceback."""


class DeviceLost(Exception):
    """An error that only a new process recovers from. The row is `crashed`."""


@dataclass(frozen=True)
class Numerics:
    """How an algorithm departs from a direct sum in the case's compute type.

    Each declaration widens the bound that the algorithm is held to: see docs/numerics.md.
    """

    inputs: Precision | None = None  # Operands, or their transforms, are rounded to this.
    partial_sums: Precision | None = None  # Partial sums are stored in this.
    truncates: bool = False  # The accumulator rounds towards zero, as tensor cores do.
    transform: Transform | None = None  # Winograd goes by the size of its input tile.
    deterministic: bool = False  # Two runs give the same bits.
    # How a quantized sum becomes an output: see docs/quantized.md. None allows one step of error.
    requantization: Requantization | None = None
    truncates_result: bool = False  # The final store rounds towards zero.
    # Where it departs from IEEE arithmetic on special values: see docs/special-values.md.
    spreads_nan: bool = False  # NaN or infinity may reach elements whose sums hold none.
    activation_drops_nan: bool = False  # A clamp turns NaN into one of its limits.
    saturates: bool = False  # It stores the largest finite number in place of infinity.
    flushes_subnormals: bool = False  # Subnormal operands, sums or results may become zero.
    rounds_before_alpha: bool = False  # The sum passes through the result's type, and is scaled.

    def __post_init__(self) -> None:
        for name, kind in (
            ("inputs", Precision),
            ("partial_sums", Precision),
            ("transform", Transform),
            ("requantization", Requantization),
        ):
            if getattr(self, name) not in (None, *get_args(kind)):
                raise ValueError(f"Numerics.{name} must be None or one of {get_args(kind)}")

    def declared(self) -> dict[str, Any]:
        """The fields that are set."""
        return {name: value for name, value in vars(self).items() if value}


@dataclass(frozen=True)
class Algorithm:
    """One way in which a back end can, or cannot, compute one problem."""

    name: str
    numerics: Numerics = Numerics()
    workspace_bytes: int = 0
    refusal: str | None = None  # Why it cannot run this problem.
    contradiction: str | None = None  # How the library's own answers about it disagree; a failure.
    emulated: tuple[str, ...] = ()  # What the adapter does in the library's place.
    guarded: bool = True  # False if the library copies operands or allocates its own result.
    notes: tuple[str, ...] = ()  # The library's own words for it, for the row and `algos`.
    # Where the library hides which kernel runs: what else it may be than `numerics`, in order.
    wider: tuple[Numerics, ...] = ()

    def __post_init__(self) -> None:
        # These go into the report, and a size is often a NumPy integer.
        sequences = dict.fromkeys(("emulated", "notes", "wider"), tuple)
        for name, kind in {"workspace_bytes": int, "guarded": bool, **sequences}.items():
            object.__setattr__(self, name, kind(getattr(self, name)))
        if not all(isinstance(numerics, Numerics) for numerics in (self.numerics, *self.wider)):
            raise TypeError("Algorithm.numerics, and each of Algorithm.wider, must be a Numerics")


class Backend:
    """A library of kernels. Override `run`, or `prepare` if there is work to do beforehand.

    The keyword parameters of `__init__` are the back end's options. A value is converted to the
    type of its parameter's default. A parameter named `cuda_device` receives that flag.
    """

    #: "numpy" or "cupy" (or the module itself): where the arrays of a call live.
    array_module: str | ModuleType = "numpy"
    #: The names of the operations that it is offered, which docs/operations.md lists. All others
    #: are reported as unsupported.
    operations: Collection[str] = ("conv",)
    #: The optional features that it knows, which docs/own-backend.md lists. A problem with any
    #: other is reported as unsupported.
    extensions: Collection[str] = ()
    #: The bytes that it needs each tensor's address to be a multiple of: a power of two up to 256.
    #: A case whose offsets give less is reported as unsupported.
    alignment: int = ALIGNMENT
    #: The bytes past an operand's end that it documents reading and discarding. XNNPACK's are 16.
    reads_past_end: int = 0
    #: False if it copies each array's whole allocation, guards included, to a device and back.
    #: No page of that is then made inaccessible.
    page_guards: bool = True
    #: The convolutions that it takes. It is offered no others, and `fitted` is drawn for it.
    accepts: "Accepts | None" = None

    def outside(self, problem: Any) -> str | None:
        """What puts `problem` outside `accepts`. Such an item does not count as unchecked."""
        if self.accepts is None:
            return None
        reason = self.accepts.why_not(problem, self.operations, self.extensions)
        return reason or misaligned(problem, self.alignment)

    def environment(self) -> dict[str, Any]:
        """Facts for the report. `version` and `device` also appear in the run's header."""
        return {}

    def algorithms(self, problem: Any) -> Sequence[Algorithm]:
        """The algorithms for `problem`, the default first. May raise Unsupported."""
        return [Algorithm("default")]

    def unlisted(self, problem: Any, name: str) -> Algorithm | None:
        """The algorithm that `--nv_algo` names and `algorithms` did not list, if there is one.

        This is for a back end with too many to list. `name` may be anything, a glob too.
        """
        return None

    def nearest(self, cudnn_name: str, usable: Sequence[Algorithm]) -> Algorithm:
        """What to run when a case names a cuDNN algorithm that this back end does not list."""
        return usable[0]

    def prepare(self, problem: Any, algorithm: Algorithm) -> Kernel:
        """Plans or compiles, outside the timeout, and returns the function to call.

        It runs once per pass, because the exact pass has its own alpha and beta.
        """
        return lambda call: self.run(call, algorithm)

    def run(self, call: Any, algorithm: Algorithm) -> None:
        """Writes the result of `call` in place, or raises Unsupported."""
        raise NotImplementedError(f"{type(self).__name__} overrides neither run nor prepare")


def misaligned(problem: Any, alignment: int) -> str | None:
    """Says which tensor starts at an address that is not a multiple of `alignment` bytes."""
    for name, tensor in problem.tensors.items():
        if tensor.alignment < alignment:
            return f"{name} is aligned to {tensor.alignment} bytes, and it needs {alignment}"
    return None


def check_memory_needs(alignment: object, reads_past_end: object) -> None:
    """Raises ValueError unless a back end may declare these."""
    if type(reads_past_end) is not int or not 0 <= reads_past_end <= _MAX_READ_PAST_END:
        raise ValueError(
            f"reads_past_end is {reads_past_end!r}; state from 0 to {_MAX_READ_PAST_END} bytes"
        )
    if type(alignment) is not int or alignment < 1 or ALIGNMENT % alignment:
        raise ValueError(f"alignment is {alignment!r}; state a power of two from 1 to {ALIGNMENT}")


class WrongShape(KernelError):
    """The library made a result of another shape than the problem's."""


def check_shape(values: Array, shape: Shape) -> None:
    """Raises WrongShape, which fails the row."""
    if tuple(values.shape) != tuple(shape):
        raise WrongShape(
            f"the result has shape {shape_text(values.shape)}, but should have {shape_text(shape)}"
        )
