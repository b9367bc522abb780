// Walks back from a model's output to the layer that gave the scores.
#include "transform/classifier.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/views.h"
#include "graph/access.h"

namespace pullback::transform {
namespace {

using analysis::behind_views;
using analysis::Head;
using ir::Node;
using ir::Value;

/// How much of the examples' data a value holds, in rising order.
enum class Dependence : std::uint8_t {
  kNone,       ///< Such as a weight, however it is stored.
  kStatistic,  ///< Such as a norm, a largest score or a quantiser's range.
  kFull,
};

int64_t rank_of(const Value* value) {
  return value->type.shape ? std::ssize(*value->type.shape) : kUnknown;
}

/// The length of the axis that lies `back` places before the last.
int64_t last_length(const Value* value, int64_t back = 0) {
  return rank_of(value) > back ? (*value->type.shape)[rank_of(value) - 1 - back] : kUnknown;
}

bool is_number(const Value* value) {
  return value->type.is_static() && product(*value->type.shape) == 1;
}

/// Whether this is how a binary model gives two scores from one: [-s, s] or [1 - p, p].
bool gives_both_sides(const Node& node) {
  if (!node.is(ops::kConcatenate) || node.inputs.size() != 2) return false;
  const Node& first = *behind_views(node.inputs[0])->node;
  return first.is(ops::kNegative, ops::kSubtract) &&
         behind_views(first.inputs.back()) == behind_views(node.inputs[1]);
}

/// The floats that `integers` were rounded from; null if they came about in another way.
const Value* before_quantizer(const Value* integers) {
  if (!integers->node->is(ops::kAsQuantized)) return nullptr;
  const Value* value = integers->node->inputs[0];
  while (value->node->is(ops::kClip, ops::kAdd, ops::kQuantize, ops::kAstype))
    value = value->node->inputs[0];
  return value->node->is(ops::kDivide) ? value->node->inputs[0] : nullptr;
}

class ClassifierSearch {
 public:
  explicit ClassifierSearch(const Head& head)
      : logits_(ir::value_of(head.logits)),
        module_(*ir::module_of(head.logits)),
        rank_(rank_of(logits_)),
        activation_(head.kind),
        are_scores_(head.kind != Head::kNone || head.argmax) {
    for (const Node* node : schedule(module_.root(), {logits_})) {
      const Dependence found = dependence_of(*node);
      for (const Value& output : node->outputs) dependences_[&output] = found;
    }
  }

  std::optional<Classifier> from(const Value* value) {
    for (; value != nullptr; value = step_back(*value->node)) {
      if (value->node->is(ops::kMatmul)) return dense_layer(*value->node);
      if (value->node->is(ops::kConv)) return convolution(*value->node);
    }
    return std::nullopt;
  }

 private:
  Dependence dependence_of(const Node& node) {
    if (node.is(ops::kPlaceholder)) return Dependence::kFull;
    if (analysis::reads_only_shape(node)) return Dependence::kNone;
    Dependence most = Dependence::kNone;
    node.for_each_dependency(
        [&](const Value* input) { most = std::max(most, dependences_[input]); });
    if (most == Dependence::kNone) return most;
    if (node.is(ops::kSum, ops::kMean, ops::kMax, ops::kMin)) return Dependence::kStatistic;
    const bool passes_on = node.op->has(ir::kElementwise) || analysis::is_view(node) ||
                           node.is(ops::kBroadcastTo, ops::kStopGradient);
    return passes_on ? most : Dependence::kFull;
  }

  bool is_fixed(const Value* value) { return dependences_[value] == Dependence::kNone; }

  /// The operand that holds the scores; null if the node cannot lie behind a classifier.
  const Value* step_back(const Node& node) {
    if (node.is(ops::kTranspose) && chosen_from_ != nullptr) return nullptr;
    if (analysis::is_view(node)) return node.inputs[0];
    if (node.is(ops::kTake, ops::kSlice, ops::kSplit)) return through_choice(node);
    const Node* reader = std::exchange(reader_, &node);
    if (node.is(ops::kAdd, ops::kSubtract, ops::kMultiply, ops::kDivide))
      return is_average(node, reader) ? through_average(node) : through_arithmetic(node);
    if (gives_both_sides(node)) {
      has_both_sides_ = true;
      if (activation_ == Head::kSigmoid) activation_ = Head::kSoftmax;
      return node.inputs[1];
    }
    if (node.is(ops::kSoftmax, ops::kLogSoftmax, ops::kSigmoid)) note_activation(node);
    has_log_ |= node.is(ops::kLog);
    has_exp_ |= node.is(ops::kExp);
    are_scores_ |= has_log_;
    pooled_ |= node.is(ops::kMean);
    bool passes = node.is(ops::kSoftmax, ops::kLogSoftmax, ops::kSigmoid, ops::kLog, ops::kExp,
                          ops::kNegative, ops::kMean, ops::kQuantize, ops::kAsQuantized);
    if (node.is(ops::kStandardize, ops::kBatchNorm)) {
      passes = may_be_normalized();
    } else if (node.is(ops::kClip, ops::kMaximum, ops::kMinimum, ops::kSoftplus)) {
      passes = are_scores_ || (reader != nullptr && reader->is(ops::kAsQuantized));
    } else if (node.is(ops::kTanh)) {
      // A soft cap is scaled up again, which a pooler's activation is not.
      passes = are_scores_ || (reader != nullptr && reader->is(ops::kMultiply) &&
                               std::ranges::any_of(reader->inputs, is_number));
    } else if (node.is(ops::kRelu)) {
      // A convolution's scores may still be rectified and averaged, as in SqueezeNet.
      passes = are_scores_ || pooled_;
      rectified_ = true;
    }
    return passes ? node.inputs[0] : nullptr;
  }

