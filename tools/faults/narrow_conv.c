// A narrow convolution as people optimise one: float32, NHWC, 2-D, forward, stride and padding.
// It is right when `bug` is 0. Each other number switches on one bug, which narrow.py describes.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
  LANES = 8,            // channels in a vector
  UNROLL = 4,           // vectors in one turn of the channel loop
  CHANNEL_BLOCK = 256,  // channels summed before the partial result goes to memory
  FILTER_BLOCK = 16,
  TILE = 6,             // output pixels in a register tile
  STRIP = 128,          // output columns that share a pass over the filters
  PIXEL_BLOCK = 64,     // pixels in a block of the matrix product
  IMAGE_BLOCK = 8,
  THREADS = 4,          // the shares run one after another here
};

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));

typedef struct {
  int n, h, w, c, k, r, s, stride_h, stride_w, pad_h, pad_w, out_h, out_w;
} Shape;

// The filter rows and columns that meet the image, as half-open ranges.
typedef struct {
  int r0, r1, s0, s1;
} Taps;

static int bug;

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }

static float cut_to_16_bits_of_mantissa(float value) {
  uint32_t bits;
  memcpy(&bits, &value, 4);
  bits &= ~0x7fu;
  memcpy(&value, &bits, 4);
  return value;
}

static float dot(const float *x, const float *w, int count) {
  Vector sums = {0};
  int unrolled = count / (UNROLL * LANES) * UNROLL, vectors = count / LANES, tail = count % LANES;
  int leftover = vectors - unrolled;
  for (int v = 0; v < unrolled; v += UNROLL)
    for (int u = v; u < v + UNROLL; u++) sums += ((Vector *)x)[u] * ((Vector *)w)[u];
  for (int v = unrolled; v < vectors - (bug == 4 && unrolled && leftover == 3); v++)
    sums += ((Vector *)x)[v] * ((Vector *)w)[v];

  int at = bug == 5 && !leftover ? 0 : vectors * LANES;
  if (bug == 1 && tail == 2) tail = 1;
  if (bug == 3 && tail == 7 && vectors >= 2) tail = 6;
  for (int i = 0; i < tail; i++)
    sums[i] += x[at + i] * w[at + (bug == 2 && tail == 5 && i == 4 ? 3 : i)];
  if (bug == 6 && tail == 3 && vectors) sums[3] += x[at + 3] * 0.0f;

  float sum = 0;
  for (int i = 0; i < LANES; i++) sum += sums[i];
  return sum;
}

// `pixels` outputs of one block of filters. x + origin is tap (0, 0) of the first pixel, which may
// lie in the padding, and each further pixel is `step` floats on.
static void tile(const Shape *p, const float *x, long origin, int step, const float *w, float *y,
                 int k0, int pixels, Taps taps) {
  int filters = min(FILTER_BLOCK, p->k - k0), depth = p->r * p->s * p->c;
  int partial_tile = pixels > 1 && pixels < TILE;
  if (bug == 15 && filters == 15) filters = 14;
  if (bug == 16 && filters == 8 && k0) return;
  if (bug == 19 && filters < FILTER_BLOCK && k0 && pixels == 4) pixels = 3;

  for (int c0 = 0; c0 < p->c; c0 += CHANNEL_BLOCK) {
    int channels = min(CHANNEL_BLOCK, p->c - c0), w_c0 = c0, add = c0 > 0;
    if (bug == 7) add = 0;
    if (bug == 8 && channels < CHANNEL_BLOCK) w_c0 = c0 / CHANNEL_BLOCK * channels;
    if (bug == 9 && c0 && channels < LANES) break;
    if (bug == 10) w_c0 = c0 % (2 * CHANNEL_BLOCK);
    if (bug == 11 && filters < FILTER_BLOCK && k0) add = 0;
    if (bug == 12 && partial_tile && p->s > 1) add = 0;

    for (int i = 0; i < pixels; i++) {
      float *out = y + (long)i * p->k + k0;
      for (int f = 0; f < filters; f++) {
        int k = bug == 18 ? (uint8_t)(k0 + f) : k0 + f;
        long filter = bug == 14 ? (long)(k - f) * depth + (uint16_t)(f * depth) : (long)k * depth;
        float sum = 0;
        for (int r = taps.r0; r < taps.r1; r++)
          for (int s = taps.s0; s < taps.s1; s++) {
            if (bug == 35 && r * p->s + s >= 64) continue;
            sum += dot(x + origin + (long)i * step + ((long)r * p->w + s) * p->c + c0,
                       w + filter + (r * p->s + s) * p->c + w_c0, channels);
          }
        if (add) sum += bug == 13 ? cut_to_16_bits_of_mantissa(out[f]) : out[f];
        out[f] = sum;
      }
      if (bug == 17 && filters == 13 && k0) out[13] = 0;
    }
  }
}

