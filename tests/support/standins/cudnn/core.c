/* The handle, statuses, fault injection and the one convolution behind both APIs. */
#include <math.h>
#include <signal.h>
#include <stdio.h>

#include "standin.h"

static char last_error[256];

cudnnStatus_t fail(cudnnStatus_t status, const char *why) {
  snprintf(last_error, sizeof last_error, "%s", why);
  return status;
}

cudnnStatus_t injected(const char *function, int algo) {
  const char *text = getenv("STANDIN_STATUS");
  char name[80];
  int status, only = ANY;
  if (!text || sscanf(text, "%79s %d %d", name, &status, &only) < 2) return CUDNN_STATUS_SUCCESS;
  if (strcmp(name, function) || (only != ANY && only != algo)) return CUDNN_STATUS_SUCCESS;
  /* The stand-in for CuPy reads this when it synchronizes. */
  if (fault("sticky", algo)) setenv("STANDIN_CUDA_ERROR", "700", 1);
  return fail(status, "injected");
}

bool fault(const char *name, int algo) {
  const char *text = getenv("STANDIN_FAULT");
  char wanted[80];
  int only = ANY;
  return text && sscanf(text, "%79s %d", wanted, &only) >= 1 && !strcmp(wanted, name) &&
         (only == ANY || only == algo);
}

size_t cudnnGetVersion(void) { return fault("version_8", ANY) ? 8907 : CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return fault("cuda_99", ANY) ? 99000 : 13000; }

const char *cudnnGetErrorString(cudnnStatus_t status) {
  switch (CUDNN_STATUS_CATEGORY(status)) {
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_INTERNAL_ERROR: return "CUDNN_STATUS_INTERNAL_ERROR";
    case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    default: return "CUDNN_STATUS_NOT_INITIALIZED";
  }
}

void cudnnGetLastErrorString(char *message, size_t size) {
  snprintf(message, size, "%s", last_error);
  last_error[0] = 0;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  TRY(injected(__func__, ANY));
  *handle = malloc(1);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  free(handle);
  return CUDNN_STATUS_SUCCESS;
}

typedef union { float value; uint32_t bits; } Float;

static float keep_bits(float value, int dropped) { /* To nearest, ties to even. */
  Float f = {value};
  if (value != value) return value;
  f.bits += (1u << (dropped - 1)) - 1 + (f.bits >> dropped & 1);
  f.bits &= ~0u << dropped;
  return f.value;
}

/* The bits of an FP8 type's mantissa, and the byte of its largest finite value. */
static int mantissa_bits(cudnnDataType_t type) { return type == CUDNN_DATA_FP8_E4M3 ? 3 : 2; }
static int largest_fp8(cudnnDataType_t type) { return type == CUDNN_DATA_FP8_E4M3 ? 0x7E : 0x7B; }

static double from_fp8(uint8_t byte, cudnnDataType_t type) {
  int bits = mantissa_bits(type), bias = (1 << (6 - bits)) - 1, size = byte & 0x7F;
  int exponent = size >> bits, fraction = size & ((1 << bits) - 1);
  double value = ldexp(exponent ? fraction + (1 << bits) : fraction, (exponent ? exponent : 1) - bias - bits);
  if (size > largest_fp8(type)) value = fraction ? NAN : INFINITY;
  return byte & 0x80 ? -value : value;
}

/* To nearest, ties to even. It saturates, as CUDA's conversions do. */
static uint8_t to_fp8(double value, cudnnDataType_t type) {
  if (value != value) return 0x7F;
  int size = 0;
  for (; size < largest_fp8(type); size++) {
    double halfway = (from_fp8(size, type) + from_fp8(size + 1, type)) / 2;
    if (fabs(value) < halfway || (fabs(value) == halfway && size % 2 == 0)) break;
  }
  return size | (signbit(value) ? 0x80 : 0);
}

