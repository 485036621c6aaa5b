"""Convolution and its gradients, as plainly as they can be written."""

import itertools
from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import exchanged


def definition(p: ConvProblem, arrays: Mapping[str, Array]) -> Array:
    """alpha * the sums + beta * the old result."""
    result = p.alpha * sums_of_products(p, arrays)
    if p.beta:
        result += p.beta * np.asarray(arrays[p.result_name], np.float64)
    return result


def sums_of_products(p: ConvProblem, arrays: Mapping[str, Array]) -> Array:
    """Each output position and filter tap tie one position each of x, w and y together.

    The direction says which of the three takes the product of the other two. A transposed
    convolution has the same ties, with x and y exchanged.
    """
    if p.transposed:
        return sums_of_products(p.ordinary, exchanged(arrays))
    tensors = {name: np.asarray(arrays[name], np.float64) for name in p.operands}
    tensors[p.result_name] = np.zeros(p.result.shape)
    # The axes become: n image, g group, c input channel and k output channel within the group.
    x = tensors["x"].reshape(p.x.shape[0], p.groups, p.group_channels[0], *p.x.shape[2:])
    y = tensors["y"].reshape(p.y.shape[0], p.groups, p.group_channels[1], *p.y.shape[2:])
    w = tensors["w"].reshape(p.groups, -1, *p.w.shape[1:])
    if p.flip:
        w = np.flip(w, tuple(range(3, w.ndim)))

    for output, tap in itertools.product(np.ndindex(p.y.shape[2:]), np.ndindex(p.w.shape[2:])):
        source = [o * a.stride + t * a.dilation - a.before for o, t, a in zip(output, tap, p.axes)]
        if not all(0 <= position < axis.size for position, axis in zip(source, p.axes)):
            continue  # The tap lies in the padding.
        x_at, w_at, y_at = x[(..., *source)], w[(..., *tap)], y[(..., *output)]
        if p.direction == "fwd":
            y_at += np.einsum("ngc,gkc->ngk", x_at, w_at)
        elif p.direction == "bwd_data":
            x_at += np.einsum("ngk,gkc->ngc", y_at, w_at)
        else:
            w_at += np.einsum("ngk,ngc->gkc", y_at, x_at)
    return tensors[p.result_name]
