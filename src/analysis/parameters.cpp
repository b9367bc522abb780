// Files do not say what is trainable, so it is inferred. Each stored float is followed through the
// arithmetic that involves no input, up to the ops where it meets the data: those tell its role.
#include "analysis/parameters.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "analysis/views.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "pullback/graph.h"
#include "tensor/device.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

/// Of several roles, a stored value takes the last in this order.
enum class WeightRole : std::uint8_t {
  kConstant,
  kScalar,
  kStatistic,
  kInputScaling,
  kQuantiserScale,
  kState,
  kMask,
  kSinusoids,
  kBias,
  kScale,
  kEmbedding,
  kWeight,
  // Exporters merge equal tensors, so a fresh model's zero means may be its biases too.
  kBatchStatistic,
};

constexpr std::string_view kRoleNames[] = {
    "constant",  "scalar", "statistic", "input scaling", "quantiser scale", "initial state", "mask",
    "sinusoids", "bias",   "scale",     "embedding",     "weight",          "statistic"};

bool is_trainable(WeightRole role) {
  return role >= WeightRole::kBias && role <= WeightRole::kWeight;
}

int64_t size_of(const Value* value) {
  return value->type.shape ? product(*value->type.shape) : kUnknown;
}

/// What is known about where a value comes from.
struct Provenance {
  bool from_data = false;  ///< It depends on the elements of an input.
  bool raw = false;        ///< It is an input that has been scaled or rearranged at most.
  bool integral = false;   ///< It holds integers, perhaps as floats.
  Values stored;           ///< Unless it is from data: the stored floats that it is made of.

  /// Without this, `stored` would double with each op or branch that reads a value twice.
  void drop_repeats() {
    std::ranges::sort(stored);
    stored.erase(std::unique(stored.begin(), stored.end()), stored.end());
  }
};

class WeightClassifier {
 public:
  explicit WeightClassifier(ir::Module& module) : module_(module) {}

  void visit(const std::vector<const Node*>& nodes) {
    for (const Node* node : nodes) node->regions.empty() ? visit_op(*node) : visit_regions(*node);
  }

  std::unordered_map<const Value*, WeightRole> roles;

 private:
  const Provenance& provenance(const Value* value) { return provenances_[value]; }

  void note(const Value* stored, WeightRole role) { roles[stored] = std::max(roles[stored], role); }

  void visit_regions(const Node& node) {
    for (const ir::Region* region : node.regions) {
      // A loop may carry its weights as state that never changes.
      for (size_t i = 0; i < region->parameters.size(); ++i) {
        const Value* result = region->results[i + 1];
        while (result->node->is(ops::kIdentity)) result = result->node->inputs[0];
        const bool unchanged = result == region->parameters[i];
        provenances_[region->parameters[i]] =
            unchanged ? provenance(node.inputs[i + 1]) : Provenance{.from_data = true};
      }
      visit(schedule(*region));
    }
    for (const Value& output : node.outputs) {
      Provenance joined{.from_data = node.is(ops::kWhile)};
      for (size_t arm = 0; node.is(ops::kIf) && arm < node.regions.size(); ++arm) {
        const Provenance& result = provenance(node.regions[arm]->results[output.index]);
        joined.from_data |= result.from_data;
        joined.stored.insert(joined.stored.end(), result.stored.begin(), result.stored.end());
      }
      joined.drop_repeats();
      provenances_[&output] = std::move(joined);
    }
  }

  void visit_op(const Node& node) {
    if (provenances_.contains(node.output())) return;  // A loop's parameter.
    Provenance result;
    if (node.is(ops::kPlaceholder)) {
      result = {.from_data = true, .raw = true};
    } else if (node.is(ops::kStored) && is_float(node.output()->type.dtype)) {
      result.stored = {node.output()};
      note(node.output(),
           size_of(node.output()) == 1 ? WeightRole::kScalar : WeightRole::kConstant);
    } else if (!reads_only_shape(node)) {
      result = combine(node);
    }
    for (const Value& output : node.outputs) {
      Provenance& entry = provenances_[&output] = result;
      if (!is_float(output.type.dtype)) {
        entry.integral = true;
        entry.stored.clear();
      }
    }
  }

