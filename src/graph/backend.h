#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/op.h"

namespace pullback::ir {

class Module;

struct Kernel {
  const Op& op;
  void (*run)(Call&);
  /// The kernel knows only compute types. Narrower inputs and outputs are converted around it.
  bool computes = false;
  /// Whether it takes operands of these types; null if it takes all that the backend `supports`.
  /// The CPU gets the others.
  bool (*accepts)(const Types& inputs) = nullptr;
  /// On a device: a bit for each of the first operands that it takes wherever they lie, in any
  /// dtype.
  std::uint32_t unmoved = 0;
};

using Kernels = std::vector<Kernel>;

inline constexpr bool kComputes = true;

/// What runs plans on one kind of processor. A composite without a kernel here is expanded, and any
/// other op without one runs on the CPU.
///
/// A kernel on a device finds its operands there, except those whose elements the op's type rule
/// read. It needs none for an op that is a `kView`.
class Backend {
 public:
  /// `device` gives the allocator, the copies and the way to wait. It is null if the kernels work
  /// in the host's memory.
  explicit Backend(std::string name, Device* device = nullptr)
      : name_(std::move(name)), device_(device), kernels_(all_ops().size()) {}
  virtual ~Backend() = default;

  /// What the option `device` calls it.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Device* device() const { return device_; }
  /// The op's kernel, or null.
  [[nodiscard]] const Kernel* kernel(const Op& op) const {
    return kernels_[op.index] ? &*kernels_[op.index] : nullptr;
  }

  /// Whether its kernels can read and write elements of this type.
  [[nodiscard]] virtual bool supports(DType /*dtype*/) const { return true; }

  /// The last passes of an optimised plan, which fuse and pack for this backend's kernels.
  [[nodiscard]] virtual std::shared_ptr<Module> lower(
      const std::shared_ptr<Module>& program) const {
    return program;
  }

 protected:
  void add(const Kernels& kernels) {
    for (const Kernel& kernel : kernels) kernels_[kernel.op.index].emplace(kernel);
  }

 private:
  std::string name_;
  Device* device_;
  std::vector<std::optional<Kernel>> kernels_;
};

/// The backend of eager ops, of folding, and of whatever another backend lacks.
const Backend& cpu_backend();

}  // namespace pullback::ir
