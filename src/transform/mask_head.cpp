#include "transform/mask_head.h"

#include <algorithm>

#include "analysis/axis_trace.h"
#include "analysis/classes.h"
#include "analysis/feature_maps.h"
#include "analysis/parameters.h"
#include "analysis/quantization.h"
#include "analysis/queries.h"
#include "analysis/views.h"
#include "formats/common/new_head.h"
#include "formats/save.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/image.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/quantize.h"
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

/// What a head reads: floats, or levels with their scale and their zero point, which may be null.
struct PixelFeatures {
  const Value* map = nullptr;
  const Value* scale = nullptr;
  const Value* zero = nullptr;
};

/// The values within quantisers, which are floats that count steps.
ir::ValueSet parts_of_quantizers(const analysis::Quantization& found) {
  ir::ValueSet parts;
  for (const auto& [levels, site] : found.quantizers) {
    for (const Value* at = levels; at != site.input && !at->node->inputs.empty();
         at = at->node->inputs[0])
      parts.insert(at);
  }
  return parts;
}

PixelFeatures levels_of(const Value* levels, const Value* scale, const Value* zero) {
  return {levels, analysis::spread_source(scale).value, analysis::spread_source(zero).value};
}

/// `levels` come from `site`. A dynamic quantiser serves only the layer behind it, and goes with
/// that.
PixelFeatures result_of(const Value* levels, const analysis::QuantizeSite& site) {
  const PixelFeatures read = levels_of(levels, site.scale, site.zero);
  return analysis::constant_of(read.scale).defined() ? read : PixelFeatures{site.input};
}

/// The last floats of a quantised map may only be on their way to its levels.
PixelFeatures whole_map(const Value* last, const analysis::Quantization& found) {
  for (const ir::Node* reader : found.readers_of(last)) {
    const auto sources = found.sources_of(reader->output());
    const auto site = sources.empty() ? found.quantizers.end() : found.quantizers.find(sources[0]);
    if (site != found.quantizers.end()) return result_of(reader->output(), site->second);
  }
  return {last};
}

PixelFeatures operand_of(const ir::Node& convolution, const analysis::Quantization& found) {
  for (const auto& [result, site] : found.dequantizers) {
    if (site.layer != &convolution) continue;
    const analysis::LevelOperand& operand = site.operands[0];
    const auto quantizer = found.quantizers.find(analysis::behind_views(operand.levels));
    if (quantizer != found.quantizers.end() && !analysis::constant_of(operand.scale).defined())
      return result_of(operand.levels, quantizer->second);
    return levels_of(operand.levels, operand.scale, operand.zero);
  }
  return {convolution.inputs[0]};
}

/// What the convolution reads that gives a segmenter's scores. Nothing if something other than a
/// bias, a norm or a resizing follows the last one, which then gives features.
PixelFeatures before_last_convolution(const Value* logits, const analysis::Quantization& found) {
  const ir::ValueSet parts = parts_of_quantizers(found);
  const analysis::Computation needed({logits});
  for (auto at = needed.nodes.rbegin(); at != needed.nodes.rend(); ++at) {
    const ir::Node& node = **at;
    if (node.outputs.empty() || !needed.fed.contains(&node.outputs[0])) continue;
    if (parts.contains(node.output())) continue;
    if (node.is(ops::kConv, ops::kConvTranspose))
      return is_map(node.output()) ? operand_of(node, found) : PixelFeatures();
    if (node.is(ops::kRelu, ops::kMaximum, ops::kClip, ops::kSigmoid, ops::kErf, ops::kMean,
                ops::kMatmul)) {
      break;
    }
  }
  return {};
}

}  // namespace

Graph with_mask_head(const Graph& graph, int64_t classes, const Tensor& output) {
  ir::Module& source = *ir::module_of(graph);
  const Tensor old = output.defined() ? output : analysis::default_output(source);
  const ir::Scope temporary(ir::temporary_nodes(source));
  const analysis::Quantization found(source, {ir::value_of(old)});
  PixelFeatures read = before_last_convolution(ir::value_of(analysis::head_of(old).logits), found);
  const bool replaces = read.map != nullptr;
  int64_t axis = 1;
  if (!replaces) {
    const analysis::FeatureMaps maps = analysis::feature_maps(ir::value_of(old));
    read = whole_map(maps.last, found);
    if (maps.last != nullptr) axis = maps.channel_axes.at(maps.last);
  }
  const Value* start = read.map;
  ir::Values inputs = start != nullptr ? analysis::needed_inputs(source, {start}) : ir::Values();
  std::erase_if(inputs,
                [](const Value* input) { return input->type.shape.value_or(Dims()).size() != 4; });
  if (inputs.size() != 1 || (!start->type.differentiable() && read.scale == nullptr) ||
      ir::wrap(start).dim(axis) == kUnknown) {
    fail(
        "a new head for masks needs a map of features that convolutions make of one picture, but "
        "{} comes from none",
        describe(ir::value_of(old)));
  }

  ir::Values roots{start, read.scale, read.zero};
  std::erase(roots, nullptr);
  Subgraph subgraph(source, roots);
  ir::Module& module = *subgraph.module;
  Tensor features = subgraph.copies[start];
  if (read.scale != nullptr) {
    features = dequantize(features, subgraph.copies[read.scale],
                          read.zero != nullptr ? subgraph.copies[read.zero] : Tensor());
  }
  features = moveaxis(features, axis, -1);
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
  const std::string name = keeps_name ? old.name() : "logits";
  module.bind(name, ir::value_of(y));
  module.set_outputs({ir::value_of(y)});
  ir::mark_restructured(module, subgraph.keep_names());
  const formats::NewHead head{.features = start,
                              .output = ir::value_of(old),
                              .outputs = classes,
                              .name = name,
                              .picture = inputs[0]};
  const Graph result = formats::reload_with_head(graph, head).value_or(ir::wrap(subgraph.module));
  analysis::forget_classes(*ir::module_of(result));
  return result;
}

}  // namespace pullback::transform
