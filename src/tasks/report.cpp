// Measuring a model on labelled data, and the results as text and JSON.
#include "tasks/report.h"

#include "dataset/examples.h"
#include "graph/access.h"
#include "platform/atomic_file.h"
#include "tasks/guard.h"
#include "tasks/objectives.h"
#include "tasks/options.h"

namespace pullback {
namespace tasks {
namespace {

Json evaluation_json(const Objective& objective, const Evaluation& evaluation, bool curves) {
  Json::Members members{{"output", objective.output.name()},
                        {"loss_name", objective.loss.name()},
                        {"examples", evaluation.examples}};
  members.insert(members.end(), evaluation.metrics.begin(), evaluation.metrics.end());
  members.emplace_back("names", evaluation.names);
  members.emplace_back("details",
                       Json::Members(evaluation.details.begin(), evaluation.details.end()));
  if (!evaluation.confusion.empty()) members.emplace_back("confusion", evaluation.confusion);
  if (!evaluation.reliability.empty()) members.emplace_back("reliability", evaluation.reliability);
  Json::List points;
  for (const Evaluation::Curve& curve : evaluation.curves) {
    points.push_back(Json::object({{"thresholds", curve.thresholds},
                                   {"false_alarm_rate", curve.false_alarm_rate},
                                   {"recall", curve.recall},
                                   {"precision", curve.precision}}));
  }
  if (curves && !points.empty()) members.emplace_back("curves", points);
  return members;
}

std::string details_text(const Evaluation& evaluation) {
  std::string text = '\n' + columns_text(details_of(evaluation), "<>");
  if (evaluation.confusion.empty()) return text;
  TextRows rows{{"is \\ taken for"}};
  for (size_t i = 0; i < evaluation.names.size(); ++i) {
    rows[0].push_back(evaluation.names[i]);
    rows.push_back({evaluation.names[i]});
    for (const int64_t count : evaluation.confusion[i])
      rows.back().push_back(std::to_string(count));
  }
  return text + '\n' + columns_text(rows, "<>");
}

}  // namespace

TextRows details_of(const Evaluation& evaluation) {
  TextRows rows{{""}};
  for (const auto& entry : evaluation.details) rows[0].push_back(entry.first);
  for (size_t i = 0; i < evaluation.names.size(); ++i) {
    rows.push_back({evaluation.names[i]});
    for (const auto& [name, values] : evaluation.details)
      rows.back().push_back(metric_text(name, values[i]));
  }
  return rows;
}

Json evaluations_json(const std::vector<Objective>& objectives,
                      const std::vector<Evaluation>& results, bool curves) {
  Json::List all;
  for (size_t i = 0; i < results.size(); ++i)
    all.push_back(evaluation_json(objectives[i], results[i], curves));
  Json json = all.empty() ? Json() : all[0];
  if (all.size() > 1) json.set("outputs", all);
  return json;
}

}  // namespace tasks

using namespace tasks;

std::string Report::to_json() const {
  return json_line(evaluations_json(objectives, after, details));
}

std::string Report::to_text() const {
  std::string text;
  for (size_t i = 0; i < after.size(); ++i) {
    text += fmt::format("{}, {}\n", counted(after[i].examples, "example"), describe(objectives[i]));
    TextRows rows;
    for (const auto& [name, value] : after[i].metrics)
      rows.push_back({name, metric_text(name, value)});
    text += columns_text(rows, "<>");
    const size_t count = after[i].names.size();
    const bool few_targets = after[i].reliability.empty() && count > 1 && count <= 12;
    if (count > 0 && (details || few_targets)) text += details_text(after[i]);
  }
  return printable(text);
}

Report report(const Graph& graph, const Data& data, const ReportOptions& options,
              const Monitor& monitor) {
  check_options(options);
  const LabelledData labelled{{data, options.data, options.feed, options.classes},
                              options.objective};
  guard_of(graph, labelled.sources.files()).claim(options.report);
  DataOptions reading = labelled.data_options(graph);
  reading.test = true;
  const Dataset examples = load_with_notes(data, graph, reading, monitor);
  Report found{.title = "Evaluation of " + name_of(graph),
               .settings = {{"data", dataset::name_of(data)}},
               .notes = examples.notes(),
               .objectives = labelled.objectives(graph, examples),
               .pictures = dataset::examples_of(examples).picture_file != nullptr,
               .details = options.details};
  for (const Objective& objective : found.objectives)
    found.settings.emplace_back("loss", describe(objective));
  found.after = evaluate_visibly(graph, examples, found.objectives,
                                 {options.batch_size,
                                  options.objective.top_k,
                                  options.threads,
                                  {},
                                  options.precision,
                                  options.device},
                                 monitor);
  if (!options.report.empty()) platform::write_file(options.report, found.to_html());
  return found;
}

Options options_of(ReportOptions& options) {
  Options all{threads_option(options.threads),
              device_option(options.device),
              precision_option(options.precision),
              {"batch_size", &options.batch_size, "N", "Examples in a run", 1},
              {"details", &options.details, "",
               "Show each class and the confusion matrix; in JSON, the curves"},
              {"report", &options.report, "FILE", "Write the results as one HTML page"}};
  add_labelled_options(all, options.data, options.feed, options.classes, options.objective, false);
  return all;
}

}  // namespace pullback
