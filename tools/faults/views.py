"""Tensors that are taken to be aligned, and filters that are taken to be packed."""

import dataclasses

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nvlibs_test.core.tensor import packed_strides
from nvlibs_test.ops.conv.problem import FILTER_STRIDES
from tools.faults.conv import fault, honest


def _rounded_down(name, vector_bytes):
    """Ignores the low bits of the address, as an aligned vector load does on some processors."""

    def kernel(call):
        array = getattr(call, name)
        excess = array.ctypes.data % vector_bytes
        earlier = as_strided(array, (2,), (-excess,))[1:]
        honest(dataclasses.replace(call, **{name: as_strided(earlier, array.shape, array.strides)}))

    return kernel


def _packed_filter(call):
    strides = np.multiply(packed_strides(call.w.shape, call.problem.x.layout), call.w.itemsize)
    honest(dataclasses.replace(call, w=as_strided(call.w, strides=strides)))


def _offset_fault(name, when, tensor, vector_bytes):
    def applies(f):
        return when(f) and getattr(f.p, tensor).alignment < vector_bytes

    return fault(name, applies, _rounded_down(tensor, vector_bytes))


def _strides_fault(name, when):
    return dataclasses.replace(fault(name, when, _packed_filter), extensions=(FILTER_STRIDES,))


FAULTS = [
    _offset_fault(
        "the 1x1 path checks the alignment of x and y, but not of the filter",
        lambda f: f.fwd and f.pointwise and f.nhwc and not f.p.x.offset,
        "w",
        16,
    ),
    _offset_fault(
        "the result is stored in aligned vectors: depthwise, NCHW, data gradient",
        lambda f: f.bwd_data and f.depthwise and f.nchw,
        "x",
        16,
    ),
    _offset_fault(
        "32 bytes of alignment are taken for 64",
        lambda f: f.fwd and f.p.alignment >= 32,
        "x",
        64,
    ),
    _strides_fault(
        "a filter that is a slice of the channels is taken to be packed",
        lambda f: f.fwd and f.dense and f.p.w.span > f.p.w.size,
    ),
    _strides_fault(
        "a filter gradient with no gaps is stored in the input's layout: depthwise",
        lambda f: (
            f.bwd_filter and f.depthwise and f.p.w.layout == "strided" and f.p.w.span == f.p.w.size
        ),
    ),
]