double load(const void *data, cudnnDataType_t type, int64_t at) {
  switch (type) {
    case CUDNN_DATA_DOUBLE: return ((const double *)data)[at];
    case CUDNN_DATA_FLOAT: return ((const float *)data)[at];
    case CUDNN_DATA_HALF: return ((const _Float16 *)data)[at];
    case CUDNN_DATA_INT8: case CUDNN_DATA_INT8x4: return ((const int8_t *)data)[at];
    case CUDNN_DATA_UINT8: return ((const uint8_t *)data)[at];
    case CUDNN_DATA_FP8_E4M3: case CUDNN_DATA_FP8_E5M2: return from_fp8(((const uint8_t *)data)[at], type);
    default: return (Float){.bits = (uint32_t)((const uint16_t *)data)[at] << 16}.value;
  }
}

static int8_t saturate(double value) {
  if (fault("truncates_int8", ANY)) value = trunc(value);
  return fault("wraps_int8", ANY) ? (int64_t)rint(value) : fmax(-128, fmin(127, rint(value)));
}

void store(void *data, cudnnDataType_t type, int64_t at, double value) {
  switch (type) {
    case CUDNN_DATA_DOUBLE: ((double *)data)[at] = value; break;
    case CUDNN_DATA_FLOAT: ((float *)data)[at] = value; break;
    case CUDNN_DATA_HALF: ((_Float16 *)data)[at] = value; break;
    case CUDNN_DATA_INT8: case CUDNN_DATA_INT8x4: ((int8_t *)data)[at] = saturate(value); break;
    case CUDNN_DATA_INT32: ((int32_t *)data)[at] = value; break;
    case CUDNN_DATA_FP8_E4M3: case CUDNN_DATA_FP8_E5M2: ((uint8_t *)data)[at] = to_fp8(value, type); break;
    default: ((uint16_t *)data)[at] = (Float){keep_bits(value, 16)}.bits >> 16;
  }
}

double scalar(const Tensor *t, const void *value) {
  return t->type == CUDNN_DATA_DOUBLE ? *(const double *)value : *(const float *)value;
}

int64_t elements(const Tensor *t) {
  int64_t count = 1;
  for (int i = 0; i < t->rank; i++) count *= t->dim[i];
  return count;
}

/* Where the element numbered `index` in N, C, spatial order lies. */
int64_t offset(const Tensor *t, int64_t index) {
  int64_t at = 0;
  for (int i = t->rank - 1; i >= 0; index /= t->dim[i--]) {
    int64_t place = index % t->dim[i], lanes = i == 1 && t->type == CUDNN_DATA_INT8x4 ? 4 : 1;
    at += place / lanes * t->stride[i] + place % lanes;
  }
  return at;
}

int64_t output_size(const Geometry *g, int axis, int64_t size, int64_t taps) {
  int64_t room = size + g->before[axis] + g->after[axis] - (taps - 1) * g->dilation[axis] - 1;
  return room < 0 ? 0 : room / g->stride[axis] + 1;
}

cudnnStatus_t validate(const Problem *p) {
  const Tensor *x = &p->tensor[X], *w = &p->tensor[W], *y = &p->tensor[Y];
  const Geometry *g = &p->geometry;
  REQUIRE(x->rank == g->axes + 2 && w->rank == x->rank && y->rank == x->rank, CUDNN_STATUS_BAD_PARAM);
  REQUIRE(x->dim[0] == y->dim[0] && w->dim[0] == y->dim[1], CUDNN_STATUS_BAD_PARAM);
  REQUIRE(x->dim[1] == w->dim[1] * g->groups, CUDNN_STATUS_BAD_PARAM);
  for (int i = 0; i < g->axes; i++) {
    REQUIRE(g->before[i] >= 0 && g->after[i] >= 0, CUDNN_STATUS_BAD_PARAM);
    REQUIRE(y->dim[i + 2] == output_size(g, i, x->dim[i + 2], w->dim[i + 2]), CUDNN_STATUS_BAD_PARAM);
  }
  return CUDNN_STATUS_SUCCESS;
}

size_t scratch_bytes(const Problem *p) { return elements(&p->tensor[p->result]) * sizeof(double); }