// A matrix product: `pixels` rows of `depth` values, `step` floats apart, times every filter.
static void product(const Shape *p, const float *x, int step, const float *w, float *y, int pixels,
                    int depth) {
  Shape flat = {.c = depth, .k = p->k, .r = 1, .s = 1};
  for (int block = 0; block < pixels; block += PIXEL_BLOCK) {
    int count = min(PIXEL_BLOCK, pixels - block), from = bug == 41 ? (uint16_t)block : block;
    if (bug == 39 && block && count == 1) break;
    for (int k0 = 0; k0 < p->k; k0 += FILTER_BLOCK) {
      if (bug == 42 && block && count < PIXEL_BLOCK && k0 >= 4 * FILTER_BLOCK) break;
      for (int i = 0; i < count; i += TILE)
        tile(&flat, x, (long)(from + i) * step, step, w, y + (long)(block + i) * p->k, k0,
             min(TILE, count - i), (Taps){0, 1, 0, 1});
    }
  }
}

static void strided_pointwise(const Shape *p, const float *x, const float *w, float *y) {
  int image_rows = bug == 40 ? p->h / p->stride_h * p->stride_h : p->h;
  for (int n = 0; n < p->n; n++)
    for (int row = 0; row < p->out_h; row++)
      product(p, x + ((long)n * image_rows + row * p->stride_h) * p->w * p->c, p->stride_w * p->c,
              w, y + ((long)n * p->out_h + row) * p->out_w * p->k, p->out_w, p->c);
}

static void border_pixel(const Shape *p, const float *x, long row_origin, const float *w, float *y,
                         int k0, int column, Taps taps) {
  int left = column * p->stride_w - p->pad_w;
  taps.s0 = max(0, -left);
  taps.s1 = min(p->s, p->w - left);
  if (bug == 27 && taps.s0) taps.s1 = p->s;
  if (bug == 28 && left < 0) taps.s0 = max(taps.s0, p->pad_h - column * p->stride_w);
  if (bug == 32 && taps.s0 > 3 && taps.s0 < p->s) taps.s0++;
  if (bug == 34 && p->s % 2 == 0 && taps.s1 < p->s) taps.s1--;
  if (bug == 43 && p->c == 3 && p->s == 7 && p->stride_w == 2 && p->w % 2 && taps.s1 < p->s)
    taps.s1--;
  tile(p, x, row_origin + (long)left * p->c, 0, w, y + (long)column * p->k, k0, 1, taps);
}

