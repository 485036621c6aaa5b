"""Small ONNX models, and problems to make them from."""

import dataclasses

from tests.support import operation_problems as operations
from tools import random_problems as convolutions

# The shapes of a small input and filter, and the same two as a model's inputs.
X, W = [2, 4, 8, 9], [6, 4, 3, 2]
OPERANDS = "float[2,4,8,9] x, float[6,4,3,2] w"


def model(inputs, body, constants="", functions="", opset=19):
    from onnx import parser

    return parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}, "mine" : 1]>'
        f" g ({inputs}) => (y) {constants} {{ {body} }} {functions}"
    )


def drawn(operation):
    """Random problems, without the flip, alpha and beta that ONNX cannot state."""
    if operation == "conv":
        items = convolutions.random_items(0, 600)
    else:
        items = operations.random_items(operation, 0, 400)
    for p in (item.problem for item in items):
        plain = {"flip": False, "alpha": 1.0, "beta": 0.0}
        if hasattr(p, "conv"):
            yield dataclasses.replace(p, conv=dataclasses.replace(p.conv, **plain))
        else:
            yield dataclasses.replace(p, **plain) if operation == "conv" else p
