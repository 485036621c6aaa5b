"""A NumPy kernel: pytest --nv_suite=fitted --nv_backend=examples/numpy_conv.py:conv"""

import numpy as np

import nvlibs_test


@nvlibs_test.kernel(dtypes=["float32"], layouts=["NHWC"], ranks=[2])
def conv(x, w, stride, padding):
    x = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in padding)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axis=(2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1]]
    return np.tensordot(windows, w, axes=([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


if __name__ == "__main__":
    print(nvlibs_test.check(conv))
