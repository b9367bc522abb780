#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/attributes.h"
#include "tensor/function_ref.h"

// An op is defined once, as a constant `Op` of the namespace `ops`, in its family's file. The build
// declares all of those constants in "graph/all_ops.h".
namespace pullback::ir {

class Op;
struct Batching;
struct Call;

/// An entry of a small integer tensor that is not known before the run.
inline constexpr int64_t kUnknownEntry = std::numeric_limits<int64_t>::min() + 7;

/// What a type rule sees. One rule serves graph building, where shapes are partly known, and
/// running, where all is known: so kernels repeat none of its checks.
class Inference {
 public:
  /// `content` gives the elements of an integer operand, where any are known.
  Inference(const Op& op, const Attributes& attributes, std::span<const Type* const> types,
            FunctionRef<std::optional<Dims>(size_t)> content)
      : op(op), attributes(attributes), types_(types), content_(content) {}

  [[nodiscard]] size_t size() const { return types_.size(); }
  /// The type of an operand of any kind.
  [[nodiscard]] const Type& type(size_t i) const { return *types_[i]; }
  /// The type of an operand that must be an array.
  [[nodiscard]] const Type& array(size_t i) const;
  [[nodiscard]] const std::optional<Dims>& shape(size_t i) const { return array(i).shape; }

  /// The elements of an integer operand if their number is known; some may be `kUnknownEntry`.
  [[nodiscard]] std::optional<Dims> partial_ints(size_t i) const;
  /// The elements of an integer operand if all are known.
  [[nodiscard]] std::optional<Dims> ints(size_t i) const;

  /// The dtype that operands `first` to `last` must share, which must be one that the op takes.
  DType common_dtype(size_t first = 0, size_t last = SIZE_MAX) const;

  const Op& op;
  const Attributes& attributes;

 private:
  std::span<const Type* const> types_;
  FunctionRef<std::optional<Dims>(size_t)> content_;
};

/// What a gradient rule sees. The rule is called for each operand that needs a cotangent, and
/// returns that operand's part, or an undefined tensor for zero.
class Vjp {
 public:
  Vjp(const Attributes& attributes, Tensors inputs, Tensors outputs, Tensors cotangents)
      : attributes(attributes),
        inputs(std::move(inputs)),
        outputs(std::move(outputs)),
        cotangents(std::move(cotangents)) {}

  [[nodiscard]] const Tensor& input(size_t i = 0) const { return inputs[i]; }
  [[nodiscard]] const Tensor& output(size_t i = 0) const { return outputs[i]; }
  /// The cotangent of an output; zeros if it has none.
  [[nodiscard]] Tensor cotangent(size_t i = 0) const;

  /// The operand's cotangent so far, or zeros. The rule's result replaces it, so that a read of
  /// a few elements costs only those.
  Tensor running();

  /// The result of `compute`, which is called once for all of the node's operands.
  const Tensors& once(FunctionRef<Tensors()> compute);

  const Attributes& attributes;
  Tensors inputs;
  Tensors outputs;
  Tensors cotangents;  ///< Undefined where zero.
  size_t operand = 0;  ///< Whose cotangent is asked for.
  Tensor so_far;       ///< What `running` takes.

