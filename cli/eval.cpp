#include "data/atomic_file.h"
#include "guard.h"
#include "objectives.h"
#include "report.h"
#include "train/examples.h"

namespace pullback::cli {
namespace {

struct Arguments {
  Common common;
  ObjectiveFlags objective;
  int64_t batch_size = 64;
  bool details = false;
};

void print_details(const Evaluation& evaluation) {
  print("\n");
  print_table(details_of(evaluation), "<>");
  if (evaluation.confusion.empty()) return;
  Table table{{"is \\ taken for"}};
  for (size_t i = 0; i < evaluation.names.size(); ++i) {
    table[0].push_back(evaluation.names[i]);
    table.push_back({evaluation.names[i]});
    for (const int64_t count : evaluation.confusion[i])
      table.back().push_back(std::to_string(count));
  }
  print("\n");
  print_table(table, "<>");
}

void run(const Arguments& arguments) {
  const ObjectiveFlags& flags = arguments.objective;
  const Graph graph = arguments.common.load();
  guard_of(graph, flags.files()).claim(flags.report);
  DataOptions options = flags.data_options(graph);
  options.test = true;
  const Dataset data = load_with_notes(flags.path, graph, options);
  const std::vector<Objective> objectives = flags.objectives(graph, data);
  const std::vector<Evaluation> results = evaluate_visibly(
      graph, data, objectives, {arguments.batch_size, flags.top_k, arguments.common.threads});
  if (!flags.report.empty()) {
    Report report{"Evaluation of " + arguments.common.model,
                  {{"data", flags.path}},
                  data.notes(),
                  objectives,
                  {},
                  results};
    for (const Objective& objective : objectives)
      report.settings.push_back({"loss", describe(objective)});
    report.pictures = train::examples_of(data).are_pictures();
    data::write_file(flags.report, to_html(report));
  }
  if (arguments.common.json) return print_json(to_json(objectives, results, arguments.details));
  for (size_t i = 0; i < results.size(); ++i) {
    print("{}, {}\n", counted(results[i].examples, "example"), describe(objectives[i]));
    Table table;
    for (const auto& [name, value] : results[i].measures)
      table.push_back({name, measure_text(name, value)});
    print_table(table, "<>");
    const size_t count = results[i].names.size();
    const bool few_targets = results[i].reliability.empty() && count > 1 && count <= 12;
    if (count > 0 && (arguments.details || few_targets)) print_details(results[i]);
  }
}

}  // namespace

void add_eval(Command& program) {
  static Arguments arguments;
  Command command =
      program.add("eval", "Measure how good a model is on labelled data",
                  "  pullback eval model.onnx --data test.csv --label species\n"
                  "  pullback eval tuned.onnx --data /usr/share/datasets/fashion-mnist --details\n"
                  "  pullback eval tuned.onnx --data photos/ --report report.html");
  command.common(arguments.common);
  command.option("--batch-size", arguments.batch_size, "N", "Examples in a run").at_least(1);
  command.flag("--details", arguments.details,
               "Show each class and the confusion matrix; in JSON, the curves");
  arguments.objective.add_to(command, false);
  command.on_run([] { run(arguments); });
}

}  // namespace pullback::cli
