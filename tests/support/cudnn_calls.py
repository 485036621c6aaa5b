"""Makes calls of the real libcudnn, with no GPU, so that it logs them. Run as a program."""

import ctypes
from ctypes import byref, c_bool, c_double, c_float, c_int, c_int64, c_size_t, c_void_p

from nvlibs_test.backends.cudnn.library import Library

DLL = ctypes.CDLL(Library().path)
FLOAT, HALF, INT8, INT32, INT8X4 = 0, 2, 3, 4, 5
# An attribute's type number and element, as in cudnn_graph.h.
DATA, BOOL, LONG = (1, c_int), (2, c_bool), (3, c_int64)
REAL, LINK = (5, c_double), (15, c_void_p)


def described(kind, *attributes):
    handle = c_void_p()
    assert not DLL.cudnnBackendCreateDescriptor(kind, byref(handle))
    for name, (number, element), *values in attributes:
        array = (element * len(values))(*values)
        assert not DLL.cudnnBackendSetAttribute(handle, name, number, c_int64(len(array)), array)
    assert not DLL.cudnnBackendFinalize(handle), kind
    return handle


def tensor(uid, shape, dtype=HALF, virtual=False):
    """Channels last."""
    _, c, h, w = shape
    return described(
        17, (900, LONG, 16), (901, DATA, dtype), (902, LONG, *shape),
        (903, LONG, h * w * c, 1, w * c, c), (906, LONG, uid), (907, BOOL, virtual),
    )  # fmt: skip


def pointwise(mode, x, y, b=None, clip=None, alpha2=1.0):
    clips = [(4, REAL, clip)] if clip else []
    how = described(0, (0, (14, c_int), mode), (1, DATA, FLOAT), *clips)
    second = [(752, LINK, b), (755, REAL, alpha2)] if b else []
    return described(13, (750, LINK, how), (751, LINK, x), (753, LINK, y), *second)


def fused_graph(batch, last_mode, clip=None, residual=False):
    """A convolution, perhaps 0.5 z, a bias, and a pointwise operation."""
    out = (batch, 16, 9, 11)
    sums = [tensor(uid, out, FLOAT, virtual=True) for uid in (3, 4, 5)]
    conv = described(
        1, (100, DATA, FLOAT), (101, (7, c_int), 1), (106, LONG, 2),
        *((name, LONG, 1, 1) for name in (102, 103, 104, 105)),
    )  # fmt: skip
    x, w = tensor(1, (batch, 8, 9, 11)), tensor(2, (16, 8, 3, 3))
    steps = [described(10, (702, LINK, conv), (703, LINK, w), (704, LINK, x), (705, LINK, sums[0]))]
    if residual:
        steps.append(pointwise(0, sums[0], sums[1], tensor(8, out), alpha2=0.5))
    steps.append(pointwise(0, sums[residual], sums[2], tensor(6, (1, 16, 1, 1))))
    steps.append(pointwise(last_mode, sums[2], tensor(7, out), clip=clip))
    described(15, (801, LINK, *steps))


def pooling_graphs(mode, padding_mode):
    how = described(
        24, (1700, (21, c_int), mode), (1701, DATA, FLOAT), (1702, LONG, 2), (1703, LONG, 1, 0),
        (1704, LONG, 0, 1), (1705, LONG, 2, 1), (1706, LONG, 3, 2),
        (1708, (22, c_int), padding_mode),
    )  # fmt: skip
    x, y = tensor(1, (2, 8, 9, 11)), tensor(2, (2, 8, 4, 11))
    described(15, (801, LINK, described(25, (1710, LINK, x), (1711, LINK, y), (1716, LINK, how))))
    if mode != 3:
        backward = described(26, (1720, LINK, x), (1721, LINK, y), (1725, LINK, how))
        described(15, (801, LINK, backward))


def legacy(kind, setter, *arguments):
    handle = c_void_p()
    assert not getattr(DLL, f"cudnnCreate{kind}Descriptor")(byref(handle))
    assert not getattr(DLL, f"cudnnSet{kind}{setter}Descriptor")(handle, *arguments)
    return handle


def legacy_convolution(dtype, layout, compute, alpha):
    """Logged, and then refused for its null handle."""
    x = legacy("Tensor", "4d", layout, dtype, 2, 8, 9, 11)
    w = legacy("Filter", "4d", dtype, layout, 12, 8, 3, 2)
    y = legacy("Tensor", "4d", layout, dtype, 2, 12, 5, 9)
    conv = legacy("Convolution", "2d", 1, 0, 2, 1, 1, 2, 0, compute)
    scale, zero, none = byref(c_float(alpha)), byref(c_float(0)), c_size_t(0)
    DLL.cudnnConvolutionForward(None, scale, x, None, w, None, conv, 1, None, none, zero, y, None)


def legacy_pooling():
    x = legacy("Tensor", "4d", 0, FLOAT, 2, 8, 9, 11)
    y = legacy("Tensor", "4d", 0, FLOAT, 2, 8, 5, 10)
    pool = legacy("Pooling", "2d", 2, 0, 3, 2, 1, 0, 2, 1)
    one, zero = byref(c_float(1)), byref(c_float(0))
    DLL.cudnnPoolingForward(None, pool, one, x, None, zero, y, None)
    DLL.cudnnPoolingBackward(None, pool, one, y, None, y, None, x, None, zero, x, None)


if __name__ == "__main__":
    legacy_convolution(FLOAT, 0, FLOAT, 0.5)
    legacy_convolution(INT8X4, 2, INT32, 0.25)
    legacy_pooling()
    fused_graph(1, 100)
    fused_graph(2, 100, clip=6, residual=True)
    fused_graph(3, 101)
    pooling_graphs(3, 1)
    pooling_graphs(4, 0)
