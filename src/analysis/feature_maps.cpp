#include "analysis/feature_maps.h"

#include <algorithm>
#include <optional>

#include "graph/all_ops.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;

bool has_four_axes(const Value* value) {
  const ir::Type& type = value->type;
  return type.kind == Kind::kArray && type.shape && type.shape->size() == 4;
}

bool is_reduction(const Node& node) { return node.is(ops::kMean, ops::kSum, ops::kMax); }

/// The height and the width.
Dims size_of_map(const Value* map, int64_t channel_axis) {
  Dims shape = *map->type.shape;
  shape.erase(channel_axis);
  return shape.sub(1);
}

/// The axis that is left if the node pools over a map's height and width.
std::optional<int64_t> axis_left_by_pooling(const Node& node) {
  if (!is_reduction(node) || !has_four_axes(node.inputs[0])) return std::nullopt;
  const std::optional<Dims>& axes = node.inputs[1]->content;
  if (!axes || axes->size() != 2) return std::nullopt;
  const auto pools = [&](int64_t axis) { return axes->contains(axis) || axes->contains(axis - 4); };
  if (!pools(2) || pools(1) == pools(3)) return std::nullopt;
  return pools(3) ? 1 : 3;
}

/// Where the channels are in the node's result, if that is a map.
std::optional<int64_t> channel_axis(const Node& node, const FeatureMaps& maps) {
  if (!has_four_axes(node.output())) return std::nullopt;
  if (node.is(ops::kConv, ops::kConvTranspose)) return 1;
  if (node.is(ops::kReshape) && maps.last != nullptr) {
    // A shuffle or a norm over groups of channels ends by restoring the shape.
    const int64_t before = maps.channel_axes.at(maps.last);
    const int64_t channels = (*maps.last->type.shape)[before];
    const Dims size = size_of_map(maps.last, before);
    for (const int64_t axis : {before, 4 - before}) {
      if ((*node.output()->type.shape)[axis] == channels ||
          (!size.contains(kUnknown) && size_of_map(node.output(), axis) == size)) {
        return axis;
      }
    }
    return std::nullopt;
  }
  const auto source = std::ranges::find_if(
      node.inputs, [&](const Value* input) { return maps.channel_axes.contains(input); });
  if (source == node.inputs.end()) return std::nullopt;
  int64_t axis = maps.channel_axes.at(*source);
  if (node.is(ops::kTranspose)) {
    const Dims order = node.inputs[1]->content.value_or(Dims());
    axis = std::ranges::find(order, axis) - order.begin();
  }
  return axis == 3 || (axis == 1 && !node.is(ops::kMatmul)) ? std::optional(axis) : std::nullopt;
}

}  // namespace

FeatureMaps feature_maps(const Value* output) {
  FeatureMaps maps;
  ir::ValueSet convolved;
  for (const Node* node : schedule(*output->node->region, {output})) {
    bool follows = node->is(ops::kConv, ops::kConvTranspose);
    node->for_each_dependency([&](const Value* input) { follows |= convolved.contains(input); });
    if (!follows || node->is(ops::kShapeOf)) continue;
    for (const Value& result : node->outputs) convolved.insert(&result);
    const auto add = [&](const Value* map, int64_t axis, bool whole) {
      maps.channel_axes[map] = axis;
      // Integers only carry the axis from one quantised layer to the next.
      if (whole && map->type.differentiable() && size_of_map(map, axis) != Dims{1, 1})
        maps.last = map;
    };
    if (const std::optional<int64_t> axis = axis_left_by_pooling(*node))
      add(node->inputs[0], *axis, true);
    if (const std::optional<int64_t> axis = channel_axis(*node, maps))
      add(node->output(), *axis, !is_reduction(*node));
  }
  std::erase_if(maps.channel_axes,
                [](const auto& entry) { return !entry.first->type.differentiable(); });
  return maps;
}

}  // namespace pullback::analysis
