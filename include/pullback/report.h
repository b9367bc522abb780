#pragma once

#include <string>
#include <utility>
#include <vector>

#include "pullback/evaluation.h"
#include "pullback/task.h"
#include "pullback/train.h"

namespace pullback {

/// Which outputs the labels are for, and by which losses. What is left open is chosen.
struct ObjectiveOptions {
  /// In the order of the labels.
  std::vector<std::string> outputs = {};
  /// One for each output, or one for all. So are the `weights`.
  std::vector<std::string> losses = {};
  std::vector<double> weights = {};
  LossOptions loss_options = {};
  /// "logits" or "probabilities".
  std::string scores = {};
  std::int64_t top_k = 5;
};

struct ReportOptions {
  DataOptions data = {};
  /// More inputs, each as "NAME=FILE" or "NAME=VALUE".
  std::vector<std::string> feed = {};
  /// A file with the names of the model's classes in order, one a line.
  std::string classes = {};
  ObjectiveOptions objective = {};
  std::int64_t batch_size = 64;
  /// Have the text show each class and the confusion matrix, and the JSON the curves.
  bool details = false;
  /// A file to write the HTML page to.
  std::string report = {};
  int threads = 0;
  std::string precision = "float32";
  std::string device = "cpu";
};

/// How good a model is.
struct Report {
  /// One page that needs no other file and runs no script.
  [[nodiscard]] std::string to_html() const;
  /// What `pullback eval` prints, without and with --json.
  [[nodiscard]] std::string to_text() const;
  [[nodiscard]] std::string to_json() const;

  std::string title;
  std::vector<std::pair<std::string, std::string>> settings;
  /// What was done to the data, and what was assumed.
  std::vector<std::string> notes;
  std::vector<Objective> objectives;
  /// One for each objective. `before` is empty unless the model has been trained.
  std::vector<Evaluation> before;
  std::vector<Evaluation> after;
  History history = {};
  /// Whether the examples are named by picture files.
  bool pictures = false;
  bool details = false;
};

/// Measures a model on labelled data, with the losses that suit it: `pullback eval`.
Report report(const Graph& graph, const Data& data, const ReportOptions& options = {},
              const Monitor& monitor = {});

}  // namespace pullback
