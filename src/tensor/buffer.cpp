#include "tensor/buffer.h"

#include <new>

#include "platform/red_zone.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

static_assert(sizeof(Buffer) <= kAlignment);

std::size_t block_size(std::size_t size) {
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
  const std::size_t size = block_size(buffer_->size);
  platform::allow(buffer_, size);
  buffer_->~Buffer();
  allocator->release(buffer_, size);
}

BufferRef Allocator::allocate(std::size_t size) {
  void* block = acquire(block_size(size));
  if (block == nullptr) fail("out of memory: cannot allocate {} bytes", size);
  platform::forbid(static_cast<std::byte*>(block) + kAlignment + size,
                   block_size(size) - kAlignment - size);
  return BufferRef(new (block) Buffer{.allocator = this, .size = size});
}

Counters& counters() {
  thread_local Counters instance;
  return instance;
}

}  // namespace pullback
