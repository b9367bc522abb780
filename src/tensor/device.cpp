#include "tensor/device.h"

#include "tensor/fail.h"

namespace pullback {
namespace {

constexpr size_t kLargestGaps = 4096;

/// An uninitialised array with the layout of `model`, gaps included.
Array laid_out_like(const Array& model, Allocator& allocator) {
  const std::span<std::byte> extent = model.extent();
  BufferRef buffer = allocator.allocate(extent.size());
  std::byte* data = buffer->data + (model.data - extent.data());
  return {model.dtype, model.shape, model.strides, data, std::move(buffer)};
}

}  // namespace

Traffic& traffic() {
  thread_local Traffic instance;
  return instance;
}

Array migrate(const Array& array, Allocator& allocator) {
  if (array.device() == allocator.device()) return array;
  if (array.dtype == DType::kString) fail("strings cannot leave the host");
  // A slice of a large array would otherwise take all that lies between its elements along.
  if (array.extent().size() > 2 * array.byte_size() + kLargestGaps)
    return migrate(clone(array, {}, array.device() != nullptr ? *array.device() : heap()),
                   allocator);
  Array result = laid_out_like(array, allocator);
  if (array.size() == 0) return result;
  if (allocator.device() == nullptr) {
    array.device()->download(array.extent().data(), result.extent());
    traffic().downloaded += std::ssize(result.extent());
  } else {
    allocator.device()->upload(to_host(array).extent(), result.extent().data());
    traffic().uploaded += std::ssize(result.extent());
  }
  return result;
}

void copy_with_device(const Array& source, const Array& destination) {
  if (Device* device = destination.device()) {
    device->copy(migrate(source, *device), destination);
  } else if (source.dtype == destination.dtype && source.dtype != DType::kBool &&
             source.shape == destination.shape && source.contiguous() && destination.contiguous()) {
    if (source.size() != 0) source.device()->download(source.data, destination.extent());
    traffic().downloaded += std::ssize(destination.extent());
  } else {
    copy(to_host(source), destination);
  }
}

}  // namespace pullback
