"""The engine behind an algorithm's name, which is what stays the same from release to release.

`cudnn-graph` names a config by its engine and knobs, as in eng12_k2=4_k3=1. The knobs come from
cuDNN's heuristics, which every release tunes anew.
"""

import re

# A benchmark's name ends in the algorithm, after a slash.
_CONFIG = re.compile(r"((?:.*/)?eng\d+)(?:_k\d+=-?\d+)*")


def without_knobs(name: str) -> str:
    """eng12 for eng12_k2=4_k3=1. The name of any other algorithm is returned as it is."""
    config = _CONFIG.fullmatch(name)
    return config[1] if config else name


def is_config(name: str) -> bool:
    return _CONFIG.fullmatch(name) is not None


def describe_retuning(gone: int, added: int) -> str:
    """A sentence for the last line of a diff, or nothing."""
    if not (gone or added):
        return ""
    return f" Engines that changed their knobs: {gone:,} configs went and {added:,} came."
