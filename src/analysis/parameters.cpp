// Most files do not say what is trainable. Three kinds of evidence decide: what the file claims
// about a stored float, how the graph uses it, and whether a formula made its values. A frozen
// weight costs a little accuracy and a trained constant wrecks the model, so doubt freezes.
#include "analysis/parameters.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "analysis/claims.h"
#include "analysis/patterns.h"
#include "analysis/uses.h"
#include "analysis/views.h"
#include "graph/access.h"
#include "pullback/graph.h"
#include "tensor/device.h"

namespace pullback::analysis {
namespace {

using ir::Value;

/// Of several roles, a stored value takes the one with the highest rank.
enum class Rank : std::uint8_t { kUnread, kDoubtful, kFixed, kLearned, kOverruling };

struct WeightRole {
  std::string_view name;
  std::string_view reason;
  Rank rank;
};

constexpr WeightRole learned(std::string_view name, std::string_view reason) {
  return {name, reason, Rank::kLearned};
}
constexpr WeightRole fixed(std::string_view name, std::string_view reason) {
  return {name, reason, Rank::kFixed};
}
constexpr WeightRole doubtful(std::string_view reason) {
  return {"doubtful", reason, Rank::kDoubtful};
}

constexpr WeightRole kUnread{"constant", "no gradient reaches it", Rank::kUnread};
constexpr WeightRole kScalar = fixed("scalar", "a lone number");
constexpr WeightRole kMask = fixed("mask", "it holds a mask's two values");
constexpr WeightRole kSeries = fixed("series", "its values form a regular series");
constexpr WeightRole kSinusoids = fixed("sinusoids", "its values are sines and cosines");
constexpr WeightRole kFiller = fixed("filler", "it holds a norm's ones or zeros");
constexpr WeightRole kFixedFilter = fixed("filter", "its filters are symmetric");

/// The role of a value of which nothing else is known.
WeightRole role_by_use(Use use) {
  switch (use) {
    case Use::kStatistic:
      return fixed("statistic", "it is used as a mean or a spread");
    case Use::kBatchStatistic:
      // Exporters merge equal tensors, so a fresh model's zero means may be its biases too.
      return {"statistic", "it is a batch norm's mean or variance", Rank::kOverruling};
    case Use::kQuantiserScale:
      return fixed("quantiser scale", "it multiplies integers");
    case Use::kInputScaling:
      return fixed("input scaling", "it comes before the first layer");
    case Use::kOutputScaling:
      return fixed("output scaling", "it follows the last layer");
    case Use::kOnProbabilities:
      return fixed("output scaling", "it follows a final softmax or sigmoid");
    case Use::kFrequency:
      return fixed("frequencies", "it gives the angles of sines and cosines");
    case Use::kRotaryTable:
      return fixed("sinusoids", "a rotary embedding turns by it");
    case Use::kState:
      return fixed("initial state", "it starts a recurrence");
    case Use::kScoreBias:
      return learned("bias", "it is added to the scores of a softmax");
    case Use::kBias:
    case Use::kLoneBias:
      return learned("bias", "it shifts a layer's result");
    case Use::kScale:
      return learned("scale", "it scales a layer's result");
    case Use::kInstanceNorm:
      return learned("scale", "it scales or shifts a norm's result");
    case Use::kSlope:
      return learned("slope", "it is a PReLU's slope");
    case Use::kCentre:
      return learned("centre", "distances are measured from it");
    case Use::kToken:
      return learned("embedding", "it is joined to a layer's result");
    case Use::kTable:
      return learned("embedding", "its rows are looked up");
    case Use::kMatrix:
    case Use::kFilter:
      return learned("weight", "a layer multiplies by it");
    case Use::kOther:
      break;
  }
  return doubtful("no known kind of layer uses it");
}

/// Whether a number is one that code spells out: an epsilon, a mask's value, or a root of a size.
bool is_setting(double magnitude) {
  if (magnitude == 0 || magnitude == 1) return false;
  const double square = std::pow(std::max(magnitude, 1 / magnitude), 2);
  return square > 1e6 || std::abs(square - std::round(square)) < 1e-6 * square;
}

WeightRole role_of_number(Use use, Claim claim, const Patterns& values) {
  if (use == Use::kLoneBias || use == Use::kSlope || use == Use::kMatrix || use == Use::kFilter)
    return role_by_use(use);
  if (claim != Claim::kState) return kScalar;
  if (role_by_use(use).rank == Rank::kFixed || is_setting(values.largest_magnitude()))
    return doubtful("a number of the model that may be a buffer");
  return learned("parameter", "the file keeps this number with the weights");
}

/// The role that the values give to a layer's matrix or filters, if any. A layer whose weights are
/// fixed by hand still calls them parameters, so the surest patterns overrule the file.
std::optional<WeightRole> pattern_of_weights(Use use, Claim claim, const Dims& shape,
                                             const Patterns& values) {
  if (values.is_uniform()) {
    if (use != Use::kFilter) return std::nullopt;
    // A vector is an operand of the norm that standardises the filters.
    if (shape.size() == 1) return claim < Claim::kState ? std::optional(kFiller) : std::nullopt;
    const bool averages = !values.is_zero() && claim < Claim::kWeightName;
    return averages ? std::optional(kFixedFilter) : std::nullopt;
  }
  if (use == Use::kFilter && values.has_symmetric_filters()) return kFixedFilter;
  if (values.long_axes() == 1 && values.is_series()) return kSeries;
  // Only a matrix that is going to be learned is worth storing as the identity.
  if (values.is_identity()) return std::nullopt;
  if (values.is_sparse() && (claim < Claim::kWeightName || !values.is_binary()))
    return fixed("filter", "it is mostly zeros and never negative");
  return std::nullopt;
}

/// The same for a value that meets the data element by element.
std::optional<WeightRole> pattern_of_elements(Use use, Claim claim, const Dims& shape,
                                              const Patterns& values) {
  if (claim == Claim::kParameter) return std::nullopt;
  const bool is_vector = values.long_axes() == 1;
  // Keras starts the bias of an LSTM with ones for one gate and zeros for the others, in a row
  // for each direction.
  const bool may_be_gate_bias =
      use == Use::kBias && !shape.empty() && product(shape) <= 2 * shape.back();
  if (values.is_binary()) return may_be_gate_bias ? std::nullopt : std::optional(kMask);
  if (values.is_additive_mask()) return kMask;
  if (claim == Claim::kWeightName) return std::nullopt;
  if (values.is_series()) return kSeries;
  if (values.is_grid()) return fixed("grid", "its values are round numbers");
  if (use == Use::kScale && values.may_be_rotary()) return doubtful("it may be a rotary table");
  if (!values.is_uniform() || claim == Claim::kState || use == Use::kTable) return std::nullopt;
  if (use == Use::kToken) return doubtful("it may be padding");
  if (use == Use::kScoreBias && !is_vector) return doubtful("it may be a mask that hides nothing");
  if (use == Use::kInstanceNorm) return kFiller;
  if (!is_vector) return doubtful("it may be an initial state");
  return std::nullopt;
}

/// A model that is made by hand often starts from an identity, ones or a series, so its last layer
/// is learned whatever it holds. Only the transforms and the blurs that end a network are not.
bool is_learned_anyway(Use use, LayerPlace place, const Patterns& values) {
  if (place != LayerPlace::kLast) return place == LayerPlace::kOnly;
  if (values.is_sinusoids()) return false;
  if (use == Use::kBias) return values.long_axes() == 1 && !values.is_additive_mask();
  const bool is_plain = values.is_uniform() || values.is_binary() ||
                        (values.is_grid() && values.largest_magnitude() > 1);
  return use != Use::kFilter || is_plain || !values.has_symmetric_filters();
}

WeightRole role_of(const Value* stored, Use use, LayerPlace place, Claim claim,
                   const Patterns& values) {
  const WeightRole by_use = role_by_use(use);
  if (use == Use::kBatchStatistic) return by_use;
  if (use == Use::kOnProbabilities && claim != Claim::kParameter) return by_use;
  if (claim >= Claim::kNone && by_use.rank == Rank::kLearned &&
      is_learned_anyway(use, place, values))
    return by_use;
  const bool is_weights = use == Use::kMatrix || use == Use::kFilter;
  if (is_single(stored)) {
    if (claim < Claim::kWeightName && claim != Claim::kFixedName && claim != Claim::kConstant)
      return role_of_number(use, claim, values);
    if (claim < Claim::kWeightName || values.is_additive_mask()) return kScalar;
  } else {
    if (values.is_sinusoids()) return kSinusoids;
    const Dims shape = stored->type.shape.value_or(Dims());
    const std::optional<WeightRole> by_values =
        is_weights ? pattern_of_weights(use, claim, shape, values)
                   : pattern_of_elements(use, claim, shape, values);
    const bool use_says_more = by_use.rank == Rank::kFixed && claim < Claim::kWeightName;
    if (use_says_more) return by_use;
    if (by_values && (claim != Claim::kConstant || by_values->rank == Rank::kFixed))
      return *by_values;
  }
  if (claim == Claim::kConstant) return fixed("constant", "the file marks it as no parameter");
  if (claim == Claim::kFixedName && !is_weights) return fixed("constant", "its name says so");
  if (by_use.rank == Rank::kLearned) return by_use;
  if (claim == Claim::kParameter) return learned("parameter", "the file marks it as one");
  const bool is_misnamed =
      use == Use::kQuantiserScale || (use == Use::kStatistic && !is_single(stored));
  if (claim == Claim::kWeightName && !is_misnamed) return learned("parameter", "its name says so");
  return by_use;
}

class WeightClassifier final : public UseObserver {
 public:
  WeightClassifier(ir::Module& module, const ValuesByKey& assumed)
      : module_(module), assumed_(assumed), claims_(claims_of(module)) {}

