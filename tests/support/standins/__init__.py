"""A stand-in for libcudnn that computes on host memory. No result of it is a GPU's."""

import importlib.util
import os
import subprocess
from pathlib import Path

from tests.support import host_cupy

_HERE = Path(__file__).parent


def cudnn_headers():
    return Path(importlib.util.find_spec("nvidia.cudnn").submodule_search_locations[0], "include")


def compile_c(sources, output, *flags):
    """Compiles against the cuDNN wheel's own headers."""
    includes = [f"-I{folder}" for folder in (_HERE / "cudnn/include", cudnn_headers())]
    command = ["cc", "-O2", "-Wall", "-Werror", *flags, *includes, *sources, "-lm"]
    command += ["-o", output]
    subprocess.run(command, check=True)
    return output


def evaluate_c(expressions, folder):
    """The value of each integer expression, given cudnn.h."""
    lines = "".join(f'printf("%ld\\n", (long)({text}));\n' for text in expressions)
    source = folder / "values.c"
    source.write_text(f"#include <cudnn.h>\n#include <stdio.h>\nint main(void) {{\n{lines}}}\n")
    printed = subprocess.check_output([compile_c([source], folder / "values")])
    return dict(zip(expressions, map(int, printed.split()), strict=True))


def build_cudnn(folder):
    sources = sorted(_HERE.glob("cudnn/*.c"))
    # -Bsymbolic, so that it calls itself even with the real library in the process.
    return compile_c(sources, folder / "libcudnn_standin.so", "-shared", "-fPIC", "-Wl,-Bsymbolic")


def environment(**variables):
    """For a process in which `import cupy` is to give the host CuPy."""
    path = f"{host_cupy.SITE}{os.pathsep}{_HERE.parents[2]}"
    return {**os.environ, "PYTHONPATH": path, **variables}
