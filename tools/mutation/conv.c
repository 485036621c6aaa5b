// Float32 convolution on strided tensors: forward, data gradient and filter gradient.
typedef struct {
  long size, outputs, taps, stride, dilation, pad;
} Axis;
typedef struct {
  long batch, groups, channels, filters, flip;
  Axis d, h, w;
  long xs[5], ws[5], ys[5];
  float alpha, beta;
} Conv;

typedef float Vec __attribute__((vector_size(16), aligned(4), may_alias));
typedef struct { long lo, hi; } Range;
// Four nested tensor axes that act as one matrix axis.
typedef struct { long extent[4], step[4]; } Walk;
typedef struct { float *data; Walk rows, cols; } Matrix;
// One line of results along the width, with the depth and height taps that reach the input.
typedef struct { float *x, *y; Range d, h; } Line;
enum { BLOCK_M = 48, BLOCK_N = 64, BLOCK_K = 128, STRIP = 192, RUN = 1024 };

static long lesser(long a, long b) {
  return a < b ? a : b;
}

// The k in [0, count) for which start + k * step lies in [0, size).
static Range clip(long start, long step, long count, long size) {
  long lo = start < 0 ? (step - 1 - start) / step : 0;
  return (Range){lo, lesser(count, (size - start + step - 1) / step)};
}

static long source(const Axis *a, long output, long tap) {
  return output * a->stride + tap * a->dilation - a->pad;
}

static Range live_taps(const Axis *a, long output) {
  return clip(source(a, output, 0), a->dilation, a->taps, a->size);
}

static Range live_outputs(const Axis *a, long tap) {
  return clip(source(a, 0, tap), a->stride, a->outputs, a->size);
}

static int unpadded(const Axis *a) {
  return a->pad <= 0 && source(a, a->outputs - 1, a->taps - 1) < a->size;
}

static void store(const Conv *p, float *result, float sum) {
  *result = p->beta == 0 ? p->alpha * sum : p->alpha * sum + p->beta * *result;
}

// Reverses the filter by negating its strides, and returns its new origin.
static long mirror(Conv *p) {
  long origin = (p->d.taps - 1) * p->ws[2] + (p->h.taps - 1) * p->ws[3] + (p->w.taps - 1) * p->ws[4];
  for (int i = 2; i < 5; i++)
    p->ws[i] = -p->ws[i];
  return origin;
}

static long length(const Walk *walk) {
  return walk->extent[0] * walk->extent[1] * walk->extent[2] * walk->extent[3];
}

static void offsets(const Walk *walk, long first, long count, long *table) {
  long index[4], at = 0;
  for (int i = 3; i >= 0; i--) {
    index[i] = first % walk->extent[i];
    first /= walk->extent[i];
    at += index[i] * walk->step[i];
  }
  for (long k = 0; k < count; k++) {
    table[k] = at;
    int i = 3;
    while (i > 0 && index[i] == walk->extent[i] - 1) {
      at -= index[i] * walk->step[i];
      index[i--] = 0;
    }
    index[i]++;
    at += walk->step[i];
  }
}

// Packs panels of `width` lanes. Spare lanes repeat the last one and are never stored.
static void pack(float *panel, const float *data, const long *lanes, long count, long width, const long *inner, long depth) {
  for (long first = 0; first < count; first += width)
    for (long j = 0; j < width; j++) {
      const float *from = data + lanes[lesser(first + j, count - 1)];
      float *to = panel + first * depth + j;
      for (long k = 0; k < depth; k++)
        to[k * width] = from[inner[k]];
    }
}

// Adds the product of a 4-row panel and an 8-column panel to the totals.
static void multiply_tile(const float *a, const float *b, long depth, double *total) {
  Vec l0 = {0}, l1 = {0}, l2 = {0}, l3 = {0}, r0 = {0}, r1 = {0}, r2 = {0}, r3 = {0};
  for (long k = 0; k < depth; k++) {
    Vec left = *(const Vec *)(b + 8 * k), right = *(const Vec *)(b + 8 * k + 4);
    l0 += left * a[4 * k];
    r0 += right * a[4 * k];
    l1 += left * a[4 * k + 1];
    r1 += right * a[4 * k + 1];
    l2 += left * a[4 * k + 2];
    r2 += right * a[4 * k + 2];
    l3 += left * a[4 * k + 3];
    r3 += right * a[4 * k + 3];
  }
  Vec tile[4][2] = {{l0, r0}, {l1, r1}, {l2, r2}, {l3, r3}};
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 8; j++)
      total[i * BLOCK_N + j] += tile[i][j / 4][j % 4];
}

