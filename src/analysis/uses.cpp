#include "analysis/uses.h"

#include <algorithm>

#include "analysis/dataflow.h"
#include "analysis/views.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

/// How far some data has come within a layer.
enum class Stage : std::uint8_t {
  kFinished,
  kUnbiased,    ///< A layer's product, to which no bias has been added.
  kSpread,      ///< A square root, by which a norm may divide.
  kNormalized,  ///< A norm's quotient, to which no bias has been added.
};

/// What is known about where a value comes from.
struct Provenance {
  bool raw = false;            ///< It is data that nothing learned has touched.
  bool integral = false;       ///< It holds integers, perhaps as floats.
  bool probabilities = false;  ///< It is made of the results of softmaxes and sigmoids alone.
  Stage stage = Stage::kFinished;
  Values stored;  ///< Unless it is data: the stored floats that it is made of.
};

bool comes_from(const Node& node, std::string_view op) {
  return node.origin && node.origin->op == op;
}

bool is_rotary_table(const Node& node, const Value* stored) {
  return (comes_from(node, "RotaryEmbedding") || comes_from(node, "GroupQueryAttention")) &&
         node.is(ops::kTake, ops::kMultiply) && stored->type.shape.value_or(Dims()).size() > 1;
}

/// Whether a node looks up the rows that an input of the model names.
bool is_embedding(const Node& node) {
  return node.is(ops::kTake) && behind_views(node.inputs[0])->node->is(ops::kStored) &&
         behind_views(node.inputs[1])->node->is(ops::kPlaceholder);
}

class UseFinder {
 public:
  UseFinder(const Dataflow& flow, UseObserver& observer)
      : flow_(flow),
        observer_(observer),
        layers_(std::ranges::count_if(flow.nodes(), [&](const Node* node) {
          return (is_layer(*node) || is_embedding(*node)) && flow.is_data(node->output());
        })) {}

  void visit(const Node& node) {
    Provenance shared;
    if (node.is(ops::kPlaceholder)) {
      shared.raw = true;
    } else if (node.is(ops::kStored)) {
      shared.stored = {node.output()};
    } else if (!node.inputs.empty() && !node.is(ops::kIf) && !reads_only_shape(node)) {
      shared = flow_.is_data(node.output()) ? meet_data(node) : combine_constants(node);
      const bool keeps_integers = is_view(node) || node.is(ops::kSubtract, ops::kClip);
      shared.integral = node.is(ops::kRound) || (keeps_integers && of(node.inputs[0]).integral);
    }
    for (const Value& output : node.outputs) {
      const Values sources = forwarded_to(output);
      Provenance result = sources.empty() ? shared : of(sources[0]);
      if (sources.size() > 1) append(result.stored, of(sources[1]).stored);
      if (!is_float(output.type.dtype)) {
        result.integral = true;
        result.stored.clear();
      }
      // Without this, `stored` would double with each op or branch that reads a value twice.
      std::ranges::sort(result.stored);
      result.stored.erase(std::ranges::unique(result.stored).begin(), result.stored.end());
      provenances_[&output] = std::move(result);
    }
  }

  const Provenance& of(const Value* value) { return provenances_[value]; }

 private:
  static void append(Values& to, const Values& more) {
    to.insert(to.end(), more.begin(), more.end());
  }

