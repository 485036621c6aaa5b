"""A C kernel, through ctypes. It writes into `out`, where a stray store hits a guard.

cc -O2 -shared -fPIC examples/c_conv.c -o libconv.so
pytest --nv_suite=fitted --nv_backend=examples/c_conv.py:conv
"""

import ctypes

import nvlibs_test

library = ctypes.CDLL("./libconv.so")
library.conv.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 13


@nvlibs_test.kernel(dtypes=["float32"], layouts=["NHWC"], ranks=[2])
def conv(x, w, out, stride, padding):
    pointers = (array.ctypes.data for array in (x, w, out))
    library.conv(*pointers, *x.shape, len(w), *w.shape[2:], *out.shape[2:], *stride, *padding)
