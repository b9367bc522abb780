// A depthwise layer does little arithmetic on a wide image, so moving that image takes much of its
// time and of its neighbours'. Joined, they pass it on through the cache.
#include <algorithm>

#include "backends/cpu/lowering/ops.h"
#include "backends/cpu/lowering/passes.h"
#include "graph/all_ops.h"
#include "ops/window.h"
#include "passes/match.h"

namespace pullback::passes {
namespace {

using ir::Node;

struct SeparableGroup {
  std::vector<const Node*> layers;
  size_t depthwise = 0;
};

const Dims& shape_of(const ir::Value* value) { return *value->type.shape; }

bool is_frozen_layer(const Node* node) {
  if (node == nullptr || !node->is(ops::kConvLayer) || node->attributes.flag("gate")) return false;
  const auto is_image = [](const ir::Type& type) {
    return type.dtype == DType::kFloat32 && type.shape && type.shape->size() == 4 &&
           !type.shape->contains(0);
  };
  return node->inputs[1]->node->is(ops::kPackFilter) && is_image(node->inputs[0]->type) &&
         is_image(node->output()->type);
}

bool is_depthwise(const Node& node) {
  if (!is_frozen_layer(&node)) return false;
  const Dims& filter = shape_of(node.inputs[1]);
  return filter[0] > 1 && filter[0] == node.attributes.integer("groups") && filter[1] == 1;
}

/// The layer's window on some image. A layer that is pointwise there, or keeps that image's size,
/// does so for all.
ops::Geometry sample_window(const Node& layer) {
  const Dims kernel = shape_of(layer.inputs[1]).sub(2);
  return ops::resolve_window(layer.attributes, Dims(2, 1 << 20), kernel);
}

bool is_pointwise(const Node* node) {
  return is_frozen_layer(node) && node->attributes.integer("groups") == 1 &&
         ops::is_pointwise(sample_window(*node));
}

/// Whether `first` has no reader but `second`, and passing its result on in bands would pay.
bool joins(const Node* first, const Node* second, const Uses& uses) {
  if (uses.only(first->output()) != second || second->inputs[0] != first->output() ||
      first->attributes.flag("addend")) {
    return false;
  }
  // Each band reads all of the weights again.
  const int64_t weights =
      product(shape_of(first->inputs[1])) + product(shape_of(second->inputs[1]));
  Dims between = shape_of(first->output());
  // Networks have few weights where their images are large.
  constexpr int64_t kUsualPixels = 512;
  if (between.sub(2).contains(kUnknown)) return kUsualPixels * between[1] >= 8 * weights;
  constexpr int64_t kLeastElements = 64 << 10;
  between[0] = std::max<int64_t>(between[0], 1);
  return product(between) >= std::max(kLeastElements, 8 * weights);
}

/// Whether the addend of a group's last layer, if it has one, is sure to have the result's shape.
bool has_fitting_addend(const SeparableGroup& group) {
  const Node& last = *group.layers.back();
  if (!last.attributes.flag("addend")) return true;
  const ir::Value* image = group.layers[0]->inputs[0];
  const ir::Value* addend = last.inputs.back();
  if (image->type.is_static() && addend->type.is_static()) return true;
  const auto keeps_size = [](const ops::WindowAxis& axis) { return axis.input == axis.output; };
  return addend == image && shape_of(image)[1] == shape_of(last.inputs[1])[0] &&
         std::ranges::all_of(sample_window(*group.layers[group.depthwise]), keeps_size);
}

Tensor build(ir::Rewriter& copies, const SeparableGroup& group) {
  auto joined = std::make_shared<ops::Separable>();
  joined->depthwise = group.depthwise;
  Tensors inputs{copies[group.layers[0]->inputs[0]]};
  for (const Node* layer : group.layers) {
    joined->layers.push_back(layer->attributes);
    joined->filters.push_back(shape_of(layer->inputs[1]));
    for (size_t i = 1; i < layer->inputs.size(); ++i) inputs.push_back(copies[layer->inputs[i]]);
  }
  return ops::run_separable(inputs, std::move(joined));
}

}  // namespace

Program fuse_separable(const Program& program) {
  if (!any_node(program, [](const Node& node) { return is_depthwise(node); })) return program;
  const Uses uses(program->root());
  std::unordered_map<const Node*, SeparableGroup> groups;  // By their last layers.
  for_each_nested(schedule(program->root()), [&](const Node& node) {
    if (!is_depthwise(node)) return;
    SeparableGroup group{{&node}};
    const Node* before = node.inputs[0]->node;
    if (is_pointwise(before) && !groups.contains(before) && joins(before, &node, uses)) {
      group = {{before, &node}, 1};
    }
    const Node* after = uses.only(node.output());
    if (is_pointwise(after) && joins(&node, after, uses)) group.layers.push_back(after);
    if (!has_fitting_addend(group)) group.layers.pop_back();
    if (group.layers.size() > 1) groups[group.layers.back()] = group;
  });
  if (groups.empty()) return program;
  return rewrite(program, [&](ir::Rewriter& copies, const Node& node, const Tensors&) {
    const auto found = groups.find(&node);
    if (found == groups.end()) return std::optional<Tensors>();
    return std::optional(Tensors{build(copies, found->second)});
  });
}

}  // namespace pullback::passes
