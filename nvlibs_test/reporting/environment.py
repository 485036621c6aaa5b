"""What a run ran on."""

import contextlib
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nvlibs_test import __version__
from nvlibs_test.core.settings import Settings

# Variables that change which kernel a library runs, or what it finds in fresh memory.
STEERING_VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "CUDA_VISIBLE_DEVICES",
    "MALLOC_PERTURB_",
    "NVIDIA_TF32_OVERRIDE",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "ONEDNN_MAX_CPU_ISA",
)
_ISA_LIMITS = ("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA")
# The levels at which x86 libraries switch kernels, highest first, and the flag that marks each.
_ISA_LEVELS = {
    "avx512_amx": "amx_tile",
    "avx512_bf16": "avx512_bf16",
    "avx512_vnni": "avx512_vnni",
    "avx512": "avx512bw",
    "avx2_vnni": "avx_vnni",
    "avx2": "avx2",
}


def environment(settings: Settings, backend_facts: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "backend": settings.backend,
        "options": settings.options,
        **backend_facts,
        "tolerance": settings.tolerance,
        "seed": settings.seed,
        "nvlibs_test": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": platform.platform(),
        "isa": instruction_set(),
        "variables": {name: os.environ[name] for name in STEERING_VARIABLES if name in os.environ},
    }


def instruction_set(cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    flags: set[str] = set()
    with contextlib.suppress(OSError):
        flags = set(cpuinfo.read_text().split())
    return next((name for name, flag in _ISA_LEVELS.items() if flag in flags), platform.machine())


def hardware(facts: Mapping[str, Any]) -> str:
    """What decides which kernels run: the GPU, or the instruction set and any limit put on it."""
    if "device" in facts and ("compute_capability" in facts or "cudnn" in facts):
        return str(facts["device"])
    variables, isa = facts.get("variables") or {}, str(facts.get("isa", ""))
    limits = sorted({str(variables.get(name, "")).lower() for name in _ISA_LIMITS} - {""})
    return f"{'+'.join(limits)} on {isa}" if limits else isa


def describe_backend(facts: Mapping[str, Any]) -> str:
    version = f" {facts['version']}" if "version" in facts else ""
    device = f" on {facts['device']}" if "device" in facts else ""
    return (
        f"back end {facts['backend']}{version}{device},"
        f" {facts['tolerance']} tolerance, seed {facts['seed']}"
    )
