// Grouped float32 convolution in up to three dimensions, with both gradients.
// Padding is never multiplied: every loop is clipped to the real input.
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
enum { ROW = 512, DEPTH = 192, BLOCK = 32, PANEL = 768, LANES = 64, RUN = 1024 };

static long min(long a, long b) {
  return a < b ? a : b;
}

// The i in [0, count) for which first + i * step lies in [0, size). May be inverted when empty.
static Range clip(long first, long step, long count, long size) {
  long lo = first < 0 ? (step - 1 - first) / step : 0;
  return (Range){lo, min(count, (size - first + step - 1) / step)};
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

// The output that reads this input through this tap, or a negative number.
static long reader(const Axis *a, long input, long tap) {
  long offset = input - source(a, 0, tap);
  return offset % a->stride == 0 && offset / a->stride < a->outputs ? offset / a->stride : -1;
}

static long at(const long *s, long outer, long channel, long d, long h, long w) {
  return outer * s[0] + channel * s[1] + d * s[2] + h * s[3] + w * s[4];
}

static void clear(float *dst, long count) {
  for (long i = 0; i < count; i++)
    dst[i] = 0;
}

static void store(float *dst, long step, const float *sum, long count, float alpha, float beta) {
  long i = 0;
  if (beta == 0) {
    for (; step == 1 && i + 4 <= count; i += 4)
      *(Vec *)(dst + i) = alpha * *(const Vec *)(sum + i);
    for (; i < count; i++)
      dst[i * step] = alpha * sum[i];
  } else {
    for (; i < count; i++)
      dst[i * step] = alpha * sum[i] + beta * dst[i * step];
  }
}

static void axpy(float *dst, long dst_step, const float *src, long src_step, long count, float scale) {
  long i = 0;
  if (dst_step == 1 && src_step == 1)
    for (; i + 4 <= count; i += 4)
      *(Vec *)(dst + i) += scale * *(const Vec *)(src + i);
  for (; i < count; i++)
    dst[i * dst_step] += scale * src[i * src_step];
}

static double dot(const float *a, long a_step, const float *b, long b_step, long count) {
  double total = 0;
  long i = 0;
  while (a_step == 1 && b_step == 1 && i + 8 <= count) {
    Vec even = {0}, odd = {0};
    for (long end = min(count, i + RUN); i + 8 <= end; i += 8) {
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

// Copies depth rows of count values into rows of width. Spare lanes are never stored.
static void pack(float *dst, long width, const float *src, long count, long step, long depth, long depth_step) {
  for (long k = 0; k < depth; k++)
    for (long i = 0; i < width; i++)
      dst[k * width + i] = i < count ? src[k * depth_step + i * step] : 0;
}

// Register tile: adds (4 x depth, strided) times (depth x 8, packed) to a 4 x 8 tile.
static void tile_product(float *tile, const float *a, long row_step, long depth_step, const float *b, long depth) {
  Vec *t = (Vec *)tile;
  Vec l0 = t[0], r0 = t[1], l1 = t[2], r1 = t[3], l2 = t[4], r2 = t[5], l3 = t[6], r3 = t[7];
  for (long k = 0; k < depth; k++, a += depth_step, b += 8) {
    Vec left = *(const Vec *)b, right = *(const Vec *)(b + 4);
    l0 += a[0] * left;
    r0 += a[0] * right;
    l1 += a[row_step] * left;
    r1 += a[row_step] * right;
    l2 += a[2 * row_step] * left;
    r2 += a[2 * row_step] * right;
    l3 += a[3 * row_step] * left;
    r3 += a[3 * row_step] * right;
  }
  Vec sums[8] = {l0, r0, l1, r1, l2, r2, l3, r3};
  for (long i = 0; i < 8; i++)
    t[i] = sums[i];
}

// One-tap filter on one image and group: a GEMM of weights by packed pixels.
static void fwd_pointwise(const Conv *p, const float *x, const float *w, float *y) {
  float pixels[DEPTH * 8], tile[32];
  for (long c = 0; c < p->channels; c += DEPTH)
    for (long o = 0; o < p->w.outputs; o += 8) {
      long depth = min(DEPTH, p->channels - c), count = min(8, p->w.outputs - o);
      pack(pixels, 8, x + at(p->xs, 0, c, 0, 0, o * p->w.stride), count, p->w.stride * p->xs[4], depth, p->xs[1]);
      for (long f = 0; f < p->filters; f += 4) {
        // The last tile slides back over filters that are already done.
        long first = min(f, p->filters - 4);
        clear(tile, 32);
        tile_product(tile, w + at(p->ws, first, c, 0, 0, 0), p->ws[0], p->ws[1], pixels, depth);
        for (long i = f; i < first + 4; i++)
          store(y + at(p->ys, 0, i, 0, 0, o), p->ys[4], tile + (i - first) * 8, count, p->alpha, c ? 1 : p->beta);
      }
    }
}

// One output row against a packed panel: four pixels a tile inside, one at the borders.
static void panel_row(const Conv *p, const float *x, const float *panel, float *y, long od, long oh, long depth, long count, float beta) {
  Range rd = live_taps(&p->d, od), rh = live_taps(&p->h, oh);
  float tile[32];
  for (long o = 0; o < p->w.outputs;) {
    long inside = o + 4 <= p->w.outputs && source(&p->w, o, 0) >= 0 && source(&p->w, o + 3, p->w.taps - 1) < p->w.size;
    long step = inside ? p->w.stride * p->xs[4] : 0;
    Range rw = live_taps(&p->w, o);
    clear(tile, 32);
    for (long td = rd.lo; td < rd.hi; td++)
      for (long th = rh.lo; th < rh.hi; th++)
        for (long tw = rw.lo; tw < rw.hi; tw++) {
          const float *src = x + at(p->xs, 0, 0, source(&p->d, od, td), source(&p->h, oh, th), source(&p->w, o, tw));
          tile_product(tile, src, step, p->xs[1], panel + ((td * p->h.taps + th) * p->w.taps + tw) * depth * 8, depth);
        }
    for (long i = 0; i < (inside ? 4 : 1); i++, o++)
      store(y + at(p->ys, 0, 0, od, oh, o), p->ys[1], tile + i * 8, count, p->alpha, beta);
  }
}

// Implicit GEMM on one group: eight filters are packed once for the whole batch.
static void fwd_panels(const Conv *p, const float *x, const float *w, float *y) {
  float panel[PANEL * 8];
  long plane = p->h.taps * p->w.taps, taps = p->d.taps * plane, block = PANEL / taps;
  for (long f = 0; f < p->filters; f += 8)
    for (long c = 0; c < p->channels; c += block) {
      long count = min(8, p->filters - f), depth = min(block, p->channels - c);
      for (long t = 0; t < taps; t++)
        pack(panel + t * depth * 8, 8, w + at(p->ws, f, c, t / plane, t % plane / p->w.taps, t % p->w.taps), count, p->ws[0], depth, p->ws[1]);
      for (long n = 0; n < p->batch; n++)
        for (long od = 0; od < p->d.outputs; od++)
          for (long oh = 0; oh < p->h.outputs; oh++)
            panel_row(p, x + at(p->xs, n, c, 0, 0, 0), panel, y + at(p->ys, n, f, 0, 0, 0), od, oh, depth, count, c ? 1 : p->beta);
    }
}

static void multiply_add(float *sum, const float *a, const float *b, long b_step, long count) {
  long i = 0;
  for (; i + 4 <= count; i += 4, b += 4 * b_step)
    *(Vec *)(sum + i) += *(const Vec *)(a + i) * (Vec){b[0], b[b_step], b[2 * b_step], b[3 * b_step]};
  for (; i < count; i++, b += b_step)
    sum[i] += a[i] * *b;
}

// Channels-last depthwise output row, with the groups across the vector lanes.
static void fwd_depthwise(const Conv *p, const float *x, const float *w, float *y, long od, long oh) {
  Range rd = live_taps(&p->d, od), rh = live_taps(&p->h, oh);
  float sum[LANES];
  for (long o = 0; o < p->w.outputs; o++) {
    Range rw = live_taps(&p->w, o);
    for (long g = 0; g < p->groups; g += LANES) {
      long count = min(LANES, p->groups - g);
      clear(sum, count);
      for (long td = rd.lo; td < rd.hi; td++)
        for (long th = rh.lo; th < rh.hi; th++)
          for (long tw = rw.lo; tw < rw.hi; tw++) {
            const float *src = x + at(p->xs, 0, g, source(&p->d, od, td), source(&p->h, oh, th), source(&p->w, o, tw));
            multiply_add(sum, src, w + at(p->ws, g, 0, td, th, tw), p->ws[0], count);
          }
      store(y + at(p->ys, 0, g, od, oh, o), p->ys[1], sum, count, p->alpha, p->beta);
    }
  }
}

// Adds one filter row to count sums, tap by tap. The first window starts at input first.
static void row_any(const Conv *p, float *sum, const float *x, const float *w, long first, long count) {
  for (long t = 0; t < p->w.taps; t++, first += p->w.dilation) {
    Range r = clip(first, p->w.stride, count, p->w.size);
    axpy(sum + r.lo, 1, x + (first + r.lo * p->w.stride) * p->xs[4], p->w.stride * p->xs[4], r.hi - r.lo, w[t * p->ws[4]]);
  }
}

// The same for three taps over a contiguous row, in a single pass.
static void row_three(const Conv *p, float *sum, const float *x, const float *w, long first, long count) {
  long gap = p->w.dilation, size = p->w.size;
  float w0 = w[0], w1 = w[p->ws[4]], w2 = w[2 * p->ws[4]];
  for (long o = 0; o < count;) {
    long i = first + o;
    if (i >= 0 && o + 4 <= count && i + 2 * gap + 4 <= size) {
      *(Vec *)(sum + o) += w0 * *(const Vec *)(x + i) + w1 * *(const Vec *)(x + i + gap) + w2 * *(const Vec *)(x + i + 2 * gap);
      o += 4;
    } else {
      for (long t = 0; t < 3; t++, i += gap)
        if (i >= 0 && i < size)
          sum[o] += w[t * p->ws[4]] * x[i];
      o++;
    }
  }
}

// General forward path: one output row of one image and group.
static void fwd_row(const Conv *p, const float *x, const float *w, float *y, long od, long oh) {
  Range rd = live_taps(&p->d, od), rh = live_taps(&p->h, oh);
  long three = p->w.taps == 3 && p->w.stride == 1 && p->xs[4] == 1;
  float sum[ROW];
  for (long o = 0; o < p->w.outputs; o += ROW)
    for (long f = 0; f < p->filters; f++) {
      long count = min(ROW, p->w.outputs - o);
      clear(sum, count);
      for (long c = 0; c < p->channels; c++)
        for (long td = rd.lo; td < rd.hi; td++)
          for (long th = rh.lo; th < rh.hi; th++) {
            const float *src = x + at(p->xs, 0, c, source(&p->d, od, td), source(&p->h, oh, th), 0);
            (three ? row_three : row_any)(p, sum, src, w + at(p->ws, f, c, td, th, 0), source(&p->w, o, 0), count);
          }
      store(y + at(p->ys, 0, f, od, oh, o), p->ys[4], sum, count, p->alpha, p->beta);
    }
}

static long is_depthwise_last(const Conv *p) {
  return p->channels == 1 && p->filters == 1 && p->groups >= 4 && p->xs[1] == 1;
}

// One group forward. The pointers are at the group's first channel and filter.
static void fwd_group(const Conv *p, const float *x, const float *w, float *y) {
  long taps = p->d.taps * p->h.taps * p->w.taps;
  long one_row = p->d.outputs * p->h.outputs == 1 && p->d.pad == 0 && p->h.pad == 0;
  long unpadded = p->w.pad == 0 && source(&p->w, p->w.outputs - 1, 0) < p->w.size;
  if (taps == 1 && one_row && unpadded && p->filters >= 4 && p->w.outputs >= 8) {
    for (long n = 0; n < p->batch; n++)
      fwd_pointwise(p, x + n * p->xs[0], w, y + n * p->ys[0]);
  } else if (p->filters >= 6 && p->channels >= 3 && taps <= PANEL / 4) {
    fwd_panels(p, x, w, y);
  } else {
    for (long n = 0; n < p->batch; n++)
      for (long od = 0; od < p->d.outputs; od++)
        for (long oh = 0; oh < p->h.outputs; oh++)
          fwd_row(p, x + n * p->xs[0], w, y + n * p->ys[0], od, oh);
  }
}

// The weights of successive groups lie group_step apart.
static void forward(const Conv *p, const float *x, const float *w, float *y, long group_step) {
  if (is_depthwise_last(p)) {
    Conv q = *p;
    q.ws[0] = group_step;
    for (long n = 0; n < p->batch; n++)
      for (long od = 0; od < p->d.outputs; od++)
        for (long oh = 0; oh < p->h.outputs; oh++)
          fwd_depthwise(&q, x + n * p->xs[0], w, y + n * p->ys[0], od, oh);
    return;
  }
  for (long g = 0; g < p->groups; g++)
    fwd_group(p, x + g * p->channels * p->xs[1], w + g * group_step, y + g * p->filters * p->ys[1]);
}

// General data gradient: one input row of channel c of group g, in one image.
static void data_row(const Conv *p, float *x, const float *w, const float *y, long g, long c, long id, long ih) {
  float sum[ROW];
  for (long i = 0; i < p->w.size; i += ROW) {
    long count = min(ROW, p->w.size - i);
    clear(sum, count);
    for (long td = 0; td < p->d.taps; td++)
      for (long th = 0; th < p->h.taps; th++) {
        long od = reader(&p->d, id, td), oh = reader(&p->h, ih, th);
        if (od < 0 || oh < 0)
          continue;
        for (long tw = 0; tw < p->w.taps; tw++) {
          Range r = clip(source(&p->w, 0, tw) - i, p->w.stride, p->w.outputs, count);
          float *dst = sum + (source(&p->w, r.lo, tw) - i);
          for (long f = g * p->filters; f < (g + 1) * p->filters; f++)
            axpy(dst, p->w.stride, y + at(p->ys, 0, f, od, oh, r.lo), p->ys[4], r.hi - r.lo, w[at(p->ws, f, c, td, th, tw)]);
        }
      }
    store(x + at(p->xs, 0, g * p->channels + c, id, ih, i), p->xs[4], sum, count, p->alpha, p->beta);
  }
}

// Multiplies the packed positions, adding to a block of totals indexed by filter, then channel.
static void flush_block(double *total, const float *xp, const float *yp, long channels, long filters, long depth) {
  float tile[32];
  for (long f = 0; f < filters; f += 4)
    for (long c = 0; c < channels; c += 8) {
      clear(tile, 32);
      tile_product(tile, yp + f * DEPTH, 1, 4, xp + c * DEPTH, depth);
      for (long i = 0; i < 32; i++)
        total[(f + i / 8) * BLOCK + c + i % 8] += tile[i];
    }
}

// Filter gradient of one tap for a block of channels and filters, as a GEMM over the positions.
static void filter_block(const Conv *p, const float *x, float *w, const float *y, const Range *r, long channels, long filters) {
  float xp[BLOCK * DEPTH], yp[BLOCK * DEPTH], sum[BLOCK];
  double total[BLOCK * BLOCK];
  long held = 0;
  for (long i = 0; i < BLOCK * BLOCK; i++)
    total[i] = 0;
  for (long n = 0; n < p->batch; n++)
    for (long od = r[0].lo; od < r[0].hi; od++)
      for (long oh = r[1].lo; oh < r[1].hi; oh++)
        for (long o = r[2].lo; o < r[2].hi;) {
          long take = min(DEPTH - held, r[2].hi - o);
          for (long c = 0; c < channels; c += 8)
            pack(xp + c * DEPTH + held * 8, 8, x + at(p->xs, n, c, od, oh, o), channels - c, p->xs[1], take, p->xs[4]);
          for (long f = 0; f < filters; f += 4)
            pack(yp + f * DEPTH + held * 4, 4, y + at(p->ys, n, f, od, oh, o), filters - f, p->ys[1], take, p->ys[4]);
          o += take;
          held += take;
          if (held == DEPTH) {
            flush_block(total, xp, yp, channels, filters, held);
            held = 0;
          }
        }
  flush_block(total, xp, yp, channels, filters, held);
  for (long f = 0; f < filters; f++) {
    for (long c = 0; c < channels; c++)
      sum[c] = total[f * BLOCK + c];
    store(w + f * p->ws[0], p->ws[1], sum, channels, p->alpha, p->beta);
  }
}

// General filter gradient: a single weight.
static void filter_weight(const Conv *p, const float *x, float *w, const float *y, const Range *r) {
  double total = 0;
  for (long n = 0; n < p->batch; n++)
    for (long od = r[0].lo; od < r[0].hi; od++)
      for (long oh = r[1].lo; oh < r[1].hi; oh++)
        total += dot(x + at(p->xs, n, 0, od, oh, r[2].lo), p->xs[4], y + at(p->ys, n, 0, od, oh, r[2].lo), p->ys[4], r[2].hi - r[2].lo);
  float sum = total;
  store(w, 1, &sum, 1, p->alpha, p->beta);
}

// All the weights of one tap. Here x is indexed by output, and r holds the outputs that are live.
static void filter_tap(const Conv *p, const float *x, float *w, const float *y, const Range *r) {
  long block = p->channels >= 6 && p->filters >= 4 ? BLOCK : 1;
  for (long g = 0; g < p->groups; g++)
    for (long f = 0; f < p->filters; f += block)
      for (long c = 0; c < p->channels; c += block) {
        const float *input = x + (g * p->channels + c) * p->xs[1], *gradient = y + (g * p->filters + f) * p->ys[1];
        float *dst = w + at(p->ws, g * p->filters + f, c, 0, 0, 0);
        if (block == 1)
          filter_weight(p, input, dst, gradient, r);
        else
          filter_block(p, input, dst, gradient, r, min(BLOCK, p->channels - c), min(BLOCK, p->filters - f));
      }
}

// Reverses the filter's axes by negating their strides. Returns the offset of the new first tap.
static long reverse_taps(Conv *p) {
  long last = at(p->ws, 0, 0, p->d.taps - 1, p->h.taps - 1, p->w.taps - 1);
  for (long i = 2; i < 5; i++)
    p->ws[i] = -p->ws[i];
  return last;
}

static long is_identity(const Axis *a) {
  return a->taps == 1 && a->stride == 1 && a->pad == 0 && a->outputs == a->size;
}

// Merges an outer axis into the rows when the filter spans neither and the rows adjoin.
static void merge_axis(Conv *p, Axis *outer, long index) {
  if (is_identity(outer) && is_identity(&p->w) && p->xs[index] == p->w.size * p->xs[4] && p->ys[index] == p->w.size * p->ys[4]) {
    p->w.size = p->w.outputs = p->w.size * outer->size;
    outer->size = outer->outputs = 1;
  }
}

// Copies the problem with its rows as long as possible and no flip. Returns the filter's offset.
static long normalise(Conv *q, const Conv *p) {
  *q = *p;
  merge_axis(q, &q->h, 3);
  merge_axis(q, &q->d, 2);
  return p->flip ? reverse_taps(q) : 0;
}

static Axis transposed(const Axis *a) {
  return (Axis){a->outputs, a->size, a->taps, 1, a->dilation, (a->taps - 1) * a->dilation - a->pad};
}

void fwd(const Conv *p, float *x, float *w, float *y) {
  Conv q;
  w += normalise(&q, p);
  forward(&q, x, w, y, q.filters * q.ws[0]);
}

void bwd_data(const Conv *p, float *x, float *w, float *y) {
  Conv q;
  w += normalise(&q, p);
  if (q.d.stride == 1 && q.h.stride == 1 && q.w.stride == 1) {
    // With unit strides this is a forward pass over y with the filter transposed and reversed.
    Conv t = {q.batch, q.groups, q.filters, q.channels, .d = transposed(&q.d), transposed(&q.h), transposed(&q.w), .alpha = q.alpha, q.beta};
    for (long i = 0; i < 5; i++) {
      t.xs[i] = q.ys[i];
      t.ys[i] = q.xs[i];
      t.ws[i] = q.ws[i < 2 ? 1 - i : i];
    }
    w += reverse_taps(&t);
    forward(&t, y, w, x, q.filters * q.ws[0]);
    return;
  }
  for (long n = 0; n < q.batch; n++)
    for (long c = 0; c < q.groups * q.channels; c++)
      for (long id = 0; id < q.d.size; id++)
        for (long ih = 0; ih < q.h.size; ih++)
          data_row(&q, x + n * q.xs[0], w, y + n * q.ys[0], c / q.channels, c % q.channels, id, ih);
}

void bwd_filter(const Conv *p, float *x, float *w, float *y) {
  Conv q;
  w += normalise(&q, p);
  q.xs[2] *= q.d.stride;
  q.xs[3] *= q.h.stride;
  q.xs[4] *= q.w.stride;
  for (long td = 0; td < q.d.taps; td++)
    for (long th = 0; th < q.h.taps; th++)
      for (long tw = 0; tw < q.w.taps; tw++) {
        Range r[3] = {live_outputs(&q.d, td), live_outputs(&q.h, th), live_outputs(&q.w, tw)};
        long origin = at(p->xs, 0, 0, source(&q.d, 0, td), source(&q.h, 0, th), source(&q.w, 0, tw));
        filter_tap(&q, x + origin, w + at(q.ws, 0, 0, td, th, tw), y, r);
      }
}
