"""The sizes and values of an ONNX model's inputs: those that a user gives, and made-up ones."""

import math
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import Array, Shape
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.tensor import shape_text
from nvlibs_test.importers.options import ReadOptions
from nvlibs_test.schema.textproto import printable

_MAX_SETTING_ELEMENTS = 8  # A floating-point input this small holds scales or a speed, not data.


@dataclass(frozen=True)
class InputSet:
    """What the user gives for one reading of a model."""

    shapes: Mapping[str, Shape]
    file: Path | None  # An .npz file with the values of some inputs.


def input_sets(options: ReadOptions) -> list[InputSet]:
    """The nth shape of each input goes with the nth file. What is given once serves every set."""
    sizes: dict[str, list[Shape]] = {}
    for name, shape in options.shapes:
        sizes.setdefault(name, []).append(tuple(shape))
    counts = {f"--shape={name}": len(shapes) for name, shapes in sizes.items()}
    counts["--inputs"] = len(options.inputs)
    repeated = {flag: count for flag, count in counts.items() if count > 1}
    if len(set(repeated.values())) > 1:
        given = " and ".join(f"{flag} {count} times" for flag, count in repeated.items())
        raise BadInput(f"{given}: give each once, or as often as the others")
    sets = []
    for number in range(max(repeated.values(), default=1)):
        file = options.inputs[number % len(options.inputs)] if options.inputs else None
        shapes = _stored_shapes(file) if file else {}
        for name, listed in sizes.items():
            shape = listed[number % len(listed)]
            if shapes.setdefault(name, shape) != shape:
                raise BadInput(
                    f"{file}: {name} is {shape_text(shapes[name])},"
                    f" but --shape gives {shape_text(shape)}"
                )
        sets.append(InputSet(shapes, file))
    return sets


def _stored_shapes(path: Path) -> dict[str, Shape]:
    """Reads only the arrays' headers. The values are read by the process that has limits."""
    shapes, npy = {}, np.lib.format
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                with archive.open(member) as file:
                    is_first = npy.read_magic(file) == (1, 0)
                    read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                    shape, _, dtype = read(file)
                if dtype.hasobject:
                    raise ValueError(f"{member} holds Python objects")
                shapes[member.removesuffix(".npy")] = shape
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        message = f"{path}: not arrays as numpy.savez(FILE, INPUT=array) writes them: {error}"
        raise BadInput(printable(message)) from None
    return shapes


def made_up(name: str, shape: Sequence[int], dtype: Any, length: int) -> Array:
    """Values that most models accept. `length` is that of the sequence that the model is given."""
    name, kind = name.lower(), np.dtype(dtype).kind
    if kind == "b":
        return np.full(shape, "mask" in name)
    if kind in "iu":
        if re.search(r"len(gth)?s?($|[^a-z])", name):
            return np.full(shape, length, dtype)
        if re.search(r"^sr$|sampl\w*rate", name):
            return np.full(shape, 16000, dtype)
        # A single integer is most often an index, such as a speaker's. Token 0 is often padding.
        return np.full(shape, 0 if math.prod(shape) == 1 and "mask" not in name else 1, dtype)
    if math.prod(shape) <= _MAX_SETTING_ELEMENTS or "mask" in name:
        return np.ones(shape, dtype)
    return np.random.default_rng(0).random(tuple(shape), np.float32).astype(dtype)
