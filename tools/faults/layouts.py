"""Strides in memory that the kernel takes for granted."""

import dataclasses

from numpy.lib.stride_tricks import as_strided

from nvlibs_test.core.tensor import packed_strides
from tools.faults.conv import fault, honest, with_axis


def _viewed(name, strides):
    """Addresses a tensor with `strides(tensor, problem)`, kept within its own span."""

    def kernel(call):
        own = call.problem.result_name if name == "result" else name
        tensor, array = getattr(call.problem, own), getattr(call, own)
        steps = strides(tensor, call.problem)
        if dataclasses.replace(tensor, strides=steps).span <= tensor.span:
            array = as_strided(array, strides=[step * array.itemsize for step in steps])
        honest(dataclasses.replace(call, **{own: array}))

    return kernel


def _packed(layout):
    return lambda tensor, p: packed_strides(tensor.shape, layout)


def _gapped(tensor):
    return tensor.span > tensor.size


def _dense_batch(tensor, p):
    inner = max(step * size for step, size in zip(tensor.strides[1:], tensor.shape[1:]))
    return with_axis(tensor.strides, 0, inner)


def _dense_rows(tensor, p):
    return with_axis(tensor.strides, -2, tensor.strides[-1] * tensor.shape[-1])


FAULTS = [
    fault(
        "the filter is read in the input's layout: grouped",
        lambda f: f.g > 1 and (f.p.x.layout, f.p.w.layout) == ("NHWC", "NCHW"),
        _viewed("w", _packed("NHWC")),
    ),
    fault(
        "the output is addressed in the input's layout: 1x1",
        lambda f: f.pointwise and (f.p.x.layout, f.p.y.layout) == ("NHWC", "NCHW"),
        _viewed("y", _packed("NHWC")),
    ),
    fault(
        "the data gradient is written in the output's layout: half, strided",
        lambda f: (
            f.bwd_data and f.half and f.strided and (f.p.x.layout, f.p.y.layout) == ("NCHW", "NHWC")
        ),
        _viewed("x", _packed("NHWC")),
    ),
    fault(
        "the filter gradient is written channels first: 3-D, bfloat16",
        lambda f: f.bwd_filter and f.rank == 3 and f.bfloat16 and f.p.w.layout == "NHWC",
        _viewed("w", _packed("NCHW")),
    ),
    fault(
        "a gap between images is ignored: depthwise",
        lambda f: f.depthwise and _gapped(f.p.x) and f.n > 1,
        _viewed("x", _dense_batch),
    ),
    fault(
        "a gap between rows is ignored: the output gradient, dilated",
        lambda f: not f.fwd and f.flat and f.dilated and _gapped(f.p.y),
        _viewed("y", _dense_rows),
    ),
    fault(
        "the 1x1 path takes its input to be packed: stride 1, no padding",
        lambda f: f.pointwise and not f.strided and not f.padded and f.p.x.layout == "strided",
        _viewed("x", _packed("NCHW")),
    ),
    fault(
        "the innermost stride is taken to be 1: 1-D",
        lambda f: f.rank == 1 and min(f.p.x.strides) > 1,
        _viewed("x", lambda t, p: tuple(1 if s == min(t.strides) else s for s in t.strides)),
    ),
    fault(
        "a tensor without gaps is taken to be NCHW: the result, with beta",
        lambda f: f.p.beta and f.p.result.layout == "strided" and not _gapped(f.p.result),
        _viewed("result", _packed("NCHW")),
    ),
    fault(
        "a one-channel NHWC input makes the output NCHW",
        lambda f: f.nhwc and f.p.x.shape[1] == 1 and f.fwd and f.strided,
        _viewed("y", _packed("NCHW")),
    ),
    fault(
        "a slice of the channels is addressed as the whole: channels last, aligned",
        lambda f: f.p.y.strides[1] == 1 and f.p.y.strides[-1] > f.p.y.shape[1] > 1 and f.k % 8 == 0,
        _viewed("y", _packed("NHWC")),
    ),
]
