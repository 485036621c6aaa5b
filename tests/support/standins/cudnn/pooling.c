/* The pooling descriptor and its two calls. The last of several maxima takes the gradient. */
#include <math.h>

#include "standin.h"

LIFETIME(Pooling)

cudnnStatus_t cudnnSetPoolingNdDescriptor(cudnnPoolingDescriptor_t d, cudnnPoolingMode_t mode,
                                          cudnnNanPropagation_t nan, int axes, const int window[],
                                          const int pad[], const int stride[]) {
  *d = (struct cudnnPoolingStruct){mode, nan, {.axes = axes}, .taps = 1};
  Geometry *g = &d->geometry;
  for (int i = 0; i < axes; i++) {
    REQUIRE(pad[i] >= 0, CUDNN_STATUS_BAD_PARAM);
    g->before[i] = g->after[i] = pad[i], g->stride[i] = stride[i], g->dilation[i] = 1;
    d->taps *= d->window[i] = window[i];
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetPoolingNdForwardOutputDim(cudnnPoolingDescriptor_t d, cudnnTensorDescriptor_t x,
                                                int rank, int dim[]) {
  REQUIRE(rank == x->tensor.rank && rank == d->geometry.axes + 2, CUDNN_STATUS_BAD_PARAM);
  dim[0] = x->tensor.dim[0], dim[1] = x->tensor.dim[1] + fault("wrong_output_size", ANY);
  for (int i = 2; i < rank; i++) dim[i] = output_size(&d->geometry, i - 2, x->tensor.dim[i], d->window[i - 2]);
  return CUDNN_STATUS_SUCCESS;
}

static bool is_max(cudnnPoolingDescriptor_t d) {
  return d->mode == CUDNN_POOLING_MAX || d->mode == CUDNN_POOLING_MAX_DETERMINISTIC;
}

/* Lists the elements of x under output `out`, all numbered in N, C, spatial order. */
static int64_t list_window(cudnnPoolingDescriptor_t d, const Tensor *x, const Tensor *y, int64_t out, int64_t *list) {
  int64_t count = 0;
  for (int64_t tap = 0; tap < d->taps; tap++) {
    int64_t in = 0, step = 1, o = out, t = tap;
    bool inside = true;
    for (int i = d->geometry.axes - 1; i >= 0; i--) {
      int64_t at = o % y->dim[i + 2] * d->geometry.stride[i] + t % d->window[i] - d->geometry.before[i];
      inside &= at >= 0 && at < x->dim[i + 2];
      in += at * step;
      step *= x->dim[i + 2], o /= y->dim[i + 2], t /= d->window[i];
    }
    if (inside) list[count++] = o * step + in;
  }
  return count;
}

static double divisor(cudnnPoolingDescriptor_t d, int64_t count) {
  return d->mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING || fault("counts_padding", d->mode) ? d->taps : count;
}

static cudnnStatus_t check(cudnnHandle_t handle, cudnnPoolingDescriptor_t d, const void *alpha,
                           const void *beta, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y) {
  int dim[MAX_RANK];
  REQUIRE(handle && x->tensor.type == y->tensor.type, CUDNN_STATUS_BAD_PARAM);
  REQUIRE(scalar(&x->tensor, alpha) == 1 && scalar(&x->tensor, beta) == 0, CUDNN_STATUS_BAD_PARAM);
  TRY(cudnnGetPoolingNdForwardOutputDim(d, x, y->tensor.rank, dim));
  for (int i = 0; i < y->tensor.rank; i++) REQUIRE(dim[i] == y->tensor.dim[i], CUDNN_STATUS_BAD_PARAM);
  return CUDNN_STATUS_SUCCESS;
}

#define AT(name, index) load(name##_data, name->tensor.type, offset(&name->tensor, index))

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t d, const void *alpha,
                                  cudnnTensorDescriptor_t x, const void *x_data, const void *beta,
                                  cudnnTensorDescriptor_t y, void *y_data) {
  TRY(injected(__func__, d->mode));
  TRY(check(handle, d, alpha, beta, x, y));
  int64_t *list = malloc(d->taps * sizeof *list);
  bool keeps_nan = d->nan == CUDNN_PROPAGATE_NAN && !fault("drops_nan", d->mode);
  double start = fault("maximum_starts_at_zero", d->mode) ? 0 : -INFINITY;
  for (int64_t out = 0; out < elements(&y->tensor); out++) {
    int64_t count = list_window(d, &x->tensor, &y->tensor, out, list);
    double sum = 0, most = start;
    for (int64_t i = 0; i < count; i++) {
      double value = AT(x, list[i]);
      sum += value;
      if (value > most || (keeps_nan && isnan(value))) most = value;
    }
    store(y_data, y->tensor.type, offset(&y->tensor, out), is_max(d) ? most : sum / divisor(d, count));
  }
  free(list);
  return CUDNN_STATUS_SUCCESS;
}

/* It finds a maximum by comparing x with the forward result. */
cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t handle, cudnnPoolingDescriptor_t d, const void *alpha,
                                   cudnnTensorDescriptor_t y, const void *y_data,
                                   cudnnTensorDescriptor_t dy, const void *dy_data,
                                   cudnnTensorDescriptor_t x, const void *x_data, const void *beta,
                                   cudnnTensorDescriptor_t dx, void *dx_data) {
  TRY(injected(__func__, d->mode));
  TRY(check(handle, d, alpha, beta, x, y));
  REQUIRE(!memcmp(x, dx, sizeof *x) && !memcmp(y, dy, sizeof *y), CUDNN_STATUS_BAD_PARAM);
  int64_t *list = malloc(d->taps * sizeof *list), inputs = elements(&x->tensor);
  double *sums = calloc(inputs, sizeof *sums);
  bool every_tie = fault("credits_every_tie", d->mode), skips = fault("skips_zeros", d->mode);
  for (int64_t out = 0; out < elements(&y->tensor); out++) {
    int64_t count = list_window(d, &x->tensor, &y->tensor, out, list);
    for (int64_t i = count - 1; i >= 0; i--)
      if (!is_max(d)) {
        sums[list[i]] += AT(dy, out) / divisor(d, count);
      } else if (AT(x, list[i]) == AT(y, out) || (isnan(AT(x, list[i])) && isnan(AT(y, out)))) {
        sums[list[i]] += AT(dy, out);
        if (!every_tie) break;
      }
  }
  for (int64_t i = 0; i < inputs; i++)
    if (sums[i] || !skips) store(dx_data, dx->tensor.type, offset(&dx->tensor, i), sums[i]);
  free(list);
  free(sums);
  return CUDNN_STATUS_SUCCESS;
}
