#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "backends/gpu/queue.h"
#include "graph/ir.h"
#include "platform/mutex.h"
#include "tensor/device.h"

namespace pullback::gpu {

/// A kernel with its dtypes and options chosen.
struct KernelVariant {
  KernelSignature signature;
  std::string source;
};

/// Where a kernel reports bad input, and the number by which it names itself there.
struct FaultSite {
  std::byte* record;
  int number;
};

/// One device for all threads: its memory, its routines, and the failures that its kernels report.
class Gpu final : public Device {
 public:
  explicit Gpu(std::unique_ptr<Driver> driver);

  [[nodiscard]] const GpuProperties& properties() const { return driver_->properties(); }

  void upload(std::span<const std::byte> host, std::byte* to) override;
  void download(const std::byte* from, std::span<std::byte> host) override;
  void copy(const Array& source, const Array& destination) override;
  void add(const Array& source, const Array& destination) override;
  void wait() override;
  [[nodiscard]] bool allows_arenas() const override { return !checks_accesses_; }

  /// Queues the kernel that `key` stands for. `describe` is called the first time.
  void launch(std::string_view key, FunctionRef<KernelVariant()> describe,
              std::span<const Word> arguments);

  /// The routine of a library that `key` stands for, or null. `make` is called the first time.
  std::shared_ptr<Routine> routine(std::span<const Word> key,
                                   FunctionRef<std::unique_ptr<Routine>(Driver&)> make);
  /// Queues what `routine` returned.
  void start(Routine& routine, std::span<const Word> arguments);
  /// Starts the queued work now, rather than with the next batch.
  void submit();

  /// Prepares for a kernel that may fail. If it does, the calling thread's next wait or download
  /// throws `message`, with the kernel's two numbers in place of any "{}". `node` may be null.
  FaultSite watch(const ir::Node* node, std::string_view message, bool has_numbers);

  /// As graph/gpu_backend.h describes them.
  void follow_default_stream();
  void expect_foreign_work() noexcept { has_foreign_work_ = true; }

 private:
  class CompiledKernel;
  /// As kernels/prelude.cl has it.
  struct FaultRecord {
    std::int64_t site = 0;
    std::int64_t first = 0;
    std::int64_t second = 0;
  };
  /// The kernels that a thread has started since it last waited, and that may fail.
  struct Watch {
    struct Site {
      const ir::Node* node;
      std::string message;
      bool has_numbers;
    };

    std::byte* record = nullptr;
    std::vector<Site> sites;
  };
  struct KeyHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  template <class Value>
  using ByKey = std::unordered_map<std::string, Value, KeyHash, std::equal_to<>>;

  Buffer* acquire(size_t size) override;
  void release(Buffer* buffer, size_t size) noexcept override;
  std::unique_lock<platform::Mutex> lock();
  [[nodiscard]] size_t block_size(size_t size) const;
  void finish_foreign_work();
  void free_spare_blocks();
  void compile_pending();
  void finish();

  std::unique_ptr<Driver> driver_;
  bool checks_accesses_;
  int fork_depth_;
  std::atomic<bool> has_foreign_work_ = false;
  platform::Mutex mutex_;  ///< Guards the driver, and all that follows.
  CommandQueue queue_;
  /// Released blocks by their size. Work runs in order, so each can be used again at once.
  std::multimap<size_t, std::byte*> spare_blocks_;
  size_t spare_bytes_ = 0;
  ByKey<std::shared_ptr<CompiledKernel>> kernels_;
  std::vector<CompiledKernel*> uncompiled_;
  ByKey<std::shared_ptr<Routine>> routines_;
  std::unordered_map<std::thread::id, Watch> watches_;
  std::vector<std::byte*> clean_records_;
};

}  // namespace pullback::gpu
