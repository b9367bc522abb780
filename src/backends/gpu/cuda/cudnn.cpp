// Convolutions by cuDNN's implicit products. Its other algorithms add in no fixed order, or spread
// a NaN to results that do not read it.
#include <algorithm>

#include "backends/gpu/cuda/cudnn_api.h"
#include "backends/gpu/cuda/libraries.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

#define PULLBACK_TRY_CUDNN(function, ...) PULLBACK_IMPORT(*cudnn(), function)(__VA_ARGS__)
#define PULLBACK_CUDNN(function, ...) check(PULLBACK_TRY_CUDNN(function, __VA_ARGS__), #function)

namespace pullback::gpu {
namespace {

constexpr size_t kLargestWorkspace = size_t{512} << 20;
constexpr auto kForwardAlgorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
constexpr auto kTransposedAlgorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
constexpr auto kWeightGradAlgorithm = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

const std::optional<platform::SharedLibrary>& cudnn() {
  return platform::once([] { return find_nvidia_library("cudnn", "cudnn", 9); });
}

bool succeeded(cudnnStatus_t status) { return status == CUDNN_STATUS_SUCCESS; }

void check(cudnnStatus_t status, const char* function) {
  if (!succeeded(status))
    fail("cuDNN failed in {}: {}", function, PULLBACK_TRY_CUDNN(cudnnGetErrorString, status));
}

std::vector<int> narrowed(const Dims& values) { return {values.begin(), values.end()}; }

class CudnnConvolution final : public Routine {
 public:
  CudnnConvolution(const CudaContext& on, cudnnHandle_t handle, ConvPass pass)
      : on_(on), handle_(handle), pass_(pass) {
    PULLBACK_CUDNN(cudnnCreateTensorDescriptor, &input_);
    PULLBACK_CUDNN(cudnnCreateTensorDescriptor, &output_);
    PULLBACK_CUDNN(cudnnCreateFilterDescriptor, &filter_);
    PULLBACK_CUDNN(cudnnCreateConvolutionDescriptor, &window_);
  }
  CudnnConvolution(const CudnnConvolution&) = delete;
  CudnnConvolution& operator=(const CudnnConvolution&) = delete;
  ~CudnnConvolution() override {
    PULLBACK_TRY_CUDNN(cudnnDestroyTensorDescriptor, input_);
    PULLBACK_TRY_CUDNN(cudnnDestroyTensorDescriptor, output_);
    PULLBACK_TRY_CUDNN(cudnnDestroyFilterDescriptor, filter_);
    PULLBACK_TRY_CUDNN(cudnnDestroyConvolutionDescriptor, window_);
  }

  /// Returns whether cuDNN takes the convolution.
  bool describe(const LibraryConvolution& c) {
    const cudnnDataType_t type = c.dtype == DType::kFloat32   ? CUDNN_DATA_FLOAT
                                 : c.dtype == DType::kFloat16 ? CUDNN_DATA_HALF
                                                              : CUDNN_DATA_BFLOAT16;
    const auto rank = static_cast<int>(c.input.size());
    const auto describe_image = [&](cudnnTensorDescriptor_t image, const Dims& shape) {
      const Dims strides = strides_in_order(shape, channels_last_order(shape.size()));
      return succeeded(PULLBACK_TRY_CUDNN(cudnnSetTensorNdDescriptor, image, type, rank,
                                          narrowed(shape).data(), narrowed(strides).data()));
    };
    // The default allows TF32.
    const cudnnMathType_t math = c.dtype != DType::kFloat32 ? CUDNN_TENSOR_OP_MATH
                                 : c.may_round              ? CUDNN_DEFAULT_MATH
                                                            : CUDNN_FMA_MATH;
    return describe_image(input_, c.input) && describe_image(output_, c.output) &&
           succeeded(PULLBACK_TRY_CUDNN(cudnnSetFilterNdDescriptor, filter_, type,
                                        CUDNN_TENSOR_NHWC, rank, narrowed(c.filter).data())) &&
           succeeded(PULLBACK_TRY_CUDNN(cudnnSetConvolutionNdDescriptor, window_, rank - 2,
                                        narrowed(c.padding).data(), narrowed(c.strides).data(),
                                        narrowed(c.dilations).data(), CUDNN_CROSS_CORRELATION,
                                        CUDNN_DATA_FLOAT)) &&
           succeeded(PULLBACK_TRY_CUDNN(cudnnSetConvolutionGroupCount, window_,
                                        static_cast<int>(c.groups))) &&
           succeeded(PULLBACK_TRY_CUDNN(cudnnSetConvolutionMathType, window_, math)) &&
           succeeded(measure_workspace()) && workspace_ <= kLargestWorkspace;
  }

