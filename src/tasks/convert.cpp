
#include "formats/save.h"
#include "graph/access.h"
#include "pullback/data.h"
#include "pullback/load.h"
#include "pullback/transfer.h"
#include "tasks/guard.h"
#include "tasks/options.h"
#include "tasks/results.h"
#include "tasks/text.h"

namespace pullback {
namespace tasks {
namespace {

Outcome describe_written(const std::string& path, const std::vector<std::string>& notes,
                         const Monitor& monitor) {
  for (const std::string& sentence : notes) note(monitor, sentence);

  const Graph written = load(path, {.mmap = true});
  Json summary = Json::object({{"path", path}, {"notes", notes}});
  TextRows rows;
  for (const auto& [role, values] :
       {std::pair("input", written.inputs()), {"output", written.outputs()}}) {
    Json::List described;
    for (const Tensor& value : values) {
      rows.push_back({role, value.name(), to_string(ir::type_of(value))});
      described.push_back(describe_json(value.name(), ir::type_of(value)));
    }
    summary.set(std::string(role) + "s", described);
  }
  return {printable(fmt::format("wrote {}\n", path)) + columns_text(rows), json_line(summary)};
}

}  // namespace

Outcome write_onnx(const Graph& graph, const std::string& path, const ExportOptions& options,
                   const Monitor& monitor) {
  return describe_written(path, graph.export_onnx(path, options), monitor);
}

}  // namespace tasks

using namespace tasks;

Outcome convert(const Graph& graph, const std::string& path, const ConvertOptions& options,
                const Monitor& monitor) {
  if (!formats::is_onnx_name(path)) bad_usage("{}: a model converts only to a .onnx file", path);
  guard_of(graph, {}).claim(path);
  const Graph folded = options.fold_scale ? fold_scale(graph) : graph;
  // An ONNX file then keeps its own nodes.
  if (options.fold_scale && options.fetch.empty() && !options.external_data)
    return describe_written(path, folded.save(path), monitor);
  ExportOptions exporting{.external_data = options.external_data};
  for (const std::string& name : options.fetch) exporting.outputs.emplace_back(name, folded[name]);
  return write_onnx(folded, path, exporting, monitor);
}

Options options_of(ConvertOptions& options) {
  return {
      {"fetch", &options.fetch, "NAME", "A value to write (default: the outputs)"},
      {"external_data", &options.external_data, "",
       "Put the weights in OUT.data, as is done anyway above 2 GB"},
      {"fold_scale", &options.fold_scale, "", "Put the scaling that it remembers into the model"}};
}

}  // namespace pullback
