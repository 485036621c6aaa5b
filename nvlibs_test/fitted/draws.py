"""Fuzzing's random cases, moved into a declaration."""

import dataclasses
from collections.abc import Collection
from random import Random

from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.fitted.fitting import Fitter
from nvlibs_test.fitted.layer import Layer
from nvlibs_test.fitted.offsets import with_offsets
from nvlibs_test.fitted.suite import require_variants
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.search import SEARCH


def draw(fitter: Fitter, operations: Collection[str], rng: Random) -> Item:
    """A corner-heavy convolution that the back end takes."""
    variant = rng.choice(require_variants(fitter))
    while True:
        try:
            item = SEARCH.draw(rng)
        except InvalidProblem:
            continue
        conv = item.problem
        if isinstance(conv, ConvProblem) and not conv.extensions and len(conv.axes) == variant.rank:
            bias = "fused_conv" in operations and ("conv" not in operations or rng.random() < 0.4)
            direction = rng.choice(fitter.directions(variant))
            layer = fitter.fit(Layer.like(conv).but(bias=bias), variant, direction, rng)
            problem = layer.problem(direction)
            moved = with_offsets(problem, {name: getattr(conv, name).offset for name in "xwy"})
            return dataclasses.replace(item, problem=moved if fitter.takes(moved) else problem)


def draw_bias_gradient(fitter: Fitter, rng: Random) -> Item:
    """That of a convolution which the back end takes."""
    item = draw(fitter, ["conv"], rng)
    return dataclasses.replace(item, problem=BiasGradientProblem.build(item.problem.tensors["y"]))
