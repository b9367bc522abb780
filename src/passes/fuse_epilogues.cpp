// A product absorbs what follows it: a normalisation with stored statistics, a bias, a residual,
// and an activation or a clamp's gradient. Transposes and reshapes in between, which TensorFlow's
// layouts bring, move to the end.
#include "passes/fuse_epilogues.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/epilogue.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "passes/match.h"
#include "tensor/convert.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Value;

bool is_product(const Node& node) {
  if (!node.is(ops::kMatmul, ops::kConv, ops::kConvTranspose)) return false;
  const ir::Type& weight = node.inputs[1]->type;
  return is_float(weight.dtype) && weight.shape && weight.shape->size() >= 2 &&
         node.output()->type.shape;
}

/// `transpose(x, axes)`, joined with a transpose that made `x`. Between two layers of a file whose
/// channels come last, the two cancel out.
Tensor transposed_once(const Tensor& x, const Tensor& axes) {
  const Match earlier = Match(ir::value_of(x)).as(ops::kTranspose);
  const std::optional<Dims> first = earlier[1].ints();
  const std::optional<Dims> second = ir::known_ints(axes);
  if (!first || !second) return transpose(x, axes);
  Dims order = normalize_axes(*second, first->size());
  for (int64_t& axis : order) axis = normalize_axes(*first, first->size())[axis];
  const Tensor source = wrap(earlier[0].value());
  return order == iota(order.size()) ? source : transpose(source, order.to_vector());
}

struct Gate {
  const Value* value;
  std::pair<double, double> bounds;  ///< A bound of NaN leaves that side open.
};

/// Matches where(value <= low, 0, cotangent), or the same with `| high <= value`.
std::optional<Gate> gate_of(const Node& node) {
  const Match choice = Match(node.output()).as(ops::kWhere);
  const Match either = choice[0].as(ops::kBitwiseOr);
  const Match below = (either ? either[0] : choice[0]).as(ops::kLessEqual);
  const Match above = either[1].as(ops::kLessEqual);
  const std::optional<double> low = below[1].number();
  const std::optional<double> high = either ? above[0].number() : NAN;
  if (!low || !high || !choice[1].equals(0) || (either && !above[1].same(below[0])))
    return std::nullopt;
  return Gate{below[0].value(), {*low, *high}};
}

/// The slope, if the node is the last of `leaky_relu(x, slope)`.
Match slope_of(const Node& node, Match x) {
  const Match choice = Match(node.output()).as(ops::kWhere);
  const Match test = choice[0].as(ops::kLess);
  const Match leak = choice[2].as(ops::kMultiply);
  if (!test[0].equals(0) || !test[1].same(x) || !choice[1].same(x) || !leak) return {};
  return leak[0].same(x) ? leak[1] : leak[1].same(x) ? leak[0] : Match();
}

/// The only reader of `x`, where the three nodes of a `leaky_relu` count as their last; or null.
const Node* only_reader(const Value* x, const Uses& uses) {
  if (uses.of(x).size() != 3) return uses.only(x);
  for (const Node* reader : uses.of(x)) {
    if (reader != nullptr && reader->region == x->node->region && slope_of(*reader, x) &&
        uses.only(reader->inputs[0]) == reader && uses.only(reader->inputs[2]) == reader) {
      return reader;
    }
  }
  return nullptr;
}

/// A product, and the nodes after it that it takes in.
class Layer {
 public:
  Layer(const Node& product, bool keeps_weight_small)
      : product_(product), keeps_weight_small_(keeps_weight_small), last_(product.output()) {
    axis_ = product.is(ops::kMatmul) ? last_->type.shape->size() - 1 : 1;
    channels_ = (*last_->type.shape)[axis_];
  }

  [[nodiscard]] const Value* last() const { return last_; }

