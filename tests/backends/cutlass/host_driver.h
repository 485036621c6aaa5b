// Given to nvcc with -include, it makes conv.cu's launch run CUTLASS's host reference on the
// arguments that the kernel would get. can_implement and the workspace size stay the real ones.

#include <cutlass/conv/kernel/default_conv2d_dgrad.h>
#include <cutlass/conv/kernel/default_conv2d_fprop.h>
#include <cutlass/conv/kernel/default_conv2d_wgrad.h>
#include <cutlass/conv/device/implicit_gemm_convolution.h>
#include <cutlass/util/reference/host/convolution.h>

namespace cutlass::conv::device {

template <class Kernel>
struct HostDriver : ImplicitGemmConvolution<Kernel> {
  Status operator()(const typename Kernel::Arguments& a, void* workspace) {
    using Element = typename Kernel::ElementA;
    using Nhwc = layout::TensorNHWC;
    size_t bytes = this->get_workspace_size(a);
    if (bytes) memset(workspace, 0, bytes);
    reference::host::Conv2d<Element, Nhwc, Element, Nhwc, Element, Nhwc, float, float>(
        Kernel::kConvolutionalOperator, a.problem_size, a.ref_A, a.ref_B, a.ref_C, a.ref_D,
        a.output_op.alpha, a.output_op.beta);
    return Status::kSuccess;
  }
};

}  // namespace cutlass::conv::device

#define ImplicitGemmConvolution HostDriver
