// A float convolution and its two gradients, with the fast paths that CPU libraries have.
// It is the subject of the mutation run. Any edit here draws other mutants.
//
// Every problem arrives with three spatial axes. Strides count elements, in the order N, C, D, H, W.

typedef float vec __attribute__((vector_size(16)));

typedef struct {
  long size, outputs, taps, stride, dilation, pad;
} Axis;

typedef struct {
  long batch, groups, channels, filters, flip;
  Axis d, h, w;
  long xs[5], ws[5], ys[5];
  float alpha, beta;
} Conv;

typedef struct {
  long from, to;
} Range;

enum { LANES = 4, TILE = 32, CHUNK = 1024, MOST_TAPS = 32, LONG_SUM = 4096 };

static long least(long a, long b) {
  return a < b ? a : b;
}

static void blend(const Conv *p, float *result, float sum) {
  if (p->beta == 0)
    *result = p->alpha * sum;
  else
    *result = p->alpha * sum + p->beta * *result;
}

static long at(const long *s, long n, long c, long d, long h, long w) {
  return n * s[0] + c * s[1] + d * s[2] + h * s[3] + w * s[4];
}

static long tap_at(const Conv *p, long k, long c, long t, long r, long s) {
  if (p->flip)
    return at(p->ws, k, c, p->d.taps - 1 - t, p->h.taps - 1 - r, p->w.taps - 1 - s);
  return at(p->ws, k, c, t, r, s);
}

static long input_of(const Axis *a, long output, long tap) {
  return output * a->stride + tap * a->dilation - a->pad;
}

// The values of i below `count` for which start + i * step lies in [0, size).
static Range inside(long start, long step, long count, long size) {
  Range range = {0, 0};
  if (start < 0)
    range.from = (step - 1 - start) / step;
  if (start < size)
    range.to = least(count, (size - start + step - 1) / step);
  return range;
}

static Range taps_inside(const Axis *a, long output) {
  return inside(input_of(a, output, 0), a->dilation, a->taps, a->size);
}

static Range outputs_inside(const Axis *a, long tap) {
  return inside(input_of(a, 0, tap), a->stride, a->outputs, a->size);
}

// The output that reads this input through this tap, or a negative number.
static long output_of(const Axis *a, long input, long tap) {
  long reach = input + a->pad - tap * a->dilation;
  if (reach % a->stride != 0)
    return -1;
  return reach / a->stride < a->outputs ? reach / a->stride : -1;
}

// ---- Any problem.

static float window_sum(const Conv *p, const float *x, const float *w, long k, long od, long oh, long ow) {
  Range ts = taps_inside(&p->d, od), rs = taps_inside(&p->h, oh), ss = taps_inside(&p->w, ow);
  float sum = 0;
  for (long t = ts.from; t < ts.to; t++)
    for (long r = rs.from; r < rs.to; r++)
      for (long s = ss.from; s < ss.to; s++) {
        const float *in = x + at(p->xs, 0, 0, input_of(&p->d, od, t), input_of(&p->h, oh, r), input_of(&p->w, ow, s));
        const float *tap = w + tap_at(p, k, 0, t, r, s);
        for (long c = 0; c < p->channels; c++)
          sum += in[c * p->xs[1]] * tap[c * p->ws[1]];
      }
  return sum;
}

static void forward_plain(const Conv *p, const float *x, const float *w, float *y) {
  for (long n = 0; n < p->batch; n++)
    for (long k = 0; k < p->groups * p->filters; k++) {
      const float *image = x + n * p->xs[0] + k / p->filters * p->channels * p->xs[1];
      for (long od = 0; od < p->d.outputs; od++)
        for (long oh = 0; oh < p->h.outputs; oh++)
          for (long ow = 0; ow < p->w.outputs; ow++)
            blend(p, y + at(p->ys, n, k, od, oh, ow), window_sum(p, image, w, k, od, oh, ow));
    }
}

static float readers_sum(const Conv *p, const float *dy, const float *w, long c, long id, long ih, long iw) {
  float sum = 0;
  for (long t = 0; t < p->d.taps; t++) {
    long od = output_of(&p->d, id, t);
    for (long r = 0; od >= 0 && r < p->h.taps; r++) {
      long oh = output_of(&p->h, ih, r);
      for (long s = 0; oh >= 0 && s < p->w.taps; s++) {
        long ow = output_of(&p->w, iw, s);
        if (ow < 0)
          continue;
        const float *out = dy + at(p->ys, 0, 0, od, oh, ow);
        const float *tap = w + tap_at(p, 0, c, t, r, s);
        for (long k = 0; k < p->filters; k++)
          sum += out[k * p->ys[1]] * tap[k * p->ws[0]];
      }
    }
  }
  return sum;
}

