#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/storage.h"
#include "pullback/data.h"
#include "pullback/task.h"
#include "runtime/runner.h"

// What a task reads, and which values it computes.
namespace pullback::tasks {

struct InputSources {
  /// `given`, with the classes read from their file.
  [[nodiscard]] DataOptions options() const;
  /// The arguments that may name a file to read.
  [[nodiscard]] std::vector<std::string> files() const;

  Data data;
  DataOptions given;
  /// Each "NAME=FILE", "NAME=VALUE" or "FILE".
  std::vector<std::string> feed;
  std::string classes = {};
};

struct Inputs {
  Feeds feeds;
  /// The first table, picture or folder among the sources, if any, and the input it is for.
  std::optional<Data> examples;
  std::string examples_input;
  /// If that is a table in a file, the file, of which only the start has been looked at.
  std::unique_ptr<data::InputFile> table = {};
  /// The tables whose rows are among the feeds.
  std::vector<Dataset> fed_tables = {};
  /// Whether real numbers were given for a quantised input, whose feed now holds their levels.
  bool has_reals = false;
};

/// Reads the sources, for computing `fetches`. With `takes_examples`, one table, picture or folder
/// is left for `load_dataset`.
Inputs read_inputs(const Graph& graph, const InputSources& sources, const ir::Values& fetches,
                   bool takes_examples);

/// The feeds for one run. A lone number fills an input that has axes.
std::vector<runtime::Feed> feeds_for_run(const Graph& graph, const Feeds& feeds,
                                         const Monitor& monitor);

/// Values, each with the name to show.
using NamedValues = std::vector<std::pair<std::string, const ir::Value*>>;

/// The values with these names, or if there are none `otherwise`.
NamedValues named_values(const Graph& graph, const std::vector<std::string>& names,
                         const ir::Values& otherwise);
/// The values with these names, or else the graph's outputs, of which there must then be some.
NamedValues fetched_values(const Graph& graph, const std::vector<std::string>& names);
ir::Values without_names(const NamedValues& named);

/// Fails if `row`, or by default any row, is one that the rule for missing values drops.
void require_complete(const dataset::Examples& examples, std::optional<int64_t> row = {});

/// The one array in a file.
Tensor read_array(const std::string& path);

/// `inputs.examples`, without labels, for computing `outputs`.
Dataset load_unlabelled(const Inputs& inputs, const Graph& graph, const Tensors& outputs,
                        DataOptions options, const Monitor& monitor);

/// `load_dataset`, with its notes sent to the monitor. No scaling is fitted to test data.
Dataset load_with_notes(const Data& data, const Graph& graph, const DataOptions& options,
                        const Monitor& monitor);

}  // namespace pullback::tasks
