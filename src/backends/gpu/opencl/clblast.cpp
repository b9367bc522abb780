#include "backends/gpu/opencl/clblast.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/gpu/opencl/clblast_api.h"
#include "platform/shared_library.h"
#include "tensor/fail.h"

namespace pullback::gpu {
namespace {

const std::optional<platform::SharedLibrary>& clblast() {
  return platform::once(
      [] { return platform::SharedLibrary::open(std::array<std::string, 1>{"libclblast.so.1"}); });
}

class ClblastProduct final : public Routine {
 public:
  ClblastProduct(const OpenClContext& on, const LibraryProduct& wanted) : on_(on), p_(wanted) {}

  void start(std::span<const Word> arguments) override {
    const CLBlastStatusCode status =
        p_.dtype == DType::kFloat32
            ? enqueue<float>(PULLBACK_IMPORT(*clblast(), CLBlastSgemm), arguments)
            : enqueue<double>(PULLBACK_IMPORT(*clblast(), CLBlastDgemm), arguments);
    if (status != CLBlastSuccess)
      fail("CLBlast failed in a product with the status {}", static_cast<int>(status));
  }

 private:
  template <class T, class Gemm>
  CLBlastStatusCode enqueue(Gemm gemm, std::span<const Word> arguments) const {
    const auto turn = [](const LibraryProduct::Matrix& matrix) {
      return matrix.is_transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
    };
    const OpenClContext::Place a = on_.place_of(arguments[0]);
    const OpenClContext::Place b = on_.place_of(arguments[1]);
    const OpenClContext::Place y = on_.place_of(arguments[2]);
    cl_command_queue queue = on_.queue;
    return gemm(CLBlastLayoutRowMajor, turn(p_.a), turn(p_.b), p_.rows, p_.columns, p_.depth,
                static_cast<T>(std::bit_cast<double>(arguments[5])), a.buffer, a.offset / sizeof(T),
                p_.a.leading, b.buffer, b.offset / sizeof(T), p_.b.leading,
                p_.addend == LibraryProduct::Addend::kInPlace ? 1 : 0, y.buffer,
                y.offset / sizeof(T), p_.y.leading, &queue, nullptr);
  }

  const OpenClContext& on_;
  LibraryProduct p_;
};

}  // namespace

std::unique_ptr<Routine> clblast_product(const OpenClContext& on, const LibraryProduct& wanted) {
  const bool is_plain =
      wanted.count == 1 && !wanted.has_bias && wanted.addend != LibraryProduct::Addend::kSeparate;
  // Its kernels take offsets as 32 bits.
  const int64_t extent = std::max({wanted.a.leading, wanted.b.leading, wanted.y.leading}) *
                         std::max(wanted.rows, wanted.depth);
  if (!is_plain || item_size(wanted.dtype) < 4 || extent > INT32_MAX || !clblast()) return nullptr;
  return std::make_unique<ClblastProduct>(on, wanted);
}

}  // namespace pullback::gpu