  [[nodiscard]] size_t workspace() const override { return workspace_; }

  void start(std::span<const Word> arguments) override {
    const float one = 1;
    const float zero = 0;
    const std::byte* first = address_of(arguments[0]);
    const std::byte* second = address_of(arguments[1]);
    std::byte* result = address_of(arguments[2]);
    std::byte* room = address_of(arguments[3]);
    const CudaContext::Current current(on_);
    if (pass_ == ConvPass::kForward) {
      PULLBACK_CUDNN(cudnnConvolutionForward, handle_, &one, input_, first, filter_, second,
                     window_, kForwardAlgorithm, room, workspace_, &zero, output_, result);
    } else if (pass_ == ConvPass::kTransposed) {
      PULLBACK_CUDNN(cudnnConvolutionBackwardData, handle_, &one, filter_, second, output_, first,
                     window_, kTransposedAlgorithm, room, workspace_, &zero, input_, result);
    } else {
      PULLBACK_CUDNN(cudnnConvolutionBackwardFilter, handle_, &one, input_, first, output_, second,
                     window_, kWeightGradAlgorithm, room, workspace_, &zero, filter_, result);
    }
  }

 private:
  cudnnStatus_t measure_workspace() {
    if (pass_ == ConvPass::kForward) {
      return PULLBACK_TRY_CUDNN(cudnnGetConvolutionForwardWorkspaceSize, handle_, input_, filter_,
                                window_, output_, kForwardAlgorithm, &workspace_);
    }
    if (pass_ == ConvPass::kTransposed) {
      return PULLBACK_TRY_CUDNN(cudnnGetConvolutionBackwardDataWorkspaceSize, handle_, filter_,
                                output_, window_, input_, kTransposedAlgorithm, &workspace_);
    }
    return PULLBACK_TRY_CUDNN(cudnnGetConvolutionBackwardFilterWorkspaceSize, handle_, input_,
                              output_, window_, filter_, kWeightGradAlgorithm, &workspace_);
  }

  const CudaContext& on_;
  cudnnHandle_t handle_;
  ConvPass pass_;
  cudnnTensorDescriptor_t input_ = nullptr;
  cudnnTensorDescriptor_t output_ = nullptr;
  cudnnFilterDescriptor_t filter_ = nullptr;
  cudnnConvolutionDescriptor_t window_ = nullptr;
  size_t workspace_ = 0;
};

}  // namespace

std::unique_ptr<Routine> Cudnn::convolution(const LibraryConvolution& wanted) {
  const int64_t largest =
      std::max({product(wanted.input), product(wanted.filter), product(wanted.output)});
  if (wanted.dtype == DType::kFloat64 || largest > INT32_MAX || !cudnn()) return nullptr;
  const CudaContext::Current current(on_);
  if (handle_ == nullptr) {
    if (!succeeded(PULLBACK_TRY_CUDNN(cudnnCreate, &handle_))) {
      handle_ = nullptr;
      return nullptr;
    }
    PULLBACK_CUDNN(cudnnSetStream, handle_, on_.stream);
  }
  auto routine = std::make_unique<CudnnConvolution>(on_, handle_, wanted.pass);
  return routine->describe(wanted) ? std::move(routine) : nullptr;
}

}  // namespace pullback::gpu
