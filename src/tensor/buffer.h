#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace pullback {

/// Every allocation starts on a cache line.
inline constexpr std::size_t kAlignment = 64;

class Allocator;
class Device;

/// Describes a block of memory that arrays share. It lies in the host's memory, outside the block.
struct Buffer {
  std::atomic<std::int32_t> references = 1;
  bool writable = true;
  Allocator* allocator = nullptr;  ///< Null for borrowed memory.
  Device* device = nullptr;        ///< Null for the host's memory.
  std::byte* data = nullptr;
  std::size_t size = 0;
  /// The owner of borrowed memory, or of the text that string elements point to.
  std::shared_ptr<const void> keep;
};

/// A counted reference to a `Buffer`.
class BufferRef {
 public:
  BufferRef() = default;
  explicit BufferRef(Buffer* adopted) : buffer_(adopted) {}
  BufferRef(const BufferRef& other) : buffer_(other.buffer_) {
    if (buffer_ != nullptr) buffer_->references.fetch_add(1, std::memory_order_relaxed);
  }
  BufferRef(BufferRef&& other) noexcept : buffer_(std::exchange(other.buffer_, nullptr)) {}
  BufferRef& operator=(BufferRef other) noexcept {
    std::swap(buffer_, other.buffer_);
    return *this;
  }
  ~BufferRef() {
    if (buffer_ != nullptr) release();
  }

  /// A reference to memory that is not ours.
  static BufferRef borrow(std::shared_ptr<const void> owner, bool writable);

  [[nodiscard]] Buffer* get() const { return buffer_; }
  Buffer* operator->() const { return buffer_; }

  /// Whether the memory is ours and nobody else can see it, so that it may be overwritten.
  [[nodiscard]] bool exclusive() const {
    return buffer_->allocator != nullptr &&
           buffer_->references.load(std::memory_order_acquire) == 1;
  }

 private:
  void release() noexcept;

  Buffer* buffer_ = nullptr;
};

class Allocator {
 public:
  explicit Allocator(Device* device = nullptr) : device_(device) {}
  virtual ~Allocator() = default;

  /// A block of `size` uninitialised bytes.
  BufferRef allocate(std::size_t size);
  /// Where its blocks lie; null for the host.
  [[nodiscard]] Device* device() const { return device_; }

 protected:
  friend class BufferRef;

  /// A buffer whose `data` has room for `size` bytes, or null. `allocate` sets its other fields.
  /// `size` is positive, and on the host a multiple of `kAlignment`.
  virtual Buffer* acquire(std::size_t size) = 0;
  virtual void release(Buffer* buffer, std::size_t size) noexcept = 0;

 private:
  Device* device_;
};

/// The host's allocator for everything that outlives a run.
Allocator& heap();

/// Counts the work of the calling thread, so that tests can check growth without a clock.
struct Counters {
  std::int64_t heap_allocations = 0;      ///< Tensor memory from the system, arena growth too.
  std::int64_t heap_bytes = 0;            ///< The size of those allocations.
  std::int64_t copied_elements = 0;       ///< By `copy`, which includes copy-on-write.
  std::int64_t copied_list_elements = 0;  ///< By a list's copy-on-write.
  std::int64_t plans_built = 0;
};

Counters& counters();

}  // namespace pullback