// c = alpha * a * b + beta * c, with the depth blocks summed in double.
static void gemm(const Conv *p, const Matrix *a, const Matrix *b, const Matrix *c) {
  float packed_a[BLOCK_M * BLOCK_K], packed_b[BLOCK_N * BLOCK_K];
  double total[BLOCK_M * BLOCK_N];
  long rows[BLOCK_M], cols[BLOCK_N], inner[BLOCK_K];
  long m = length(&c->rows), n = length(&c->cols), k = length(&a->cols);
  for (long m0 = 0; m0 < m; m0 += BLOCK_M)
    for (long n0 = 0; n0 < n; n0 += BLOCK_N) {
      long height = lesser(BLOCK_M, m - m0), width = lesser(BLOCK_N, n - n0);
      for (long i = 0; i < (height + 3) / 4 * 4 * BLOCK_N; i++)
        total[i] = 0;
      offsets(&a->rows, m0, height, rows);
      offsets(&b->cols, n0, width, cols);
      for (long k0 = 0; k0 < k; k0 += BLOCK_K) {
        long depth = lesser(BLOCK_K, k - k0);
        offsets(&a->cols, k0, depth, inner);
        pack(packed_a, a->data, rows, height, 4, inner, depth);
        offsets(&b->rows, k0, depth, inner);
        pack(packed_b, b->data, cols, width, 8, inner, depth);
        for (long i = 0; i < height; i += 4)
          for (long j = 0; j < width; j += 8)
            multiply_tile(packed_a + i * depth, packed_b + j * depth, depth, total + i * BLOCK_N + j);
      }
      offsets(&c->rows, m0, height, rows);
      offsets(&c->cols, n0, width, cols);
      for (long i = 0; i < height; i++)
        for (long j = 0; j < width; j++)
          store(p, c->data + rows[i] + cols[j], total[i * BLOCK_N + j]);
    }
}

static int suits_gemm(const Conv *p) {
  long patch = p->channels * p->d.taps * p->h.taps * p->w.taps;
  return p->filters >= 6 && patch >= 8 && unpadded(&p->d) && unpadded(&p->h) && unpadded(&p->w);
}

// Implicit im2col for one group: computes y, or w when `gradient` is set.
static void patch_gemm(const Conv *p, float *x, float *w, float *y, int gradient) {
  const long *xs = p->xs, *ws = p->ws, *ys = p->ys;
  Walk x_patch = {{p->channels, p->d.taps, p->h.taps, p->w.taps}, {xs[1], xs[2] * p->d.dilation, xs[3] * p->h.dilation, xs[4] * p->w.dilation}};
  Walk w_patch = {{p->channels, p->d.taps, p->h.taps, p->w.taps}, {ws[1], ws[2], ws[3], ws[4]}};
  Walk x_pixels = {{p->batch, p->d.outputs, p->h.outputs, p->w.outputs}, {xs[0], xs[2] * p->d.stride, xs[3] * p->h.stride, xs[4] * p->w.stride}};
  Walk y_pixels = {{p->batch, p->d.outputs, p->h.outputs, p->w.outputs}, {ys[0], ys[2], ys[3], ys[4]}};
  Matrix weights = {w, {{1, 1, 1, p->filters}, {0, 0, 0, ws[0]}}, w_patch};
  Matrix outputs = {y, {{1, 1, 1, p->filters}, {0, 0, 0, ys[1]}}, y_pixels};
  x -= p->d.pad * xs[2] + p->h.pad * xs[3] + p->w.pad * xs[4];
  if (gradient)
    gemm(p, &outputs, &(Matrix){x, x_pixels, x_patch}, &weights);
  else
    gemm(p, &weights, &(Matrix){x, x_patch, x_pixels}, &outputs);
}

static void axpy(float *to, long to_step, const float *from, long from_step, long count, float weight) {
  long i = 0;
  if (to_step == 1 && from_step == 1)
    for (; i + 4 <= count; i += 4)
      *(Vec *)(to + i) += *(const Vec *)(from + i) * weight;
  for (; i < count; i++)
    to[i * to_step] += from[i * from_step] * weight;
}

