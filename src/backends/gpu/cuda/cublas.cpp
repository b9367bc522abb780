// cuBLASLt's matrices are column-major. So it computes the transpose of our result, as b' @ a'.
#include <algorithm>
#include <array>
#include <bit>

#include "backends/gpu/cuda/cublas_api.h"
#include "backends/gpu/cuda/libraries.h"
#include "tensor/fail.h"

#define PULLBACK_TRY_CUBLAS(function, ...) PULLBACK_IMPORT(cublas(), function)(__VA_ARGS__)
#define PULLBACK_CUBLAS(function, ...) check(PULLBACK_TRY_CUBLAS(function, __VA_ARGS__), #function)

namespace pullback::gpu {
namespace {

/// What NVIDIA recommends for its newer GPUs.
constexpr std::uint64_t kWorkspaceBytes = 32 << 20;

const platform::SharedLibrary& cublas() {
  return platform::once([] { return nvidia_library("cublasLt", "cublas"); });
}

void check(cublasStatus_t status, const char* function) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS failed in {}: {}", function, PULLBACK_TRY_CUBLAS(cublasLtGetStatusString, status));
}

struct CublasDestroyer {
  void operator()(cublasLtMatmulDesc_t x) const {
    PULLBACK_TRY_CUBLAS(cublasLtMatmulDescDestroy, x);
  }
  void operator()(cublasLtMatrixLayout_t x) const {
    PULLBACK_TRY_CUBLAS(cublasLtMatrixLayoutDestroy, x);
  }
  void operator()(cublasLtMatmulPreference_t x) const {
    PULLBACK_TRY_CUBLAS(cublasLtMatmulPreferenceDestroy, x);
  }
};
template <class Handle>
using CublasOwner = std::unique_ptr<std::remove_pointer_t<Handle>, CublasDestroyer>;

cudaDataType_t cuda_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

CublasOwner<cublasLtMatrixLayout_t> layout_of(const LibraryProduct::Matrix& matrix, DType dtype,
                                              int64_t count, int64_t rows, int64_t columns) {
  if (matrix.is_transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  PULLBACK_CUBLAS(cublasLtMatrixLayoutCreate, &layout, cuda_type(dtype), columns, rows,
                  matrix.leading);
  CublasOwner<cublasLtMatrixLayout_t> owner(layout);
  if (count == 1) return owner;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t what, auto value) {
    PULLBACK_CUBLAS(cublasLtMatrixLayoutSetAttribute, layout, what, &value, sizeof(value));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(count));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return owner;
}

CublasOwner<cublasLtMatmulPreference_t> preference_for(std::uint32_t alignment) {
  cublasLtMatmulPreference_t preference = nullptr;
  PULLBACK_CUBLAS(cublasLtMatmulPreferenceCreate, &preference);
  CublasOwner<cublasLtMatmulPreference_t> owner(preference);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t what, auto value) {
    PULLBACK_CUBLAS(cublasLtMatmulPreferenceSetAttribute, preference, what, &value, sizeof(value));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // The other ways to add up a split sum round its parts to the result's dtype.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    set(matrix, alignment);
  return owner;
}

}  // namespace

class Cublas::Matmul final : public Routine {
 public:
  Matmul(const Cublas& library, const LibraryProduct& p)
      : library_(library),
        wanted_(p),
        a_(layout_of(p.a, p.dtype, p.count, p.rows, p.depth)),
        b_(layout_of(p.b, p.dtype, p.count, p.depth, p.columns)),
        y_(layout_of(p.y, p.result_dtype, p.count, p.rows, p.columns)) {
    // TF32 is more precise than the bfloat16 that is allowed, and needs no copies of the operands.
    const bool rounds = p.may_round && p.dtype == DType::kFloat32;
    cublasLtMatmulDesc_t product = nullptr;
    PULLBACK_CUBLAS(cublasLtMatmulDescCreate, &product,
                    is_double() ? CUBLAS_COMPUTE_64F
                    : rounds    ? CUBLAS_COMPUTE_32F_FAST_TF32
                                : CUBLAS_COMPUTE_32F,
                    is_double() ? CUDA_R_64F : CUDA_R_32F);
    product_.reset(product);
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (!p.has_bias) return;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The search for an algorithm sees only how this address is aligned.
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, library.workspace_ + p.alignment);
  }

  bool find_algorithm() {
    int count = 0;
    const auto preference = preference_for(wanted_.alignment);
    return PULLBACK_TRY_CUBLAS(cublasLtMatmulAlgoGetHeuristic, library_.handle_, product_.get(),
                               b_.get(), a_.get(), y_.get(), y_.get(), preference.get(), 1, &found_,
                               &count) == CUBLAS_STATUS_SUCCESS &&
           count > 0;
  }

  void start(std::span<const Word> arguments) override {
    const bool adds = wanted_.addend != LibraryProduct::Addend::kNone;
    const std::array doubles{std::bit_cast<double>(arguments[5]), adds ? 1.0 : 0.0};
    const std::array floats{static_cast<float>(doubles[0]), static_cast<float>(doubles[1])};
    const auto scale = [&](size_t i) -> const void* {
      if (is_double()) return &doubles[i];
      return &floats[i];
    };
    if (wanted_.has_bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments[3]);
    const CudaContext::Current current(library_.on_);
    PULLBACK_CUBLAS(cublasLtMatmul, library_.handle_, product_.get(), scale(0),
                    address_of(arguments[1]), b_.get(), address_of(arguments[0]), a_.get(),
                    scale(1), address_of(arguments[adds ? 4 : 2]), y_.get(),
                    address_of(arguments[2]), y_.get(), &found_.algo,
                    address_of(library_.workspace_), kWorkspaceBytes, library_.on_.stream);
  }

 private:
  [[nodiscard]] bool is_double() const { return wanted_.dtype == DType::kFloat64; }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t what, Value value) {
    PULLBACK_CUBLAS(cublasLtMatmulDescSetAttribute, product_.get(), what, &value, sizeof(value));
  }

  const Cublas& library_;
  LibraryProduct wanted_;
  CublasOwner<cublasLtMatrixLayout_t> a_;
  CublasOwner<cublasLtMatrixLayout_t> b_;
  CublasOwner<cublasLtMatrixLayout_t> y_;
  CublasOwner<cublasLtMatmulDesc_t> product_;
  cublasLtMatmulHeuristicResult_t found_{};
};

std::unique_ptr<Routine> Cublas::product(const LibraryProduct& wanted) {
  // Some of its kernels take a batch as an axis of their grid, and lengths as 32 bits.
  constexpr int64_t kLargestBatch = 65535;
  if (wanted.count > kLargestBatch || std::max({wanted.rows, wanted.depth, wanted.a.leading,
                                                wanted.b.leading, wanted.y.leading}) > INT32_MAX)
    return nullptr;
  const CudaContext::Current current(on_);
  if (handle_ == nullptr) PULLBACK_CUBLAS(cublasLtCreate, &handle_);
  if (workspace_ == 0) PULLBACK_CUDA(cuMemAlloc_v2, &workspace_, kWorkspaceBytes);
  auto routine = std::make_unique<Matmul>(*this, wanted);
  return routine->find_algorithm() ? std::move(routine) : nullptr;
}

}  // namespace pullback::gpu