  Provenance combine_constants(const Node& node) {
    Provenance result;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      for (const Value* stored : of(node.inputs[i]).stored) {
        if (const std::optional<Use> use = use_among_constants(node, i, stored)) {
          observer_.note(stored, *use, LayerPlace::kOther);
        } else {
          result.stored.push_back(stored);
        }
      }
    }
    return result;
  }

  /// Nothing if the operand is to be followed further.
  std::optional<Use> use_among_constants(const Node& node, size_t operand, const Value* stored) {
    if (node.is(ops::kSin, ops::kCos)) return Use::kFrequency;
    const bool negates_mean =
        node.is(ops::kNegative) && behind_views(node.inputs[0]) == stored && goes(node, kToFactors);
    if (node.is(ops::kSqrt) || negates_mean || (node.is(ops::kDivide) && operand == 1) ||
        (node.is(ops::kSubtract) && operand == 1 && !is_single(node.inputs[0]))) {
      return Use::kStatistic;
    }
    if (is_first_state(node, operand, stored)) return Use::kState;
    if (!node.op->has(ir::kElementwise) || node.inputs.size() < 2) return std::nullopt;
    // Resize multiplies lengths by its factors.
    if (is_quantiser_scale(node, operand))
      return behind_views(node.inputs[1 - operand])->type.dtype == DType::kInt64
                 ? Use::kOther
                 : Use::kQuantiserScale;
    if (is_single(stored) && (stored->type.shape->empty() || !is_single(node.output())))
      return Use::kOther;
    return std::nullopt;
  }

  Provenance meet_data(const Node& node) {
    Provenance result{.raw = !node.is(ops::kWhile),
                      .probabilities = gives_probabilities(node),
                      .stage = stage_after(node)};
    for (const Value* input : node.inputs) result.raw &= of(input).raw || !flow_.is_data(input);
    const bool raw = result.raw;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value* input = node.inputs[i];
      if (flow_.is_data(input)) continue;
      // Weights that are stored as integers are learned too.
      const bool is_weight =
          i < 2 && (is_layer(node) || (node.is(ops::kTake, ops::kTakeAlongAxis) && i == 0));
      if (is_weight && of(input).stored.empty()) result.raw = false;
      bool is_learned = false;
      for (const Value* stored : of(input).stored) {
        const Use use = use_with_data(node, i, stored, raw);
        const bool as_it_stands = behind_views(input) == stored;
        is_learned |=
            observer_.note(stored, use, as_it_stands ? place_of(node, i, use) : LayerPlace::kOther);
      }
      if (is_learned) result.raw = false;
      if (is_weight && !is_learned && !of(input).stored.empty()) result.stage = Stage::kFinished;
    }
    return result;
  }

  bool gives_probabilities(const Node& node) {
    if (node.is(ops::kSoftmax, ops::kSigmoid)) return true;
    if (node.is(ops::kExp)) return behind_views(node.inputs[0])->node->is(ops::kLogSoftmax);
    // A temperature may follow a logarithm, and a norm's scale its square root.
    if (is_layer(node) || node.is(ops::kLog, ops::kSqrt, ops::kStandardize, ops::kBatchNorm))
      return false;
    bool any = false;
    for (const Value* input : node.inputs) {
      if (!flow_.is_data(input) || !is_float(input->type.dtype)) continue;
      if (!of(input).probabilities) return false;
      any = true;
    }
    return any;
  }

  LayerPlace place_of(const Node& node, size_t operand, Use use) {
    if (goes(node, kToLayer) || operand > 1) return LayerPlace::kOther;
    const Value* data = node.inputs[1 - operand];
    const bool follows_product = of(data).stage == Stage::kUnbiased;
    if (use == Use::kBias && follows_product) return LayerPlace::kLast;
    if (layers_ == 1 && (is_layer(node) || is_embedding(node))) return LayerPlace::kOnly;
    // Neither the values of a softmax's bins nor a graph's adjacency matrix is a layer.
    const bool averages =
        behind_views(data)->node->is(ops::kSoftmax) || (operand == 0 && follows_product);
    return is_layer(node) && !averages ? LayerPlace::kLast : LayerPlace::kOther;
  }

  Stage stage_after(const Node& node) {
    if (is_layer(node) ||
        (node.is(ops::kTake, ops::kTakeAlongAxis) && !flow_.is_data(node.inputs[0])))
      return Stage::kUnbiased;
    if (node.is(ops::kStandardize)) return Stage::kNormalized;
    if (node.is(ops::kSqrt)) return Stage::kSpread;
    if (is_view(node) || node.op->has(ir::kMovesData) || node.is(ops::kNegative, ops::kSum))
      return of(node.inputs[0]).stage;
    if (!node.is(ops::kAdd, ops::kSubtract, ops::kMultiply, ops::kDivide)) return Stage::kFinished;
    if (node.is(ops::kDivide) && of(node.inputs[1]).stage == Stage::kSpread)
      return Stage::kNormalized;
    const Stage stage = std::max(of(node.inputs[0]).stage, of(node.inputs[1]).stage);
    for (size_t i = 0; i < 2; ++i) {
      const Value* input = node.inputs[i];
      if (flow_.is_data(input) || is_quantiser_scale(node, i)) continue;
      const bool is_factor = node.is(ops::kMultiply, ops::kDivide);
      const bool is_epsilon = stage == Stage::kSpread;
      const bool keeps = is_factor ? stage == Stage::kNormalized || of(input).stored.empty() ||
                                         is_exponential(input)
                                   : is_epsilon;
      if (!keeps) return Stage::kFinished;
    }
    return stage;
  }

  Use use_with_data(const Node& node, size_t operand, const Value* stored, bool raw) {
    if (raw && goes(node, kToSine) && goes(node, kToCosine) && !goes(node, kToOther))
      return Use::kFrequency;
    if (is_rotary_table(node, stored)) return Use::kRotaryTable;
    if (is_first_state(node, operand, stored)) return Use::kState;
    if (node.is(ops::kLstm, ops::kGru) && operand != 1)
      return operand == (node.is(ops::kGru) ? 2 : 0) ? Use::kBias : Use::kState;
    if (node.is(ops::kConv, ops::kConvTranspose)) return Use::kFilter;
    if (is_layer(node)) return Use::kMatrix;
    if (node.is(ops::kBatchNorm))
      return operand == 1 ? Use::kScale : operand == 2 ? Use::kBias : Use::kBatchStatistic;
    if (node.is(ops::kTake, ops::kTakeAlongAxis)) return Use::kTable;
    if (node.is(ops::kConcatenate) && !raw) return Use::kToken;
    if (!node.is(ops::kAdd, ops::kSubtract, ops::kMultiply, ops::kDivide)) return Use::kOther;
    if (is_quantiser_scale(node, operand) && (!raw || is_single(stored)))
      return Use::kQuantiserScale;
    if (comes_from(node, "InstanceNormalization")) return Use::kInstanceNorm;
    if (comes_from(node, "PRelu") || comes_from(node, "PRELU")) return Use::kSlope;
    return use_in_arithmetic(node, operand, stored, raw);
  }

  Use use_in_arithmetic(const Node& node, size_t operand, const Value* stored, bool raw) {
    const Value* data = node.inputs[1 - operand];
    const Stage stage = of(data).stage;
    const bool is_shift = node.is(ops::kAdd, ops::kSubtract);
    if (node.is(ops::kSubtract) && goes(node, kToDistance) && !goes(node, kToOther))
      return Use::kCentre;
    if (of(data).probabilities && !goes(node, kToLayer) && !goes(node, kToSoftmax))
      return Use::kOnProbabilities;
    if (is_shift && is_single(stored) && !stored->type.shape->empty() && has_one_feature(data))
      return stage == Stage::kUnbiased ? Use::kLoneBias : Use::kOther;
    // The mask to which a relative bias is added is raw, but the scores beside it are not.
    if (is_shift && stage != Stage::kUnbiased && goes(node, kToSoftmax) && goes(node, kToLayer))
      return Use::kScoreBias;
    if (raw && stage != Stage::kNormalized)
      return is_looked_up(node.inputs[operand]) ? Use::kTable : Use::kInputScaling;
    if (node.is(ops::kSubtract) && goes(node, kToFactors)) return Use::kStatistic;
    const bool completes_layer =
        stage == Stage::kNormalized ||
        (is_shift ? stage == Stage::kUnbiased
                  : goes(node, kToMerge) || is_exponential(node.inputs[operand]));
    if (!completes_layer && !goes(node, kToLayer)) return Use::kOutputScaling;
    if (node.is(ops::kDivide) && !is_single(stored)) return Use::kStatistic;
    return is_shift ? Use::kBias : Use::kScale;
  }

  bool goes(const Node& node, Consumer to) const {
    return (flow_.consumers(node.output()) & to) != 0;
  }

  /// A factor is kept as its logarithm so that it stays positive while it is learned.
  static bool is_exponential(const Value* value) {
    return behind_views(value)->node->is(ops::kExp);
  }

  static bool is_looked_up(const Value* value) {
    const Node& node = *behind_views(value)->node;
    return node.is(ops::kTake, ops::kTakeAlongAxis) && !is_single(node.inputs[1]);
  }

  bool is_quantiser_scale(const Node& node, size_t operand) {
    if (node.is(ops::kDivide) && operand == 1) return comes_from(node, "QuantizeLinear");
    if (!node.is(ops::kMultiply)) return false;
    const Value* other = node.inputs[1 - operand];
    return of(other).integral && behind_views(other)->type.dtype != DType::kBool;
  }

  /// An unrolled recurrence multiplies its first zeros by a matrix or a gate, or subtracts from
  /// them. A learned gate that starts at zero multiplies a layer's result instead.
  bool is_first_state(const Node& node, size_t operand, const Value* stored) {
    const auto is_gate = [](const Value* value) {
      const Node& source = *behind_views(value)->node;
      return source.is(ops::kSigmoid) ||
             (source.is(ops::kSubtract) && source.inputs[1]->node->is(ops::kSigmoid));
    };
    const bool fits = node.is(ops::kMultiply)
                          ? is_gate(node.inputs[1 - operand])
                          : node.is(ops::kMatmul, ops::kSubtract) && operand == 0;
    // A norm that is spelled out subtracts from its bias, and a matrix may come before the data.
    const bool is_parameter = node.is(ops::kSubtract)
                                  ? stored->type.shape.value_or(Dims()).size() < 2
                                  : node.is(ops::kMatmul) && flow_.is_data(node.inputs[1]);
    return fits && !is_parameter && observer_.is_zero(stored);
  }

  /// Whether `value` is the result of a layer with one output, whose bias is then a single number.
  bool has_one_feature(const Value* value) {
    value = behind_views(value);
    while (value->node->is(ops::kMultiply) && is_single(value->node->inputs[1])) {
      value = behind_views(value->node->inputs[0]);  // Gemm's alpha.
    }
    const Node& layer = *value->node;
    if (!layer.is(ops::kMatmul, ops::kConv, ops::kConvTranspose)) return false;
    const bool weight_first = !of(layer.inputs[0]).stored.empty();
    const Value* weight = layer.inputs[weight_first ? 0 : 1];
    const std::optional<Dims>& shape = weight->type.shape;
    if (of(weight).stored.empty() || !shape) return false;
    if (shape->size() < 2) return true;
    if (!layer.is(ops::kMatmul)) return (*shape)[layer.is(ops::kConv) ? 0 : 1] == 1;
    return (*shape)[shape->size() - (weight_first ? 2 : 1)] == 1;
  }

  const Dataflow& flow_;
  UseObserver& observer_;
  int64_t layers_;
  std::unordered_map<const Value*, Provenance> provenances_;
};

}  // namespace

Values find_uses(ir::Module& module, const Values& outputs, UseObserver& observer) {
  const Dataflow flow(module, outputs);
  UseFinder finder(flow, observer);
  Values stored;
  for (const Node* node : flow.nodes()) {
    finder.visit(*node);
    if (node->is(ops::kStored) && is_float(node->output()->type.dtype))
      stored.push_back(node->output());
  }
  for (const Value* output : outputs) {
    for (const Value* source : finder.of(output).stored)
      observer.note(source, Use::kOther, LayerPlace::kOther);
  }
  std::ranges::sort(stored, {}, [](const Value* value) { return value->node->id; });
  return stored;
}

}  // namespace pullback::analysis