// Sums float runs of bounded length into a double.
static double dot(const float *a, long a_step, const float *b, long b_step, long count) {
  double total = 0;
  long i = 0;
  if (a_step == 1 && b_step == 1)
    while (i + 8 <= count) {
      Vec even = {0}, odd = {0};
      for (long end = lesser(count, i + RUN); i + 8 <= end; i += 8) {
        even += *(const Vec *)(a + i) * *(const Vec *)(b + i);
        odd += *(const Vec *)(a + i + 4) * *(const Vec *)(b + i + 4);
      }
      even += odd;
      total += (even[0] + even[1]) + (even[2] + even[3]);
    }
  for (; i < count; i++)
    total += a[i * a_step] * b[i * b_step];
  return total;
}

static long x_tap(const Conv *p, long td, long th) {
  return td * p->d.dilation * p->xs[2] + th * p->h.dilation * p->xs[3];
}

// General forward path: outputs [first, last) of one filter's line, a strip at a time.
static void fwd_strips(const Conv *p, const Line *line, const float *w, float *y, long first, long last) {
  float sum[STRIP];
  for (; first < last; first += STRIP) {
    long count = lesser(STRIP, last - first);
    for (long i = 0; i < count; i++)
      sum[i] = 0;
    for (long tw = 0; tw < p->w.taps; tw++) {
      Range r = clip(source(&p->w, first, tw), p->w.stride, count, p->w.size);
      const float *x = line->x + source(&p->w, first + r.lo, tw) * p->xs[4];
      for (long td = line->d.lo; td < line->d.hi; td++)
        for (long th = line->h.lo; th < line->h.hi; th++) {
          const float *from = x + x_tap(p, td, th);
          const float *tap = w + td * p->ws[2] + th * p->ws[3] + tw * p->ws[4];
          for (long c = 0; c < p->channels; c++)
            axpy(sum + r.lo, 1, from + c * p->xs[1], p->w.stride * p->xs[4], r.hi - r.lo, tap[c * p->ws[1]]);
        }
    }
    for (long i = 0; i < count; i++)
      store(p, y + (first + i) * p->ys[4], sum[i]);
  }
}

// Three adjacent taps on a dense line: the interior stays in registers, eight outputs at a time.
static void fwd_three_taps(const Conv *p, const Line *line, const float *w, float *y) {
  Range inside = clip(-p->w.pad, 1, p->w.outputs, p->w.size - 2);
  long o = lesser(inside.lo, p->w.outputs);
  fwd_strips(p, line, w, y, 0, o);
  for (; o + 8 <= inside.hi; o += 8) {
    Vec left = {0}, right = {0};
    for (long td = line->d.lo; td < line->d.hi; td++)
      for (long th = line->h.lo; th < line->h.hi; th++) {
        const float *x = line->x + x_tap(p, td, th) + o - p->w.pad;
        const float *tap = w + td * p->ws[2] + th * p->ws[3];
        for (long c = 0; c < p->channels; c++) {
          float w0 = tap[0], w1 = tap[p->ws[4]], w2 = tap[2 * p->ws[4]];
          left += *(const Vec *)x * w0 + *(const Vec *)(x + 1) * w1 + *(const Vec *)(x + 2) * w2;
          right += *(const Vec *)(x + 4) * w0 + *(const Vec *)(x + 5) * w1 + *(const Vec *)(x + 6) * w2;
          x += p->xs[1];
          tap += p->ws[1];
        }
      }
    for (long i = 0; i < 4; i++) {
      store(p, y + (o + i) * p->ys[4], left[i]);
      store(p, y + (o + i + 4) * p->ys[4], right[i]);
    }
  }
  fwd_strips(p, line, w, y, o, p->w.outputs);
}

// Channels last: every tap is a dense dot product over the channels.
static void fwd_channels_last(const Conv *p, const Line *line, const float *w, float *y) {
  for (long o = 0; o < p->w.outputs; o++) {
    Range r = live_taps(&p->w, o);
    double sum = 0;
    for (long td = line->d.lo; td < line->d.hi; td++)
      for (long th = line->h.lo; th < line->h.hi; th++)
        for (long tw = r.lo; tw < r.hi; tw++) {
          const float *x = line->x + x_tap(p, td, th) + source(&p->w, o, tw) * p->xs[4];
          sum += dot(x, 1, w + td * p->ws[2] + th * p->ws[3] + tw * p->ws[4], 1, p->channels);
        }
    store(p, y + o * p->ys[4], sum);
  }
}

