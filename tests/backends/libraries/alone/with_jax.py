"""Faults in JAX. Each function returns what was found and what is right."""

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp


def negative_pad(engine):
    """The second column sees only padding."""
    x, w, axes = np.ones((1, 15, 6, 8), "f"), np.ones((8, 1, 1, 8), "f"), ("NHWC", "OHWI", "NHWC")
    y = lax.conv_general_dilated(x, w, (1, 1), [(0, 0), (-5, 1)], dimension_numbers=axes)
    return y[0, 0, :, 0], [8, 0]


def many_groups_gradient(engine, groups=4097):
    x, w = np.ones((1, groups, 1, 1), "f"), np.ones((2 * groups, 1, 1, 1), "f")

    def total(w):
        return lax.conv_general_dilated(x, w, (1, 1), "VALID", feature_group_count=groups).sum()

    return jax.grad(total)(w).sum(), 2 * groups


def many_filters(engine, filters=32769):
    x, w = np.ones((3, 1, 1, 1), "f"), np.ones((filters, 1, 1, 1), "f")
    return (lax.conv_general_dilated(x, w, (1, 1), "VALID") != 1).sum(), 0


def window_sum(engine):
    x = jnp.ones((1, 2, 24, 24), jnp.bfloat16)
    y = lax.reduce_window(x, 0.0, lax.add, (1, 1, 20, 20), (1, 1, 1, 1), "VALID")
    return float(y[0, 0, 0, 0]), 400


def max_gradient_sum(engine, windows=512):
    """The middle element is the maximum of every window."""
    x = jnp.zeros(2 * windows - 1, jnp.bfloat16).at[windows - 1].set(1)

    def total(x):
        return lax.reduce_window(x, -np.inf, lax.max, (windows,), (1,), "VALID").sum()

    return float(jax.grad(total)(x)[windows - 1]), windows
