"""Kernels with one planted fault each. A group is a module of this package with a list `FAULTS`."""

import importlib

GROUPS = (
    "borders",
    "steps",
    "tails",
    "grouping",
    "layouts",
    "views",
    "blending",
    "precision",
    "fp8",
    "memory",
    "limits",
    "state",
    "pooling",
    "adaptive",
    "indices",
    "epilogues",
    "activations",
    "quantization",
    "zero_points",
    "transposed",
    "values",
)


def faults_of(group):
    return importlib.import_module(f"{__name__}.{group}").FAULTS