  bool note(const Value* stored, Use use, LayerPlace place) override {
    const ir::Slot& slot = *ir::slot_of(stored);
    if (slot.variable) return slot.trainable;
    const auto [entry, is_new] = roles_[stored].try_emplace({use, place}, kUnread);
    if (is_new) {
      entry->second =
          module_.name_of(stored).starts_with(kScalingPrefix)
              ? fixed("scaling", "it was fitted to the training data")
              : role_of(stored, use, place, claim_on(stored, claims_), patterns_of(stored));
    }
    return entry->second.rank == Rank::kLearned;
  }

  bool is_zero(const Value* stored) override { return patterns_of(stored).is_zero(); }

  WeightRole role(const Value* stored) {
    WeightRole best = is_single(stored) ? kScalar : kUnread;
    best.rank = Rank::kUnread;
    for (const auto& [use, role] : roles_[stored]) {
      if (role.rank >= best.rank) best = role;
    }
    return best;
  }

 private:
  Patterns patterns_of(const Value* stored) const {
    const auto found = assumed_.find(ir::slot_of(stored)->key);
    if (found != assumed_.end()) return Patterns(found->second);
    const std::lock_guard lock(module_.state_mutex);
    return Patterns(to_host(ir::slot_of(stored)->value));
  }

  ir::Module& module_;
  const ValuesByKey& assumed_;
  Claims claims_;
  std::unordered_map<const Value*, std::map<std::pair<Use, LayerPlace>, WeightRole>> roles_;
};

}  // namespace

std::vector<Weight> classify_weights(ir::Module& module, const ir::Values& outputs,
                                     const ValuesByKey& assumed) {
  WeightClassifier classifier(module, assumed);
  const ir::Values stored = find_uses(module, outputs, classifier);
  const bool has_variables =
      std::ranges::any_of(stored, [](const Value* value) { return ir::slot_of(value)->trainable; });
  std::vector<Weight> weights;
  for (const Value* value : stored) {
    const ir::Slot& slot = *ir::slot_of(value);
    if (slot.variable) {
      weights.push_back({value, "variable", slot.trainable,
                         slot.trainable ? "it is marked as trainable" : "it is marked as frozen"});
    } else if (has_variables) {
      weights.push_back({value, "constant", false, "the model keeps its weights in variables"});
    } else {
      const WeightRole role = classifier.role(value);
      weights.push_back({value, role.name, role.rank == Rank::kLearned, role.reason});
    }
  }
  return weights;
}

ir::Values parameters_of(ir::Module& module, const ir::Values& outputs) {
  ir::Values parameters;
  for (const Weight& weight : classify_weights(module, outputs)) {
    if (weight.trainable) parameters.push_back(weight.value);
  }
  return parameters;
}

}  // namespace pullback::analysis

pullback::Tensors pullback::Graph::parameters() const {
  return ir::wrap(analysis::parameters_of(*module_, module_->outputs()));
}
