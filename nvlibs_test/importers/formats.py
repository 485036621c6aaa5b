"""Tells a file's format, and hands the file to that format's reader."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers import benchdnn, cudnn_log, miopen, paddle_ops
from nvlibs_test.importers.findings import Findings
from nvlibs_test.importers.lines import numbered_lines

_READERS = {
    "paddle": paddle_ops.read,
    "cudnn": cudnn_log.read,
    "benchdnn": benchdnn.read,
    "miopen": miopen.read,
}
_SUFFIXES = {".onnx": "onnx", ".pdmodel": "paddle"}
_SIGNS = {
    "paddle": r'"magic"\s*:\s*"pir"|"(?i:filter)"\s*:\s*\[',
    "cudnn": r"I! CuDNN \(v\d",
    "benchdnn": r"(?<!\S)(--batch=[^\d\s]|--(conv|deconv|pool)(?!\S)"
    r"|(?=\S*?ic\d)(?=\S*?k[dhw]\d)(g|mb|[io]c|[iokspd][dhw])\d)",
    "miopen": r"MIOpenDriver(\.exe)?[ \t]+\w",
}
_LINES_AT_ONCE = 10_000


def read(
    path: Path, found: Findings, kind: str | None = None, shapes: Mapping[str, Shape] | None = None
) -> None:
    """Adds a file's layers to `found`. `shapes` are for an ONNX model's inputs. Raises BadInput."""
    kind = kind or detect(path)
    if kind == "paddle":
        found.other_files.append(path.with_suffix(".pdiparams"))
    if kind != "onnx":
        if shapes:
            raise BadInput(f"--shape is for ONNX models, but {path} is read as {kind}")
        _READERS[kind](path, found)
        return
    try:
        from nvlibs_test.importers import onnx_nodes
    except ImportError as error:
        raise BadInput(
            f"{path}: reading ONNX needs the onnx extra ({error}); pip install 'nvlibs-test[onnx]'"
        ) from None
    onnx_nodes.read(path, found, shapes or {})


def detect(path: Path) -> str:
    if kind := _SUFFIXES.get(path.suffix.lower()):
        return kind
    if path.is_fifo():
        raise BadInput(f"{path}: a pipe can be read only once, so give --format")
    lines = numbered_lines(path)
    while block := [line for _, line in itertools.islice(lines, _LINES_AT_ONCE)]:
        text = "".join(line for line in block if not line.lstrip().startswith("#"))
        kinds = [kind for kind, sign in _SIGNS.items() if re.search(sign, text)]
        if len(kinds) > 1:
            raise BadInput(f"{path}: it could be {' or '.join(kinds)}; give --format")
        if kinds:
            return kinds[0]
    raise BadInput(
        f"{path}: no sign of a known format; save text as UTF-8, or give --format"
        f" (onnx, {', '.join(_READERS)})"
    )
