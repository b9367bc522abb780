#include <algorithm>

#include "analysis/parameters.h"
#include "analysis/queries.h"
#include "analysis/views.h"
#include "data/text.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "graph/edited_source.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "pullback/transfer.h"
#include "tensor/fail.h"
#include "transform/subgraph.h"

namespace pullback {
namespace {

using ir::Node;
using ir::Value;

bool is_stored(const Value* value) { return ir::slot_of(analysis::behind_views(value)) != nullptr; }

struct ClassifierLayer {
  const Value* features = nullptr;  ///< Null if the output comes from no such layer.
  bool convolves = false;
  int64_t width = kUnknown;  ///< Of the features, as the old weight shows it.
};

ClassifierLayer find_classifier(const Value* value) {
  // A convolution's scores may still be rectified and averaged, as in SqueezeNet.
  for (bool pooled = false;;) {
    const Node& node = *analysis::behind_views(value)->node;
    if (node.is(ops::kMatmul) && !pooled && is_stored(node.inputs[1])) {
      const std::optional<Dims>& weight = node.inputs[1]->type.shape;
      const bool matrices = weight && weight->size() >= 2;
      return {node.inputs[0], false, matrices ? (*weight)[weight->size() - 2] : kUnknown};
    }
    if (node.is(ops::kConv)) {
      const std::optional<Dims>& filter = node.inputs[1]->type.shape;
      const bool pointwise = filter && product(filter->sub(2)) == 1 && is_stored(node.inputs[1]);
      return pointwise ? ClassifierLayer{node.inputs[0], true, (*filter)[1]} : ClassifierLayer();
    }
    const auto is_number = [](const Value* factor) {
      return factor->type.is_static() && product(*factor->type.shape) == 1;
    };
    const auto is_bias = [&](const Value* term) {
      const Node& source = *analysis::behind_views(term)->node;
      return is_stored(term) || (source.is(ops::kMultiply) && is_stored(source.inputs[0]) &&
                                 is_number(source.inputs[1]));
    };
    pooled |= node.is(ops::kMean);
    if (node.is(ops::kAdd) && is_bias(node.inputs[0])) {
      value = node.inputs[1];
    } else if ((node.is(ops::kAdd) && is_bias(node.inputs[1])) ||
               (node.is(ops::kMultiply) && is_number(node.inputs[1])) || node.is(ops::kMean) ||
               (node.is(ops::kRelu) && pooled)) {
      value = node.inputs[0];
    } else {
      return {};
    }
  }
}

const Value* mask_among(ir::Module& module, const ir::Values& inputs) {
  const auto found = std::ranges::find_if(inputs, [&](const Value* input) {
    const std::optional<Dims>& shape = input->type.shape;
    return shape && shape->size() == 2 &&
           data::fold_case(module.name_of(input)).find("mask") != std::string::npos;
  });
  return found == inputs.end() ? nullptr : *found;
}

Tensor pool_tokens(const Tensor& tokens, const Tensor& mask, const std::string& how) {
  if (how == "cls") return take(tokens, 0, 1);
  if (!mask.defined()) return mean(tokens, 1);
  const Tensor weights = expand_dims(astype(mask, tokens.dtype()), -1);
  return sum(tokens * weights, 1) / maximum(sum(weights, 1), 1);
}

int64_t width_of(const Tensor& features, const Tensor& output) {
  if (features.has_rank() && features.rank() >= 2 && features.dim(-1) != kUnknown)
    return features.dim(-1);
  fail("a new head needs to know how many features {} has, but they are {}",
       describe(ir::value_of(output)), to_string(ir::type_of(features)));
}

}  // namespace

Graph with_new_head(const Graph& graph, int64_t width, const HeadOptions& options) {
  ir::Module& source = *ir::module_of(graph);
  const Tensor output =
      options.output.defined() ? options.output : analysis::default_output(source);
  if (ir::module_of(output) != &source) fail("the output is not a value of the graph");
  if (width < 1) fail("a head needs 1 output or more, not {}", width);
  if (!options.pool.empty() && options.pool != "mean" && options.pool != "cls") {
    fail("pool is \"{}\", but must be \"mean\" or \"cls\"", options.pool);
  }
  const ir::Scope temporary(ir::temporary_nodes(source));
  const analysis::Head old = analysis::head_of(output);
  const ClassifierLayer classifier =
      options.pool.empty() ? find_classifier(ir::value_of(old.logits)) : ClassifierLayer();
  const bool replaces = classifier.features != nullptr;
  const Value* start = replaces ? classifier.features : ir::value_of(output);
  const std::optional<Dims>& shape = start->type.shape;
  const int64_t rank = shape ? std::ssize(*shape) : 0;
  if (!start->type.differentiable() || (!options.pool.empty() && rank != 3)) {
    fail("a new head needs floats{}, but {} is {}",
         options.pool.empty() ? "" : " of [batch, tokens, features] to pool", describe(start),
         to_string(start->type));
  }

  transform::Subgraph subgraph(source, {start});
  Tensor features = subgraph.copies[start];
  const bool spatial = replaces ? classifier.convolves : rank > 3;
  // A head that gave scores for each pixel is replaced by one that does so too.
  const bool dense = !replaces || !old.logits.has_rank() || old.logits.rank() <= 2 ||
                     product(ir::type_of(old.logits).shape->sub(2)) == 1;
  if (spatial) {
    features = dense ? mean(features, arange(2, rank)) : moveaxis(features, 1, -1);
  } else if (!replaces && rank == 3) {
    const Value* mask = mask_among(source, analysis::needed_inputs(source, {start}));
    features =
        pool_tokens(features, mask != nullptr ? subgraph.copies[mask] : Tensor(), options.pool);
  }

  ir::Module& module = *subgraph.module;
  const ir::Values parameters = analysis::parameters_of(source, {start, ir::value_of(output)});
  const bool variables = !parameters.empty() && ir::slot_of(parameters[0])->variable;
  // A random start learns no better, and can lead the search for a learning rate to one that is too
  // low.
  const auto zeros = [&](const Dims& lengths, const std::string& name) {
    return transform::add_weight(module, Array::zeros(features.dtype(), lengths), name, variables);
  };
  const int64_t inputs =
      classifier.width != kUnknown ? classifier.width : width_of(features, output);
  Tensor y = matmul(features, zeros({inputs, width}, "head.weight"));
  y = y + zeros({width}, "head.bias");
  if (replaces && options.keep_activation && old.kind != analysis::Head::kNone) {
    y = old.kind == analysis::Head::kSigmoid || width == 1 ? sigmoid(y)
        : old.kind == analysis::Head::kSoftmax             ? softmax(y)
                                                           : log_softmax(y);
  }
  if (spatial && !dense && old.axis.value_or(1) == 1) y = moveaxis(y, -1, 1);
  module.bind(replaces && !old.argmax && !output.name().empty() ? output.name() : "logits",
              ir::value_of(y));
  subgraph.keep_names();
  module.set_outputs({ir::value_of(y)});
  ir::mark_restructured(module);
  return ir::wrap(subgraph.module);
}

}  // namespace pullback
