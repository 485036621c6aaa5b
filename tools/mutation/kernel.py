"""Compiles `conv.c` or a mutant of it, and offers compiled kernels as a back end's algorithms."""

import ctypes
import functools
import re
import struct
import subprocess
from pathlib import Path

from nvlibs_test import Algorithm, Backend
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.conv.problem import FILTER_STRIDES

SOURCE = Path(__file__).with_name("conv.c").read_text().splitlines(keepends=True)
_FUNCTION_START = re.compile(r"(?:static \w+|void) (\w+)\(.*\{$")
# C lets these pass with a warning, but nobody would ship them.
_ERRORS = (
    "implicit-function-declaration",
    "incompatible-pointer-types",
    "int-conversion",
    "return-type",
)
_COMPILE = ("cc", "-O1", "-shared", "-fPIC", "-nostartfiles", *(f"-Werror={e}" for e in _ERRORS))


def function_bodies():
    """The function that each line's number lies in. Its first and last lines are left out."""
    bodies, name = {}, None
    for number, line in enumerate(SOURCE, 1):
        if start := _FUNCTION_START.match(line):
            name = start[1]
        elif line.startswith("}"):
            name = None
        elif name:
            bodies[number] = name
    return bodies


FUNCTIONS = list(dict.fromkeys(function_bodies().values()))


def compiled(lines, path):
    """The library's bytes, or None if the lines are not valid C."""
    command = [*_COMPILE, "-x", "c", "-", "-o", path]
    done = subprocess.run(command, input="".join(lines), text=True, capture_output=True)
    return None if done.returncode else path.read_bytes()


def traced_source():
    """The kernel with an array `reached`, in which each function marks its place in FUNCTIONS."""
    lines = [f"char reached[{len(FUNCTIONS)}];\n"]
    for line in SOURCE:
        lines.append(line)
        if start := _FUNCTION_START.match(line):
            lines.append(f"reached[{FUNCTIONS.index(start[1])}] = 1;\n")
    return lines


def takes(problem):
    if problem.operation != "conv" or problem.extensions - set(Kernels.extensions):
        return False
    return problem.x.dtype == problem.w.dtype == problem.y.dtype == problem.compute_dtype == FLOAT


@functools.lru_cache(maxsize=8)
def _description(p):
    """The bytes of a `Conv`. A missing axis has one element, so its stride is never used."""
    missing = 3 - len(p.axes)
    numbers = [p.x.shape[0], p.groups, p.w.shape[1], p.w.shape[0] // p.groups, p.flip]
    numbers += [1, 1, 1, 1, 1, 0] * missing
    for a in p.axes:
        numbers += [a.size, a.outputs, a.taps, a.stride, a.dilation, a.before]
    for tensor in (p.x, p.w, p.y):
        numbers += [*tensor.strides[:2], *[0] * missing, *tensor.strides[2:]]
    return struct.pack(f"{len(numbers)}l2f", *numbers, p.alpha, p.beta)


class Kernels(Backend):
    """Each library is an algorithm. `names` holds those that are to run."""

    alignment = FLOAT.itemsize
    extensions = (EMPTY, FILTER_STRIDES)

    def __init__(self, paths):
        self.libraries = {name: ctypes.CDLL(str(path)) for name, path in paths.items()}
        self.names = list(paths)

    def algorithms(self, problem):
        return [Algorithm(name) for name in self.names]

    def prepare(self, problem, algorithm):
        function = getattr(self.libraries[algorithm.name], problem.direction)
        description = _description(problem)

        def kernel(call):
            function(
                description, *(ctypes.c_void_p(a.ctypes.data) for a in (call.x, call.w, call.y))
            )

        return kernel
