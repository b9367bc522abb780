#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pullback/report.h"

namespace pullback {

/// The flags of `pullback train`, whose help describes each.
struct FineTuneOptions {
  DataOptions data = {};
  /// More inputs, each as "NAME=FILE" or "NAME=VALUE".
  std::vector<std::string> feed = {};
  /// A file with the names of the model's classes in order, one a line.
  std::string classes = {};
  ObjectiveOptions objective = {};

  std::optional<std::int64_t> epochs = {};
  /// By default 32, and for a language model up to 8.
  std::optional<std::int64_t> batch_size = {};
  std::int64_t accumulate = 1;
  std::int64_t seed = 0;
  bool no_shuffle = false;

  std::string optimizer = "adam";
  std::optional<double> lr = {};
  std::vector<std::string> lr_scale = {};
  std::string schedule = {};
  std::optional<std::int64_t> warmup = {};
  std::optional<double> momentum = {};
  std::optional<double> weight_decay = {};
  double l1 = 0;
  double clip_norm = 0;
  double clip_value = 0;

  /// A fraction to hold out, as text, or a path. `validation_data` gives other kinds of data.
  std::string validation = {};
  std::optional<Data> validation_data = {};
  std::int64_t validate_every = 1;
  std::int64_t patience = 0;
  /// With validation data, the best epoch is kept unless `keep_last` is set. `keep_best` holds
  /// some out even of few examples.
  bool keep_best = false;
  bool keep_last = false;
  std::string checkpoint = {};
  double checkpoint_seconds = FitOptions().checkpoint_seconds;
  std::int64_t keep_checkpoints = FitOptions().keep_checkpoints;
  bool resume = false;

  std::vector<std::string> train = {};
  std::vector<std::string> freeze = {};
  bool new_head = false;
  std::string pool = {};
  std::int64_t lora = 0;
  std::optional<double> lora_alpha = {};

  /// Put a scaling that a file gives into the model too, as a fitted one always is.
  bool fold_scale = false;
  /// Where to write the tuned model and the HTML page. Both are checked before the training.
  std::string out = {};
  std::string report = {};
  int threads = 0;
  /// Only the first peer measures and writes.
  Peers peers = {};
  std::string precision = "float32";
  std::string device = "cpu";
  /// Train with the file's own Dropout nodes, and its batch norms on each batch's statistics.
  bool dropout = false;
  bool train_norms = false;
};

/// A tuned model, with the report of its training.
struct FineTuneResult : Report {
  /// Writes the file that `pullback train` would, and returns the notes of `Graph::save`.
  std::vector<std::string> save(const std::filesystem::path& path) const;
  /// What `pullback train` prints, without and with --json.
  [[nodiscard]] std::string to_text() const;
  [[nodiscard]] std::string to_json() const;

  Graph graph;
  /// Where it was written, if anywhere.
  std::string file;
  std::string optimizer;
  double lr = 0;
  std::int64_t examples = 0;
  std::int64_t parameter_count = 0;
  /// Of the training, with the search for a learning rate.
  double seconds = 0;
  /// Whether `before` and `after` are of held-out data, rather than of a sample of the rest.
  bool validated = false;
  /// Whether the loss there has risen.
  bool worse = false;
};

/// Trains a copy of `graph` on labelled data, and chooses whatever the options leave open: the
/// loss, the learning rate, the epochs and the validation data.
FineTuneResult fine_tune(const Graph& graph, const Data& data, const FineTuneOptions& options = {},
                         const Monitor& monitor = {});

}  // namespace pullback
