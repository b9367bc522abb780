#include "backends/gpu/gpu.h"

#include <bit>
#include <cstdlib>

#include "backends/gpu/copy.h"
#include "backends/gpu/kernel_cache.h"
#include "graph/located.h"
#include "platform/system.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::gpu {
namespace {

/// Freeing memory stops the device, so this much is kept for the next allocations.
constexpr size_t kMostSpareBytes = size_t{256} << 20;
constexpr size_t kMostSpareBlocks = 4096;
/// Each new shape of a product has a routine of its own.
constexpr size_t kMostRoutines = 8192;
/// A long loop waits now and then, so that the list of what may have failed stays short.
constexpr size_t kMostWatchedSites = 4096;

}  // namespace

class Gpu::CompiledKernel final : public Routine {
 public:
  explicit CompiledKernel(KernelVariant variant) : variant_(std::move(variant)) {}

  void compile(const Driver& driver) {
    binary_ = compile_cached(driver, variant_.signature.name, variant_.source);
  }
  void load(Driver& driver) {
    loaded_ = driver.load(std::exchange(binary_, {}), std::exchange(variant_, {}).signature);
  }
  void start(std::span<const Word> arguments) override { loaded_->start(arguments); }

 private:
  KernelVariant variant_;
  std::string binary_;
  std::unique_ptr<Routine> loaded_;
};

Gpu::Gpu(std::unique_ptr<Driver> driver)
    : driver_(std::move(driver)),
      checks_accesses_(std::getenv("PULLBACK_GPU_SEPARATE_ARRAYS") != nullptr),
      fork_depth_(platform::fork_depth()),
      queue_(*driver_, [this] { compile_pending(); }) {}

std::unique_lock<platform::Mutex> Gpu::lock() {
  if (platform::fork_depth() != fork_depth_) {
    fail(
        "this process was forked from one that had used the device \"{}\", which no driver "
        "survives; "
        "start it afresh, as the method \"spawn\" of Python's multiprocessing does",
        properties().api);
  }
  return std::unique_lock(mutex_);
}

/// Sizes come in steps of 6% at most, so that a cache that grows by a token finds a spare block.
size_t Gpu::block_size(size_t size) const {
  const size_t step = checks_accesses_ ? 1 : std::max<size_t>(std::bit_floor(size) / 16, 256);
  return (size + step - 1) / step * step;
}

void Gpu::finish_foreign_work() {
  if (has_foreign_work_.exchange(false)) driver_->wait_for_all_streams();
}

void Gpu::follow_default_stream() {
  const auto guard = lock();
  driver_->follow_default_stream();
}

Buffer* Gpu::acquire(size_t size) {
  size = block_size(size);
  const auto guard = lock();
  finish_foreign_work();
  std::byte* block = nullptr;
  // The block that was released last comes first, so that equal steps get equal addresses.
  if (const auto [first, last] = spare_blocks_.equal_range(size); first != last) {
    block = spare_blocks_.extract(std::prev(last)).mapped();
    spare_bytes_ -= size;
  } else if (block = driver_->allocate(size); block == nullptr && !spare_blocks_.empty()) {
    free_spare_blocks();
    block = driver_->allocate(size);
  }
  if (block != nullptr) return new Buffer{.data = block};
  throw OutOfMemory(fmt::format("out of memory: the GPU ({}) has no room for {} more bytes",
                                properties().model, size));
}

void Gpu::release(Buffer* buffer, size_t size) noexcept {
  size = block_size(size);
  const std::unique_ptr<Buffer> owned(buffer);
  try {
    const auto guard = lock();
    spare_blocks_.emplace(size, buffer->data);
    spare_bytes_ += size;
    if (spare_bytes_ > kMostSpareBytes || spare_blocks_.size() > kMostSpareBlocks)
      free_spare_blocks();
  } catch (const std::exception&) {  // The device is lost, and its next use says so.
  }
}

void Gpu::free_spare_blocks() {
  finish_foreign_work();
  queue_.forget();
  spare_bytes_ = 0;
  for (const auto& entry : std::exchange(spare_blocks_, {})) driver_->free(entry.second);
}

void Gpu::upload(std::span<const std::byte> host, std::byte* to) {
  const auto guard = lock();
  queue_.upload(host, to);
}