static void data_plain(const Conv *p, float *dx, const float *w, const float *dy) {
  for (long n = 0; n < p->batch; n++)
    for (long c = 0; c < p->groups * p->channels; c++) {
      long k = c / p->channels * p->filters;
      const float *image = dy + n * p->ys[0] + k * p->ys[1];
      for (long id = 0; id < p->d.size; id++)
        for (long ih = 0; ih < p->h.size; ih++)
          for (long iw = 0; iw < p->w.size; iw++) {
            float sum = readers_sum(p, image, w + k * p->ws[0], c % p->channels, id, ih, iw);
            blend(p, dx + at(p->xs, n, c, id, ih, iw), sum);
          }
    }
}

static float tap_sum(const Conv *p, const float *x, const float *dy, long t, long r, long s) {
  Range ds = outputs_inside(&p->d, t), hs = outputs_inside(&p->h, r), ws = outputs_inside(&p->w, s);
  long step = p->w.stride * p->xs[4];
  double sum = 0;
  for (long n = 0; n < p->batch; n++)
    for (long od = ds.from; od < ds.to; od++)
      for (long oh = hs.from; oh < hs.to; oh++) {
        long in = at(p->xs, n, 0, input_of(&p->d, od, t), input_of(&p->h, oh, r), input_of(&p->w, 0, s));
        long out = at(p->ys, n, 0, od, oh, 0);
        for (long ow = ws.from; ow < ws.to; ow++)
          sum += x[in + ow * step] * dy[out + ow * p->ys[4]];
      }
  return sum;
}

static void filter_plain(const Conv *p, const float *x, float *dw, const float *dy) {
  for (long k = 0; k < p->groups * p->filters; k++)
    for (long c = 0; c < p->channels; c++) {
      const float *in = x + (k / p->filters * p->channels + c) * p->xs[1];
      for (long t = 0; t < p->d.taps; t++)
        for (long r = 0; r < p->h.taps; r++)
          for (long s = 0; s < p->w.taps; s++)
            blend(p, dw + tap_at(p, k, c, t, r, s), tap_sum(p, in, dy + k * p->ys[1], t, r, s));
    }
}

// ---- One tap over packed planes: a matrix product for each image.

static int is_identity(const Axis *a) {
  return a->taps == 1 && a->stride == 1 && a->pad == 0 && a->outputs == a->size;
}

static int has_packed_planes(const Conv *p, const long *s) {
  if (s[4] != 1)
    return 0;
  if (p->h.size > 1 && s[3] != p->w.size)
    return 0;
  return p->d.size == 1 || s[2] == p->h.size * p->w.size;
}

static int is_pointwise(const Conv *p) {
  if (p->groups != 1)
    return 0;
  if (!is_identity(&p->d) || !is_identity(&p->h) || !is_identity(&p->w))
    return 0;
  return has_packed_planes(p, p->xs) && has_packed_planes(p, p->ys);
}

static void product_row(const Conv *p, const float *w, long w_step, const float *in, long in_step, long terms, float *out) {
  long pixels = p->d.size * p->h.size * p->w.size;
  for (long first = 0; first < pixels; first += TILE) {
    float sums[TILE] = {0};
    long width = least(TILE, pixels - first);
    for (long i = 0; i < terms; i++)
      for (long j = 0; j < width; j++)
        sums[j] += w[i * w_step] * in[i * in_step + first + j];
    for (long j = 0; j < width; j++)
      blend(p, out + first + j, sums[j]);
  }
}

static void forward_pointwise(const Conv *p, const float *x, const float *w, float *y) {
  for (long n = 0; n < p->batch; n++)
    for (long k = 0; k < p->filters; k++)
      product_row(p, w + k * p->ws[0], p->ws[1], x + n * p->xs[0], p->xs[1], p->channels, y + n * p->ys[0] + k * p->ys[1]);
}

static void data_pointwise(const Conv *p, float *dx, const float *w, const float *dy) {
  for (long n = 0; n < p->batch; n++)
    for (long c = 0; c < p->channels; c++)
      product_row(p, w + c * p->ws[1], p->ws[0], dy + n * p->ys[0], p->ys[1], p->filters, dx + n * p->xs[0] + c * p->xs[1]);
}

// ---- 3x3 with a pad of 1, along rows. The data gradient is the same with the filter turned.

