"""The back end for a function of one ConvCall."""

import inspect
from typing import Any

from nvlibs_test.core.arrays import Array, bits
from nvlibs_test.core.backend import Algorithm, Backend, Kernel, KernelError, Unavailable
from nvlibs_test.core.element_types import ELEMENT_TYPES


class FunctionBackend(Backend):
    """One direct algorithm that keeps the case's precision."""

    def __init__(self, function: Kernel) -> None:
        _require_one_argument(function)
        self._function = function

    def run(self, call: Any, algorithm: Algorithm) -> None:
        returned = self._function(call)
        if hasattr(returned, "shape") and is_unwritten(call.result):
            raise KernelError(
                "the function returned an array and left call.result unwritten. Write"
                " `call.result[...] = values`, or use @nvlibs_test.kernel, where it may be returned"
            )


def is_unwritten(result: Array) -> bool:
    return bool((bits(result) == ELEMENT_TYPES[result.dtype].poison).all())


def _require_one_argument(function: Kernel) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise Unavailable(
            "a plain function gets one argument, a ConvCall. For a function of x and w, put"
            " @nvlibs_test.kernel(...) above it"
        ) from None
    except ValueError:  # A compiled function may have no signature.
        pass
