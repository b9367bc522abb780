// What `fine_tune` returns, as a file, as text and as JSON.
#include "tasks/guard.h"
#include "tasks/options.h"
#include "tasks/report.h"
#include "tasks/training_outputs.h"
#include "tasks/training_verdict.h"

namespace pullback {

using namespace tasks;

void tasks::require_better_than_source(const FineTuneResult& result,
                                       const std::filesystem::path& path) {
  if (result.after.empty() || loss_change(result) < 0 || !is_source(result.graph, path)) return;
  fail("{}: it is kept, since the tuned model is no better on {}: the loss went from {} to {}; {}",
       path.string(), measured_on(result), metric_text("loss", result.before[0]["loss"]),
       metric_text("loss", result.after[0]["loss"]), advice_if_worse());
}

std::vector<std::string> FineTuneResult::save(const std::filesystem::path& path) const {
  require_better_than_source(*this, path);
  return graph.save(path);
}

std::string FineTuneResult::to_json() const {
  Json::List epochs;
  for (const Epoch& epoch : history.epochs) {
    epochs.push_back(Json::object({{"loss", epoch.loss},
                                   {"rate", epoch.lr},
                                   {"validation_loss", epoch.validation_loss},
                                   {"validation_accuracy", epoch.validation_accuracy}}));
  }
  return json_line(Json::object({{"file", file},
                                 {"examples", examples},
                                 {"parameter_count", parameter_count},
                                 {"optimizer", optimizer},
                                 {"lr", lr},
                                 {"seconds", seconds},
                                 {"epochs", epochs},
                                 {"validated", validated},
                                 {"before", evaluations_json(objectives, before)},
                                 {"after", evaluations_json(objectives, after)},
                                 {"worse", worse}}));
}

std::string FineTuneResult::to_text() const {
  constexpr std::string_view kMainMetrics[] = {
      "loss", "accuracy", "f1",         "rmse", "r2",       "entity_f1", "retrieval_accuracy",
      "mrr",  "spearman", "perplexity", "iou",  "distance", "cer",       "wer"};
  std::string text;
  for (size_t i = 0; i < after.size(); ++i) {
    TextRows rows{{fmt::format("{} on {}", objectives[i].output.name(), measured_on(*this)),
                   "before", "after"}};
    for (const auto& [name, value] : after[i].metrics) {
      if (std::ranges::count(kMainMetrics, name) == 0) continue;
      rows.push_back({name, metric_text(name, before[i][name]), metric_text(name, value)});
    }
    text += columns_text(rows, "<>");
  }
  if (!file.empty())
    text += fmt::format("wrote {} after {} of training\n", file, duration(seconds));
  return printable(text);
}

}  // namespace pullback
