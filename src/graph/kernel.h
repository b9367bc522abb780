#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>

#include "graph/op.h"

// The table through which a backend provides kernels, and the way to call one.
namespace pullback::ir {

/// What a run shares with its kernels.
struct Environment {
  Allocator* scratch = &heap();
  /// Random ops key a counter-based generator by `seed`, and by `stream`, which tells runs apart.
  std::uint64_t seed = 0;
  std::uint64_t stream = 0;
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

struct Kernel {
  void (*run)(Call&) = nullptr;
  /// The kernel knows only compute types. Narrower inputs and outputs are converted around it.
  bool computes = false;
};

/// A constant of this type adds kernels to the table, by the names of their ops.
struct Kernels {
  struct Entry {
    std::string_view op;
    void (*run)(Call&);
    bool computes = false;
  };
  Kernels(std::initializer_list<Entry> entries);
};

inline constexpr bool kComputes = true;

/// The op's kernel, or null. An elementwise op without its own uses the one named "elementwise".
const Kernel* find_kernel(const Op& op);

/// An op with its attributes, ready to run again and again. It infers types only when the inputs'
/// layout differs from the last time.
class Invocation {
 public:
  /// Both must outlive the invocation.
  Invocation(const Op& op, const Attributes& attributes);

  /// Runs the kernel, which may consume `inputs`. Returns the outputs, for the caller to move from.
  std::span<Datum> run(std::span<Datum> inputs, Allocator& allocator, Environment& environment);

 private:
  struct Signature {
    size_t alternative;
    DType dtype;
    Dims shape;
    Dims strides;
    std::optional<Dims> content;
  };

  [[nodiscard]] bool matches(std::span<const Datum> inputs) const;
  void prepare(std::span<const Datum> inputs);
  void run_widened(Call& call);
  void run_expansion(std::span<Datum> inputs);

  const Op* op_;
  const Attributes* attributes_;
  const Kernel* kernel_;
  bool prepared_ = false;
  bool widens_ = false;
  bool has_strings_ = false;
  std::vector<Signature> signatures_;
  Types types_;
  std::vector<Datum> outputs_;
  std::shared_ptr<void> cache_;
};

/// Runs an op once, on the heap. An input that the caller moves in may be overwritten.
std::vector<Datum> evaluate(const Op& op, const Attributes& attributes, std::vector<Datum> inputs);

}  // namespace pullback::ir