static int is_same3(const Axis *a) {
  return a->taps == 3 && a->stride == 1 && a->dilation == 1 && a->pad == 1 && a->outputs == a->size;
}

static int is_3x3(const Conv *p) {
  if (!is_identity(&p->d) || p->d.size != 1)
    return 0;
  return is_same3(&p->h) && is_same3(&p->w);
}

static int has_3x3_rows(const Conv *p) {
  return is_3x3(p) && p->groups == 1 && p->xs[4] == 1 && p->ys[4] == 1;
}

static void add_row(float *sums, const float *row, long first, long width, long size, const float *taps) {
  long from = first == 0 ? 1 : 0;
  long to = first + width == size ? width - 1 : width;
  for (long j = from; j < width; j++)
    sums[j] += taps[0] * row[first + j - 1];
  for (long j = 0; j < width; j++)
    sums[j] += taps[1] * row[first + j];
  for (long j = 0; j < to; j++)
    sums[j] += taps[2] * row[first + j + 1];
}

static void rows_3x3(const Conv *p, int backward, const float *in, const long *is, const float *w, float *out, const long *os) {
  long planes = backward ? p->channels : p->filters;
  long terms = backward ? p->filters : p->channels;
  for (long n = 0; n < p->batch; n++)
    for (long o = 0; o < planes; o++)
      for (long h = 0; h < p->h.size; h++)
        for (long first = 0; first < p->w.size; first += TILE) {
          float sums[TILE] = {0};
          long width = least(TILE, p->w.size - first);
          for (long i = 0; i < terms; i++)
            for (long r = h == 0 ? 1 : 0; r < 3 && h + r <= p->h.size; r++) {
              float taps[3];
              for (long s = 0; s < 3; s++)
                taps[s] = w[backward ? tap_at(p, i, o, 0, 2 - r, 2 - s) : tap_at(p, o, i, 0, r, s)];
              add_row(sums, in + at(is, n, i, 0, h + r - 1, 0), first, width, p->w.size, taps);
            }
          for (long j = 0; j < width; j++)
            blend(p, out + at(os, n, o, 0, h, first + j), sums[j]);
        }
}

// ---- Channels last, in aligned vectors.

static int is_vectors(const float *data, const long *s) {
  if (s[1] != 1 || (unsigned long)data % sizeof(vec) != 0)
    return 0;
  return s[0] % LANES == 0 && s[2] % LANES == 0 && s[3] % LANES == 0 && s[4] % LANES == 0;
}

static int is_depthwise(const Conv *p, const float *x, const float *y) {
  if (p->channels != 1 || p->filters != 1 || p->groups % LANES != 0)
    return 0;
  return is_3x3(p) && is_vectors(x, p->xs) && is_vectors(y, p->ys);
}

static void depthwise_3x3(const Conv *p, int backward, const float *in, const long *is, const float *w, float *out, const long *os) {
  for (long g = 0; g < p->groups; g += LANES) {
    vec taps[9];
    for (long i = 0; i < 9; i++)
      for (long lane = 0; lane < LANES; lane++)
        taps[backward ? 8 - i : i][lane] = w[tap_at(p, g + lane, 0, 0, i / 3, i % 3)];
    for (long n = 0; n < p->batch; n++)
      for (long h = 0; h < p->h.size; h++)
        for (long j = 0; j < p->w.size; j++) {
          Range rs = taps_inside(&p->h, h), ss = taps_inside(&p->w, j);
          vec sum = {0};
          for (long r = rs.from; r < rs.to; r++)
            for (long s = ss.from; s < ss.to; s++)
              sum += taps[r * 3 + s] * *(const vec *)(in + at(is, n, g, 0, h + r - 1, j + s - 1));
          vec *result = (vec *)(out + at(os, n, g, 0, h, j));
          if (p->beta != 0)
            *result = p->alpha * sum + p->beta * *result;
          else
            *result = p->alpha * sum;
        }
  }
}

static int has_channel_vectors(const Conv *p, const float *x, const float *w) {
  return p->channels % LANES == 0 && is_vectors(x, p->xs) && is_vectors(w, p->ws);
}

