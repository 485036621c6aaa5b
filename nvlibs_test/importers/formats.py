"""Tells a file's format, and hands the file to that format's reader."""

import itertools
import re
from pathlib import Path

from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers import benchdnn, cudnn_log, miopen, paddle_ops
from nvlibs_test.importers.findings import Findings
from nvlibs_test.importers.lines import numbered_lines
from nvlibs_test.importers.options import ReadOptions

_FORMATS = ("onnx", "paddle", "cudnn", "benchdnn", "miopen")
_MODELS = ("onnx", "paddle")
_SUFFIXES = {".onnx": "onnx", ".pdmodel": "paddle"}
_SIGNS = {
    "paddle": r'"magic"\s*:\s*"pir"|"(?i:filter)"\s*:\s*\[',
    "cudnn": r"I! CuDNN \(v\d",
    "benchdnn": r"(?<!\S)(--batch=[^\d\s]|--(conv|deconv|pool)(?!\S)"
    r"|(?=\S*?ic\d)(?=\S*?k[dhw]\d)(g|mb|[io]c|[iokspd][dhw])\d)",
    "miopen": r"MIOpenDriver\b"
    r"|[$%][{(]?\w+(\[.\])?[})%]?\"?[ \t]+[\"']?(conv|pool)\w*[\"']?[ \t]+-",
}
_LINES_AT_ONCE = 10_000


def read(path: Path, found: Findings, kind: str | None, options: ReadOptions) -> None:
    """Adds a file's layers to `found`. Raises BadInput."""
    kind = kind or detect(path)
    if kind != "onnx" and (options.shapes or options.inputs):
        raise BadInput(f"--shape and --inputs are for ONNX models, but {path} is read as {kind}")
    refusals = found.refusals
    if kind == "onnx":
        _read_onnx(path, found, options)
    elif kind == "paddle":
        found.other_files.append(path.with_suffix(".pdiparams"))
        paddle_ops.read(path, found)
    elif kind == "benchdnn":
        benchdnn.read(path, found, options.driver)
    elif kind == "cudnn":
        cudnn_log.read(path, found)
    else:
        miopen.read(path, found)
    if kind in _MODELS and found.refusals > refusals:
        found.incomplete_models.append(path)


def _read_onnx(path: Path, found: Findings, options: ReadOptions) -> None:
    try:
        from nvlibs_test.importers import onnx_reader
    except ImportError as error:
        raise BadInput(
            f"{path}: reading ONNX needs the onnx extra ({error}); pip install 'nvlibs-test[onnx]'"
        ) from None
    onnx_reader.read(path, found, options)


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
        f" ({', '.join(_FORMATS)})"
    )
