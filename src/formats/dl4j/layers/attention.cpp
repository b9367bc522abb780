// Attention. Its sequences are always [batch, features, steps].
#include "formats/dl4j/activations.h"
#include "formats/dl4j/node.h"
#include "ops/internal.h"
#include "ops/shapes.h"
#include "pullback/control.h"
#include "pullback/ops/layers.h"

namespace pullback::dl4j {
namespace {

/// `specs`, and then the projections of a layer that has them, for inputs of these widths.
ParameterSpecs with_projections(ParameterSpecs specs, const JavaObject& layer, const char* queries,
                                const char* keys, const char* values) {
  if (!layer.flag("projectInput", false)) return specs;
  const Dims heads{layer.length("nHeads"), layer.length("headSize")};
  specs.push_back({"Wq", join(heads, {layer.length(queries)})});
  specs.push_back({"Wk", join(heads, {layer.length(keys)})});
  specs.push_back({"Wv", join(heads, {layer.length(values)})});
  specs.push_back({"Wo", {product(heads), layer.length("nOut")}});
  return specs;
}

/// [batch, steps, features] through one of the projections, with the heads side by side.
Tensor projected(const Dl4jNode& node, const char* name, const Tensor& x) {
  const Tensor weight = node.optional_parameter(name);
  return weight.defined() ? matmul(x, transpose(reshape(weight, {-1, weight.dim(2)}))) : x;
}

/// What `queries` see of keys and values that have been projected. All have their features last.
Tensor attend(const Dl4jNode& node, const Tensor& queries, const Tensor& keys,
              const Tensor& values) {
  const Tensor output = node.optional_parameter("Wo");
  if (!output.defined()) return attention(queries, keys, values);
  return matmul(multi_head_attention(projected(node, "Wq", queries), keys, values,
                                     node.settings.length("nHeads")),
                output);
}

Tensor attention_of(const Dl4jNode& node, const Tensor& queries, const Tensor& keys,
                    const Tensor& values) {
  const auto turned = [](const Tensor& x) {
    return swapaxes(ops::ensure_shape(x, Dims(3, kUnknown)), 1, 2);
  };
  return turned(attend(node, turned(queries), projected(node, "Wk", turned(keys)),
                       projected(node, "Wv", turned(values))));
}

ParameterSpecs self_parameters(const JavaObject& layer) {
  return with_projections({}, layer, "nIn", "nIn", "nIn");
}

Tensor SelfAttention(const Dl4jNode& node) {
  return attention_of(node, node.input(), node.input(), node.input());
}

ParameterSpecs learned_parameters(const JavaObject& layer) {
  return with_projections({{"Q", {1, layer.length("nIn"), layer.length("nQueries")}}}, layer, "nIn",
                          "nIn", "nIn");
}

Tensor LearnedSelfAttention(const Dl4jNode& node) {
  const Tensor& x = node.input();
  const Tensor queries = node.parameter("Q");
  const Tensor shape = ops::joined({size_of(x, 0), queries.dim(1), queries.dim(2)});
  return attention_of(node, broadcast_to(queries, shape), x, x);
}

ParameterSpecs vertex_parameters(const JavaObject& vertex) {
  return with_projections({}, vertex, "nInQueries", "nInKeys", "nInValues");
}

Tensor AttentionVertex(const Dl4jNode& node) {
  node.require_inputs(3);
  return attention_of(node, node.inputs[0], node.inputs[1], node.inputs[2]);
}

ParameterSpecs recurrent_parameters(const JavaObject& layer) {
  const int64_t hidden = layer.length("nOut");
  ParameterSpecs specs =
      with_projections({{"W", {layer.length("nIn"), hidden}}, {"RW", {hidden, hidden}}}, layer,
                       "nOut", "nIn", "nIn");
  if (layer.flag("hasBias", false)) specs.push_back({"b", {hidden}});
  return specs;
}

/// Each step but the first attends to the whole input, with the last output as its query.
Tensor RecurrentAttention(const Dl4jNode& node) {
  const Tensor x = swapaxes(node.input(3), 1, 2);
  const Tensor keys = projected(node, "Wk", x);
  const Tensor values = projected(node, "Wv", x);
  const Tensor steps =
      swapaxes(layers::dense(x, node.parameter("W"), node.optional_parameter("b")), 0, 1);
  const layers::Activation activation = enumerated_activation(node.settings);
  const auto step = [&](const Tensors& before, const Tensors& now) -> Scanned {
    const Tensor seen = squeeze(attend(node, expand_dims(before[0], 1), keys, values), 1);
    const Tensor next = activation(now[0] + matmul(seen, node.parameter("RW")) * now[1]);
    return {{next}, {next}};
  };
  const Tensor first = zeros(ops::joined({size_of(x, 0), steps.dim(2)}), x.dtype());
  const Tensor follows = astype(arange(0, size_of(x, 1)) > 0, x.dtype());
  return moveaxis(scan(step, {first}, {steps, follows}).outputs[0], 0, 2);
}

}  // namespace

void add_attention_importers(Importers& table) {
  table.add({
      {"SelfAttentionLayer", SelfAttention, takes_sequence, self_parameters},
      {"LearnedSelfAttentionLayer", LearnedSelfAttention, takes_sequence, learned_parameters},
      {"RecurrentAttentionLayer", RecurrentAttention, takes_sequence, recurrent_parameters},
      {"AttentionVertex", AttentionVertex, takes_any<3>, vertex_parameters},
  });
}

}  // namespace pullback::dl4j