  /// Takes in the only reader of `last`, if it can.
  bool absorb(const Node& node) {
    if ((closed_ && !node.is(ops::kTranspose)) || channels_ == kUnknown ||
        !node.output()->type.shape)
      return false;
    const std::optional<Role> role = role_of(node);
    if (!role) return false;
    const bool is_second = node.inputs.size() > 1 && node.inputs[1] == last_;
    const Value* other = node.inputs[is_second ? 0 : node.inputs.size() - 1];
    if (role == Role::kGate) other = gate_of(node)->value;
    if (role == Role::kLeak) other = slope_of(node, last_).value();
    steps_.push_back({*role, &node, other});
    has_addend_ |= role == Role::kAddend;
    may_grow_ |= role == Role::kAddend && !last_->type.is_static();
    closed_ |= role >= Role::kClamp;
    last_ = node.output();
    return true;
  }

  [[nodiscard]] Tensor build(ir::Rewriter& copies, ArrangeWeight arrange) const {
    Tensors inputs = copies[product_.inputs];
    ops::EpilogueOperands epilogue;
    std::vector<const Node*> views;
    for (const Step& step : steps_) {
      const Node& node = *step.node;
      const Tensor& operand = copies[step.operand];
      if (step.role == Role::kRows) {
        const Tensor rows = slice(copies[node.inputs[1]], 0, -1, 0);
        inputs[0] = reshape(inputs[0], ops::joined({rows, inputs[1].dim(0)}));
      } else if (step.role == Role::kView) {
        views.push_back(&node);
      } else if (step.role == Role::kClamp) {
        std::tie(epilogue.low, epilogue.high) = *bounds_of(node);
      } else if (step.role == Role::kActivation) {
        epilogue.activation = node.op;
      } else if (step.role == Role::kLeak) {
        const ir::Scope scope(region_for({operand}));
        epilogue.slopes = copy(broadcast_to(ravel(operand), channels_));
      } else if (step.role == Role::kAddend) {
        epilogue.addend = undo(views, operand);
      } else if (step.role == Role::kGate) {
        epilogue.gate = undo(views, operand);
        std::tie(epilogue.low, epilogue.high) = gate_of(node)->bounds;
      } else {
        fold(node, operand, inputs[1], epilogue.bias);
      }
    }
    if (ir::value_of(inputs[1])->node->fixed) {
      const ir::Scope scope(region_for({inputs[1]}));
      inputs[1] = arrange(product_, inputs[1]);
    }
    Tensor result = ops::layer(*product_.op, inputs, product_.attributes, epilogue);
    for (const Node* view : views) {
      const Tensor& operand = copies[view->inputs[1]];
      result =
          view->is(ops::kTranspose) ? transposed_once(result, operand) : reshape(result, operand);
    }
    return result;
  }

 private:
  /// `kRows` is a reshape that is done to the product's left operand instead.
  enum class Role : std::uint8_t {
    kRows,
    kView,
    kScale,
    kShift,
    kAddend,
    kClamp,
    kLeak,
    kGate,
    kActivation
  };
  struct Step {
    Role role;
    const Node* node;
    const Value* operand;
  };

