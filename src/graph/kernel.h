#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "graph/backend.h"

// What a kernel is given, and the way to call one.
namespace pullback::ir {

struct Node;

/// What a run shares with its kernels.
struct Environment {
  Allocator* scratch = &heap();
  /// Random ops key a counter-based generator by `seed`, and by `stream`, which tells runs apart.
  std::uint64_t seed = 0;
  std::uint64_t stream = 0;
  /// What a kernel on a device gets as `scratch`. Null means the device's own allocator.
  Allocator* device_scratch = nullptr;
  /// The node that runs, for a device that reports its failure later; null outside a plan.
  const Node* node = nullptr;
};

/// One execution of a kernel.
struct Call {
  const Op& op;
  const Attributes& attributes;
  std::span<Datum> inputs;
  /// The types that the op's rule gave. An axis is unknown only if it depends on the data.
  std::span<const Type> types;
  std::span<Datum> outputs;
  Allocator& allocator;  ///< For outputs.
  Environment& environment;
  std::shared_ptr<void>& cache;
  const Backend& backend;

  [[nodiscard]] const Array& input(size_t i = 0) const { return std::get<Array>(inputs[i]); }
  /// The input, made row-major first if it is not.
  const Array& contiguous_input(size_t i = 0);
  /// Whether the input may be overwritten: nothing else sees it, and its elements are distinct.
  [[nodiscard]] bool owns(size_t i) const;
  /// The input as an array that may be overwritten, copied unless it is owned.
  Array take(size_t i);

  [[nodiscard]] const Dims& shape(size_t i = 0) const { return *types[i].shape; }
  /// Makes an uninitialised output of the inferred type: row-major, or with the given strides.
  Array& allocate(size_t i = 0);
  Array& allocate(size_t i, const Dims& strides);

  /// Uninitialised memory that lasts as long as the returned array.
  [[nodiscard]] Array scratch(DType dtype, const Dims& shape) const {
    return Array::empty(dtype, shape, *environment.scratch);
  }

  /// What `make` returned, kept for as long as the inputs keep their dtypes, shapes and strides,
  /// and the operands that the type rule read keep their elements. It must not hold an input.
  template <class Make>
  auto& cached(Make make) {
    using State = decltype(make());
    if (!cache) cache = std::make_shared<State>(make());
    return *static_cast<State*>(cache.get());
  }
};

/// An op with its attributes, ready to run again and again. It infers types only when the inputs'
/// layout differs from the last time.
///
/// It runs the backend's kernel, or else the CPU's, and first copies each operand to the device on
/// which that kernel needs it.
class Invocation {
 public:
  /// All three must outlive the invocation.
  Invocation(const Op& op, const Attributes& attributes, const Backend& backend = cpu_backend());

  /// Runs the kernel, which may consume `inputs`. Returns the outputs, for the caller to move from.
  std::span<Datum> run(std::span<Datum> inputs, Allocator& allocator, Environment& environment);
  /// Whether the last run took the kernel of a device.
  [[nodiscard]] bool on_device() const { return on_device_; }

 private:
  struct Signature {
    size_t alternative;
    DType dtype;
    Dims shape;
    Dims strides;
    std::optional<Dims> content;
    bool on_device = false;
  };
  /// A small operand from the host, and its copy on the device. It is uploaded only when it
  /// changes.
  struct Upload {
    std::vector<std::byte> bytes;
    Array copy;
  };

  [[nodiscard]] bool matches(std::span<const Datum> inputs) const;
  void prepare(std::span<const Datum> inputs);
  void choose_kernel(const Types& inputs);
  [[nodiscard]] bool suits_device(const Kernel& kernel, const Types& inputs) const;
  [[nodiscard]] bool leaves_unmoved(size_t operand) const;
  Array uploaded(size_t operand, const Array& array, Allocator& scratch);
  void run_with_device(std::span<Datum> inputs, Allocator& allocator, Environment& environment);
  void run_kernel(std::span<Datum> inputs, Allocator& allocator, Environment& environment);
  void run_widened(Call& call);
  void run_expansion(std::span<Datum> inputs);

  const Op* op_;
  const Attributes* attributes_;
  const Backend* backend_;
  const Kernel* kernel_ = nullptr;
  bool on_device_ = false;
  bool prepared_ = false;
  bool widens_ = false;
  bool has_strings_ = false;
  std::vector<Signature> signatures_;
  std::vector<Upload> uploads_;
  Types types_;
  std::vector<Datum> outputs_;
  std::shared_ptr<void> cache_;
};

/// Runs an op once, outside any arena. An input that the caller moves in may be overwritten.
std::vector<Datum> evaluate(const Op& op, const Attributes& attributes, std::vector<Datum> inputs,
                            const Backend& backend = cpu_backend());

}  // namespace pullback::ir
