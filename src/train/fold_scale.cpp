// The scaling of a table's columns, as nodes around the model.
#include <algorithm>

#include "graph/builder.h"
#include "graph/restructured.h"
#include "pullback/compose.h"
#include "pullback/ops/elementwise.h"
#include "train/assembly.h"

namespace pullback {
namespace train {
namespace {

/// The offsets and the scales, each shaped like one example of `value`.
std::pair<Tensor, Tensor> terms_for(const ir::Value* value, const Scaling& scaling) {
  if (!value->type.differentiable()) {
    fail("scaling cannot be folded into {}, which is {}", describe(value), to_string(value->type));
  }
  const Dims shape = example_shape(value, {std::ssize(scaling.scales)}, "the scaled columns");
  const auto term = [&](const std::vector<double>& numbers) {
    return ir::wrap(clone(Array::from(numbers.data(), DType::kFloat64, shape), value->type.dtype));
  };
  return {term(scaling.offsets), term(scaling.scales)};
}

/// Gives `target` the inputs of `source`, and returns them scaled.
Feeds scaled_inputs(ir::Module& source, ir::Module& target, const data::Json& remembered) {
  Feeds feeds;
  for (const ir::Value* input : source.inputs()) {
    const std::string name = source.name_of(input);
    Tensor x = ir::placeholder(target, input->type);
    target.add_input(ir::value_of(x));
    target.bind(name, ir::value_of(x));
    for (const data::Json& entry : remembered["features"].list()) {
      const Scaling scaling = scaling_of(remembered["scaling"], entry["columns"].texts());
      if (scaling.empty() || source.at(entry["input"].text()) != input) continue;
      const auto [offsets, scales] = terms_for(input, scaling);
      x = (x - offsets) / scales;
    }
    feeds.emplace_back(name, x);
  }
  return feeds;
}

}  // namespace
}  // namespace train

Graph fold_scale(const Graph& graph) {
  ir::Module& source = *ir::module_of(graph);
  data::Json remembered = train::remembered_by(source);
  if (remembered["scaling"].is_null()) {
    fail("{}: there is no scaling to fold, since it was not trained with --scale", source.label);
  }
  Graph folded;
  ir::Module& target = *ir::module_of(folded);
  const ir::Values outputs = source.outputs();
  Tensors results = call(graph, train::scaled_inputs(source, target, remembered));
  for (const train::LabelFacts& facts : train::remembered_labels(remembered)) {
    if (facts.scaling.empty()) continue;
    const ir::Value* output = train::output_for(source, facts);
    const size_t index = std::ranges::find(outputs, output) - outputs.begin();
    if (index == outputs.size()) {
      fail("{}: the scaled targets are for \"{}\", which is no output", source.label, facts.output);
    }
    const auto [offsets, scales] = train::terms_for(output, facts.scaling);
    results[index] = results[index] * scales + offsets;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = source.name_of(outputs[i]);
    if (!name.empty() && !folded.contains(name)) results[i] = folded.set_name(results[i], name);
  }
  folded.set_outputs(results);
  target.label = source.label;
  target.source = source.source;
  ir::mark_restructured(target);
  remembered.set("scale", {});
  remembered.set("scaling", {});
  train::remember(target, remembered);
  return folded;
}

}  // namespace pullback
