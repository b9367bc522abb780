#include "transform/fold_scale.h"

#include <algorithm>

#include "analysis/claims.h"
#include "data/option_names.h"
#include "dataset/scaling.h"
#include "formats/save.h"
#include "graph/access.h"
#include "graph/edited_source.h"
#include "pullback/ops/elementwise.h"
#include "pullback/transfer.h"
#include "tensor/fail.h"
#include "transform/boundary.h"
#include "transform/fold_weights.h"

namespace pullback {
namespace transform {
namespace {

using dataset::ModelScaling;
using formats::ValueScaling;

std::vector<ValueScaling> by_value(const ir::Module& module, const ModelScaling& scaling) {
  std::vector<ValueScaling> values;
  for (const bool is_input : {true, false}) {
    for (const auto& [name, columns] : is_input ? scaling.inputs : scaling.outputs) {
      const ir::Value* value = module.at(name);
      values.push_back({name, is_input, ir::array_of(dataset::by_column(value, columns.offsets)),
                        ir::array_of(dataset::by_column(value, columns.scales))});
    }
  }
  return values;
}

Graph with_nodes(const Graph& graph, const std::vector<ValueScaling>& values) {
  std::vector<Wrapper> inputs;
  std::vector<Wrapper> outputs;
  for (const ValueScaling& value : values) {
    const std::string prefix = fmt::format("{}{}/", analysis::kScalingPrefix, value.name);
    const auto apply = [value, prefix](const Tensor& x) {
      Graph owner = ir::wrap(ir::module_of(x)->shared_from_this());
      const Tensor offset = owner.constant(ir::wrap(value.offset), prefix + "offset");
      const Tensor scale = owner.constant(ir::wrap(value.scale), prefix + "scale");
      return value.is_input ? (x - offset) / scale : x * scale + offset;
    };
    (value.is_input ? inputs : outputs).push_back({value.name, prefix + "scaled", apply});
  }
  return wrapped(graph, inputs, outputs);
}

/// The file of a graph that saves in another format than ONNX, if it has one.
std::shared_ptr<const formats::ModelFile> other_format(const Graph& graph) {
  const std::shared_ptr<const formats::ModelFile> file = formats::file_of(graph);
  return file && !file->suits("model.onnx") ? file : nullptr;
}

}  // namespace

Graph fold(const Graph& graph, const ModelScaling& scaling) {
  if (scaling.empty()) return graph.clone();
  const ir::Module& module = *ir::module_of(graph);
  ModelScaling whole = dataset::folded_scaling(module);
  const std::vector<ValueScaling> values = by_value(module, scaling);
  for (const ValueScaling& value : values) {
    const auto& added = (value.is_input ? scaling.inputs : scaling.outputs).at(value.name);
    if (!(value.is_input ? whole.inputs : whole.outputs).emplace(value.name, added).second)
      fail("{}: it scales \"{}\" itself already", module.label, value.name);
  }
  const bool is_first = dataset::folded_scaling(module).empty();
  whole.in_weights = false;

  Graph folded = with_nodes(graph, values);
  ir::EditedSource edits = ir::edits_of(module);
  if (const auto file = other_format(graph); file && !edits.restructured) {
    if (auto scaled_file = file->with_scaling(values)) {
      edits.original = std::move(scaled_file);
      ir::module_of(folded)->source = std::make_shared<ir::EditedSource>(std::move(edits));
    } else if (Graph copy = graph.clone(); fold_into_weights(copy, scaling)) {
      folded = copy;
      whole.in_weights = is_first;
    }
  }
  dataset::store_folded_scaling(*ir::module_of(folded), whole);
  return folded;
}

bool has_fitted_scaling_outside(const Graph& graph) {
  const data::Json remembered = dataset::stored_preprocessing(*ir::module_of(graph));
  return !remembered["scaling"].is_null() && !remembered["scale"].is_null();
}

ModelScaling take_outside_scaling(Graph& graph) {
  ir::Module& module = *ir::module_of(graph);
  data::Json remembered = dataset::stored_preprocessing(module);
  ModelScaling scaling;
  if (remembered["scaling"].is_null()) return scaling;
  for (const data::Json& entry : remembered["features"].list()) {
    const auto columns = dataset::scaling_of(remembered["scaling"], entry["columns"].texts());
    if (!columns.empty())
      scaling.inputs[module.name_of(module.at(entry["input"].text()))] = columns;
  }
  for (const dataset::LabelInfo& info : dataset::stored_labels(remembered)) {
    if (info.scaling.empty()) continue;
    const std::string name = dataset::output_name(module, dataset::output_for(module, info));
    if (name.empty())
      fail("{}: the scaled targets are for \"{}\", which is no output", module.label, info.output);
    scaling.outputs[name] = info.scaling;
  }
  remembered.set("scale", {});
  remembered.set("scaling", {});
  dataset::store_preprocessing(module, remembered);
  return scaling;
}

ModelScaling take_scaling_from_weights(Graph& graph) {
  ir::Module& module = *ir::module_of(graph);
  ModelScaling scaling = dataset::folded_scaling(module);
  if (!scaling.in_weights || !unfold_from_weights(graph, scaling)) return {};
  dataset::store_folded_scaling(module, {});
  return scaling;
}

void require_place_for_scaling(const Graph& graph, const std::filesystem::path& path) {
  const ir::Module& module = *ir::module_of(graph);
  const auto file = other_format(graph);
  if (!file || formats::is_onnx_name(path) || !ir::edits_of(module).restructured ||
      dataset::folded_scaling(module).empty()) {
    return;
  }
  fail(
      "{}: a scaling can go into this {} only as part of dense layers with a bias, which alone "
      "read "
      "the inputs and give the outputs, and only if no column's mean is over 1,000 times its "
      "spread; choose a name that ends in .onnx",
      path.string(), file->description());
}

}  // namespace transform

Graph fold_scale(const Graph& graph) {
  Graph plain = graph.clone();
  const dataset::ModelScaling scaling = transform::take_outside_scaling(plain);
  if (!scaling.empty()) return transform::fold(plain, scaling);
  const ir::Module& module = *ir::module_of(graph);
  if (dataset::folded_scaling(module).empty()) {
    fail("{}: there is no scaling to fold, since it was not trained with {}", module.label,
         option("scale"));
  }
  return plain;
}

}  // namespace pullback