  Provenance combine(const Node& node) {
    Provenance result{.raw = node.op->has(ir::kElementwise) || node.op->has(ir::kMovesData)};
    for (const Value* input : node.inputs) {
      if (!provenance(input).from_data) continue;
      result.from_data = true;
      result.raw &= provenance(input).raw;
    }
    result.raw &= result.from_data;
    result.integral = !node.inputs.empty() && provenance(node.inputs[0]).integral &&
                      (is_view(node) || node.is(ops::kSubtract, ops::kRound, ops::kClip));
    result.integral |= node.is(ops::kRound);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      for (const Value* stored : provenance(node.inputs[i]).stored) {
        if (result.from_data) {
          const WeightRole role = role_in(node, i, stored, result.raw);
          note(stored, role);
          if (role == WeightRole::kEmbedding) result.raw = false;
        } else if (const std::optional<WeightRole> role = stops_at(node, i, stored)) {
          note(stored, *role);
        } else {
          result.stored.push_back(stored);
        }
      }
    }
    result.drop_repeats();
    return result;
  }

  /// For an op that reads no data: the role of a stored operand that is not learned, such as a
  /// variance under a square root. Nothing if the operand is to be followed further.
  std::optional<WeightRole> stops_at(const Node& node, size_t operand, const Value* stored) {
    if (node.is(ops::kSqrt) ||
        (node.is(ops::kNegative) && behind_views(node.inputs[operand]) == stored) ||
        (node.is(ops::kDivide) && operand == 1) ||
        (node.is(ops::kSubtract) && operand == 1 && size_of(node.inputs[0]) != 1)) {
      return WeightRole::kStatistic;
    }
    if (node.is(ops::kMatmul) && operand == 0 && is_zero_row(stored)) return WeightRole::kState;
    if (!node.op->has(ir::kElementwise) || node.inputs.size() < 2) return std::nullopt;
    if (size_of(stored) == 1 && (stored->type.shape->empty() || size_of(node.output()) != 1)) {
      return WeightRole::kScalar;
    }
    return node.is(ops::kMultiply) ? fixed_factor(node, operand, stored) : std::nullopt;
  }

  /// The role of a stored value in an op that also reads data.
  WeightRole role_in(const Node& node, size_t operand, const Value* stored, bool raw) {
    if (node.is(ops::kMatmul, ops::kConv, ops::kConvTranspose)) return WeightRole::kWeight;
    if (node.is(ops::kLstm, ops::kGru)) {
      if (operand == 1) return WeightRole::kWeight;
      return operand == (node.is(ops::kGru) ? 2 : 0) ? WeightRole::kBias : WeightRole::kState;
    }
    if (node.is(ops::kBatchNorm)) {
      return operand == 1   ? WeightRole::kScale
             : operand == 2 ? WeightRole::kBias
                            : WeightRole::kBatchStatistic;
    }
    if (node.is(ops::kTake)) {
      return is_sinusoids(stored) ? WeightRole::kSinusoids : WeightRole::kEmbedding;
    }
    // A class token is joined to the data. So is padding, which is all one number.
    if (node.is(ops::kConcatenate) && !raw && !is_uniform(stored)) return WeightRole::kEmbedding;
    if (!node.is(ops::kAdd, ops::kSubtract, ops::kMultiply, ops::kDivide))
      return WeightRole::kConstant;
    return raw ? WeightRole::kInputScaling : role_in_arithmetic(node, operand, stored);
  }

  WeightRole role_in_arithmetic(const Node& node, size_t operand, const Value* stored) {
    const Value* other = node.inputs[1 - operand];
    if (size_of(stored) == 1) {
      const bool bias =
          node.is(ops::kAdd) && !stored->type.shape->empty() && has_one_feature(other);
      return bias ? WeightRole::kBias : WeightRole::kScalar;
    }
    if (node.is(ops::kSubtract, ops::kDivide)) return WeightRole::kStatistic;
    if (is_sinusoids(stored)) return WeightRole::kSinusoids;
    if (node.is(ops::kMultiply))
      return fixed_factor(node, operand, stored).value_or(WeightRole::kScale);
    constexpr float kMaskedOut = -1e3F;
    const std::vector<float> values = elements_of(stored);
    return std::ranges::any_of(values, [](float x) { return x <= kMaskedOut; }) &&
                   std::ranges::all_of(values, [](float x) { return x <= kMaskedOut || x == 0; })
               ? WeightRole::kMask
               : WeightRole::kBias;
  }

  /// The role of a factor that is no learned scale.
  std::optional<WeightRole> fixed_factor(const Node& node, size_t operand, const Value* stored) {
    const Value* other = node.inputs[1 - operand];
    if (provenance(other).integral && behind_views(other)->type.dtype != DType::kBool) {
      return WeightRole::kQuantiserScale;
    }
    if (is_zero_row(stored)) return WeightRole::kState;
    const std::vector<float> values = elements_of(stored);
    const auto zeros = std::ranges::count(values, 0.0F);
    const auto ones = std::ranges::count(values, 1.0F);
    if (zeros > 0 && ones > 0 && zeros + ones == std::ssize(values)) return WeightRole::kMask;
    return std::nullopt;
  }

  /// Whether `value` is the result of a layer with one output, whose bias is then a single number.
  bool has_one_feature(const Value* value) {
    value = behind_views(value);
    while (value->node->is(ops::kMultiply) && size_of(value->node->inputs[1]) == 1) {
      value = behind_views(value->node->inputs[0]);  // Gemm's alpha.
    }
    const Node& layer = *value->node;
    if (!layer.is(ops::kMatmul, ops::kConv, ops::kConvTranspose)) return false;
    const bool weight_first = !provenance(layer.inputs[0]).stored.empty();
    const Value* weight = layer.inputs[weight_first ? 0 : 1];
    const std::optional<Dims>& shape = weight->type.shape;
    if (provenance(weight).stored.empty() || !shape) return false;
    if (shape->size() < 2) return true;
    if (!layer.is(ops::kMatmul)) return (*shape)[layer.is(ops::kConv) ? 0 : 1] == 1;
    return (*shape)[shape->size() - (weight_first ? 2 : 1)] == 1;
  }

  /// Up to `most` of a stored value's first elements.
  std::vector<float> elements_of(const Value* stored, int64_t most = INT64_MAX) const {
    std::unique_lock lock(module_.state_mutex);
    const Array array = to_host(ir::slot_of(stored)->value);
    lock.unlock();
    if (!array.defined()) return {};
    const Array first = array.reshaped({array.size()}).narrowed(0, 0, std::min(most, array.size()));
    return ir::wrap(first).to_vector<float>();
  }

  bool is_uniform(const Value* stored) const {
    const std::vector<float> values = elements_of(stored);
    return std::ranges::all_of(values, [&](float x) { return x == values[0]; });
  }

  /// The first state of an unrolled recurrence, at a batch of one.
  bool is_zero_row(const Value* stored) const {
    const std::optional<Dims>& shape = stored->type.shape;
    return shape && shape->size() == 2 && (*shape)[0] == 1 &&
           std::ranges::all_of(elements_of(stored), [](float x) { return x == 0; });
  }

  /// Whether this is a sinusoidal position encoding. Its first row holds sin 0 and cos 0, and its
  /// second starts with sin 1 or cos 1.
  bool is_sinusoids(const Value* stored) const {
    const std::optional<Dims>& shape = stored->type.shape;
    if (!shape || shape->size() < 2 || size_of(stored) <= shape->back()) return false;
    std::vector<float> row = elements_of(stored, shape->back() + 1);
    if (row.empty()) return false;
    const float next = row.back();
    row.pop_back();
    return std::ranges::all_of(row, [](float x) { return x == 0 || x == 1; }) &&
           std::abs(next - (row[0] == 0 ? std::sin(1.0F) : std::cos(1.0F))) < 2e-3F;
  }

  ir::Module& module_;
  std::unordered_map<const Value*, Provenance> provenances_;
};

}  // namespace

std::vector<Weight> classify_weights(ir::Module& module, const Values& outputs) {
  WeightClassifier classifier(module);
  classifier.visit(schedule(module.root(), outputs));
  const bool has_variables = std::ranges::any_of(
      classifier.roles, [](const auto& entry) { return ir::slot_of(entry.first)->trainable; });
  std::vector<Weight> weights;
  for (const auto& [value, role] : classifier.roles) {
    const ir::Slot& slot = *ir::slot_of(value);
    if (slot.variable || has_variables) {
      weights.push_back({value, slot.variable ? "variable" : "constant", slot.trainable});
    } else {
      weights.push_back({value, kRoleNames[static_cast<size_t>(role)], is_trainable(role)});
    }
  }
  std::ranges::sort(weights, {}, [](const Weight& weight) { return weight.value->node->id; });
  return weights;
}

Values parameters_of(ir::Module& module, const Values& outputs) {
  Values parameters;
  for (const Weight& weight : classify_weights(module, outputs)) {
    if (weight.trainable) parameters.push_back(weight.value);
  }
  return parameters;
}

}  // namespace pullback::analysis

pullback::Tensors pullback::Graph::parameters() const {
  return ir::wrap(analysis::parameters_of(*module_, module_->outputs()));
}
