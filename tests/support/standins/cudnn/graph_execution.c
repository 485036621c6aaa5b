/* Runs a graph one operation at a time. A virtual tensor is a packed array of doubles. */
#include <math.h>

#include "graph.h"

enum { MAX_UID = 32 };

typedef struct { Tensor tensor; void *data; } Array;
typedef struct { const Descriptor *pack; void *virtuals[MAX_UID]; } Arrays;

static Array array(Arrays *arrays, const Descriptor *tensor) {
  if (!tensor) return (Array){{0}};
  Array a = {read_tensor(tensor)};
  int64_t uid = find(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID)->int64[0];
  if (find(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL)->bytes[0]) {
    a.tensor.type = CUDNN_DATA_DOUBLE;
    for (int64_t i = a.tensor.rank - 1, step = 1; i >= 0; step *= a.tensor.dim[i--]) a.tensor.stride[i] = step;
    if (!arrays->virtuals[uid]) arrays->virtuals[uid] = calloc(elements(&a.tensor), sizeof(double));
    a.data = arrays->virtuals[uid];
  }
  const Attribute *ids = find(arrays->pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (int i = 0; i < ids->count; i++)
    if (ids->int64[i] == uid) a.data = find(arrays->pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->pointer[i];
  return a;
}

#define ARRAY(name) array(arrays, linked(node, CUDNN_ATTR_OPERATION_##name))
#define AT(a, index) load((a).data, (a).tensor.type, offset(&(a).tensor, index))

static cudnnStatus_t run_convolution(Arrays *arrays, const Descriptor *node, Launch launch) {
  Problem problem = node->state.problem;
  const Attribute *ids = find(arrays->pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (int i = 0; i < ids->count; i++)
    for (int t = 0; t < 3; t++)
      if (ids->int64[i] == node->state.uid[t])
        launch.data[t] = find(arrays->pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->pointer[i];
  if (problem.result == Y) { /* Which may be virtual. */
    Array y = ARRAY(CONVOLUTION_FORWARD_Y);
    problem.tensor[Y] = y.tensor, launch.data[Y] = y.data;
  } else if (problem.result == X) {
    Array x = ARRAY(CONVOLUTION_BWD_DATA_DX);
    problem.tensor[X] = x.tensor, launch.data[X] = x.data;
  }
  return convolve(&problem, &launch);
}

/* NaN stands for a mode that is not known. */
static double activate(const Descriptor *how, double z, double ceiling) {
  switch (find(how, CUDNN_ATTR_POINTWISE_MODE)->int32[0]) {
    case CUDNN_POINTWISE_RELU_FWD:
      return z < 0 ? z * real(how, CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, 0) : z > ceiling ? ceiling : z;
    case CUDNN_POINTWISE_TANH_FWD: return tanh(z);
    case CUDNN_POINTWISE_SIGMOID_FWD: return 1 / (1 + exp(-z));
    case CUDNN_POINTWISE_SWISH_FWD: return z / (1 + exp(-z * real(how, CUDNN_ATTR_POINTWISE_SWISH_BETA, 1)));
    case CUDNN_POINTWISE_GELU_FWD: return z * (1 + erf(z / sqrt(2))) / 2;
    case CUDNN_POINTWISE_GELU_APPROX_TANH_FWD: return z * (1 + tanh(sqrt(2 / acos(-1)) * (z + 0.044715 * z * z * z))) / 2;
    default: return NAN;
  }
}

/* It reads both operands whatever their factors, as a compiled kernel does. */
static cudnnStatus_t run_pointwise(Arrays *arrays, const Descriptor *node, int engine) {
  const Descriptor *how = linked(node, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  Array x = ARRAY(POINTWISE_XDESC), b = ARRAY(POINTWISE_BDESC), y = ARRAY(POINTWISE_YDESC);
  bool adds = find(how, CUDNN_ATTR_POINTWISE_MODE)->int32[0] == CUDNN_POINTWISE_ADD;
  bool binary = adds || find(how, CUDNN_ATTR_POINTWISE_MODE)->int32[0] == CUDNN_POINTWISE_MUL;
  REQUIRE(binary || !isnan(activate(how, 0, INFINITY)), CUDNN_STATUS_BAD_PARAM);
  REQUIRE(x.data && y.data && (b.data || !binary), CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  double ceiling = fault("no_upper_clip", engine) ? INFINITY : real(how, CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, INFINITY);
  int64_t count = elements(&y.tensor), plane = count / y.tensor.dim[0] / y.tensor.dim[1];
  for (int64_t i = 0; i < count; i++) {
    double value = real(node, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1) * AT(x, i);
    if (binary) {
      int64_t at = elements(&b.tensor) == count ? i : i / plane % b.tensor.dim[1];
      double other = real(node, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1) * AT(b, at);
      value = adds ? value + other : value * other;
    } else {
      value = activate(how, value, ceiling);
    }
    store(y.data, y.tensor.type, offset(&y.tensor, i), value);
  }
  return CUDNN_STATUS_SUCCESS;
}

bool is_pooling(const Descriptor *node) {
  return node->kind == CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR ||
         node->kind == CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR;
}

#define EITHER(forward, backward)                                      \
  linked(node, node->kind == CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR \
                   ? CUDNN_ATTR_OPERATION_RESAMPLE_FWD_##forward : CUDNN_ATTR_OPERATION_RESAMPLE_BWD_##backward)

cudnnStatus_t read_pooling(Descriptor *node) {
  const Descriptor *how = EITHER(DESC, DESC);
  Problem *p = &node->state.problem;
  Geometry *g = &p->geometry;
  p->tensor[X] = read_tensor(EITHER(XDESC, DXDESC)), p->tensor[Y] = read_tensor(EITHER(YDESC, DYDESC));
  g->axes = find(how, CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS)->int64[0];
  REQUIRE(g->axes >= 2, CUDNN_STATUS_NOT_SUPPORTED);
  for (int i = 0; i < g->axes; i++) {
    g->before[i] = find(how, CUDNN_ATTR_RESAMPLE_PRE_PADDINGS)->int64[i];
    g->after[i] = find(how, CUDNN_ATTR_RESAMPLE_POST_PADDINGS)->int64[i];
    g->stride[i] = find(how, CUDNN_ATTR_RESAMPLE_STRIDES)->int64[i], g->dilation[i] = 1;
    int64_t taps = find(how, CUDNN_ATTR_RESAMPLE_WINDOW_DIMS)->int64[i];
    REQUIRE(g->before[i] >= 0 && g->after[i] >= 0, CUDNN_STATUS_BAD_PARAM);
    REQUIRE(p->tensor[Y].dim[i + 2] == output_size(g, i, p->tensor[X].dim[i + 2], taps), CUDNN_STATUS_BAD_PARAM);
  }
  return CUDNN_STATUS_SUCCESS;
}

/* For each window, the row-major number of the first tap that holds its maximum. */
static void write_taps(const struct cudnnPoolingStruct *pooling, Array x, Array y, Array index) {
  const Geometry *g = &pooling->geometry;
  for (int64_t out = 0; out < elements(&y.tensor); out++)
    for (int64_t tap = pooling->taps - 1; tap >= 0; tap--) {
      int64_t in = 0, step = 1, o = out, t = tap;
      bool inside = true;
      for (int i = g->axes - 1; i >= 0; i--) {
        int64_t at = o % y.tensor.dim[i + 2] * g->stride[i] + t % pooling->window[i] - g->before[i];
        inside &= at >= 0 && at < x.tensor.dim[i + 2];
        in += at * step;
        step *= x.tensor.dim[i + 2], o /= y.tensor.dim[i + 2], t /= pooling->window[i];
      }
      if (inside && (AT(x, o * step + in) == AT(y, out) || isnan(AT(x, o * step + in))))
        store(index.data, index.tensor.type, offset(&index.tensor, out), fault("first_tap", ANY) ? 0 : tap);
    }
}

/* The legacy calls do the work. A gradient finds each maximum again, and ignores the index. */
static cudnnStatus_t run_pooling(Arrays *arrays, const Descriptor *node) {
  const Descriptor *how = EITHER(DESC, DESC);
  int mode = find(how, CUDNN_ATTR_RESAMPLE_MODE)->int32[0];
  bool max = mode == CUDNN_RESAMPLE_MAXPOOL;
  REQUIRE(find(how, CUDNN_ATTR_RESAMPLE_PADDING_MODE)->int32[0] == (max ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD),
          CUDNN_STATUS_BAD_PARAM);
  REQUIRE(!EITHER(IDXDESC, IDXDESC) || array(arrays, EITHER(IDXDESC, IDXDESC)).data, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  struct cudnnPoolingStruct pooling = {
      max ? CUDNN_POOLING_MAX
          : mode == CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                                           : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
      find(how, CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION)->int32[0], node->state.problem.geometry, .taps = 1};
  for (int i = 0; i < pooling.geometry.axes; i++)
    pooling.taps *= pooling.window[i] = find(how, CUDNN_ATTR_RESAMPLE_WINDOW_DIMS)->int64[i];

  struct cudnnTensorStruct input = {node->state.problem.tensor[X]}, output = {node->state.problem.tensor[Y]};
  const void *one = input.tensor.type == CUDNN_DATA_DOUBLE ? (void *)&(double){1} : (void *)&(float){1};
  const void *zero = &(double){0};
  void *x = array(arrays, EITHER(XDESC, XDESC)).data, *y = array(arrays, EITHER(YDESC, YDESC)).data;
  cudnnHandle_t any_handle = (cudnnHandle_t)arrays;
  if (node->kind == CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR) {
    TRY(cudnnPoolingForward(any_handle, &pooling, one, &input, x, zero, &output, y));
    Array index = ARRAY(RESAMPLE_FWD_IDXDESC);
    if (index.data) write_taps(&pooling, ARRAY(RESAMPLE_FWD_XDESC), ARRAY(RESAMPLE_FWD_YDESC), index);
    return CUDNN_STATUS_SUCCESS;
  }
  REQUIRE(!max || (x && y), CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  return cudnnPoolingBackward(any_handle, &pooling, one, &output, y, &output, ARRAY(RESAMPLE_BWD_DYDESC).data,
                              &input, x, zero, &input, ARRAY(RESAMPLE_BWD_DXDESC).data);
}

cudnnStatus_t run_graph(const Descriptor *graph, const Descriptor *pack, Launch launch) {
  const Attribute *nodes = find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  Arrays arrays = {pack};
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
  for (int i = 0; i < nodes->count && !status; i++) {
    const Descriptor *node = nodes->pointer[i];
    if (node->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) status = run_pointwise(&arrays, node, launch.algo);
    else if (is_pooling(node)) status = run_pooling(&arrays, node);
    else status = run_convolution(&arrays, node, launch);
  }
  for (int uid = 0; uid < MAX_UID; uid++) free(arrays.virtuals[uid]);
  return status;
}
