"""What the command line says about how to read a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ReadOptions:
    driver: str = ""  # For a benchdnn file that names none.
    # The rest are for ONNX models.
    shapes: Sequence[tuple[str, tuple[int, ...]]] = ()  # An input may be named several times.
    inputs: Sequence[Path] = ()  # .npz files, each with the inputs of one run.
    run: bool = True  # Whether a model may be run to find the shapes that inference cannot.
    run_seconds: int = 300
    run_gibibytes: int = 8
