"""A CUDA kernel, through CuPy: pytest --nv_suite=fitted --nv_backend=examples/cuda_conv.py:conv"""

import cupy
import numpy as np

import nvlibs_test

SOURCE = r"""
extern "C" __global__ void conv(const float *x, const float *w, float *y, int N, int C, int H,
                                int W, int K, int R, int S, int P, int Q, int pad_h, int pad_w) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= N * K * P * Q) return;
  int q = i % Q, p = i / Q % P, k = i / Q / P % K, n = i / Q / P / K;
  float sum = 0;
  for (int c = 0; c < C; c++)
    for (int r = 0; r < R; r++)
      for (int s = 0; s < S; s++) {
        int row = p + r - pad_h, column = q + s - pad_w;
        if (row >= 0 && row < H && column >= 0 && column < W)
          sum += x[((n * C + c) * H + row) * W + column] * w[((k * C + c) * R + r) * S + s];
      }
  y[i] = sum;
}
"""
launch = cupy.RawKernel(SOURCE, "conv")


@nvlibs_test.kernel(arrays="cupy", dtypes=["float32"], layouts=["NCHW"], ranks=[2])
def conv(x, w, out, padding):
    sizes = map(np.int32, (*x.shape, len(w), *w.shape[2:], *out.shape[2:], *padding))
    launch(((out.size + 127) // 128,), (128,), (x, w, out, *sizes))