 private:
  Tensors shared_;
};

/// Sets of dtypes.
enum DTypes : std::uint8_t {
  kFloats = 1,
  kIntegers = 2,
  kBools = 4,
  kStrings = 8,
  kNumbers = kFloats | kIntegers,
  kBits = kIntegers | kBools,
  kOrdered = kNumbers | kBools,
  kAnyDType = kOrdered | kStrings,
};

enum Flags : std::uint32_t {
  /// Operands broadcast, and each result depends on one element of each. It can be fused.
  kElementwise = 1 << 0,
  /// The result's elements are elements of its data operands, so partly known shapes pass through.
  kMovesData = 1 << 1,
  /// It has no derivative by nature. Without this flag, a missing rule is an error.
  kStopsGradient = 1 << 2,
  /// It runs even when nothing reads its result.
  kEffect = 1 << 3,
  /// Equal operands may give other results: it is never folded, or merged with its twin.
  kUnique = 1 << 4,
  /// It overwrites its first operand when that is not needed afterwards.
  kUpdates = 1 << 5,
  /// It marks structure, and the planner removes or interprets it. It has no kernel.
  kStructural = 1 << 6,
  /// Only the planner makes it, after differentiation.
  kLowered = 1 << 7,
  /// It rounds floats to integers that stand for them. A gradient with one on any path is an error,
  /// since the float scale beside the integers would leak a gradient that looks real.
  kQuantizes = 1 << 8,
  /// Its results are views of its first operand, or failing that are made with `copy`. So the
  /// CPU's kernel serves for arrays on any device.
  kView = 1 << 9,
  /// Its result has each element of its first operand once, and nothing else.
  kRearranges = 1 << 10,
  /// It changes only the shape of its first operand: the elements keep their row-major order.
  kReshapes = 1 << 11,
  /// It cannot fail once the shapes fit, so it may be hoisted out of a loop or fused.
  kNeverFails = 1 << 12,
  /// The same, but only for floats: with integers it may divide by zero.
  kNeverFailsOnFloats = 1 << 13,
  /// Its kernel takes a first operand that is misaligned, as a file's weight may be.
  kTakesMisaligned = 1 << 14,
  /// It makes, reads or changes a list, element by element.
  kListOp = 1 << 15,
  /// It has no results, and writes through its operands. No graph contains it.
  kInPlace = 1 << 16,
};

constexpr Flags operator|(Flags a, Flags b) {
  return static_cast<Flags>(static_cast<std::uint32_t>(a) | static_cast<std::uint32_t>(b));
}

/// The shapes that an op has run with.
struct RunShapes {
  [[nodiscard]] const Dims& input(size_t i = 0) const { return *inputs[i].shape; }
  [[nodiscard]] const Dims& output(size_t i = 0) const { return *outputs[i].shape; }

  const Attributes& attributes;
  const Types& inputs;
  const Types& outputs;
};

struct AttributeSpec {
  std::string_view name;
  AttributeKind kind;
};

struct OpSpec {
  std::string_view name;
  std::vector<AttributeSpec> attributes = {};
  /// What `Inference::common_dtype` accepts.
  DTypes dtypes = kAnyDType;
  std::uint32_t flags = 0;
  Types (*infer)(const Inference&) = nullptr;
  Tensor (*vjp)(Vjp&) = nullptr;
  /// A composite's meaning in other ops. It is the reference for the kernel, and is differentiated
  /// where `vjp` is missing or does not apply.
  Tensors (*expand)(const Tensors& inputs, const Attributes&) = nullptr;
  /// How many of the last outputs exist only for `vjp`, which does not apply if they have
  /// cotangents.
  size_t residuals = 0;
  /// Runs the op with one more leading axis; see ops/batching.h. Elementwise ops share a rule. An
  /// op without one goes by its expansion, or else is looped.
  Tensors (*batch)(Batching&) = nullptr;
  /// For the profile of a product: the work of the direct method, whichever the kernel uses.
  int64_t (*multiply_adds)(const RunShapes&) = nullptr;
  /// The kernel of an op that calls code above the backends, such as a user's. It runs on the host.
  void (*host_kernel)(Call&) = nullptr;
};

class Op : public OpSpec {
 public:
  explicit Op(OpSpec spec);
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  /// Whether it has any of `wanted`.
  [[nodiscard]] bool has(Flags wanted) const { return (flags & wanted) != 0; }
  /// Whether this is any of `ops`.
  template <std::same_as<Op>... Ops>
  [[nodiscard]] bool is(const Ops&... ops) const {
    return ((this == &ops) || ...);
  }

  /// Computes at once if every input holds data, and otherwise adds a node to their graph.
  [[nodiscard]] Tensors apply(const Tensors& inputs, const Attributes& attributes = {}) const;
  /// `apply`, for the first output.
  Tensor operator()(const Tensors& inputs, const Attributes& attributes = {}) const;

  /// The position in `all_ops`.
  size_t index;
};

std::span<const Op* const> all_ops();
/// For names that a file or a user gives. `find_op` returns null where `op_named` fails.
const Op* find_op(std::string_view name);
const Op& op_named(std::string_view name);

/// The cotangent of `x` that is zero: zeros, or for a list an empty one.
Tensor zero_cotangent(const Tensor& x);

}  // namespace pullback::ir
