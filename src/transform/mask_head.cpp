#include "transform/mask_head.h"

#include <algorithm>

#include "analysis/axis_trace.h"
#include "analysis/classes.h"
#include "analysis/feature_maps.h"
#include "analysis/parameters.h"
#include "analysis/queries.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/image.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"
#include "transform/subgraph.h"

namespace pullback::transform {
namespace {

using ir::Value;

bool is_map(const Value* value) {
  const std::optional<Dims>& shape = value->type.shape;
  return shape && shape->size() == 4 && product(shape->sub(2)) != 1;
}

/// What the convolution reads that gives a segmenter's scores. Null if something other than a bias,
/// a norm or a resizing follows the last one, which then gives features.
const Value* before_last_convolution(const Value* logits) {
  const analysis::Computation needed({logits});
  for (auto at = needed.nodes.rbegin(); at != needed.nodes.rend(); ++at) {
    const ir::Node& node = **at;
    if (node.outputs.empty() || !needed.fed.contains(&node.outputs[0])) continue;
    if (node.is(ops::kConv, ops::kConvTranspose))
      return is_map(node.output()) ? node.inputs[0] : nullptr;
    if (node.is(ops::kRelu, ops::kMaximum, ops::kClip, ops::kSigmoid, ops::kErf, ops::kMean,
                ops::kMatmul)) {
      break;
    }
  }
  return nullptr;
}

}  // namespace

Graph with_mask_head(const Graph& graph, int64_t classes, const Tensor& output) {
  ir::Module& source = *ir::module_of(graph);
  const Tensor old = output.defined() ? output : analysis::default_output(source);
  const ir::Scope temporary(ir::temporary_nodes(source));
  const Value* start = before_last_convolution(ir::value_of(analysis::head_of(old).logits));
  const bool replaces = start != nullptr;
  int64_t axis = 1;
  if (!replaces) {
    const analysis::FeatureMaps maps = analysis::feature_maps(ir::value_of(old));
    start = maps.last;
    if (start != nullptr) axis = maps.channel_axes.at(start);
  }
  ir::Values inputs = start != nullptr ? analysis::needed_inputs(source, {start}) : ir::Values();
  std::erase_if(inputs,
                [](const Value* input) { return input->type.shape.value_or(Dims()).size() != 4; });
  if (inputs.size() != 1 || !start->type.differentiable() ||
      ir::wrap(start).dim(axis) == kUnknown) {
    fail(
        "a new head for masks needs a map of features that convolutions make of one picture, but "
        "{} comes from none",
        describe(ir::value_of(old)));
  }

  Subgraph subgraph(source, {start});
  ir::Module& module = *subgraph.module;
  const Tensor features = moveaxis(subgraph.copies[start], axis, -1);
  const ir::Values parameters = analysis::parameters_of(source, {ir::value_of(old)});
  const bool variables = !parameters.empty() && ir::slot_of(parameters[0])->variable;
  const auto zeros = [&](const Dims& lengths, const std::string& name) {
    return add_weight(module, Array::zeros(features.dtype(), lengths), name, variables);
  };
  Tensor y = matmul(features, zeros({features.dim(-1), classes}, "head.weight"));
  y = moveaxis(y + zeros({classes}, "head.bias"), -1, 1);
  const Tensor picture = subgraph.copies[inputs[0]];
  const auto has_channels = [&](int64_t at) {
    return picture.dim(at) == 1 || picture.dim(at) == 3;
  };
  const int64_t height = has_channels(3) && !has_channels(1) ? 1 : 2;
  y = resize(y, slice(shape_of(picture), height, height + 2, 0), {2, 3});
  const bool keeps_name = replaces && is_float(old.dtype()) && !old.name().empty();
  module.bind(keeps_name ? old.name() : "logits", ir::value_of(y));
  module.set_outputs({ir::value_of(y)});
  ir::mark_restructured(module, subgraph.keep_names());
  analysis::forget_classes(module);
  return ir::wrap(subgraph.module);
}

}  // namespace pullback::transform