  /// For some of the classes, as the start among a span's start and end, or for some tokens.
  const Value* through_choice(const Node& node) {
    const Value* scores = node.inputs[0];
    const std::optional<Dims> axes = node.is(ops::kSlice) ? ir::known_ints(ir::wrap(node.inputs[3]))
                                                          : Dims{node.attributes.integer("axis")};
    if (!axes || axes->size() != 1 || rank_of(scores) < 2) return nullptr;
    if ((*axes)[0] != -1 && (*axes)[0] != rank_of(scores) - 1) {
      if (!node.is(ops::kTake) || token_choice_ != nullptr) return nullptr;
      token_choice_ = &node;
    }
    rank_ = rank_of(scores);
    return chosen_from_ = scores;
  }

  /// Whether this is the sum of two results that `reader` halves, as in a distilled DeiT.
  bool is_average(const Node& node, const Node* reader) {
    return node.is(ops::kAdd) && reader != nullptr && reader->is(ops::kMultiply, ops::kDivide) &&
           std::ranges::any_of(reader->inputs, is_number) && !averaged_ &&
           dependences_[node.inputs[0]] == dependences_[node.inputs[1]];
  }

  const Value* through_average(const Node& node) {
    averaged_ = true;
    return ClassifierSearch(*this).from(node.inputs[1]) ? node.inputs[0] : nullptr;
  }

  const Value* through_arithmetic(const Node& node) {
    const Dependence first = dependences_[node.inputs[0]];
    const Dependence second = dependences_[node.inputs[1]];
    // A norm of pooled scores is a statistic of a statistic.
    const bool is_norm = first == Dependence::kStatistic && node.is(ops::kDivide) &&
                         analysis::depends_on(node.inputs[1], {behind_views(node.inputs[0])});
    if (first == second && !is_norm) return nullptr;
    const bool in_first = first >= second;
    const Value* other = node.inputs[in_first ? 1 : 0];
    // One number that follows from the data is a quantiser's scale, and more are a norm.
    if (!is_fixed(other) && !is_number(other) && !may_be_normalized()) return nullptr;
    if (node.is(ops::kMultiply)) factor_ = other;
    return node.inputs[in_first ? 0 : 1];
  }

  /// A norm also ends an encoder, whose tokens are features, and a block of a convolutional
  /// network.
  [[nodiscard]] bool may_be_normalized() const {
    return are_scores_ || (rank_ <= 2 && !rectified_ && token_choice_ == nullptr);
  }

  void note_activation(const Node& node) {
    if (activation_ == Head::kNone && !are_scores_) {
      activation_ = node.is(ops::kSigmoid) && !has_both_sides_ ? Head::kSigmoid
                    : node.is(ops::kLogSoftmax) && !has_exp_   ? Head::kLogSoftmax
                                                               : Head::kSoftmax;
    } else if (activation_ == Head::kNone && has_log_ && node.is(ops::kSoftmax)) {
      activation_ = Head::kLogSoftmax;
    }
    are_scores_ = true;
  }

  std::optional<Classifier> dense_layer(const Node& node) {
    if (pooled_ || is_fixed(node.inputs[0]) || !is_fixed(node.inputs[1])) return std::nullopt;
    if (chosen_from_ != nullptr && last_length(chosen_from_) != last_length(node.output()))
      return std::nullopt;
    Classifier layer{.features = node.inputs[0],
                     .token_choice = token_choice_,
                     .width = last_length(node.inputs[1], 1),
                     .activation = activation_};
    if (!is_float(layer.features->type.dtype) && !find_dequantizer(layer)) return std::nullopt;
    layer.features = before_reshapes(layer.features);
    if (token_choice_ != nullptr) {
      const int64_t rank = rank_of(token_choice_->inputs[0]);
      if (layer.width == kUnknown || (rank != 2 && rank != rank_of(layer.features)))
        return std::nullopt;
    }
    return layer;
  }

