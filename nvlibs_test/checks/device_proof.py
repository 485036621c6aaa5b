"""Our code on a device has to agree with that on the host before it judges anything."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nvlibs_test.checks.arena import ArenaKernels
from nvlibs_test.checks.buffers import Workspace
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.memory import HOST, Memory
from nvlibs_test.core.arrays import Array, bits, to_host
from nvlibs_test.core.backend import Algorithm, Numerics, Unavailable
from nvlibs_test.core.element_types import DType
from nvlibs_test.core.item import Item
from nvlibs_test.numerics.data import Distribution
from nvlibs_test.numerics.large_data import fill_by_index, is_elementwise, is_large
from nvlibs_test.numerics.passes import Criteria, Pass
from nvlibs_test.ops.operation import Operation

_AGREEMENT = 1e-12  # The samples have sums of under 100 products below 1, in float64.
_SAMPLE_BYTES = 40_001  # Several blocks of threads, and part of one more.
_SAMPLE_SHAPE = (3, 37, 41, 3, 2)
_ADVICE = "--nv_reference=cpu keeps the reference on the host"


def prove_reference(operation: Operation[Any], device: Memory) -> None:
    """Raises Unavailable unless the two agree on every pass of each of the operation's samples."""
    for problem in operation.samples():
        for variant in operation.reference_variants:
            criteria = Criteria.of(Item(problem), Algorithm("", Numerics(**variant)))
            for one in operation.passes(problem, criteria):
                name = f"{operation.name} {problem.direction}"
                _require_agreement(name, functools.partial(_expected, one), device)


def proven_arena_kernels(device: Memory) -> ArenaKernels:
    """Raises Unavailable unless they restore what the host does, and see each planted change."""
    with _on_device("the check of memory"):
        kernels = ArenaKernels(device)
        is_sound = all(_kernels_are_sound(kernels, nbytes) for nbytes in (0, _SAMPLE_BYTES))
    if not is_sound:
        raise Unavailable(f"the check of memory on the device differs from the host's; {_ADVICE}")
    return kernels


def prove_data(one: Pass, device: Memory) -> None:
    """Raises Unavailable unless the device would draw the host's bits for this pass."""
    if not is_large(one.problem):
        return
    data = dict(one.data)  # It may also name tensors that this problem lacks.
    for name, tensor in one.problem.tensors.items():
        if name in data and is_elementwise(data[name]):
            _prove_draws(data[name], len(tensor.shape), tensor.dtype, device)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _prove_draws(distribution: Distribution, rank: int, dtype: DType, device: Memory) -> None:
    def drawn(memory: Memory) -> Array:
        # CuPy can view an FP8 type, but not allocate it.
        array = memory.xp.empty(_SAMPLE_SHAPE[:rank], f"u{dtype.itemsize}").view(dtype)
        fill_by_index(array, distribution, "proof")
        return to_host(bits(array))

    with _on_device("drawing data"):
        found = drawn(device)
    if not np.array_equal(found, drawn(HOST)):
        raise Unavailable(f"the device draws other {dtype} data than the host; {_ADVICE}")


def _kernels_are_sound(kernels: ArenaKernels, workspace_bytes: int) -> bool:
    memory = kernels.memory
    image = np.random.default_rng(0).integers(1, 255, _SAMPLE_BYTES, np.uint8)
    first, live = memory.xp.asarray(image), memory.xp.asarray(np.zeros_like(image))
    workspace, on_host = Workspace(workspace_bytes, memory), Workspace(workspace_bytes, HOST)
    memory.write(workspace.whole, np.zeros_like(on_host.whole))
    on_host.fill()

    def sees_a_change() -> bool:
        changed = memory.xp.asarray(np.zeros(1, np.uint8))
        kernels.inspect(live, first, workspace, changed)
        return bool(to_host(changed)[0])

    # An array, what it must hold, an index into it, and whether a change there is a fault.
    plants = [(live, image, index, True) for index in (0, image.size // 2, image.size - 1)]
    if guard := workspace.guard:
        size = on_host.whole.size
        for index in (0, guard - 1, guard, size - guard - 1, size - guard, size - 1):
            plants.append(
                (workspace.whole, on_host.whole, index, not guard <= index < size - guard)
            )
    for array, wanted, index, is_fault in plants:
        kernels.restore(live, first, workspace)
        if sees_a_change() or not np.array_equal(to_host(array), wanted):
            return False
        memory.write(array[index : index + 1], wanted[index : index + 1] ^ 1)
        if sees_a_change() != is_fault:
            return False
    return True


@contextlib.contextmanager
def _on_device(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Unavailable(
            f"{what} fails on the device ({type(error).__name__}: {error}); {_ADVICE}"
        ) from error


def _require_agreement(name: str, compute: Callable[[Memory], Array], device: Memory) -> None:
    with _on_device("the reference"):
        found = compute(device)
    wanted = compute(HOST)
    wrong = ~np.isclose(found, wanted, rtol=0, atol=_AGREEMENT, equal_nan=True)
    if wrong.any():
        difference = np.abs(found[wrong] - wanted[wrong]).max()
        raise Unavailable(
            f"the {name} reference on the device is {difference:g} away from the host's; {_ADVICE}"
        )


def _expected(one: Pass, memory: Memory) -> Array:
    """What the pass expects of a kernel that returns zeros."""
    arrays = CallBuffers(one, 0, memory, memory, reused=False).expected.arrays
    result = np.full(one.problem.result.shape, np.nan)
    for box, values, _, nearest in one.expected(one.problem, arrays):
        result[box] = to_host(nearest(memory.xp.zeros_like(values)) if nearest else values)
    return result
