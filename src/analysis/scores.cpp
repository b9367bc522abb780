#include "analysis/scores.h"

#include <algorithm>
#include <cmath>

#include "analysis/quantized_ops.h"
#include "analysis/queries.h"
#include "analysis/trial_run.h"
#include "analysis/views.h"
#include "graph/access.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;

bool is_layer(const Node& node) { return node.is(ops::kMatmul, ops::kConv, ops::kConvTranspose); }

/// Whether a node dequantises bytes to 0, 1/256 and so on, which runtimes keep for probabilities.
bool reads_probability_bytes(const Node& node) {
  const std::optional<DequantizeSite> site = DequantizeSite::of(node, {});
  if (!site || site->layer != nullptr) return false;
  const LevelOperand& read = site->operands[0];
  const auto is = [](const Value* value, double wanted) {
    const Array number = value != nullptr ? constant_of(spread_source(value).value) : Array();
    return number.defined() ? number.size() == 1 && number.item() == wanted : wanted == 0;
  };
  const DType dtype = read.levels->type.dtype;
  return item_size(dtype) == 1 && is(read.scale, 1.0 / 256) &&
         is(read.zero, dtype == DType::kInt8 ? INT8_MIN : 0);
}

/// Whether the last ops only move, average or round values that are probabilities.
bool is_made_of_probabilities(const Computation& needed) {
  ir::ValueSet found;
  for (const Node* node : needed.nodes) {
    const auto is_found = [&](const Value* input) { return found.contains(input); };
    const std::string op = foreign_op(*node);
    const bool passes = is_view(*node) || op == "QuantizeLinear" || op == "DequantizeLinear" ||
                        op == "QLinearSoftmax" || op == "QLinearSigmoid" ||
                        node->is(ops::kSlice, ops::kSplit, ops::kTake, ops::kTakeAlongAxis,
                                 ops::kBlend, ops::kClip, ops::kMean, ops::kMax);
    const bool holds =
        node->is(ops::kSigmoid, ops::kSoftmax) || reads_probability_bytes(*node) ||
        (op == "HardSigmoid" && node->is(ops::kClip)) ||
        (node->is(ops::kConcatenate) && std::ranges::all_of(node->inputs, is_found)) ||
        (passes && !node->inputs.empty() && is_found(node->inputs[0]));
    for (const Value& output : node->outputs) {
      if (holds) found.insert(&output);
    }
  }
  return found.contains(needed.results[0]);
}