static void output_row(const Shape *p, const float *x, const float *w, float *y, int row) {
  int top = row * p->stride_h - p->pad_h;
  Taps taps = {max(0, -top), min(p->r, p->h - top), 0, p->s};
  if (bug == 29 && taps.r0 >= taps.r1) return;
  if (bug == 30 && taps.r0) taps.r1 = p->r;
  if (bug == 31 && taps.r1 < p->r && p->stride_h > 2) taps.r1--;
  long row_origin = (long)top * p->w * p->c;

  // The columns from `begin` to `end` have their whole window inside the image.
  int begin = (p->pad_w + (bug == 25 ? 0 : p->stride_w - 1)) / p->stride_w;
  int room = p->w + p->pad_w - p->s;
  int end = room < 0 ? 0 : (room + (bug == 26 ? p->stride_w - 1 : 0)) / p->stride_w + 1;

  for (int strip = 0; strip < p->out_w; strip += STRIP) {
    int stop = min(strip + STRIP, p->out_w);
    for (int k0 = 0; k0 < p->k; k0 += FILTER_BLOCK)
      for (int column = strip; column < stop;) {
        if (column < begin || column >= end) {
          border_pixel(p, x, row_origin, w, y, k0, column++, taps);
          continue;
        }
        int width = min(TILE, min(end, stop) - column), pixels = width, step = p->stride_w;
        int left = column * p->stride_w - p->pad_w;
        if (bug == 20 && width == 5) pixels = 4;
        if (bug == 21 && width < TILE && column > begin) step = 1;
        if (bug == 22 && width == 1 && column >= begin + 4 * TILE) pixels = 0;
        if (bug == 23 && width == TILE && step > 3) step = 3;
        if (bug == 24 && strip) left -= p->pad_w;
        if (bug == 33 && width == TILE) step = min(p->stride_h, p->stride_w);
        if (bug == 45 && p->r == 3 && p->s == 3 && p->stride_h == 1 && p->c % LANES == 0) step = 1;
        tile(p, x, row_origin + (long)left * p->c, step * p->c, w, y + (long)column * p->k, k0,
             pixels, taps);
        column += width;
      }
  }
}

static void direct(const Shape *p, const float *x, const float *w, float *y) {
  // 3x3 filters with stride 1 take output rows in pairs, which share their input rows.
  int paired = p->r == 3 && p->s == 3 && p->stride_h == 1 && p->stride_w == 1;
  for (int n0 = 0; n0 < p->n; n0 += IMAGE_BLOCK) {
    int images = min(IMAGE_BLOCK, p->n - n0), rows = images * p->out_h;
    int threads = rows >= 64 ? THREADS : 1, share = (rows + threads - 1) / threads;
    if (bug == 46 && rows % THREADS == 1) share = rows / threads;
    for (int thread = 0; thread < threads; thread++)
      for (int i = thread * share; i < min(rows, (thread + 1) * share); i++) {
        int n = n0 + i / p->out_h, row = i % p->out_h, from = n;
        if (bug == 44 && paired && p->out_h % 2 && row == p->out_h - 1 && row && !p->pad_h) from = 0;
        if (bug == 47 && n0 && images == 3) from = n - n0;
        output_row(p, x + (long)from * p->h * p->w * p->c, w,
                   y + ((long)n * p->out_h + row) * p->out_w * p->k, row);
      }
  }
}

void conv(const Shape *p, const float *x, const float *w, float *y, int planted) {
  bug = planted;
  int one_tap = p->r == 1 && p->s == 1, unpadded = !p->pad_h && !p->pad_w;
  int unit_stride = p->stride_h == 1 && p->stride_w == 1;
  int same_size = p->out_h == p->h && p->out_w == p->w;
  int whole_image = unpadded && p->r == p->h && p->s == p->w;

  int pointwise = one_tap && unpadded && unit_stride;
  if (bug == 36) pointwise = one_tap && unit_stride && !p->pad_h;
  if (bug == 37) pointwise = one_tap && unpadded && p->stride_h == 1;
  if (bug == 38) pointwise = p->r == 1 && same_size && unit_stride;
  if (bug == 48) whole_image = unpadded && p->out_h == 1 && p->out_w == 1;

  if (pointwise) {
    int pixels = p->n * min(p->h * p->w, p->out_h * p->out_w);
    product(p, x, p->c, w, y, pixels, p->c);
  } else if (whole_image) {
    product(p, x, p->h * p->w * p->c, w, y, p->n, p->r * p->s * p->c);
  } else if (one_tap && unpadded) {
    strided_pointwise(p, x, w, y);
  } else {
    direct(p, x, w, y);
  }
}
