// All that differs between CUDA and OpenCL: memory, a compiler, launches and the vendor's
// libraries.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensor/function_ref.h"

namespace pullback::gpu {

/// The arguments of all work are plain words, so that work can be stored and compared.
using Word = std::uint64_t;

inline Word word_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }
inline std::byte* address_of(Word word) { return reinterpret_cast<std::byte*>(word); }

/// Work that can be started any number of times: a kernel, a library's call, a copy or a recording.
/// Equal arguments must start equal work.
class Routine {
 public:
  virtual ~Routine() = default;

  /// Puts the work into the driver's stream, without waiting or allocating.
  virtual void start(std::span<const Word> arguments) = 0;
};

/// How a kernel is called. Its first argument is the number of groups, and each parameter follows
/// in as many whole words as it fills.
struct KernelSignature {
  struct Parameter {
    bool is_address;
    size_t size;

    [[nodiscard]] size_t words() const { return (size + sizeof(Word) - 1) / sizeof(Word); }
  };

  std::string name;
  int group_size = 0;
  std::vector<Parameter> parameters;
};

struct LibraryProduct;

struct GpuProperties {
  std::string api;  ///< "cuda" or "opencl".
  int index = 0;
  std::string model;
  /// Names all that a compiled kernel depends on besides its source.
  std::string compiler;
  bool compiles_in_parallel = false;
  bool has_float64 = false;
  /// Multiprocessors, or compute units. Each runs a few groups at a time.
  std::int64_t units = 1;
  /// CUDA's compute capability, as 90 for sm_90. It is 0 on OpenCL.
  int architecture = 0;
};

/// One device with one stream, in which work runs in order. One thread at a time calls it, except
/// for `compile`.
class Driver {
 public:
  virtual ~Driver() = default;

  [[nodiscard]] virtual const GpuProperties& properties() const = 0;

  /// Null if there is no room. The host may do arithmetic on the address, but not read it.
  virtual std::byte* allocate(size_t size) = 0;
  /// No work that is under way may use the block.
  virtual void free(std::byte* block) = 0;
  /// Memory of the host that copies can use while the host does something else. It is never freed.
  virtual std::byte* allocate_pinned(size_t size) = 0;
  virtual void upload(const std::byte* pinned, std::byte* to, size_t size) = 0;
  virtual void download(const std::byte* from, std::byte* pinned, size_t size) = 0;

  virtual std::string compile(const std::string& source) const = 0;
  virtual std::unique_ptr<Routine> load(const std::string& binary, const KernelSignature&) = 0;

  /// A call of the vendor's library, as libraries.h describes it; null if that cannot do the work.
  virtual std::unique_ptr<Routine> product(const LibraryProduct& wanted) = 0;

  /// Whether `record` can save time.
  [[nodiscard]] virtual bool records() const { return false; }
  /// Runs none of what `work` starts, and returns it as one routine without arguments; or null.
  virtual std::unique_ptr<Routine> record(FunctionRef<void()> /*work*/) { return nullptr; }

  /// Returns once all that was started is done.
  virtual void wait() = 0;

  /// Only CUDA's memory is shared with other libraries, so only its driver orders work with theirs.
  virtual void follow_default_stream() {}
  virtual void wait_for_all_streams() {}
};

/// Each fails with what to install, or with the devices that there are. `shares` wraps the index
/// around their number instead.
std::unique_ptr<Driver> open_cuda(int index, bool shares);
std::unique_ptr<Driver> open_opencl(int index, bool shares);

}  // namespace pullback::gpu