// Depthwise with channels last: four neighbouring groups share a vector.
static void fwd_depthwise(const Conv *p, const Line *line, const float *w) {
  long next = p->ws[0];
  for (long o = 0; o < p->w.outputs; o++) {
    Range r = live_taps(&p->w, o);
    Vec sum = {0};
    for (long td = line->d.lo; td < line->d.hi; td++)
      for (long th = line->h.lo; th < line->h.hi; th++)
        for (long tw = r.lo; tw < r.hi; tw++) {
          const float *x = line->x + x_tap(p, td, th) + source(&p->w, o, tw) * p->xs[4];
          const float *tap = w + td * p->ws[2] + th * p->ws[3] + tw * p->ws[4];
          sum += *(const Vec *)x * (Vec){tap[0], tap[next], tap[2 * next], tap[3 * next]};
        }
    for (long i = 0; i < 4; i++)
      store(p, line->y + i * p->ys[1] + o * p->ys[4], sum[i]);
  }
}

static void fwd_line(const Conv *p, Line line, const float *w) {
  long g = 0;
  if (p->channels == 1 && p->filters == 1 && p->xs[1] == 1)
    for (; g + 4 <= p->groups; g += 4) {
      fwd_depthwise(p, &line, w + g * p->ws[0]);
      line.x += 4;
      line.y += 4 * p->ys[1];
    }
  for (; g < p->groups; g++) {
    for (long f = 0; f < p->filters; f++) {
      const float *filter = w + (g * p->filters + f) * p->ws[0];
      if (p->xs[1] == 1 && p->ws[1] == 1 && p->channels >= 8)
        fwd_channels_last(p, &line, filter, line.y);
      else if (p->w.taps == 3 && p->w.stride == 1 && p->w.dilation == 1 && p->xs[4] == 1)
        fwd_three_taps(p, &line, filter, line.y);
      else
        fwd_strips(p, &line, filter, line.y, 0, p->w.outputs);
      line.y += p->ys[1];
    }
    line.x += p->channels * p->xs[1];
  }
}

void fwd(const Conv *p, float *x, float *w, float *y) {
  Conv q = *p;
  if (q.flip)
    w += mirror(&q);
  if (suits_gemm(&q)) {
    for (long g = 0; g < q.groups; g++)
      patch_gemm(&q, x + g * q.channels * q.xs[1], w + g * q.filters * q.ws[0], y + g * q.filters * q.ys[1], 0);
    return;
  }
  for (long n = 0; n < q.batch; n++)
    for (long od = 0; od < q.d.outputs; od++)
      for (long oh = 0; oh < q.h.outputs; oh++) {
        float *from = x + n * q.xs[0] + source(&q.d, od, 0) * q.xs[2] + source(&q.h, oh, 0) * q.xs[3];
        float *to = y + n * q.ys[0] + od * q.ys[2] + oh * q.ys[3];
        fwd_line(&q, (Line){from, to, live_taps(&q.d, od), live_taps(&q.h, oh)}, w);
      }
}

static Axis transposed(const Axis *a) {
  return (Axis){a->outputs, a->size, a->taps, 1, a->dilation, (a->taps - 1) * a->dilation - a->pad};
}

// With unit strides, a group's data gradient is a forward pass with the filter reversed.
static void data_as_forward(const Conv *p, float *x, float *w, float *y) {
  Conv q = {p->batch, 1, p->filters, p->channels, 1, transposed(&p->d), transposed(&p->h), transposed(&p->w), .alpha = p->alpha, .beta = p->beta};
  for (int i = 0; i < 5; i++) {
    q.xs[i] = p->ys[i];
    q.ys[i] = p->xs[i];
    q.ws[i] = p->ws[i < 2 ? 1 - i : i];
  }
  fwd(&q, y, w, x);
}

// The output that reads `input` through `tap`, or a negative number if there is none.
static long reader(const Axis *a, long input, long tap) {
  long span = input + a->pad - tap * a->dilation;
  return span % a->stride == 0 && span / a->stride < a->outputs ? span / a->stride : -1;
}

// General data gradient: inputs [first, first + count) of one channel's line.
static void data_strip(const Conv *p, float *x, const float *w, const float *y, long id, long ih, long first, long count) {
  float sum[STRIP];
  for (long i = 0; i < count; i++)
    sum[i] = 0;
  for (long td = 0; td < p->d.taps; td++) {
    long od = reader(&p->d, id, td);
    if (od < 0)
      continue;
    for (long th = 0; th < p->h.taps; th++) {
      long oh = reader(&p->h, ih, th);
      if (oh < 0)
        continue;
      for (long tw = 0; tw < p->w.taps; tw++) {
        long start = source(&p->w, 0, tw) - first;
        Range r = clip(start, p->w.stride, p->w.outputs, count);
        const float *from = y + od * p->ys[2] + oh * p->ys[3] + r.lo * p->ys[4];
        const float *tap = w + td * p->ws[2] + th * p->ws[3] + tw * p->ws[4];
        for (long f = 0; f < p->filters; f++)
          axpy(sum + start + r.lo * p->w.stride, p->w.stride, from + f * p->ys[1], p->ys[4], r.hi - r.lo, tap[f * p->ws[0]]);
      }
    }
  }
  for (long i = 0; i < count; i++)
    store(p, x + (first + i) * p->xs[4], sum[i]);
}