  std::optional<Role> role_of(const Node& node) {
    const Match result = node.output();
    if (node.is(ops::kTranspose) && result[1].ints()) {
      const Dims axes = normalize_axes(*result[1].ints(), result->type.shape->size());
      axis_ = std::ranges::find(axes, axis_) - axes.begin();
      return Role::kView;
    }
    if (node.is(ops::kReshape) && result->type.is_static() && last_->type.is_static()) {
      const Dims& shape = *result->type.shape;
      if (axis_ + 1 != last_->type.shape->size() || shape.empty() || shape.back() != channels_) {
        return std::nullopt;
      }
      axis_ = shape.size() - 1;
      return Role::kView;
    }
    if (node.is(ops::kReshape)) {
      if (!regroups_rows(node)) return std::nullopt;
      axis_ = result->type.shape->size() - 1;
      return Role::kRows;
    }
    // A residual may show an unknown length, or hide a length of 1.
    if (result->type.shape != last_->type.shape &&
        !(node.is(ops::kAdd) && ir::compatible(result->type.shape, last_->type.shape))) {
      return std::nullopt;
    }
    if (bounds_of(node)) return Role::kClamp;
    if (node.is(ops::kGelu, ops::kHardSwish, ops::kSigmoid, ops::kSilu, ops::kTanh)) {
      // The pixels of a tile of a transposed convolution lie apart, so each is a call of its own.
      constexpr int64_t kFewestApart = 64;
      const bool pays = !product_.is(ops::kConvTranspose) || channels_ >= kFewestApart;
      return pays ? std::optional(Role::kActivation) : std::nullopt;
    }
    if (const Match slope = slope_of(node, last_)) {
      const Value* filter = product_.inputs[1];
      const bool fits = product_.is(ops::kConv) && filter->node->fixed && slope->node->fixed &&
                        filter->type.dtype == DType::kFloat32 && is_per_channel(slope.value()) &&
                        !may_grow_;
      return fits ? std::optional(Role::kLeak) : std::nullopt;
    }
    if (const std::optional<Gate> gate = gate_of(node)) {
      const bool fits = node.inputs[2] == last_ && last_->type.is_static() && !may_grow_ &&
                        gate->value->type == last_->type;
      return fits ? std::optional(Role::kGate) : std::nullopt;
    }
    if (node.inputs.size() != 2 || node.inputs[0] == node.inputs[1]) return std::nullopt;
    const bool is_first = node.inputs[0] == last_;
    const Value* other = node.inputs[is_first ? 1 : 0];
    if (node.is(ops::kAdd) || (node.is(ops::kSubtract) && is_first && other->node->fixed)) {
      if (is_per_channel(other)) return Role::kShift;
      const bool fits = node.is(ops::kAdd) && is_residual(other);
      return fits && !has_addend_ ? std::optional(Role::kAddend) : std::nullopt;
    }
    const bool scales = node.is(ops::kMultiply) || (node.is(ops::kDivide) && is_first);
    return scales && may_scale_by(other) ? std::optional(Role::kScale) : std::nullopt;
  }

  [[nodiscard]] bool has_taken(const ir::Op& op) const {
    return std::ranges::any_of(steps_, [&](const Step& step) { return step.node->is(op); });
  }

  /// Whether a reshape only changes how the rows of a matrix product are counted.
  [[nodiscard]] bool regroups_rows(const Node& reshape) const {
    const ir::Type& weight = product_.inputs[1]->type;
    const Dims& shape = *reshape.output()->type.shape;
    return product_.is(ops::kMatmul) && weight.is_static() && weight.shape->size() == 2 &&
           product(*weight.shape) > 0 && reshape.inputs[0] == last_ && !shape.empty() &&
           shape.back() == channels_ && !has_addend_ && !has_taken(ops::kTranspose) &&
           !has_taken(ops::kReshape);
  }

  /// Whether `other` has the result's shape, as far as anything is known of both. The kernel
  /// broadcasts it if it has not, but only an operand of the very shape can undo a reshape.
  [[nodiscard]] bool is_residual(const Value* other) const {
    const auto is_view = [](const Step& step) {
      return step.role == Role::kView && step.node->is(ops::kReshape);
    };
    if (std::ranges::any_of(steps_, is_view)) return other->type == last_->type;
    return other->type.shape && !other->type.optional &&
           ir::compatible(other->type.shape, last_->type.shape);
  }

  [[nodiscard]] bool is_per_channel(const Value* operand) const {
    if (!operand->type.is_static()) return false;
    const Dims& shape = *operand->type.shape;
    const size_t from_end = last_->type.shape->size() - axis_;
    return product(shape) == 1 || (from_end <= shape.size() && product(shape) == channels_ &&
                                   shape[shape.size() - from_end] == channels_);
  }

  /// A factor goes into a frozen weight, unless that would round it to half precision again. A
  /// weight that takes one is packed in f32, so a matrix that is stored smaller takes none.
  [[nodiscard]] bool may_scale_by(const Value* factor) const {
    const auto is_fixed = [](const Step& step) {
      return step.role == Role::kRows || step.operand->node->fixed;
    };
    const ir::Type& weight = product_.inputs[1]->type;
    const std::optional<double> number = Match(factor).number();
    if (keeps_weight_small_ || (number && !std::isnormal(*number))) return false;
    return !product_.is(ops::kConvTranspose) && product_.inputs[1]->node->fixed &&
           factor->node->fixed && is_per_channel(factor) && !has_addend_ &&
           std::ranges::all_of(steps_, is_fixed) && compute_type(weight.dtype) == weight.dtype;
  }

