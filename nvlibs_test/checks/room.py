"""Whether a problem fits in memory, and whether a kernel is to blame for running out."""

from nvlibs_test.checks.memory import HOST, Memory
from nvlibs_test.core.backend import Unsupported
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.problem import Problem

# A tensor is held for the kernel and for the judge, and libraries commonly make one more copy.
_COPIES = 3
_KERNELS_COPIES = 8
_OVERHEAD_BYTES = 400 << 20
_ALWAYS_FITS_BYTES = 8 << 20


def require_room(problem: Problem, kernel_memory: Memory) -> None:
    """Raises Unsupported, before any allocation, if the tensors will not fit."""
    tensors = problem.tensors
    total = sum(tensor.nbytes for tensor in tensors.values())
    if total <= _ALWAYS_FITS_BYTES:
        return
    needed = _COPIES * total + _OVERHEAD_BYTES
    for memory in dict.fromkeys((kernel_memory, HOST)):
        if needed > (free := memory.free_bytes()):
            sizes = ", ".join(f"{name} {_mib(t.nbytes)}" for name, t in tensors.items())
            raise Unsupported(
                f"too big for the {memory.name} memory: checking needs {_mib(needed)}"
                f" ({sizes}) and {_mib(free)} is free"
            )


def excuse_lack_of_memory(
    error: Exception, problem: Problem, free_bytes: int, workspace_bytes: int = 0
) -> Exception:
    """Turns a MemoryError into a refusal if a correct kernel could need more than was free.

    The estimate is for a kernel that unfolds every window in double and copies its tensors several
    times.
    """
    if not isinstance(error, MemoryError):
        return error
    copies = _KERNELS_COPIES * sum(tensor.size for tensor in problem.tensors.values())
    needed = DOUBLE.itemsize * (problem.unfolded_elements + copies)
    if needed + workspace_bytes + _OVERHEAD_BYTES > free_bytes:
        return Unsupported(f"out of memory: {error}")
    return error


def _mib(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB"
