/* A stand-in for libcudnn that computes on host memory. It tests our calls, not cuDNN.
 *
 * Two variables, read at every call, make it misbehave:
 *   STANDIN_STATUS="FUNCTION STATUS [ALGO]"  that function returns that status
 *   STANDIN_FAULT="NAME [ALGO]"              see the calls of fault()
 * ALGO is a legacy algorithm's number, an engine's index or a pooling mode; without it, all are affected.
 */
#include <cudnn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { X, W, Y, MAX_RANK = 5, ANY = -1 };

typedef struct {
  cudnnDataType_t type;
  int rank;
  int64_t dim[MAX_RANK], stride[MAX_RANK];
  int64_t alignment; /* In bytes, as a graph declares it. The legacy calls leave it 0. */
} Tensor; /* With INT8x4, stride[1] leads from one vector of channels to the next. */

struct cudnnTensorStruct { Tensor tensor; };

typedef struct {
  int axes;
  int64_t before[3], after[3], stride[3], dilation[3], groups;
  cudnnConvolutionMode_t mode;
  cudnnDataType_t compute;
} Geometry;

struct cudnnPoolingStruct {
  cudnnPoolingMode_t mode;
  cudnnNanPropagation_t nan;
  Geometry geometry;
  int64_t window[3], taps;
};

typedef struct {
  Tensor tensor[3];
  Geometry geometry;
  int result; /* X, W or Y */
} Problem;

typedef struct {
  void *data[3], *workspace;
  size_t workspace_bytes;
  double alpha, beta;
  int algo;
  cudnnDataType_t narrow_to; /* Of float operands: HALF, FAST_FLOAT_FOR_FP8 for TF32, or FLOAT. */
  const Tensor *bias;        /* Of the fused call, as are the rest. */
  const void *bias_data, *z;
  bool relu;
} Launch;

#define TF32 CUDNN_DATA_FAST_FLOAT_FOR_FP8
#define TRY(call) do { cudnnStatus_t status_ = (call); if (status_) return status_; } while (0)
#define REQUIRE(condition, status) do { if (!(condition)) return fail(status, #condition); } while (0)

#define LIFETIME(Kind)                                                           \
  cudnnStatus_t cudnnCreate##Kind##Descriptor(cudnn##Kind##Descriptor_t *made) { \
    *made = calloc(1, sizeof **made);                                            \
    return CUDNN_STATUS_SUCCESS;                                                 \
  }                                                                              \
  cudnnStatus_t cudnnDestroy##Kind##Descriptor(cudnn##Kind##Descriptor_t made) { \
    memset(made, 0xFF, sizeof *made);                                            \
    free(made);                                                                  \
    return CUDNN_STATUS_SUCCESS;                                                 \
  }

cudnnStatus_t fail(cudnnStatus_t status, const char *why);
cudnnStatus_t injected(const char *function, int algo);
bool fault(const char *name, int algo);
double load(const void *data, cudnnDataType_t type, int64_t at);
void store(void *data, cudnnDataType_t type, int64_t at, double value);
double scalar(const Tensor *tensor, const void *value);
int64_t elements(const Tensor *tensor);
int64_t offset(const Tensor *tensor, int64_t index);
int64_t output_size(const Geometry *geometry, int axis, int64_t size, int64_t taps);
cudnnStatus_t validate(const Problem *problem);
size_t scratch_bytes(const Problem *problem);
cudnnStatus_t convolve(const Problem *problem, const Launch *launch);
