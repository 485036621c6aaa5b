"""The flags that the plugin and the command share. Imports nothing heavy."""

import argparse
import math
import shlex
from collections.abc import Callable
from typing import Any

from nvlibs_test.core.settings import Settings

_DEFAULTS = Settings()


def number(kind: Callable[[str], Any], low: float, high: float = math.inf) -> Callable[[str], Any]:
    """An argparse type for a finite number within bounds."""

    def parse(text: str) -> Any:
        value = kind(text)
        if not low <= value <= high or value == math.inf:
            span = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise argparse.ArgumentTypeError(f"{text} is not a finite number {span}")
        return value

    parse.__name__ = kind.__name__  # argparse names it in its own message.
    return parse


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    if key == "threads" and not (value.isdecimal() and int(value) > 0):
        raise argparse.ArgumentTypeError(f"threads must be a positive integer, not {value!r}")
    return key, value


# For each field of Settings: its pytest flag, its flag in `nvlibs-test`, and argparse's arguments.
_FLAGS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "backend": ("nv_backend", "backend", {
        "metavar": "B",
        "help": "auto, a back end's name, module:object or file.py:object (default: auto)",
    }),
    "options": ("nv_option", "option", {
        "action": "append", "type": _option, "metavar": "KEY=VALUE",
        "help": "an option of the back end; repeatable",
    }),
    "algos": ("nv_algo", "algo", {
        "action": "append", "metavar": "GLOB", "help": "only these algorithms; repeatable",
    }),
    "tolerance": ("nv_tolerance", "tolerance", {
        "choices": ("derived", "upstream"),
        "help": "judge by the derived bound and the exact pass, or as google/nvidia_libs_test does",
    }),
    "timeout": ("nv_timeout", "timeout", {
        "type": number(float, 1e-3), "metavar": "SECONDS",
        "help": "per kernel call (default: grows with the case's arithmetic)",
    }),
    "reference": ("nv_reference", "reference", {
        "choices": ("auto", "cpu"),
        "help": "cpu keeps the reference and the comparison off the GPU",
    }),
    "in_process": ("nv_in_process", "in_process", {
        "action": "store_true", "help": "run kernels in this process, for a debugger",
    }),
    "cuda_device": ("cuda_device", "cuda_device", {
        "type": number(int, 0), "metavar": "N", "help": "the GPU's index (default: 0)",
    }),
    "memory_limit_mb": ("device_memory_limit_mb", "device_memory_limit_mb", {
        "type": int, "metavar": "MB",
        "help": "the workspace budget; negative is an offset from free memory (default: 4096)",
    }),
    "seed": ("gtest_random_seed", "gtest_random_seed", {
        "type": number(int, 0), "metavar": "N", "help": "the seed of the data (default: 0)",
    }),
    "repeat": ("gtest_repeat", "gtest_repeat", {
        "type": number(int, 1), "metavar": "N", "help": "run each kernel N times in each pass",
    }),
}  # fmt: skip


def add_settings_flags(add: Callable[..., object], *, for_pytest: bool) -> None:
    """`add` is pytest's `addoption` or argparse's `add_argument`."""
    for field, (pytest_name, command_name, arguments) in _FLAGS.items():
        name = pytest_name if for_pytest else command_name
        add(f"--{name}", dest=f"nv_{field}", default=None, **arguments)


def settings_from(namespace: argparse.Namespace) -> Settings:
    stated = {field: getattr(namespace, f"nv_{field}") for field in _FLAGS}
    stated["options"] = dict(stated["options"] or ())
    stated["algos"] = tuple(stated["algos"] or ())
    return Settings(**{field: value for field, value in stated.items() if value is not None})


def flags_for(settings: Settings, *, for_pytest: bool) -> list[str]:
    """The flags that give `settings` again, quoted for a shell."""
    flags = []
    for field, (pytest_name, command_name, _) in _FLAGS.items():
        name, value = pytest_name if for_pytest else command_name, getattr(settings, field)
        if value == getattr(_DEFAULTS, field):
            continue
        if isinstance(value, dict):
            value = tuple(f"{key}={text}" for key, text in value.items())
        for one in value if isinstance(value, tuple) else [value]:
            flags.append(f"--{name}" if one is True else f"--{name}={shlex.quote(str(one))}")
    return flags
