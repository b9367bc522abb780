#include "analysis/weight_blocks.h"

#include <algorithm>

#include "analysis/views.h"
#include "graph/access.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;

/// The shape of a scale that broadcasts against `levels`, as it would against `stored`.
std::optional<Dims> before_moves(Dims counts, const Value* levels, const Value* stored) {
  for (; levels != stored; levels = levels->node->inputs[0]) {
    const Node& node = *levels->node;
    if (!levels->type.shape || counts.size() > levels->type.shape->size() || node.inputs.empty())
      return {};
    counts = join(Dims(levels->type.shape->size() - counts.size(), 1), counts);
    const std::optional<Dims>& before = node.inputs[0]->type.shape;
    if (node.is(ops::kTranspose)) {
      const std::optional<Dims> axes = ir::known_ints(ir::wrap(node.inputs[1]));
      if (!axes || std::ranges::max(counts) != product(counts)) return {};
      const Dims moved = counts;
      for (size_t i = 0; i < moved.size(); ++i)
        counts[normalize_axis((*axes)[i], moved.size())] = moved[i];
    } else if (node.is(ops::kTake) && node.attributes.integer("axis") == 0 && before) {
      const size_t looked_up = counts.size() + 1 - before->size();
      if (product(counts.sub(0, looked_up)) != 1) return {};
      counts = counts.sub(looked_up);
    } else if (!is_view(node) || before != levels->type.shape) {
      return {};
    }
  }
  const size_t rank = stored->type.shape->size();
  if (counts.size() > rank) return {};
  return join(Dims(rank - counts.size(), 1), counts);
}

/// Whether a table is only looked up, so that its axes are those of its scale.
bool keeps_axes(const Value* levels, const Value* stored) {
  for (; levels != stored; levels = levels->node->inputs[0]) {
    if (const Value* bytes = packed_source(levels).value) return keeps_axes(bytes, stored);
    if (!levels->node->is(ops::kTake, ops::kIdentity, ops::kEnsureShape, ops::kAstype))
      return false;
  }
  return true;
}

bool has_fitting_zero(const QuantizedWeight& weight, const Dims& counts) {
  if (weight.zero.value == nullptr) return true;
  const Array zero = constant_of(weight.zero.value);
  if (!zero.defined()) return false;
  if (weight.zero.bits == 0) return zero.size() == 1 || zero.size() == product(counts);
  // Each row starts on a new byte.
  return !counts.empty() && zero.size() == product(counts) / counts.back() *
                                               divide_up(counts.back() * weight.zero.bits, 8);
}

}  // namespace

bool find_blocks(QuantizedWeight& weight, const Value* levels, const Value* scale,
                 std::optional<int64_t> channel_axis) {
  const SpreadSource spread = spread_source(scale);
  const Array scales = constant_of(spread.value);
  const ir::Type& stored = weight.stored->type;
  if (!scales.defined() || !stored.is_static() || product(*stored.shape) == 0) return false;
  weight.scale = spread.value;
  weight.shape = *stored.shape;
  weight.bits = spread_source(levels).bits;
  if (weight.bits > 0) {
    if (weight.shape.empty()) return false;
    weight.shape.back() *= 8 / weight.bits;
  }

  std::optional<Dims> counts;
  int64_t block = spread.block;
  if (scales.size() == 1 && (weight.bits == 0 || spread.is_looked_up)) {
    counts = Dims(weight.shape.size(), 1);
  } else if (spread.is_looked_up) {
    if (keeps_axes(levels, weight.stored)) counts = scales.shape;
  } else if (weight.bits > 0) {
    // The rows of a matrix, each cut into blocks.
    if (!levels->type.is_static() || levels->type.shape->size() != 3) return false;
    const Dims& cut = *levels->type.shape;
    if (product(cut) != product(weight.shape) || scale->type.shape != Dims{cut[0], cut[1], 1})
      return false;
    weight.shape = {cut[0], cut[1] * cut[2]};
    counts = cut.sub(0, 2);
    block = cut[2];
  } else if (channel_axis && levels->type.shape && levels->type.shape->size() >= 2) {
    Dims along(levels->type.shape->size(), 1);
    along[normalize_axis(*channel_axis, along.size())] = scales.size();
    counts = before_moves(along, levels, weight.stored);
  } else if (!channel_axis && scale->type.is_static()) {
    counts = before_moves(*scale->type.shape, levels, weight.stored);
  }
  if (!counts || counts->size() != weight.shape.size() || product(*counts) != scales.size())
    return false;

  int cut_axes = 0;
  for (size_t i = 0; i < counts->size(); ++i) {
    const int64_t length = weight.shape[i];
    const int64_t count = (*counts)[i];
    const bool is_cut = count != 1 && count != length;
    if (is_cut && (block < 1 || divide_up(length, block) != count || ++cut_axes > 1)) return false;
    weight.blocks.push_back(is_cut ? block : length / count);
  }
  return has_fitting_zero(weight, *counts);
}

}  // namespace pullback::analysis