/* Adds every product to `value[p->result]`. All three arrays are packed. */
static void accumulate(const Problem *p, double *value[3]) {
  const Tensor *x = &p->tensor[X], *w = &p->tensor[W], *y = &p->tensor[Y];
  const Geometry *g = &p->geometry;
  int64_t channels = w->dim[1], filters = w->dim[0], taps = elements(w) / filters / channels;
  int64_t inputs = elements(x) / x->dim[0] / x->dim[1], outputs = elements(y) / y->dim[0] / filters;
  for (int64_t out = 0; out < outputs; out++)
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t in = 0, step = 1, o = out, t = tap;
      bool inside = true;
      for (int i = g->axes - 1; i >= 0; i--) {
        int64_t at = o % y->dim[i + 2] * g->stride[i] + t % w->dim[i + 2] * g->dilation[i] - g->before[i];
        inside &= at >= 0 && at < x->dim[i + 2];
        in += at * step;
        step *= x->dim[i + 2], o /= y->dim[i + 2], t /= w->dim[i + 2];
      }
      if (!inside) continue;
      int64_t weight = g->mode == CUDNN_CONVOLUTION ? taps - 1 - tap : tap;
      for (int64_t n = 0; n < x->dim[0]; n++)
        for (int64_t k = 0; k < filters; k++) {
          int64_t first = k / (filters / g->groups) * channels;
          double *a = value[X] + (n * x->dim[1] + first) * inputs + in;
          double *b = value[W] + k * channels * taps + weight;
          double *c = value[Y] + (n * filters + k) * outputs + out;
          for (int64_t i = 0; i < channels; i++, a += inputs, b += taps)
            if (p->result == Y) *c += *a * *b;
            else if (p->result == X) *a += *c * *b;
            else *b += *a * *c;
        }
    }
}

cudnnStatus_t convolve(const Problem *p, const Launch *launch) {
  const Tensor *result = &p->tensor[p->result];
  int algo = launch->algo;
  double *value[3];
  REQUIRE(launch->data[X] && launch->data[W] && launch->data[Y], CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  REQUIRE(launch->workspace || !launch->workspace_bytes, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  for (int t = 0; t < 3; t++)
    REQUIRE((uintptr_t)launch->data[t] % (p->tensor[t].alignment ?: 16) == 0,
            CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  if (fault("segfault", algo)) raise(SIGSEGV);
  if (fault("illegal_address", algo)) setenv("STANDIN_CUDA_ERROR", "700", 1);

  for (int t = 0; t < 3; t++) {
    const Tensor *tensor = &p->tensor[t];
    value[t] = calloc(elements(tensor), sizeof(double));
    for (int64_t i = 0, count = elements(tensor); t != p->result && i < count; i++) {
      double v = load(launch->data[t], tensor->type, offset(tensor, i));
      if (tensor->type == CUDNN_DATA_FLOAT && launch->narrow_to == CUDNN_DATA_HALF) v = (_Float16)v;
      if (tensor->type == CUDNN_DATA_FLOAT && (launch->narrow_to == TF32 || fault("tf32", algo)))
        v = keep_bits(v, 13);
      value[t][i] = v;
    }
  }
  double *heap = value[p->result];
  if (launch->workspace_bytes) { /* Then the sums are kept there. */
    value[p->result] = launch->workspace;
    if (!fault("assumes_zeroed_workspace", algo)) memset(launch->workspace, 0, scratch_bytes(p));
    if (fault("overruns_workspace", algo)) memset(launch->workspace, 0, launch->workspace_bytes + 8);
  }
  accumulate(p, value);

  void *out = launch->data[p->result];
  int64_t count = elements(result);
  for (int64_t i = fault("skips_an_element", algo); i < count; i++) {
    int64_t at = offset(result, i);
    double old = launch->beta ? launch->beta * load(launch->z ? launch->z : out, result->type, at) : 0;
    double sum = launch->alpha * value[p->result][i] + old, bias = 0;
    int64_t channel = i / (count / result->dim[0] / result->dim[1]) % result->dim[1];
    if (launch->bias) bias = load(launch->bias_data, launch->bias->type, offset(launch->bias, channel));
    if (launch->relu) sum = fault("bias_after_relu", algo) ? fmax(sum, 0) : fmax(sum, -bias);
    store(out, result->type, at, sum + bias);
  }
  if (fault("stray_write", algo)) store(out, result->type, offset(result, count - 1) + 1, 1000);
  value[p->result] = heap;
  for (int t = 0; t < 3; t++) free(value[t]);
  return CUDNN_STATUS_SUCCESS;
}
