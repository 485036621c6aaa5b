"""Moves between an image and the windows that slide over it, a tile at a time."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nvlibs_test.core.arrays import Array, Box, assign, convert, extent, module_of, strided_view
from nvlibs_test.core.element_types import DType
from nvlibs_test.core.window import Axis

# A padded patch may be this many times the size of its windows before they are gathered singly.
_MAX_PATCH_WASTE = 8
# NumPy copies strided rows into a buffer of this many elements to add them, if several fit.
_SCATTER_BUFFER = 128


def gather(image: Array, axes: Sequence[Axis], outputs: Box, dtype: DType) -> Array:
    """The windows of `outputs`: [..., *spatial] becomes [..., *taps, *outputs].

    Taps outside the image read zero. The result is to be copied: it may be a view whose elements
    overlap, and it has `dtype` or the image's own type.
    """
    xp = module_of(image)
    lead, counts = image.shape[: -len(axes)], extent(outputs)
    taps = tuple(axis.taps for axis in axes)
    starts = [span.start * axis.stride - axis.before for axis, span in zip(axes, outputs)]
    sizes = [(count - 1) * axis.stride + axis.reach for axis, count in zip(axes, counts)]

    waste = 1.0
    for size, count, tap_count in zip(sizes, counts, taps):
        waste *= size / (count * tap_count)
    if waste > _MAX_PATCH_WASTE:
        windows = xp.zeros((*lead, *taps, *counts), dtype)
        whole = tuple(slice(0, axis.size) for axis in axes)
        for tap, into, source in tap_slices(axes, outputs, whole):
            assign(windows[(..., *tap, *into)], image[(..., *source)])
        return windows

    inside = [
        slice(max(start, 0), max(min(start + size, axis.size), start, 0))
        for axis, start, size in zip(axes, starts, sizes)
    ]
    patch = image[(..., *inside)]
    if patch.shape != (*lead, *sizes):
        data, patch = patch, xp.zeros((*lead, *sizes), dtype)
        if data.size:
            place = (slice(s.start - start, s.stop - start) for s, start in zip(inside, starts))
            assign(patch[(..., *place)], data)
    elif max(taps) > 1:  # Each element is read many times, so it pays to convert it first.
        patch = convert(patch, dtype)
    steps = patch.strides[len(lead) :]
    return strided_view(
        patch,
        (*lead, *taps, *counts),
        (
            *patch.strides[: len(lead)],
            *(step * axis.dilation if axis.taps > 1 else 0 for step, axis in zip(steps, axes)),
            *(step * axis.stride if n > 1 else 0 for step, axis, n in zip(steps, axes, counts)),
        ),
    )


def scatter_add(image: Array, windows: Array, axes: Sequence[Axis], outputs: Box, box: Box) -> None:
    """The adjoint of `gather`: adds the windows of `outputs` to `image`, which holds `box`.

    `image` starts as zeros, and takes each window once.
    """
    overlapping = any(axis.reach > axis.stride for axis in axes)
    usual = np.setbufsize(_SCATTER_BUFFER)
    try:
        for tap, source, into in tap_slices(axes, outputs, box):
            target, values = image[(..., *into)], windows[(..., *tap, *source)]
            if overlapping:
                target += values
            else:
                target[...] = values
    finally:
        np.setbufsize(usual)


def outputs_touching(axes: Sequence[Axis], box: Box) -> Box:
    """The outputs whose windows may read the inputs in `box`; possibly none."""
    spans = []
    for axis, span in zip(axes, box):
        first = max(0, -((axis.reach - 1 - span.start - axis.before) // axis.stride))
        stop = min(axis.outputs, (span.stop - 1 + axis.before) // axis.stride + 1)
        spans.append(slice(first, max(first, stop)))
    return tuple(spans)


def tap_slices(
    axes: Sequence[Axis], outputs: Box, inputs: Box
) -> Iterator[tuple[tuple[int, ...], Box, Box]]:
    """Each tap, the part of `outputs` for which it reads within `inputs`, and what it reads."""
    per_axis = []
    for axis, out, source in zip(axes, outputs, inputs):
        pairs = []
        for tap in range(axis.taps):
            origin = out.start * axis.stride + tap * axis.dilation - axis.before - source.start
            first = max(0, -(origin // axis.stride))
            last = min(
                out.stop - out.start - 1, (source.stop - source.start - 1 - origin) // axis.stride
            )
            if first <= last:
                start, stop = (origin + index * axis.stride for index in (first, last))
                pairs.append((tap, slice(first, last + 1), slice(start, stop + 1, axis.stride)))
        per_axis.append(pairs)
    for combination in itertools.product(*per_axis):
        taps, written, read = zip(*combination)
        yield taps, written, read
