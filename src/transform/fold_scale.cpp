// The scaling of a table's columns, as nodes around the model.
#include <algorithm>
#include <cmath>

#include "data/option_names.h"
#include "dataset/builder.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "graph/edited_source.h"
#include "pullback/compose.h"
#include "pullback/ops/elementwise.h"
#include "pullback/transfer.h"
#include "tensor/elements.h"
#include "tensor/fail.h"

namespace pullback {
namespace transform {
namespace {

/// A number for each column, in the dtype of `value` and shaped like one of its examples.
Tensor by_column(const ir::Value* value, const std::vector<double>& numbers) {
  if (!value->type.differentiable()) {
    fail("scaling cannot be folded into {}, which is {}", describe(value), to_string(value->type));
  }
  const Dims shape = dataset::example_shape(value, {std::ssize(numbers)}, "the scaled columns");
  const Array narrow =
      clone(Array::from(numbers.data(), DType::kFloat64, shape), value->type.dtype);
  const Array kept = clone(narrow, DType::kFloat64);
  for (const double number : elements(kept)) {
    if (std::isfinite(number)) continue;
    fail("the scaling of {} is beyond the range of {}", describe(value), dtype_name(narrow.dtype));
  }
  return ir::wrap(narrow);
}

/// y * scale + offset, written as a division and a subtraction. In the exported file, a factor and
/// a summand would look like a learned scale and bias, and would be trained.
Tensor unscaled(const Tensor& y, const ir::Value* output, dataset::ColumnScaling scaling) {
  for (double& scale : scaling.scales) scale = 1 / scale;
  for (double& offset : scaling.offsets) offset = -offset;
  return y / by_column(output, scaling.scales) - by_column(output, scaling.offsets);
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
      const dataset::ColumnScaling scaling =
          dataset::scaling_of(remembered["scaling"], entry["columns"].texts());
      if (scaling.empty() || source.at(entry["input"].text()) != input) continue;
      x = (x - by_column(input, scaling.offsets)) / by_column(input, scaling.scales);
    }
    feeds.emplace_back(name, x);
  }
  return feeds;
}

}  // namespace
}  // namespace transform

Graph fold_scale(const Graph& graph) {
  ir::Module& source = *ir::module_of(graph);
  data::Json remembered = dataset::stored_preprocessing(source);
  if (remembered["scaling"].is_null()) {
    fail("{}: there is no scaling to fold, since it was not trained with {}", source.label,
         option("scale"));
  }
  Graph folded;
  ir::Module& target = *ir::module_of(folded);
  const ir::Values outputs = source.outputs();
  Tensors results = call(graph, transform::scaled_inputs(source, target, remembered));
  for (const dataset::LabelInfo& info : dataset::stored_labels(remembered)) {
    if (info.scaling.empty()) continue;
    const ir::Value* output = dataset::output_for(source, info);
    const size_t index = std::ranges::find(outputs, output) - outputs.begin();
    if (index == outputs.size()) {
      fail("{}: the scaled targets are for \"{}\", which is no output", source.label, info.output);
    }
    results[index] = transform::unscaled(results[index], output, info.scaling);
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
  dataset::store_preprocessing(target, remembered);
  return folded;
}

}  // namespace pullback
