"""benchdnn's --match, which applies a POSIX basic regular expression to a problem's reprint."""

import ctypes
import math
import re
import weakref

from nvlibs_test.importers.benchdnn_descriptor import Descriptor, Malformed
from nvlibs_test.importers.benchdnn_problem import OPTIONS, Options, batch_size

_MAX_PATTERN = 10_000  # Characters, once counted repeats are written out.
_REGEX_BYTES = 1024  # More than any C library's regex_t.
_DEFAULTS = {
    **dict.fromkeys(("stag", "wtag", "dtag"), "any"),
    **{"tag": "abx", "bia-dt": "undef", "strides": "::"},
}


class Pattern:
    """Uses the C library, as benchdnn does: to Python, + ? | ( and { would mean something else."""

    def __init__(self, text: str) -> None:
        counts = re.findall(r"([0-9]{1,9}),?\\\}", text)
        size = len(text) * math.prod(max(1, int(count)) for count in counts[:_MAX_PATTERN])
        if size > _MAX_PATTERN or re.search(r"\\[1-9]", text):
            raise Malformed(f"it has a back-reference, or expands past {_MAX_PATTERN:,} characters")
        self._libc = ctypes.CDLL(None)
        self._regex = (ctypes.c_int64 * (_REGEX_BYTES // 8))()
        if self._libc.regcomp(self._regex, text.encode(), 0):
            raise Malformed("not a POSIX basic regular expression")
        weakref.finalize(self, self._libc.regfree, self._regex)

    def is_in(self, text: str) -> bool:
        return self._libc.regexec(self._regex, text.encode(), ctypes.c_size_t(0), None, 0) == 0


def reprint(driver: str, descriptor: Descriptor, options: Options) -> str:
    """The line that benchdnn prints for a problem. Attributes stay as they were written."""
    is_pool = driver == "pool"
    defaults = _DEFAULTS | {"dir": "FWD_D" if is_pool else "FWD_B"}
    defaults["alg"] = "max" if is_pool else "direct"
    words = [f"--{driver}"]
    for name in OPTIONS:
        value = options.get(name, "")
        if name in ("dir", "alg"):
            value = value.upper() if name == "dir" else value.lower()
        elif name == "dt" and set(value.split(":")) == {"f32"}:
            value = ""
        elif name == "dt" and value and ":" not in value:
            value = ":".join([value] * (2 if is_pool else 3))
        if name != "mb" and value not in ("", defaults.get(name)):
            words.append(f"--{name}={value}")
    return " ".join([*words, descriptor.reprint(driver, batch_size(descriptor, options))])
