"""What an exception means for a row, and who is to blame for it."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

from nvlibs_test.core.backend import DeviceLost, KernelError, Unavailable, Unsupported, WrongShape
from nvlibs_test.core.row import CheckFailed, Outcome


class OutsideDeclaration(Unsupported):
    """The back end has declared that it takes no such problem, so the item counts for nothing."""


class InternalError(Exception):
    """The suite's own data, reference or comparison raised an exception, which is the cause."""


@contextlib.contextmanager
def own_code() -> Iterator[None]:
    """Keeps the kernel from being blamed for an exception in the block."""
    try:
        yield
    except (CheckFailed, DeviceLost, Unsupported):
        raise
    except MemoryError as error:
        raise Unsupported(f"out of memory: {error}") from error
    except Exception as error:
        raise InternalError from error


def explain_error(error: Exception) -> tuple[Outcome, dict[str, Any]]:
    """The outcome that an exception stands for, and the fields of its row."""
    reason = str(error)
    if isinstance(error, CheckFailed):
        return "failed", {"reason": reason, **error.fields}
    if isinstance(error, OutsideDeclaration):
        return "unsupported", {"reason": f"outside the declaration: {reason}", "outside": True}
    if isinstance(error, Unsupported):
        return "unsupported", {"reason": reason or "the kernel gave no reason"}
    if isinstance(error, DeviceLost):
        return "crashed", {"reason": reason, "check": "crash"}
    if isinstance(error, WrongShape):
        return "failed", {"reason": reason, "check": "shape"}
    if isinstance(error, InternalError) and (cause := error.__cause__):
        return "failed", {
            "reason": f"a fault in nvlibs-test, not in the kernel: {type(cause).__name__}: {cause}",
            "check": "internal",
            "details": "".join(traceback.format_tb(cause.__traceback__)).rstrip(),
        }
    # NumPy and CuPy each have a private kind of MemoryError.
    name = "MemoryError" if isinstance(error, MemoryError) else type(error).__name__
    fields = {"reason": reason, "check": "error", "error_type": name}
    if not isinstance(error, KernelError | Unavailable):
        frames = traceback.extract_tb(error.__traceback__)
        foreign = [frame for frame in frames if "/nvlibs_test/checks/" not in frame.filename]
        fields["reason"] = f"{name}: {reason}"
        fields["details"] = "".join(traceback.format_list(foreign or frames)).rstrip()
    return "failed", fields