void Gpu::download(const std::byte* from, std::span<std::byte> host) {
  const auto guard = lock();
  queue_.download(from, host);
  finish();
}

void Gpu::copy(const Array& source, const Array& destination) {
  copy_on(*this, source, destination);
}

void Gpu::add(const Array& source, const Array& destination) { add_on(*this, source, destination); }

void Gpu::wait() {
  const auto guard = lock();
  finish();
}

void Gpu::finish() {
  const auto watched = watches_.extract(std::this_thread::get_id());
  if (watched.empty()) return queue_.finish();
  const Watch& watch = watched.mapped();
  FaultRecord fault;
  queue_.download(watch.record, std::as_writable_bytes(std::span(&fault, 1)));
  queue_.finish();
  clean_records_.push_back(watch.record);
  if (fault.site == 0) return;
  const FaultRecord clean;
  queue_.upload(std::as_bytes(std::span(&clean, 1)), watch.record);
  const auto& [node, message, has_numbers] = watch.sites.at(fault.site - 1);
  ir::fail_at(
      node != nullptr ? ir::origin_of(*node) : nullptr,
      has_numbers ? fmt::format(fmt::runtime(message), fault.first, fault.second) : message);
}

FaultSite Gpu::watch(const ir::Node* node, std::string_view message, bool has_numbers) {
  const auto guard = lock();
  const std::thread::id thread = std::this_thread::get_id();
  if (watches_.contains(thread) && watches_[thread].sites.size() == kMostWatchedSites) finish();
  if (!watches_.contains(thread)) {
    if (clean_records_.empty()) {
      const FaultRecord clean;
      std::byte* record = driver_->allocate(sizeof(clean));
      if (record == nullptr) throw OutOfMemory("out of memory: the GPU is full");
      queue_.upload(std::as_bytes(std::span(&clean, 1)), clean_records_.emplace_back(record));
    }
    watches_[thread].record = clean_records_.back();
    clean_records_.pop_back();
  }
  Watch& watch = watches_[thread];
  watch.sites.push_back({node, std::string(message), has_numbers});
  return {watch.record, static_cast<int>(watch.sites.size())};
}

void Gpu::launch(std::string_view key, FunctionRef<KernelVariant()> describe,
                 std::span<const Word> arguments) {
  const auto guard = lock();
  auto found = kernels_.find(key);
  if (found == kernels_.end()) {
    auto kernel = std::make_shared<CompiledKernel>(describe());
    if (properties().compiles_in_parallel) {
      uncompiled_.push_back(kernel.get());
    } else {
      kernel->compile(*driver_);
      kernel->load(*driver_);
    }
    found = kernels_.emplace(key, std::move(kernel)).first;
  }
  queue_.push(*found->second, arguments);
}

void Gpu::compile_pending() {
  if (uncompiled_.empty()) return;
  const std::vector<CompiledKernel*> kernels = std::exchange(uncompiled_, {});
  const auto count = std::ssize(kernels);
  parallel(static_cast<int>(std::min<int64_t>(count, thread_count())), count,
           [&](const Share& share) {
             for (int64_t i = share.begin; i < share.end; ++i) kernels[i]->compile(*driver_);
           });
  for (CompiledKernel* kernel : kernels) kernel->load(*driver_);
}

std::shared_ptr<Routine> Gpu::routine(std::span<const Word> key,
                                      FunctionRef<std::unique_ptr<Routine>(Driver&)> make) {
  const std::string_view bytes(reinterpret_cast<const char*>(key.data()), key.size_bytes());
  const auto guard = lock();
  if (const auto found = routines_.find(bytes); found != routines_.end()) return found->second;
  if (!routines_.empty() && routines_.size() % kMostRoutines == 0) {
    queue_.forget();
    std::erase_if(routines_, [](const auto& entry) { return entry.second.use_count() <= 1; });
  }
  return routines_.emplace(bytes, make(*driver_)).first->second;
}

void Gpu::start(Routine& routine, std::span<const Word> arguments) {
  const auto guard = lock();
  queue_.push(routine, arguments);
}

void Gpu::submit() {
  const auto guard = lock();
  queue_.submit();
}

}  // namespace pullback::gpu
