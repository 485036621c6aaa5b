"""What a cuDNN 9 status means for a row."""

import contextlib
from collections.abc import Iterator

from nvlibs_test.core.backend import DeviceLost, KernelError, Unsupported

# Categories. The last three digits of a status only give detail.
BAD_PARAM = 2000
NOT_SUPPORTED = 3000
EXECUTION_FAILED = 5000


class CudnnError(KernelError):
    """A status that is neither a refusal nor a failed launch."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def category(status: int) -> int:
    return status // 1000 * 1000


def error_for(status: int, message: str) -> Exception:
    if category(status) == NOT_SUPPORTED:
        return Unsupported(message)
    if category(status) == EXECUTION_FAILED:  # Also how an earlier kernel's fault shows.
        return DeviceLost(message)
    return CudnnError(message, status)


@contextlib.contextmanager
def bad_param_refuses(excuse: str | None) -> Iterator[None]:
    """Takes BAD_PARAM as a refusal, if there is an `excuse`: what cuDNN never promised to run.

    With none it stays an error, since either the library or our call is wrong.
    """
    try:
        yield
    except CudnnError as error:
        if excuse and category(error.status) == BAD_PARAM:
            raise Unsupported(f"{excuse}: {error}") from error
        raise
