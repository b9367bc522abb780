#include "tensor/buffer.h"

#include <algorithm>

#include "platform/red_zone.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

/// A cache line more than is needed: neighbouring arrays whose size is a power of two would
/// otherwise compete for the same sets of the cache. A device rounds as it needs to.
std::size_t block_size(std::size_t size, const Device* device) {
  if (device != nullptr) return std::max<std::size_t>(size, 1);
  return (size + platform::kRedZone + 2 * kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

BufferRef BufferRef::borrow(std::shared_ptr<const void> owner, bool writable) {
  return BufferRef(new Buffer{.writable = writable, .keep = std::move(owner)});
}

void BufferRef::release() noexcept {
  // The last holder needs no atomic write, which matters to plans of many tiny steps.
  if (buffer_->references.load(std::memory_order_acquire) != 1 &&
      buffer_->references.fetch_sub(1, std::memory_order_acq_rel) != 1) {
    return;
  }
  Allocator* allocator = buffer_->allocator;
  if (allocator == nullptr) {
    delete buffer_;
    return;
  }
  const std::size_t size = block_size(buffer_->size, buffer_->device);
  if (buffer_->device == nullptr) platform::allow(buffer_->data, size);
  buffer_->keep.reset();
  allocator->release(buffer_, size);
}

BufferRef Allocator::allocate(std::size_t size) {
  Buffer* buffer = acquire(block_size(size, device_));
  if (buffer == nullptr)
    throw OutOfMemory(fmt::format("out of memory: cannot allocate {} bytes", size));
  buffer->references.store(1, std::memory_order_relaxed);
  buffer->writable = true;
  buffer->allocator = this;
  buffer->device = device_;
  buffer->size = size;
  if (device_ == nullptr) platform::forbid(buffer->data + size, block_size(size, device_) - size);
  return BufferRef(buffer);
}

Counters& counters() {
  thread_local Counters instance;
  return instance;
}

}  // namespace pullback
