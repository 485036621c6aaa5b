// A channels-last convolution. x is N, H, W, C; w is K, R, S, C; y is N, P, Q, K.
void conv(const float *x, const float *w, float *y, int N, int C, int H, int W, int K, int R, int S,
          int P, int Q, int stride_h, int stride_w, int pad_h, int pad_w) {
  for (int n = 0; n < N; n++)
    for (int p = 0; p < P; p++)
      for (int q = 0; q < Q; q++)
        for (int k = 0; k < K; k++) {
          float sum = 0;
          for (int r = 0; r < R; r++)
            for (int s = 0; s < S; s++) {
              int row = p * stride_h + r - pad_h, column = q * stride_w + s - pad_w;
              if (row < 0 || row >= H || column < 0 || column >= W) continue;
              const float *pixel = x + (((long)n * H + row) * W + column) * C;
              const float *tap = w + (((long)k * R + r) * S + s) * C;
              for (int c = 0; c < C; c++) sum += pixel[c] * tap[c];
            }
          *y++ = sum;
        }
}
