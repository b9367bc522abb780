#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "backends/gpu/elementwise.h"
#include "backends/gpu/kernels.h"
#include "backends/gpu/lowering/fuse_norms.h"
#include "backends/gpu/lowering/lower_products.h"
#include "graph/gpu_backend.h"
#include "passes/merge_cross_entropy.h"
#include "passes/passes.h"
#include "platform/once.h"
#include "tensor/fail.h"

namespace pullback::gpu {
namespace {

/// OpenCL promises only 1,024 bytes for a kernel's arguments.
constexpr size_t kMostArraysInChain = 12;

bool fits_chain(const ir::Node& node) {
  const auto is_usual = [](const ir::Value* value) { return value->type.dtype <= DType::kFloat64; };
  return has_elementwise_kernel(*node.op) && is_usual(node.output()) &&
         std::ranges::all_of(node.inputs, is_usual);
}

class GpuBackend final : public ir::Backend {
 public:
  GpuBackend(const std::string& name, Gpu& gpu, bool rounds)
      : Backend(name, &gpu), gpu_(gpu), rounds_(rounds) {
    for (const auto family : {
             attention_kernels,
             conv_kernels,
             cross_entropy_kernels,
             elementwise_kernels,
             indexing_kernels,
             interpolate_kernels,
             matmul_kernels,
             movement_kernels,
             norm_kernels,
             pool_kernels,
             random_kernels,
             recurrent_kernels,
             reduce_kernels,
             rope_kernels,
             softmax_kernels,
             sort_kernels,
             update_kernels,
         }) {
      add(family());
    }
  }

  [[nodiscard]] bool rounds() const { return rounds_; }
  [[nodiscard]] bool supports(DType dtype) const override { return is_computable(gpu_, dtype); }

  [[nodiscard]] passes::Program lower(const passes::Program& program) const override {
    return passes::fuse_chains(fuse_norms(lower_products(passes::merge_cross_entropy(program))),
                               {fits_chain, kMostArraysInChain});
  }

 private:
  Gpu& gpu_;
  bool rounds_;
};

/// A GPU with its two backends.
struct OpenedGpu {
  OpenedGpu(const std::string& name, std::unique_ptr<Driver> driver)
      : gpu(std::move(driver)), exact(name, gpu, false), rounding(name, gpu, true) {}

  Gpu gpu;
  GpuBackend exact;
  GpuBackend rounding;
};

std::optional<int> parse_index(std::string_view text) {
  int index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  return error == std::errc() && end == text.end() && index >= 0 ? std::optional(index)
                                                                 : std::nullopt;
}

/// Which of the processes that a launcher started on this machine this is.
int local_rank() {
  for (const char* variable : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (const char* text = std::getenv(variable)) return parse_index(text).value_or(0);
  }
  return 0;
}

const OpenedGpu& open(std::string_view api, std::optional<int> index) {
  struct Opened {
    platform::Mutex mutex;
    std::map<std::string, std::shared_ptr<OpenedGpu>> by_name;
  };
  Opened& opened = platform::once([] { return Opened(); });
  const std::lock_guard lock(opened.mutex);
  const auto name_of = [&](int number) { return fmt::format("{}:{}", api, number); };
  std::shared_ptr<OpenedGpu>& asked = opened.by_name[index ? name_of(*index) : std::string(api)];
  if (asked) return *asked;
  auto driver = (api == "cuda" ? open_cuda : open_opencl)(index.value_or(local_rank()), !index);
  const std::string name = name_of(driver->properties().index);
  std::shared_ptr<OpenedGpu>& numbered = opened.by_name[name];
  if (!numbered) numbered = std::make_shared<OpenedGpu>(name, std::move(driver));
  return *(asked = numbered);
}

}  // namespace

bool may_round(const ir::Call& call) {
  return static_cast<const GpuBackend&>(call.backend).rounds();
}

}  // namespace pullback::gpu

namespace pullback {

const ir::Backend* ir::gpu_backend(std::string_view device, bool rounds) {
  const std::string_view api = device.substr(0, device.find(':'));
  if (api != "cuda" && api != "opencl") return nullptr;
  const std::optional<int> index =
      api == device ? std::nullopt : gpu::parse_index(device.substr(api.size() + 1));
  if (api != device && !index) return nullptr;
  const gpu::OpenedGpu& opened = gpu::open(api, index);
  return rounds ? &opened.rounding : &opened.exact;
}

ir::GpuAddress ir::address_of(const Device& gpu) {
  const gpu::GpuProperties& properties = static_cast<const gpu::Gpu&>(gpu).properties();
  return {properties.api, properties.index};
}

void ir::follow_default_stream(Device& gpu) { static_cast<gpu::Gpu&>(gpu).follow_default_stream(); }

void ir::expect_foreign_work(Device& gpu) noexcept {
  static_cast<gpu::Gpu&>(gpu).expect_foreign_work();
}

}  // namespace pullback
