"""The bugs of narrow_conv.c, each with a shape that shows it, and that kernel as a user offers it.

They measure the `fitted` suite, so they are not among the `GROUPS` that `standard` must catch.
"""

import ctypes
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nvlibs_test

NO_BUG = 0


@dataclass(frozen=True)
class Witness:
    """A shape on which a bug gives a wrong result."""

    n: int = 1
    c: int = 4
    k: int = 4
    image: tuple = (8, 8)
    filter: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: tuple = (0, 0)


ONE_TAP = (1, 1)

BUGS = {
    1: ("a channel tail of 2 loses its last channel", Witness(c=10)),
    2: ("a channel tail of 5 uses one weight twice", Witness(c=13)),
    3: ("a channel tail of 7 after two vectors or more is one short", Witness(c=23)),
    4: ("three vectors left by the unrolled loop count as two", Witness(c=56)),
    5: ("the tail's pointer is stale if it follows the unrolled loop", Witness(c=33)),
    6: ("a channel tail of 3 loads 4, and masks by multiplying", Witness(c=11)),
    7: ("each block of 256 channels overwrites the one before", Witness(c=264)),
    8: ("a short last channel block finds its weights by its own size", Witness(c=264)),
    9: ("a last channel block shorter than a vector is dropped", Witness(c=259)),
    10: ("the third channel block reads the first one's weights", Witness(c=520)),
    11: ("the filter tail does not add to earlier channel blocks", Witness(c=264, k=17)),
    12: ("the width tail does not add to earlier channel blocks", Witness(c=264, image=(3, 5))),
    13: ("partial sums lose 7 bits between channel blocks", Witness(c=264, filter=ONE_TAP)),
    14: ("offsets in a block of filters have 16 bits", Witness(c=512, k=16)),
    15: ("the last filter is skipped when K % 16 = 15", Witness(k=15)),
    16: ("a filter tail of exactly half a block is skipped", Witness(k=24)),
    17: ("a filter tail of 13 stores 14, after a whole block", Witness(k=29)),
    18: ("the filter's index has 8 bits", Witness(k=257)),
    19: ("a filter tail with a width tail of 4 loses a column", Witness(k=17, image=(3, 6))),
    20: ("a width tail of 5 loses a column", Witness(image=(3, 7))),
    21: ("the width tail ignores the stride", Witness(image=(3, 17), stride=(2, 2))),
    22: ("a width tail of 1 after four tiles or more is skipped", Witness(image=(3, 27))),
    23: ("whole tiles know strides up to 3", Witness(image=(3, 23), stride=(4, 4))),
    24: ("strips past column 128 subtract the pad twice", Witness(image=(3, 140), padding=(1, 1))),
    25: ("the interior's start is rounded down", Witness(stride=(2, 2), padding=(1, 1))),
    26: (
        "the interior's end is rounded up",
        Witness(image=(7, 7), stride=(2, 2), padding=(1, 1)),
    ),
    27: ("a window is clipped left or right, never both", Witness(image=(4, 1), padding=(1, 1))),
    28: ("the left border is clipped by the top pad", Witness(padding=(2, 1))),
    29: ("rows that see only padding are not written", Witness(padding=(3, 0))),
    30: ("a window is clipped above or below, never both", Witness(image=(1, 4), padding=(1, 1))),
    31: (
        "the bottom border is a row short with a stride over 2",
        Witness(image=(7, 7), stride=(3, 3), padding=(1, 1)),
    ),
    32: ("the left border's masks are wrong past 3 taps", Witness(filter=(1, 9), padding=(0, 4))),
    33: ("whole tiles step by the smaller stride", Witness(image=(3, 13), stride=(1, 2))),
    34: ("the right border assumes an odd filter", Witness(filter=(4, 4), padding=(1, 1))),
    35: ("the mask of taps has 64 bits", Witness(image=(9, 9), filter=(9, 9), padding=(1, 1))),
    36: ("the 1x1 path is taken with a pad in width", Witness(filter=ONE_TAP, padding=(0, 1))),
    37: ("the 1x1 path is taken with a stride in width", Witness(filter=ONE_TAP, stride=(1, 2))),
    38: ("the 1x1 path is taken for 1xS at the same size", Witness(filter=(1, 3), padding=(0, 1))),
    39: ("the 1x1 path drops a last block of one pixel", Witness(image=(5, 13), filter=ONE_TAP)),
    40: (
        "the strided 1x1 path misplaces later images of odd height",
        Witness(n=2, image=(7, 7), filter=ONE_TAP, stride=(2, 2)),
    ),
    41: ("the 1x1 path's pixel index has 16 bits", Witness(image=(257, 256), filter=ONE_TAP)),
    42: (
        "the 1x1 path's pixel tail stops at 64 filters",
        Witness(k=65, image=(9, 9), filter=ONE_TAP),
    ),
    43: (
        "the 7x7 stem's right border assumes an even width",
        Witness(c=3, image=(9, 9), filter=(7, 7), stride=(2, 2), padding=(3, 3)),
    ),
    44: ("the unpadded 3x3 path's odd last row reads the first image", Witness(n=2, image=(5, 5))),
    45: ("the vector 3x3 path checks only the stride in height", Witness(c=8, stride=(1, 2))),
    46: ("one row left over by four threads is dropped", Witness(image=(67, 3))),
    47: ("a last block of 3 images reads the first block", Witness(n=11)),
    48: (
        "a 1x1 output is taken to mean that the filter covers the image",
        Witness(image=(4, 4), stride=(2, 2)),
    ),
}


def compile_library(folder):
    library = Path(folder) / "narrow_conv.so"
    source = Path(__file__).with_name("narrow_conv.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return ctypes.CDLL(str(library))


def narrow_kernel(library, bug):
    @nvlibs_test.kernel(dtypes=["float32"], layouts=["NHWC"], ranks=[2])
    def conv(x, w, stride, padding, out):
        n, c, height, width = x.shape
        sizes = (n, height, width, c, w.shape[0], *w.shape[2:], *stride, *padding, *out.shape[2:])
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (x, w, out))
        library.conv((ctypes.c_int * len(sizes))(*sizes), *pointers, bug)

    return conv


def channels_last_among_nans(values):
    """A copy of `values` with NaN on both sides, where a bug may stray."""
    margin = 4096
    inside = np.full(values.size + 2 * margin, np.nan, np.float32)[margin:-margin]
    copy = np.moveaxis(inside.reshape(np.moveaxis(values, 1, -1).shape), -1, 1)
    copy[...] = values
    return copy


def error_on(witness, kernel):
    """The largest error, relative to the largest result. It uses none of the suite's checks."""
    random = np.random.default_rng(0)
    x = channels_last_among_nans(random.normal(size=(witness.n, witness.c, *witness.image)))
    w = channels_last_among_nans(random.normal(size=(witness.k, witness.c, *witness.filter)))
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *((pad, pad) for pad in witness.padding)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, witness.filter, axis=(2, 3))
    windows = windows[:, :, :: witness.stride[0], :: witness.stride[1]]
    expected = np.einsum("nchwrs,kcrs->nkhw", windows, w.astype(float))
    out = channels_last_among_nans(np.full(expected.shape, np.nan))
    kernel(x, w, witness.stride, witness.padding, out)
    return np.nan_to_num(abs(out - expected), nan=np.inf).max() / abs(expected).max()


def is_real(library, bug):
    """Whether the bug's witness has ten times the error with it as without."""
    _, witness = BUGS[bug]
    without = error_on(witness, narrow_kernel(library, NO_BUG))
    return without < 1e-6 and error_on(witness, narrow_kernel(library, bug)) > 10 * without