static float vector_sum(const Conv *p, const float *x, const float *w, long k, long od, long oh, long ow) {
  Range ts = taps_inside(&p->d, od), rs = taps_inside(&p->h, oh), ss = taps_inside(&p->w, ow);
  long count = p->channels / LANES;
  vec even = {0}, odd = {0};
  for (long t = ts.from; t < ts.to; t++)
    for (long r = rs.from; r < rs.to; r++)
      for (long s = ss.from; s < ss.to; s++) {
        long pixel = at(p->xs, 0, 0, input_of(&p->d, od, t), input_of(&p->h, oh, r), input_of(&p->w, ow, s));
        const vec *in = (const vec *)(x + pixel);
        const vec *tap = (const vec *)(w + tap_at(p, k, 0, t, r, s));
        long i = 0;
        for (; i + 2 <= count; i += 2) {
          even += in[i] * tap[i];
          odd += in[i + 1] * tap[i + 1];
        }
        if (i < count)
          even += in[i] * tap[i];
      }
  even += odd;
  return even[0] + even[1] + even[2] + even[3];
}

static void forward_vectors(const Conv *p, const float *x, const float *w, float *y) {
  for (long n = 0; n < p->batch; n++)
    for (long od = 0; od < p->d.outputs; od++)
      for (long oh = 0; oh < p->h.outputs; oh++)
        for (long ow = 0; ow < p->w.outputs; ow++)
          for (long k = 0; k < p->groups * p->filters; k++) {
            const float *image = x + n * p->xs[0] + k / p->filters * p->channels;
            blend(p, y + at(p->ys, n, k, od, oh, ow), vector_sum(p, image, w, k, od, oh, ow));
          }
}

// ---- A long filter gradient of a small filter, in chunks of outputs that could go to threads.

static int is_long_sum(const Conv *p) {
  if (!is_identity(&p->d) || p->d.size != 1)
    return 0;
  return p->h.taps * p->w.taps <= MOST_TAPS && p->batch * p->h.outputs * p->w.outputs >= LONG_SUM;
}

static void add_chunk(const Conv *p, const float *x, const float *dy, long from, long to, double *totals) {
  float sums[MOST_TAPS] = {0};
  long n = from / (p->h.outputs * p->w.outputs);
  long oh = from / p->w.outputs % p->h.outputs;
  long ow = from % p->w.outputs;
  for (long i = from; i < to; i++) {
    Range rs = taps_inside(&p->h, oh), ss = taps_inside(&p->w, ow);
    float gradient = dy[at(p->ys, n, 0, 0, oh, ow)];
    for (long r = rs.from; r < rs.to; r++)
      for (long s = ss.from; s < ss.to; s++)
        sums[r * p->w.taps + s] += gradient * x[at(p->xs, n, 0, 0, input_of(&p->h, oh, r), input_of(&p->w, ow, s))];
    if (++ow == p->w.outputs) {
      ow = 0;
      if (++oh == p->h.outputs) {
        oh = 0;
        n++;
      }
    }
  }
  for (long i = 0; i < p->h.taps * p->w.taps; i++)
    totals[i] += sums[i];
}

static void filter_split(const Conv *p, const float *x, float *dw, const float *dy) {
  long terms = p->batch * p->h.outputs * p->w.outputs;
  for (long k = 0; k < p->groups * p->filters; k++)
    for (long c = 0; c < p->channels; c++) {
      const float *in = x + (k / p->filters * p->channels + c) * p->xs[1];
      double totals[MOST_TAPS] = {0};
      for (long from = 0; from < terms; from += CHUNK)
        add_chunk(p, in, dy + k * p->ys[1], from, least(from + CHUNK, terms), totals);
      for (long i = 0; i < p->h.taps * p->w.taps; i++)
        blend(p, dw + tap_at(p, k, c, 0, i / p->w.taps, i % p->w.taps), totals[i]);
    }
}

// ---- The entry points, named as the directions are.

void fwd(const Conv *p, float *x, float *w, float *y) {
  if (is_pointwise(p))
    forward_pointwise(p, x, w, y);
  else if (has_3x3_rows(p))
    rows_3x3(p, 0, x, p->xs, w, y, p->ys);
  else if (is_depthwise(p, x, y))
    depthwise_3x3(p, 0, x, p->xs, w, y, p->ys);
  else if (has_channel_vectors(p, x, w))
    forward_vectors(p, x, w, y);
  else
    forward_plain(p, x, w, y);
}

void bwd_data(const Conv *p, float *x, float *w, float *y) {
  if (is_pointwise(p))
    data_pointwise(p, x, w, y);
  else if (has_3x3_rows(p))
    rows_3x3(p, 1, y, p->ys, w, x, p->xs);
  else if (is_depthwise(p, x, y))
    depthwise_3x3(p, 1, y, p->ys, w, x, p->xs);
  else
    data_plain(p, x, w, y);
}

void bwd_filter(const Conv *p, float *x, float *w, float *y) {
  if (is_long_sum(p))
    filter_split(p, x, w, y);
  else
    filter_plain(p, x, w, y);
}