  std::optional<Classifier> convolution(const Node& node) {
    const std::optional<Dims>& filter = node.inputs[1]->type.shape;
    if (!filter || product(filter->sub(2)) != 1 || !is_fixed(node.inputs[1]) ||
        node.attributes.integer("groups") != 1 || chosen_from_ != nullptr) {
      return std::nullopt;
    }
    Classifier layer{.features = node.inputs[0],
                     .convolves = true,
                     .width = (*filter)[1],
                     .activation = activation_};
    // A convolution of integers takes them as floats.
    if (reader_ == nullptr || !reader_->is(ops::kAsQuantized)) return layer;
    layer.features = layer.features->node->inputs[0];
    return find_dequantizer(layer) ? std::optional(layer) : std::nullopt;
  }

  /// For a product of integers, whose sums are multiplied by the scale of the features and then by
  /// that of the weight.
  bool find_dequantizer(Classifier& layer) const {
    const auto narrow = [](const Value* value) {
      while (value->node->is(ops::kAstype) && !is_float(value->node->inputs[0]->type.dtype))
        value = value->node->inputs[0];
      return value;
    };
    if (const Node& centring = *layer.features->node; centring.is(ops::kSubtract)) {
      layer.features = centring.inputs[0];
      layer.zero_point = narrow(centring.inputs[1]);
    }
    layer.features = narrow(layer.features);
    // Floats that the file names are more exact, and let a gradient through.
    const Value* floats = before_quantizer(layer.features);
    if (floats != nullptr && !module_.name_of(floats).empty()) {
      layer.features = floats;
      layer.zero_point = nullptr;
      return true;
    }
    layer.scale = factor_;
    while (layer.scale != nullptr &&
           layer.scale->node->is(ops::kMultiply, ops::kDivide, ops::kAstype, ops::kExpandDims))
      layer.scale = layer.scale->node->inputs[0];
    return layer.scale != nullptr && is_number(layer.scale);
  }

  /// Exporters merge the leading axes before a product, and part them again behind it. A value that
  /// the file names lets its nodes be kept.
  [[nodiscard]] const Value* before_reshapes(const Value* features) const {
    const auto merit = [&](const Value* value) {
      return std::pair(rank_of(value) == rank_, !module_.name_of(value).empty());
    };
    const Value* best = features;
    for (const Value* value = features; value->node->op->has(ir::kReshapes);) {
      value = value->node->inputs[0];
      if (last_length(value) == kUnknown || last_length(value) != last_length(features)) break;
      const bool suits = rank_of(value) == rank_ || rank_of(value) == rank_of(features);
      if (suits && merit(value) > merit(best)) best = value;
    }
    return best;
  }

  const Value* logits_;
  ir::Module& module_;
  std::unordered_map<const Value*, Dependence> dependences_;

  // What the walk has passed so far.
  int64_t rank_;  ///< Of the scores, before any were chosen.
  Head::Kind activation_;
  /// Whether a later node shows that the values are scores, and no features.
  bool are_scores_;
  bool pooled_ = false;
  bool averaged_ = false;
  bool rectified_ = false;
  bool has_log_ = false;
  bool has_exp_ = false;
  bool has_both_sides_ = false;
  const Value* chosen_from_ = nullptr;
  const Node* token_choice_ = nullptr;
  const Node* reader_ = nullptr;   ///< The last node that was not a view.
  const Value* factor_ = nullptr;  ///< What the scores were last seen multiplied by.
};

}  // namespace

std::optional<Classifier> find_classifier(const Head& head) {
  return ClassifierSearch(head).from(ir::value_of(head.logits));
}

std::optional<int64_t> axis_of_scores(const Classifier& classifier, const Head& head) {
  const Dims logits = ir::type_of(head.logits).shape.value_or(Dims());
  if (logits.size() < 3 || classifier.token_choice != nullptr) return std::nullopt;
  const int64_t last = std::ssize(logits) - 1;
  if (classifier.convolves) {
    if (product(logits.sub(2)) == 1) return std::nullopt;
    return head.axis.value_or(1) == 1 ? 1 : last;
  }
  const Dims features = classifier.features->type.shape.value_or(Dims());
  if (features.size() != 3 || logits.size() != 3) return std::nullopt;
  const bool steps_moved =
      logits[1] != kUnknown && logits[1] != features[1] && logits[2] == features[1];
  return head.axis == 1 || steps_moved ? 1 : last;
}

}  // namespace pullback::transform
