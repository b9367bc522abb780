#include "tensor/mapped_array.h"

#include <algorithm>

#include "platform/mapped_file.h"

namespace pullback {

void release_pages(const Array& array) {
  if (!array.defined() || array.buffer->allocator != nullptr) return;
  platform::MappedFile::release_pages(array.buffer->keep.get(),
                                      {array.as<const char>(), array.byte_size()});
}

Array aligned(const Array& array) {
  if (array.aligned()) return array;
  Array result = Array::empty(array.dtype, array.shape);
  if (!array.contiguous()) {
    copy(array, result);
    return result;
  }
  // A slice at a time, so that the mapped pages and their copy are never both whole in memory.
  constexpr int64_t kSlice = 1 << 19;
  for (int64_t start = 0; start < array.size(); start += kSlice) {
    const Dims length{std::min(kSlice, array.size() - start)};
    const Array part = array.view(length, {1}, start);
    copy(part, result.view(length, {1}, start));
    release_pages(part);
  }
  return result;
}

}  // namespace pullback
