#include "convert.h"

#include "command.h"
#include "formats/save.h"
#include "graph/access.h"
#include "guard.h"
#include "output.h"
#include "pullback/data.h"
#include "pullback/load.h"

namespace pullback::cli {
namespace {

struct Arguments {
  Common common;
  std::string output;
  std::vector<std::string> fetches;
  bool external_data = false;
  bool fold_scale = false;
};

void run(const Arguments& arguments) {
  if (!formats::is_onnx_name(arguments.output)) {
    throw UsageError(fmt::format("{}: a model converts only to a .onnx file", arguments.output));
  }
  const Graph loaded = arguments.common.load();
  guard_of(loaded, {}).claim(arguments.output);
  const Graph graph = arguments.fold_scale ? fold_scale(loaded) : loaded;
  ExportOptions options{.external_data = arguments.external_data};
  for (const std::string& name : arguments.fetches) options.outputs.emplace_back(name, graph[name]);
  write_onnx(graph, arguments.output, options, arguments.common.json);
}

}  // namespace

void write_onnx(const Graph& graph, const std::string& path, const ExportOptions& options,
                bool json) {
  const std::vector<std::string> notes = graph.export_onnx(path, options);
  for (const std::string& sentence : notes) note(sentence);

  const Graph written = load(path, {.mmap = true});
  Json summary = Json::object({{"path", path}, {"notes", notes}});
  Table rows;
  for (const auto& [role, values] :
       {std::pair("input", written.inputs()), {"output", written.outputs()}}) {
    Json::List described;
    for (const Tensor& value : values) {
      rows.push_back({role, value.name(), to_string(ir::type_of(value))});
      described.push_back(describe_json(value.name(), ir::type_of(value)));
    }
    summary.set(std::string(role) + "s", described);
  }
  if (json) return print_json(summary);
  print("wrote {}\n", path);
  print_table(rows);
}

void add_convert(Command& program) {
  static Arguments arguments;
  Command command = program.add("convert", "Write a model of any format as ONNX",
                                "  pullback convert saved_model/ model.onnx\n"
                                "  pullback convert frozen.pb features.onnx --fetch pool_3\n"
                                "  pullback convert model.onnx double.onnx --dtype float64");
  command.common(arguments.common);
  command.option("OUT", arguments.output, "FILE", "The .onnx file to write");
  command.option("--fetch", arguments.fetches, "NAME", "A value to write (default: the outputs)");
  command.flag("--external-data", arguments.external_data,
               "Put the weights in OUT.data, as is done anyway above 2 GB");
  command.flag("--fold-scale", arguments.fold_scale, "Put the training's --scale into the model");
  command.on_run([] { run(arguments); });
}

}  // namespace pullback::cli