  static std::optional<std::pair<double, double>> bounds_of(const Node& node) {
    const Match result = node.output();
    std::optional<double> low = -INFINITY;
    std::optional<double> high = INFINITY;
    if (node.is(ops::kRelu)) {
      low = 0;
    } else if (node.is(ops::kClip)) {
      low = result[1].number();
      high = result[2].number();
    } else if (node.is(ops::kMaximum, ops::kMinimum)) {
      (node.is(ops::kMaximum) ? low : high) = result[1].number();
    } else {
      return std::nullopt;
    }
    return low && high && *low <= *high ? std::optional(std::pair(*low, *high)) : std::nullopt;
  }

  static Tensor undo(const std::vector<const Node*>& views, Tensor x) {
    for (size_t i = views.size(); i-- > 0;) {
      const Node& view = *views[i];
      x = view.is(ops::kReshape)
              ? reshape(x, view.inputs[0]->type.shape->to_vector())
              : transposed_once(
                    x, ops::inverse_axes(Tensor::from(view.inputs[1]->content->to_vector())));
    }
    return x;
  }

  /// Where arithmetic on frozen values is done once.
  static ir::Region& region_for(const Tensors& operands) {
    ir::Module& program = *ir::module_of(operands[0]);
    const bool fixed = std::ranges::all_of(operands, [](const Tensor& operand) {
      return !operand.defined() || ir::value_of(operand)->node->fixed;
    });
    return fixed ? program.root() : current_region(program);
  }

  /// Takes a per-channel scale or shift into the weight and the bias.
  void fold(const Node& node, const Tensor& operand, Tensor& weight, Tensor& bias) const {
    const ir::Scope scope(region_for({operand, bias}));
    Tensor vector = operand.rank() == 1 ? operand : ravel(operand);
    if (vector.size() != channels_) vector = broadcast_to(vector, channels_);
    if (node.is(ops::kAdd, ops::kSubtract)) {
      if (node.is(ops::kSubtract)) vector = -vector;
      bias = bias.defined() ? bias + vector : vector;
      return;
    }
    if (bias.defined()) bias = (*node.op)({bias, vector});
    if (product_.is(ops::kConv)) vector = expand_dims(vector, arange(1, weight.rank()));
    weight = (*node.op)({weight, vector});
  }

  const Node& product_;
  bool keeps_weight_small_;
  const Value* last_;
  size_t axis_;  ///< That of the channels, in `last_`.
  int64_t channels_;
  std::vector<Step> steps_;
  bool has_addend_ = false;
  /// Whether the addend may turn out larger than the product. No kernel applies a gate then.
  bool may_grow_ = false;
  bool closed_ = false;
};

}  // namespace

Program fuse_epilogues(const Program& program, ArrangeWeight arrange,
                       bool (*keeps_small)(const Value*), bool takes_slopes) {
  std::vector<const Node*> products;
  for_each_nested(schedule(program->root()), [&](const Node& node) {
    if (is_product(node) && !node.fixed) products.push_back(&node);
  });
  if (products.empty()) return program;
  const Uses uses(program->root());
  std::unordered_map<const Node*, Layer> layers;
  std::unordered_set<const Node*> taken;
  // Of two products that are added, the later one takes the other as its residual.
  for (size_t i = products.size(); i-- > 0;) {
    const Node& product = *products[i];
    Layer layer(product, product.is(ops::kMatmul) && keeps_small != nullptr &&
                             keeps_small(product.inputs[1]));
    const auto reader = [&] {
      return takes_slopes ? only_reader(layer.last(), uses) : uses.only(layer.last());
    };
    for (const Node* next = reader();
         next != nullptr && !taken.contains(next) && layer.absorb(*next); next = reader()) {
      taken.insert(next);
    }
    layers.emplace(layer.last()->node, layer);
  }
  return rewrite(
      program,
      [&](ir::Rewriter& copies, const Node& node, const Tensors& inputs) -> std::optional<Tensors> {
        const auto found = layers.find(&node);
        if (found != layers.end()) return Tensors{found->second.build(copies, arrange)};
        if (node.is(ops::kTranspose) && !node.fixed)
          return Tensors{transposed_once(inputs[0], inputs[1])};
        return std::nullopt;
      });
}

}  // namespace pullback::passes
