#include "tensor/device.h"

#include "tensor/fail.h"

namespace pullback {
namespace {

/// An uninitialised array with the layout of `model`, gaps included.
Array laid_out_like(const Array& model, Allocator& allocator) {
  const std::span<std::byte> extent = model.extent();
  BufferRef buffer = allocator.allocate(extent.size());
  std::byte* data = buffer->data + (model.data - extent.data());
  return {model.dtype, model.shape, model.strides, data, std::move(buffer)};
}

}  // namespace

Array migrate(const Array& array, Allocator& allocator) {
  if (array.device() == allocator.device()) return array;
  if (array.dtype == DType::kString) fail("strings cannot leave the host");
  Array result = laid_out_like(array, allocator);
  if (array.size() == 0) return result;
  if (allocator.device() == nullptr) {
    array.device()->download(array.extent().data(), result.extent());
  } else {
    allocator.device()->upload(to_host(array).extent(), result.extent().data());
  }
  return result;
}

void copy_with_device(const Array& source, const Array& destination) {
  if (Device* device = destination.device()) {
    device->copy(migrate(source, *device), destination);
  } else {
    copy(to_host(source), destination);
  }
}

}  // namespace pullback
