"""What a built-in back end is made of: one adapter for each operation of its library."""

import abc
import dataclasses
import importlib
from collections.abc import Collection, Sequence
from typing import Any, Generic, TypeVar

from nvlibs_test.backends.lowering.dialect import AS_STATED, Dialect
from nvlibs_test.backends.lowering.lower import Lowered, lower
from nvlibs_test.backends.refusals import NO_SLIDING_WINDOW, require_known
from nvlibs_test.core.backend import Algorithm, Backend, Kernel, Unsupported
from nvlibs_test.core.problem import Problem
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import FILTER_STRIDES
from nvlibs_test.ops.pool.problem import PoolProblem

P = TypeVar("P", bound=Problem)

# Every adapter knows these. Its dialect says which tensors must be packed, and for the others it
# passes the strides on or refuses them.
_LAYOUT_EXTENSIONS = (FILTER_STRIDES,)


class Adapter(abc.ABC, Generic[P]):
    """One operation of one library. Any method may raise Unsupported.

    The two dialect methods get the case's problem. The others get it restated in that dialect.
    If that makes it another operation, as an adaptive pooling may become a sliding one, it goes
    to that operation's adapter.
    """

    problem_type: type[P]
    #: Those that the adapter was written for. Any other is refused before it gets here.
    directions: Collection[str] = ("fwd",)
    #: Those of `Problem.extensions` that it was written for. Any other is refused too.
    extensions: Collection[str] = ()

    def dialect(self, problem: P) -> Dialect:
        """What the library's call can state."""
        return AS_STATED

    def algorithm_dialect(self, problem: P, algorithm: Algorithm) -> Dialect:
        """Override this if some algorithm goes through a call that takes other things."""
        return self.dialect(problem)

    @abc.abstractmethod
    def algorithms(self, problem: P) -> Sequence[Algorithm]:
        """The default first. What `lower` emulates is added to each one's `emulated`."""

    def unlisted(self, problem: P, name: str) -> Algorithm | None:
        """As `Backend.unlisted`."""
        return None

    @abc.abstractmethod
    def prepare(self, problem: P, algorithm: Algorithm) -> Kernel:
        """The kernel returns the library's result, or None if it has written the call's own."""


class AdaptiveAsSliding(Adapter[AdaptivePoolProblem]):
    """For a library with no adaptive pooling. What one window can do goes to `pool`."""

    problem_type = AdaptivePoolProblem

    def __init__(self, pool: Adapter[PoolProblem], refusal: str = NO_SLIDING_WINDOW) -> None:
        self._pool, self._refusal = pool, refusal
        self.directions, self.extensions = pool.directions, pool.extensions

    def dialect(self, problem: AdaptivePoolProblem) -> Dialect:
        if problem.sliding is None:
            return AS_STATED
        return dataclasses.replace(self._pool.dialect(problem.sliding), adaptive=False)

    def algorithms(self, problem: AdaptivePoolProblem) -> Sequence[Algorithm]:
        raise Unsupported(self._refusal)

    def prepare(self, problem: AdaptivePoolProblem, algorithm: Algorithm) -> Kernel:
        raise Unsupported(self._refusal)


class AdapterBackend(Backend):
    """A subclass sets `adapters`, in its body or in `__init__`."""

    adapters: Sequence[Adapter[Any]]

    @property
    def operations(self) -> Collection[str]:  # type: ignore[override]
        return tuple(adapter.problem_type.operation for adapter in self.adapters)

    @property
    def extensions(self) -> Collection[str]:  # type: ignore[override]
        listed = {name for adapter in self.adapters for name in adapter.extensions}
        return listed.union(_LAYOUT_EXTENSIONS)

    def algorithms(self, problem: Problem) -> Sequence[Algorithm]:
        adapter = self._adapter(problem)
        dialect = adapter.dialect(problem)
        usual = lower(problem, dialect)
        labelled = []
        for algorithm in self._adapter(usual.problem).algorithms(usual.problem):
            own = adapter.algorithm_dialect(problem, algorithm)
            lowered = usual if own == dialect else lower(problem, own)
            labelled.append(lowered.label(algorithm, self.copied_operands(problem, algorithm)))
        return labelled

    def unlisted(self, problem: Problem, name: str) -> Algorithm | None:
        lowered = lower(problem, self._adapter(problem).dialect(problem))
        algorithm = self._adapter(lowered.problem).unlisted(lowered.problem, name)
        if algorithm is None:
            return None
        return lowered.label(algorithm, self.copied_operands(problem, algorithm))

    def copied_operands(self, problem: Problem, algorithm: Algorithm) -> Collection[str]:
        """Those that go into the library's own memory, so that no kernel meets their offsets."""
        return ()

    def prepare(self, problem: Problem, algorithm: Algorithm) -> Kernel:
        lowered = self.lowered(problem, algorithm)
        kernel = self.library_kernel(lowered.problem, algorithm)
        xp = self.array_module
        return lowered.wrap(kernel, importlib.import_module(xp) if isinstance(xp, str) else xp)

    def lowered(self, problem: Problem, algorithm: Algorithm) -> Lowered:
        return lower(problem, self._adapter(problem).algorithm_dialect(problem, algorithm))

    def library_kernel(self, restated: Problem, algorithm: Algorithm) -> Kernel:
        """The adapter's own kernel for a lowered problem, with nothing emulated around it."""
        return self._adapter(restated).prepare(restated, algorithm)

    def _adapter(self, problem: Problem) -> Adapter[Any]:
        for adapter in self.adapters:
            if adapter.problem_type.operation == problem.operation:
                require_known(problem.direction, adapter.directions)
                if unknown := problem.extensions.difference(adapter.extensions, _LAYOUT_EXTENSIONS):
                    raise Unsupported(f"the back end's {problem.operation} has no {min(unknown)}")
                return adapter
        raise Unsupported(f"the back end has no {problem.operation} operation")