/// Whether anything behind the last layer could make values add up to 1. Only then is a trial run
/// worth its time.
bool may_normalize(const Computation& needed) {
  ir::ValueSet last{needed.results[0]};
  for (auto at = needed.nodes.rbegin(); at != needed.nodes.rend(); ++at) {
    const Node& node = **at;
    bool reached = false;
    for (const Value& output : node.outputs)
      reached |= last.contains(&output) && needed.fed.contains(&output);
    if (!reached) continue;
    if (is_layer(node)) {
      // A product may add up the probabilities of several classes.
      if (behind_views(node.inputs[0])->node->is(ops::kSoftmax)) return true;
    } else if (node.is(ops::kSoftmax, ops::kSigmoid, ops::kExp, ops::kForest, ops::kIf,
                       ops::kWhile) ||
               (node.is(ops::kDivide, ops::kTake, ops::kTakeAlongAxis) &&
                needed.fed.contains(node.inputs[1]))) {
      return true;
    } else {
      last.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  return false;
}

/// The only result of `needed` for random inputs; undefined if the model takes none that are tried.
Tensor sample_of(const Computation& needed) {
  // Pictures of an open size may need some room.
  for (const int64_t open_length : {4, 32}) {
    TrialRun trial(needed, open_length);
    std::uint64_t seed = 0;
    for (runtime::Feed& feed : trial.feeds) {
      auto& array = std::get<Array>(feed.datum);
      if (is_float(array.dtype)) array = TrialRun::random_like(array, seed++);
    }
    const auto results = trial.run();
    if (results && results->front().size() > 0) return ir::wrap(results->front());
  }
  return {};
}

bool adds_up_to_one(const Tensor& x, int64_t axis, double tolerance) {
  return x.dim(axis) > 1 && all(abs(sum(x, axis) - 1) <= tolerance).item<bool>();
}

double rounding_of(const Tensor& x) { return item_size(x.dtype()) < 4 ? 1e-2 : 1e-4; }

/// The axis along which a trial run gives probabilities.
std::optional<int64_t> normalized_axis(const Tensor& values, const Computation& needed) {
  const Tensor sample = may_normalize(needed) ? sample_of(needed) : Tensor();
  const double tolerance = rounding_of(values);
  if (!sample.defined() || !all(sample >= -tolerance).item<bool>()) return std::nullopt;
  for (int64_t axis = -1; axis >= -sample.rank(); --axis) {
    if (adds_up_to_one(sample, axis, tolerance)) return axis;
  }
  return std::nullopt;
}

/// Whether a trial run gives two columns that are each other's negatives.
bool has_opposite_columns(const Tensor& logits) {
  if (!logits.has_rank() || logits.rank() != 2 || (logits.dim(1) != 2 && logits.dim(1) != kUnknown))
    return false;
  const Tensor sample = sample_of(Computation({ir::value_of(logits)}));
  return sample.defined() && sample.dim(1) == 2 &&
         (sum(abs(sum(sample, 1))) < rounding_of(logits) * sum(abs(sample))).item<bool>();
}

std::optional<int64_t> units_axis_of(const Computation& needed) {
  const auto layer = std::find_if(
      needed.nodes.rbegin(), needed.nodes.rend(),
      [&](const Node* node) { return is_layer(*node) && needed.fed.contains(node->output()); });
  if (layer == needed.nodes.rend()) return std::nullopt;
  const Node& node = **layer;
  const std::optional<Dims>& shape = node.output()->type.shape;
  if (!shape || shape->size() < 2) return std::nullopt;
  size_t axis = 1;
  if (node.is(ops::kMatmul)) {
    const bool weight_first = !needed.fed.contains(node.inputs[0]);
    if (!weight_first && needed.fed.contains(node.inputs[1])) return std::nullopt;
    axis = shape->size() - (weight_first ? 2 : 1);
  }
  return axis_in(trace_axis(needed, node.output(), axis), needed.results[0]);
}

/// Whether labels can have their classes along an axis of scores of this shape.
bool fits_labels(Dims shape, size_t axis, const Array& labels) {
  if (is_float(labels.dtype)) {
    return labels.rank() == shape.size() &&
           adds_up_to_one(ir::wrap(labels), static_cast<int64_t>(axis), 1e-2);
  }
  Dims given = labels.shape;
  if (given.size() == shape.size() && given[axis] == 1) given.erase(axis);
  shape.erase(axis);
  return ir::compatible(given.sub(1), shape.sub(1));
}

}  // namespace

Answer<Scores> scores_of(const Tensor& output, std::optional<bool> from_logits) {
  if (from_logits == true) return {{unzipped(output)}, "logits, as the option says"};
  const Head head = head_of(output);
  Scores scores{
      .values = head.logits,
      .exclusive = head.argmax || head.kind == Head::kSoftmax || head.kind == Head::kLogSoftmax,
      .activated = head.kind != Head::kNone,
      .axis = head.axis};
  constexpr const char* kLast[] = {"ArgMax", "Softmax", "LogSoftmax", "Sigmoid"};
  std::string source = head.argmax || scores.activated
                           ? fmt::format("the logits behind its {}", kLast[head.kind])
                           : "logits, since nothing shows probabilities";
  if (scores.values.kind() != Kind::kArray || !is_float(scores.values.dtype()))
    return {scores, source};
  const Computation needed({ir::value_of(scores.values)});
  if (head.kind == Head::kSigmoid && has_opposite_columns(scores.values)) {
    scores = {scores.values, Scores::kLogOdds, true, true, -1};
    source += ", which are one class's against the other's in a trial run";
  } else if (head.kind == Head::kNone) {
    const std::optional<int64_t> axis = normalized_axis(scores.values, needed);
    if (axis || from_logits == false || is_made_of_probabilities(needed)) {
      scores = {scores.values, Scores::kProbabilities, head.argmax || axis, true,
                head.argmax ? head.axis : axis};
      source = from_logits ? "probabilities, as the option says"
               : axis      ? "probabilities, which add up to 1 in a trial run"
                           : "probabilities, as its last ops show";
    }
  }
  scores.units_axis = units_axis_of(needed);
  return {scores, source};
}

int64_t class_axis(const Scores& scores, const Array& labels) {
  const std::optional<Dims> shape = ir::type_of(scores.values).shape;
  if (scores.axis || !shape || shape->size() < 3) return scores.axis.value_or(-1);
  const auto last = std::ssize(*shape) - 1;
  if (!labels.defined() && scores.units_axis > 0 && scores.units_axis != last)
    return *scores.units_axis;
  // A segmentation map has its classes second, and often an open size.
  const bool is_map = (*shape)[1] > 1 && shape->back() == kUnknown;
  Dims likely;
  for (const int64_t axis : {scores.units_axis.value_or(0), is_map ? 1 : last, int64_t{1}, last}) {
    if (axis > 0 && (*shape)[axis] != 1) likely.push_back(axis);
  }
  const auto* fitting = std::ranges::find_if(
      likely, [&](int64_t axis) { return labels.defined() && fits_labels(*shape, axis, labels); });
  const int64_t axis = fitting != likely.end() ? *fitting : likely.empty() ? last : likely[0];
  return axis == last ? -1 : axis;
}

Scores with_examples_first(Scores scores, size_t examples) {
  if (examples == 0) return scores;
  const auto moved = static_cast<int64_t>(examples);
  for (std::optional<int64_t>* axis : {&scores.axis, &scores.units_axis}) {
    if (!*axis || !scores.values.has_rank()) continue;
    const auto before = static_cast<int64_t>(normalize_axis(**axis, scores.values.rank()));
    *axis = before == moved ? 0 : before < moved ? before + 1 : before;
  }
  scores.values = moveaxis(scores.values, moved, 0);
  return scores;
}

}  // namespace pullback::analysis
