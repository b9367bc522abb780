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
  /// The same, but it adds to the destination, which has the source's dtype.
  virtual void add(const Array& source, const Array& destination) = 0;
  /// Returns once all work is done, and throws if any that this thread asked for failed.
  virtual void wait() = 0;

  /// False if each array must have a block of its own, for a tool that checks accesses.
  [[nodiscard]] virtual bool allows_arenas() const { return true; }
};

/// The bytes that the calling thread has moved between the host and devices.
struct Traffic {
  std::int64_t uploaded = 0;
  std::int64_t downloaded = 0;
};

Traffic& traffic();

/// `array` itself if it lies on the allocator's device; else a copy there, which has the same
/// strides unless they leave wide gaps.
Array migrate(const Array& array, Allocator& allocator);
inline Array to_host(const Array& array) { return migrate(array, heap()); }

/// What `copy` does if either array lies on a device.
void copy_with_device(const Array& source, const Array& destination);

}  // namespace pullback
