// Chooses an export's inputs, outputs and weights, and names them.
#include "formats/onnx/export/export.h"

#include <algorithm>

#include "analysis/claims.h"
#include "analysis/named_loss.h"
#include "analysis/parameters.h"
#include "analysis/pictures.h"
#include "formats/onnx/export/exporters.h"
#include "formats/onnx/export/list_history.h"
#include "formats/onnx/export/writer.h"
#include "formats/port_grids.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "graph/edited_source.h"
#include "passes/passes.h"
#include "tensor/device.h"

namespace pullback {
namespace {

using ir::Node;
using ir::Value;

void choose_outputs(const ExportOptions& options, passes::Request& request,
                    std::vector<std::string>& names) {
  ir::Module& graph = request.graph;
  for (const auto& [name, tensor] : options.outputs) {
    if (name.empty()) fail("an output needs a name");
    if (std::ranges::count(names, name) > 0) fail("two outputs are called \"{}\"", name);
    if (!tensor.defined() || ir::module_of(tensor) != &graph) {
      fail("the output \"{}\" is not a value of the graph that is exported", name);
    }
    names.push_back(name);
    request.fetches.push_back(ir::value_of(tensor));
  }
  if (!names.empty()) return;
  request.fetches = graph.outputs();
  if (request.fetches.empty()) fail("the graph has no outputs; choose them with set_outputs");
  for (const Value* value : request.fetches) {
    std::string name = graph.name_of(value);
    const bool keeps_name = !name.empty() && std::ranges::count(names, name) == 0;
    if (!keeps_name) name = fmt::format("output_{}", names.size());
    while (!keeps_name && graph.find(name) != nullptr) name += '_';
    names.push_back(name);
  }
}

/// The inputs that the outputs need; with `all`, the graph's others too.
void choose_inputs(passes::Request& request, bool all, onnx::ModelInterface& interface) {
  ir::Module& graph = request.graph;
  // The labels of a file's own loss are no part of the model.
  if (graph.source && !graph.source->metadata(formats::kLossKey).empty()) all = false;
  const ir::Values inputs = graph.inputs();
  const std::vector<bool> needed = passes::needed_feeds(graph, inputs, request.fetches);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!all && !needed[i]) continue;
    const std::string name = graph.name_of(inputs[i]);
    const size_t twin = std::ranges::find(interface.outputs, name) - interface.outputs.begin();
    if (twin < request.fetches.size() && request.fetches[twin] != inputs[i]) {
      fail("an output cannot be called \"{}\", as an input is", name);
    }
    request.feeds.push_back({inputs[i], inputs[i]->type});
    interface.inputs.push_back(name);
  }
}

/// Takes the weights that the program reads, all at one moment.
void take_weights(const ir::Module& graph, const passes::Program& program,
                  onnx::ModelInterface& interface) {
  std::unordered_map<const ir::Slot*, std::string> names;
  for (const Node* node : graph.nodes()) {
    if (node->is(ops::kStored)) names[slot_of(node->output())] = graph.name_of(node->output());
  }
  const std::lock_guard lock(graph.state_mutex);
  for (const Node* node : schedule(program->root())) {
    if (!node->is(ops::kStored)) continue;
    const ir::Slot& slot = *slot_of(node->output());
    const std::string& name = names[&slot].empty() ? slot.key : names[&slot];
    interface.weights[&slot] = {
        name.empty() ? "weight" : name,
        slot.value.defined() ? to_host(slot.value) : usable_value(slot, slot.value)};
  }
}

/// An export has neither the flags of variables nor its source's habits, so it lists what trains.
void list_weights(ir::Module& graph, onnx::ModelInterface& interface) {
  analysis::Claims claims;
  for (const analysis::Weight& weight : analysis::classify_weights(graph, graph.outputs())) {
    const auto written = interface.weights.find(slot_of(weight.value));
    if (written == interface.weights.end()) continue;
    claims.emplace(written->second.name,
                   weight.trainable ? analysis::Claim::kParameter : analysis::Claim::kConstant);
  }
  if (!claims.empty()) interface.metadata[analysis::kClaimsKey] = analysis::to_text(claims);
}

formats::Metadata all_metadata(const ir::Module& graph) {
  const ir::EditedSource source = ir::edits_of(graph);
  formats::Metadata entries = source.added;
  if (const auto* file = dynamic_cast<const formats::ModelFile*>(source.original.get())) {
    entries.insert(file->stored_metadata().begin(), file->stored_metadata().end());
  }
  // A format may work these out from its own file, rather than store them.
  for (const char* key : {formats::kFoldedScalingKey, analysis::kNamedLossesKey,
                          analysis::kPicturesKey, analysis::kPictureSizesKey}) {
    if (std::string text = source.metadata(key); !text.empty()) entries[key] = std::move(text);
  }
  if (std::string text = formats::describe_port_grids(graph); !text.empty())
    entries[formats::kPortGridsKey] = std::move(text);
  return entries;
}

/// Only derivatives need composites expanded: ONNX has many of them whole.
passes::Program resolved(const passes::Program& program) {
  const auto stands_for_others = [](const Node& node) {
    return node.op->has(ir::kStructural) && !node.inputs.empty() && !node.is(ops::kIf, ops::kWhile);
  };
  if (passes::any_node(program, stands_for_others))
    return passes::resolve(program, true, [](const ir::Op& op) { return onnx::has_exporter(op); });
  return passes::fuse_patterns(passes::prune(passes::simplify(program)));
}

}  // namespace

formats::Notes onnx::export_graph(const Graph& graph, const formats::Destination& to,
                                  const ExportOptions& options) {
  ir::Module& module = *ir::module_of(graph);
  onnx::ModelInterface interface {
    .metadata = all_metadata(module), .external_data = options.external_data
  };
  for (const auto& [key, text] : options.metadata) interface.metadata[key] = text;
  passes::Request request{module};
  choose_outputs(options, request, interface.outputs);
  choose_inputs(request, options.outputs.empty(), interface);
  // A weight of one element would otherwise be folded, and lose its name.
  for (const Tensor& parameter : graph.parameters())
    request.changing.push_back(ir::value_of(parameter));

  std::set<std::string> notes;
  const passes::Extract extract = passes::extract(request);
  for (const ir::Node* node : module.nodes()) {
    if (!node->is(ops::kStored) ||
        std::ranges::count(extract.writes, ir::slot_of(node->output())) == 0)
      continue;
    notes.insert(fmt::format("{} keeps no assignment from run to run, since ONNX has no state",
                             describe(node->output())));
  }
  extract.program->root().results.resize(request.fetches.size());
  const passes::Program program =
      onnx::legalize(resolved(onnx::with_element_shapes(extract.program)), notes);
  take_weights(module, program, interface);
  list_weights(module, interface);
  onnx::write_model(*program, interface, to, notes);
  return {notes.begin(), notes.end()};
}

}  // namespace pullback