static void data_group(const Conv *p, float *x, const float *w, const float *y) {
  for (long n = 0; n < p->batch; n++)
    for (long id = 0; id < p->d.size; id++)
      for (long ih = 0; ih < p->h.size; ih++)
        for (long c = 0; c < p->channels; c++) {
          float *to = x + n * p->xs[0] + c * p->xs[1] + id * p->xs[2] + ih * p->xs[3];
          for (long first = 0; first < p->w.size; first += STRIP)
            data_strip(p, to, w + c * p->ws[1], y + n * p->ys[0], id, ih, first, lesser(STRIP, p->w.size - first));
        }
}

void bwd_data(const Conv *p, float *x, float *w, float *y) {
  Conv q = *p;
  if (q.flip)
    w += mirror(&q);
  for (long g = 0; g < q.groups; g++) {
    if (q.d.stride == 1 && q.h.stride == 1 && q.w.stride == 1)
      data_as_forward(&q, x, w, y);
    else
      data_group(&q, x, w, y);
    x += q.channels * q.xs[1];
    w += q.filters * q.ws[0];
    y += q.filters * q.ys[1];
  }
}

// One tap of one filter, for `count` channels. Channels-last input is summed across channels.
static void filter_tap(const Conv *p, const float *x, float *w, const float *y, const Range live[3], long count) {
  double total[BLOCK_N];
  float partial[BLOCK_N];
  long width = live[2].hi - live[2].lo, step = p->w.stride * p->xs[4];
  for (long c = 0; c < count; c++)
    total[c] = 0;
  for (long n = 0; n < p->batch; n++)
    for (long od = live[0].lo; od < live[0].hi; od++)
      for (long oh = live[1].lo; oh < live[1].hi; oh++) {
        const float *in = x + n * p->xs[0] + od * p->d.stride * p->xs[2] + oh * p->h.stride * p->xs[3] + live[2].lo * step;
        const float *out = y + n * p->ys[0] + od * p->ys[2] + oh * p->ys[3] + live[2].lo * p->ys[4];
        if (p->xs[1] == 1 && count >= 8)
          for (long first = 0; first < width; first += RUN) {
            for (long c = 0; c < count; c++)
              partial[c] = 0;
            for (long o = first; o < lesser(width, first + RUN); o++)
              axpy(partial, 1, in + o * step, 1, count, out[o * p->ys[4]]);
            for (long c = 0; c < count; c++)
              total[c] += partial[c];
          }
        else
          for (long c = 0; c < count; c++)
            total[c] += dot(in + c * p->xs[1], step, out, p->ys[4], width);
      }
  for (long c = 0; c < count; c++)
    store(p, w + c * p->ws[1], total[c]);
}

static void filter_group(const Conv *p, const float *x, float *w, const float *y) {
  for (long td = 0; td < p->d.taps; td++)
    for (long th = 0; th < p->h.taps; th++)
      for (long tw = 0; tw < p->w.taps; tw++) {
        Range live[3] = {live_outputs(&p->d, td), live_outputs(&p->h, th), live_outputs(&p->w, tw)};
        const float *from = x + source(&p->d, 0, td) * p->xs[2] + source(&p->h, 0, th) * p->xs[3] + source(&p->w, 0, tw) * p->xs[4];
        float *tap = w + td * p->ws[2] + th * p->ws[3] + tw * p->ws[4];
        for (long c = 0; c < p->channels; c += BLOCK_N)
          for (long f = 0; f < p->filters; f++)
            filter_tap(p, from + c * p->xs[1], tap + f * p->ws[0] + c * p->ws[1], y + f * p->ys[1], live, lesser(BLOCK_N, p->channels - c));
      }
}

void bwd_filter(const Conv *p, float *x, float *w, float *y) {
  Conv q = *p;
  if (q.flip)
    w += mirror(&q);
  for (long g = 0; g < q.groups; g++) {
    if (suits_gemm(&q))
      patch_gemm(&q, x, w, y, 1);
    else
      filter_group(&q, x, w, y);
    x += q.channels * q.xs[1];
    w += q.filters * q.ws[0];
    y += q.filters * q.ys[1];
  }
}
