"""A torch kernel, and its gradients through autograd:

pytest --nv_suite=fitted --nv_backend=examples/torch_conv.py:conv
"""

import torch

import nvlibs_test


@nvlibs_test.kernel(arrays="torch", dtypes=["float32", "bfloat16"], gradients=True)
def conv(x, w, bias=None, stride=(1, 1), padding=(0, 0), dilation=(1, 1)):
    geometry = zip(x.shape[2:], w.shape[2:], stride, padding, dilation)
    sides = [(size + 2 * p - d * (taps - 1) - 1) // s + 1 for size, taps, s, p, d in geometry]
    columns = torch.nn.functional.unfold(x.float(), w.shape[2:], dilation, padding, stride)
    y = w.float().flatten(1) @ columns
    if bias is not None:
        y = y + bias[:, None]
    return y.unflatten(2, sides).to(x.dtype)
