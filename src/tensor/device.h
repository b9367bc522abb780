#pragma once

#include <span>

#include "tensor/array.h"

namespace pullback {

/// Memory that the host cannot read, such as a GPU's. As an allocator, it gives the blocks that
/// outlive a run. A device does its work, releases included, in the order in which it was asked,
/// but may do so after the call has returned. Any thread may call it.
class Device : public Allocator {
 public:
  Device() : Allocator(this) {}

  /// Both are done with the host's memory when they return.
  virtual void upload(std::span<const std::byte> host, std::byte* to) = 0;
  virtual void download(const std::byte* from, std::span<std::byte> host) = 0;
  /// `pullback::copy` between two of its own arrays.
  virtual void copy(const Array& source, const Array& destination) = 0;
  /// Returns once all work is done, and throws if any of it failed.
  virtual void wait() = 0;
};

/// `array` itself if it lies on the allocator's device; else a copy there, with the same strides.
Array migrate(const Array& array, Allocator& allocator);
inline Array to_host(const Array& array) { return migrate(array, heap()); }

/// What `copy` does if either array lies on a device.
void copy_with_device(const Array& source, const Array& destination);

}  // namespace pullback
