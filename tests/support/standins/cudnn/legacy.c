/* The legacy descriptors and the convolution calls.
 *
 * Algorithm 0 needs no workspace, and 1 narrows float as far as the math type allows. FFT needs
 * unit strides. WINOGRAD_NONFUSED needs a tensor-op math type, and the list offers it whatever the
 * descriptor's is. The others are refused. Integers take algorithms 0 and 1 only.
 */
#include "standin.h"

struct cudnnFilterStruct { Tensor tensor; };
struct cudnnConvolutionStruct { Geometry geometry; cudnnMathType_t math; };
struct cudnnActivationStruct { cudnnActivationMode_t mode; };

LIFETIME(Tensor)
LIFETIME(Filter)
LIFETIME(Convolution)
LIFETIME(Activation)

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t d, cudnnDataType_t type, int rank,
                                         const int dim[], const int stride[]) {
  REQUIRE(rank == 4 || rank == 5, CUDNN_STATUS_NOT_SUPPORTED);
  d->tensor = (Tensor){.type = type, .rank = rank};
  for (int i = 0; i < rank; i++) d->tensor.dim[i] = dim[i], d->tensor.stride[i] = stride[i];
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t set_packed(Tensor *t, cudnnDataType_t type, cudnnTensorFormat_t format, int rank,
                                const int dim[]) {
  bool channels_last = format == CUDNN_TENSOR_NHWC, vectors = format == CUDNN_TENSOR_NCHW_VECT_C;
  REQUIRE(rank == 4 || rank == 5, CUDNN_STATUS_NOT_SUPPORTED);
  REQUIRE(vectors == (type == CUDNN_DATA_INT8x4), CUDNN_STATUS_BAD_PARAM);
  *t = (Tensor){.type = type, .rank = rank};
  int64_t step = channels_last ? dim[1] : vectors ? 4 : 1;
  for (int i = rank - 1; i >= 0; i--) {
    t->dim[i] = dim[i];
    if (i == 1 && channels_last) t->stride[i] = 1;
    else t->stride[i] = step, step *= i == 1 && vectors ? dim[i] / 4 : dim[i];
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptorEx(cudnnTensorDescriptor_t d, cudnnTensorFormat_t format,
                                           cudnnDataType_t type, int rank, const int dim[]) {
  return set_packed(&d->tensor, type, format, rank, dim);
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t d, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int dim[]) {
  return set_packed(&d->tensor, type, format, rank, dim);
}

cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t d, cudnnActivationMode_t mode,
                                           cudnnNanPropagation_t nan, double ceiling) {
  d->mode = mode;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t d, int axes, const int pad[],
                                              const int stride[], const int dilation[],
                                              cudnnConvolutionMode_t mode, cudnnDataType_t compute) {
  Geometry *g = &d->geometry;
  *g = (Geometry){.axes = axes, .groups = 1, .mode = mode, .compute = compute};
  for (int i = 0; i < axes; i++)
    g->before[i] = g->after[i] = pad[i], g->stride[i] = stride[i], g->dilation[i] = dilation[i];
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t d, int groups) {
  d->geometry.groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t d, cudnnMathType_t math) {
  d->math = math;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionNdForwardOutputDim(const cudnnConvolutionDescriptor_t d,
                                                    const cudnnTensorDescriptor_t x,
                                                    const cudnnFilterDescriptor_t w, int rank, int dim[]) {
  dim[0] = x->tensor.dim[0], dim[1] = w->tensor.dim[0] + fault("wrong_output_size", ANY);
  for (int i = 2; i < rank; i++) dim[i] = output_size(&d->geometry, i - 2, x->tensor.dim[i], w->tensor.dim[i]);
  return CUDNN_STATUS_SUCCESS;
}

static bool tensor_op(cudnnMathType_t math) {
  return math == CUDNN_TENSOR_OP_MATH || math == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
}

static cudnnStatus_t plan(const Problem *p, cudnnMathType_t math, int algo, int fft, int nonfused, size_t *bytes) {
  TRY(validate(p));
  cudnnDataType_t x = p->tensor[X].type, w = p->tensor[W].type, y = p->tensor[Y].type;
  if (w == CUDNN_DATA_INT8 || w == CUDNN_DATA_INT8x4) {
    bool channels_last = p->tensor[X].stride[1] == 1 && p->tensor[W].stride[1] == 1;
    REQUIRE(x == w || (x == CUDNN_DATA_UINT8 && w == CUDNN_DATA_INT8), CUDNN_STATUS_BAD_PARAM);
    REQUIRE((y == w || y == CUDNN_DATA_FLOAT) && p->geometry.compute == CUDNN_DATA_INT32, CUDNN_STATUS_BAD_PARAM);
    REQUIRE(w == CUDNN_DATA_INT8x4 || channels_last, CUDNN_STATUS_BAD_PARAM);
    REQUIRE(algo < 2, CUDNN_STATUS_NOT_SUPPORTED);
  } else {
    REQUIRE(x == w && x == y && p->geometry.compute != CUDNN_DATA_INT32, CUDNN_STATUS_BAD_PARAM);
  }
  REQUIRE(algo < 2 || algo == fft || (algo == nonfused && tensor_op(math)), CUDNN_STATUS_NOT_SUPPORTED);
  for (int i = 0; algo == fft && i < p->geometry.axes; i++)
    REQUIRE(p->geometry.stride[i] == 1, CUDNN_STATUS_NOT_SUPPORTED_SHAPE);
  *bytes = algo ? scratch_bytes(p) : 0;
  return CUDNN_STATUS_SUCCESS;
}

static cudnnDataType_t narrowest(cudnnMathType_t math) {
  if (math == CUDNN_FMA_MATH) return CUDNN_DATA_FLOAT;
  return math == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION ? CUDNN_DATA_HALF : TF32;
}

/* One direction's four functions. a and b are its operands and r its result, each one of x, w, y. */
#define DESCRIPTOR_x cudnnTensorDescriptor_t
#define DESCRIPTOR_w cudnnFilterDescriptor_t
#define DESCRIPTOR_y cudnnTensorDescriptor_t
#define PROBLEM(R) {{x->tensor, w->tensor, y->tensor}, conv->geometry, R}
#define DIRECTION(Name, Short, ENUM, a, b, r, R)                                                     \
  cudnnStatus_t cudnnGetConvolution##Name##AlgorithmMaxCount(cudnnHandle_t handle, int *count) {     \
    *count = ENUM##_COUNT + 1;                                                                       \
    return CUDNN_STATUS_SUCCESS;                                                                     \
  }                                                                                                  \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                            \
      cudnnHandle_t handle, DESCRIPTOR_##a a, DESCRIPTOR_##b b, cudnnConvolutionDescriptor_t conv,   \
      DESCRIPTOR_##r r, cudnnConvolution##Short##Algo_t algo, size_t *bytes) {                       \
    REQUIRE(handle, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);                                            \
    TRY(injected(__func__, algo));                                                                   \
    return plan(&(Problem)PROBLEM(R), conv->math, algo, ENUM##_FFT, ENUM##_WINOGRAD_NONFUSED, bytes);\
  }                                                                                                  \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                             \
      cudnnHandle_t handle, DESCRIPTOR_##a a, DESCRIPTOR_##b b, cudnnConvolutionDescriptor_t conv,   \
      DESCRIPTOR_##r r, int requested, int *returned, cudnnConvolution##Short##AlgoPerf_t *list) {   \
    TRY(injected(__func__, ANY));                                                                    \
    *returned = 0;                                                                                   \
    for (int algo = ENUM##_COUNT; algo >= 0 && *returned < requested; algo--) {                      \
      bool twin = algo == ENUM##_COUNT; /* Algorithm 1 comes twice. */                               \
      cudnnConvolution##Short##AlgoPerf_t entry = {twin ? 1 : algo};                                 \
      if (fault("unlisted", entry.algo)) continue;                                                   \
      if (twin || algo == ENUM##_WINOGRAD_NONFUSED || fault("lists_tensor_op", algo))                \
        entry.mathType = CUDNN_TENSOR_OP_MATH;                                                       \
      entry.status = plan(&(Problem)PROBLEM(R), entry.mathType, entry.algo, ENUM##_FFT,              \
                          ENUM##_WINOGRAD_NONFUSED, &entry.memory);                                  \
      entry.determinism = !fault("lists_nondeterministic", entry.algo);                              \
      list[(*returned)++] = entry;                                                                   \
    }                                                                                                \
    return fail(CUDNN_STATUS_SUCCESS, "");                                                           \
  }                                                                                                  \
  cudnnStatus_t cudnnConvolution##Name(                                                              \
      cudnnHandle_t handle, const void *alpha, DESCRIPTOR_##a a, const void *a##_data,               \
      DESCRIPTOR_##b b, const void *b##_data, cudnnConvolutionDescriptor_t conv,                     \
      cudnnConvolution##Short##Algo_t algo, void *workspace, size_t given, const void *beta,         \
      DESCRIPTOR_##r r, void *r##_data) {                                                            \
    Problem p = PROBLEM(R);                                                                          \
    size_t needed;                                                                                   \
    TRY(injected(__func__, algo));                                                                   \
    TRY(cudnnGetConvolution##Name##WorkspaceSize(handle, a, b, conv, r, algo, &needed));             \
    REQUIRE(given >= needed, CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT);                              \
    return convolve(&p, &(Launch){{(void *)x_data, (void *)w_data, (void *)y_data}, workspace,       \
                                  needed, scalar(p.tensor, alpha), scalar(p.tensor, beta), algo,     \
                                  algo == 1 ? narrowest(conv->math) : CUDNN_DATA_FLOAT});            \
  }
DIRECTION(Forward, Fwd, CUDNN_CONVOLUTION_FWD_ALGO, x, w, y, Y)
DIRECTION(BackwardData, BwdData, CUDNN_CONVOLUTION_BWD_DATA_ALGO, w, y, x, X)
DIRECTION(BackwardFilter, BwdFilter, CUDNN_CONVOLUTION_BWD_FILTER_ALGO, x, y, w, W)

cudnnStatus_t cudnnConvolutionBiasActivationForward(
    cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t x, const void *x_data,
    cudnnFilterDescriptor_t w, const void *w_data, cudnnConvolutionDescriptor_t conv,
    cudnnConvolutionFwdAlgo_t algo, void *workspace, size_t given, const void *beta,
    cudnnTensorDescriptor_t z, const void *z_data, cudnnTensorDescriptor_t bias, const void *bias_data,
    cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t y, void *y_data) {
  Problem p = PROBLEM(Y);
  const Tensor *b = &bias->tensor;
  bool relu = activation->mode == CUDNN_ACTIVATION_RELU;
  size_t needed;
  TRY(injected(__func__, algo));
  TRY(cudnnGetConvolutionForwardWorkspaceSize(handle, x, w, conv, y, algo, &needed));
  REQUIRE(given >= needed, CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT);
  REQUIRE(z_data && bias_data && !memcmp(z, y, sizeof *z), CUDNN_STATUS_BAD_PARAM);
  REQUIRE(b->rank == y->tensor.rank && b->dim[1] == y->tensor.dim[1] && elements(b) == b->dim[1], CUDNN_STATUS_BAD_PARAM);
  REQUIRE(b->type == (conv->geometry.compute == CUDNN_DATA_INT32 ? CUDNN_DATA_FLOAT : y->tensor.type), CUDNN_STATUS_BAD_PARAM);
  REQUIRE(relu || (activation->mode == CUDNN_ACTIVATION_IDENTITY && algo == 1), CUDNN_STATUS_BAD_PARAM);
  return convolve(&p, &(Launch){{(void *)x_data, (void *)w_data, y_data}, workspace, needed,
                                scalar(p.tensor, alpha), scalar(p.tensor, beta), algo,
                                algo == 1 ? narrowest(conv->math) : CUDNN_DATA_FLOAT,
                                b, bias_data, z_data, relu});
}

cudnnStatus_t cudnnTransformTensor(cudnnHandle_t handle, const void *alpha, const cudnnTensorDescriptor_t x,
                                   const void *from, const void *beta, const cudnnTensorDescriptor_t y, void *to) {
  size_t bytes = x->tensor.type == CUDNN_DATA_DOUBLE ? 8 : x->tensor.type == CUDNN_DATA_FLOAT ? 4 : 2;
  double scale = bytes == 8 ? *(const double *)alpha : *(const float *)alpha;
  double blend = bytes == 8 ? *(const double *)beta : *(const float *)beta;
  REQUIRE(handle && scale == 1 && blend == 0, CUDNN_STATUS_BAD_PARAM);
  for (int64_t n = 0;; n++) {
    int64_t rest = n, source = 0, target = 0;
    for (int i = 0; i < x->tensor.rank; rest /= x->tensor.dim[i++]) {
      source += rest % x->tensor.dim[i] * x->tensor.stride[i];
      target += rest % x->tensor.dim[i] * y->tensor.stride[i];
    }
    if (rest) return CUDNN_STATUS_SUCCESS;
    memcpy((char *)to + target * bytes, (const char *)from + source * bytes, bytes);
  }
}

cudnnStatus_t cudnnConvolutionBackwardBias(cudnnHandle_t handle, const void *alpha, const cudnnTensorDescriptor_t dyDesc,
                                           const void *dy, const void *beta, const cudnnTensorDescriptor_t dbDesc, void *db) {
  const Tensor *y = &dyDesc->tensor, *b = &dbDesc->tensor;
  REQUIRE(handle && y->type == b->type && y->rank == b->rank, CUDNN_STATUS_BAD_PARAM);
  REQUIRE(b->dim[1] == y->dim[1] && elements(b) == b->dim[1], CUDNN_STATUS_BAD_PARAM);
  int64_t channels = y->dim[1], pixels = elements(y) / y->dim[0] / channels;
  for (int64_t k = 0; k < channels; k++) {
    double sum = 0;
    for (int64_t n = 0; n < y->dim[0]; n++)
      for (int64_t i = 0; i < pixels; i++) sum += load(dy, y->type, offset(y, (n * channels + k) * pixels + i));
    double old = scalar(b, beta) ? scalar(b, beta) * load(db, b->type, offset(b, k)) : 0;
    store(db, b->type, offset(b, k), scalar(b, alpha) * sum + old);
  }
  return CUDNN_STATUS_SUCCESS;
}
