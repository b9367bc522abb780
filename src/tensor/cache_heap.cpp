#include "tensor/cache_heap.h"

#include <algorithm>

#include "platform/once.h"
#include "tensor/heap.h"
#include "tensor/layout.h"

namespace pullback {
namespace {

struct CacheBuffer : Buffer {
  BufferRef block;
  /// The row-major array that fills the block. Its shape is empty if there is no room to grow.
  DType dtype = DType::kFloat32;
  Dims room;
  size_t axis = 0;
  std::atomic<int64_t> length = 0;  ///< How much of `axis` some run has taken.
};

class CacheHeap final : public Allocator {
  Buffer* acquire(std::size_t size) override {
    auto buffer = std::make_unique<CacheBuffer>();
    buffer->block = recycling_heap().allocate(size);
    buffer->data = buffer->block->data;
    return buffer.release();
  }

  void release(Buffer* buffer, std::size_t /*size*/) noexcept override {
    delete static_cast<CacheBuffer*>(buffer);
  }
};

CacheBuffer* cache_of(const Array& array) {
  return array.buffer->allocator == &cache_heap() ? static_cast<CacheBuffer*>(array.buffer.get())
                                                  : nullptr;
}

/// Whether the array is the whole block, but for the end of the axis that grows.
bool is_prefix(const Array& array, const CacheBuffer& cache) {
  if (cache.room.empty() || array.rank() != cache.room.size()) return false;
  Dims room = array.shape;
  room[cache.axis] = cache.room[cache.axis];
  return array.data == cache.data && array.dtype == cache.dtype && room == cache.room &&
         same_layout(array.shape, array.strides, row_major_strides(room));
}

}  // namespace

Allocator& cache_heap() {
  return platform::once([] { return CacheHeap(); });
}

std::optional<Array> extend_cache(const Array& past, size_t axis, const Dims& shape) {
  CacheBuffer* cache = cache_of(past);
  if (cache == nullptr || past.dtype == DType::kString || shape.contains(0)) return std::nullopt;
  int64_t length = past.shape[axis];
  if (is_prefix(past, *cache) && axis == cache->axis && shape[axis] <= cache->room[axis] &&
      cache->length.compare_exchange_strong(length, shape[axis])) {
    return past.view(shape, row_major_strides(cache->room));
  }
  // With a quarter to spare, each element is copied about five times however long the cache gets.
  constexpr int64_t kLeastSpare = 64;
  Dims room = shape;
  room[axis] += std::max(shape[axis] / 4, std::min(kLeastSpare, 4 * shape[axis]));
  const Array whole = Array::empty(past.dtype, room, cache_heap());
  copy(past, whole.narrowed(axis, 0, past.shape[axis]));
  cache = cache_of(whole);
  cache->writable = false;
  cache->dtype = past.dtype;
  cache->room = room;
  cache->axis = axis;
  cache->length = shape[axis];
  return whole.narrowed(axis, 0, shape[axis]);
}

bool is_returnable_cache(const Array& array) {
  const CacheBuffer* cache = cache_of(array);
  if (cache == nullptr) return false;
  if (!cache->room.empty()) return is_prefix(array, *cache);
  return array.buffer.exclusive() && array.contiguous() && array.byte_size() == cache->size;
}

}  // namespace pullback
