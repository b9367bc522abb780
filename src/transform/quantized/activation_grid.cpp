#include "transform/quantized/activation_grid.h"

#include <algorithm>

#include "analysis/dataflow.h"
#include "analysis/views.h"
#include "data/text.h"
#include "graph/access.h"
#include "ops/rules.h"

namespace pullback::transform {
namespace {

using analysis::Quantization;
using ir::Node;
using ir::Value;

constexpr double kRelu6 = 6;

bool is_near(double x, double wanted) { return std::abs(x - wanted) <= 1e-6 * std::abs(wanted); }

bool is_named(const Value* value, std::string_view word) {
  const std::string name = value->node->region->module->name_of(value);
  return data::fold_case(name).find(word) != std::string::npos;
}

/// The floats or levels that `value` stands for, one step back; null if it is computed from them.
const Value* step_back(const Quantization& found, const Value* value) {
  if (const auto site = found.quantizers.find(value); site != found.quantizers.end())
    return site->second.input;
  if (const auto site = found.dequantizers.find(value); site != found.dequantizers.end())
    return site->second.layer == nullptr ? site->second.operands[0].levels : nullptr;
  if (const auto move = found.moves.find(value); move != found.moves.end())
    return move->second.parts[0];
  return analysis::is_view(*value->node) ? value->node->inputs[0] : nullptr;
}

const Value* computed_by(const Quantization& found, const Value* value) {
  while (const Value* earlier = step_back(found, value)) value = earlier;
  return value;
}

/// The values that only a bias, a factor, a softmax or a sigmoid parts from the results.
ir::ValueSet results_behind(const Quantization& found, const ir::Values& trained) {
  ir::ValueSet results;
  for (const Value* value : trained) {
    while (value != nullptr && results.insert(value).second) {
      const Node& node = *value->node;
      const bool passes = node.is(ops::kSoftmax, ops::kLogSoftmax, ops::kSigmoid, ops::kArgmax) ||
                          (node.is(ops::kAdd, ops::kMultiply, ops::kDivide) &&
                           !found.dequantizers.contains(value) &&
                           ir::slot_of(computed_by(found, node.inputs[1])) != nullptr);
      value = passes ? node.inputs[0] : step_back(found, value);
    }
  }
  return results;
}

/// The values that no layer comes before.
ir::ValueSet before_layers(const Quantization& found) {
  ir::ValueSet raw;
  for (const Node* node : found.nodes) {
    bool is_raw = !analysis::is_layer(*node);
    node->for_each_dependency([&](const Value* input) { is_raw &= raw.contains(input); });
    for (const Value& output : node->outputs) {
      if (is_raw) raw.insert(&output);
    }
  }
  return raw;
}

bool is_bounded(const Quantization& found, const Value* value) {
  return computed_by(found, value)->node->is(ops::kSoftmax, ops::kSigmoid, ops::kTanh);
}

/// With symmetric activations a relu stays in the file, and the range before it is that behind it.
const Value* watched_for(const Quantization& found, const Value* levels) {
  const auto only_reader = [&](const Value* value) {
    const std::span<const Node* const> readers = found.readers_of(value);
    return readers.size() == 1 ? readers[0] : nullptr;
  };
  const Node* node = only_reader(levels);
  while (node != nullptr &&
         node->is(ops::kAstype, ops::kSubtract, ops::kIdentity, ops::kIdleDropout))
    node = only_reader(node->output());
  if (node == nullptr || !found.dequantizers.contains(node->output())) return levels;
  node = only_reader(node->output());
  const bool clamps = node != nullptr && node->is(ops::kRelu, ops::kClip, ops::kMaximum);
  return clamps && node->region == levels->node->region ? node->output() : levels;
}

std::optional<ActivationGrid> grid_for(const Quantization& found,
                                       const analysis::QuantizeSite& site) {
  const analysis::SharedGrid& shared = found.grid_of(site.scale);
  const Array zero = analysis::constant_of(analysis::spread_source(site.zero).value);
  const auto [low, high] = ops::finite_range(site.levels->type.dtype);
  // Nothing can be fetched from a loop or a branch, and coarser levels must be trained through.
  if (!shared.owns_scale || !analysis::is_single(shared.scales[0]) || !zero.defined() ||
      zero.size() != 1 || site.levels->node->region->parent != nullptr || high - low < UINT8_MAX ||
      high - low > UINT16_MAX) {
    return {};
  }
  const double scale = analysis::constant_of(shared.scales[0]).item();
  if (!std::isnormal(scale) || scale < 0) return {};
  return ActivationGrid{.shared = &shared,
                        .scale = scale,
                        .zero = zero.item(),
                        .low = low,
                        .high = high,
                        .is_bounded = is_bounded(found, site.input),
                        .watched = watched_for(found, site.levels)};
}

/// A range that was measured ends anywhere, and one that stands for a clamp on a round number.
void find_clamp(ActivationGrid& grid, bool has_relu6) {
  constexpr double kWidestClamp = 12;
  const double span = grid.top() - grid.bottom();
  if (grid.zero == grid.low) grid.floor = 0;
  if (span <= kWidestClamp + 0.5 && is_near(span, std::round(span))) {
    grid.floor = grid.bottom();
    grid.ceiling = grid.top();
  } else if (grid.zero == grid.low && has_relu6 && span < kRelu6) {
    grid.ceiling = kRelu6;
  }
}

}  // namespace

ActivationGrids refittable_grids(const Quantization& found, const ir::Values& trained) {
  ActivationGrids grids;
  std::unordered_set<const analysis::SharedGrid*> fixed;
  for (const auto& [levels, site] : found.quantizers) {
    if (const std::optional<ActivationGrid> grid = grid_for(found, site)) {
      grids.emplace(levels, *grid);
    } else {
      fixed.insert(&found.grid_of(site.scale));
    }
  }
  std::erase_if(grids, [&](const auto& entry) { return fixed.contains(entry.second.shared); });
  const bool has_relu6 = std::ranges::any_of(grids, [](const auto& entry) {
    return entry.second.zero == entry.second.low && is_near(entry.second.top(), kRelu6);
  });

  const ir::ValueSet results = results_behind(found, trained);
  const ir::ValueSet raw = before_layers(found);
  for (auto& [levels, grid] : grids) {
    grid.is_result = results.contains(levels);
    const bool says_clamp = is_named(levels, "relu") || is_named(levels, "clip");
    // Inputs and results that were all positive during calibration need not stay so.
    if (says_clamp || !(grid.is_result || raw.contains(levels)))
      find_clamp(grid, has_relu6 || is_named(levels, "relu6"));
  }
  // A zero point that cannot move leaves no room on a side that has no levels.
  for (const auto& entry : grids) {
    if (!entry.second.shared->owns_zero || entry.second.floor > -HUGE_VAL)
      fixed.insert(entry.second.shared);
  }
  for (auto& [levels, grid] : grids) {
    if (!fixed.contains(grid.shared)) continue;
    if (grid.zero == grid.low) grid.floor = 0;
    if (grid.zero == grid.high) grid.ceiling = 0;
  }
  return grids;
}

void refit(const std::vector<ObservedRange>& seen, bool are_all, StoredChanges& changes) {
  constexpr double kSlack = 1.5;     // In steps. A probability of 1 may lie one beyond the top.
  constexpr double kHeadroom = 1.1;  // For the examples that were not looked at.
  constexpr double kWasteful = 16;   // A range this many times too wide loses half of its bits.
  const ActivationGrid& first = *seen[0].grid;
  const bool shrinks = are_all && std::ranges::all_of(seen, [&](const ObservedRange& one) {
                         const ActivationGrid& grid = *one.grid;
                         const double span = one.highest - one.lowest;
                         return !grid.is_bounded && grid.ceiling == HUGE_VAL && span > 0 &&
                                span * kWasteful < grid.top() - grid.bottom();
                       });
  // Runtimes ask for the middle of a symmetric range, and a relu needs its lowest level.
  bool moves_zero = first.shared->owns_zero && first.zero != (first.low + first.high + 1) / 2;
  bool is_outgrown = false;
  bool has_result = false;
  double clipping = 0;
  double bottom = 0;
  double top = 0;
  double scale = 0;
  double largest_scale = HUGE_VAL;
  for (const auto& [grid, lowest, highest, error] : seen) {
    if (!std::isfinite(highest - lowest)) return;
    const bool below = lowest < grid->bottom() - kSlack * grid->scale;
    const bool above = highest > grid->top() + kSlack * grid->scale;
    const double from = shrinks ? 2 * lowest : below ? kHeadroom * lowest : grid->bottom();
    const double to = shrinks ? 2 * highest : above ? kHeadroom * highest : grid->top();
    if (grid->zero > grid->low) scale = std::max(scale, from / (grid->low - grid->zero));
    if (grid->zero < grid->high) {
      scale = std::max(scale, to / (grid->high - grid->zero));
      largest_scale = std::min(largest_scale, grid->ceiling / (grid->high - grid->zero));
    }
    bottom = std::min(bottom, from);
    top = std::max(top, to);
    moves_zero &= grid->floor == -HUGE_VAL;
    is_outgrown |= below || above;
    has_result |= grid->is_result;
    clipping = std::max(clipping, error);
  }
  if (!shrinks && !is_outgrown) return;
  scale = moves_zero ? (top - bottom) / (first.high - first.low) : std::min(scale, largest_scale);
  // Coarser steps for all values may cost more than clipping a few.
  const double coarsening = (scale * scale - first.scale * first.scale) / 12;
  if (!std::isnormal(static_cast<float>(scale)) || (!has_result && clipping < coarsening)) return;
  change_all(first.shared->scales, scalar(scale, DType::kFloat64), changes);
  if (!moves_zero) return;
  double zero = std::round(first.low - bottom / scale);
  // On the lowest level, it would pass for a relu when the file is tuned again.
  if (bottom < 0) zero = std::max(zero, first.low + 1);
  change_all(first.shared->zeros, scalar(zero, DType::kFloat64), changes);
}

}  // namespace pullback::transform
