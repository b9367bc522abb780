#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "pullback/data.h"
#include "runtime/runner.h"

// The options that bring data, and what becomes of them.
namespace pullback::cli {

/// How tables, text and pictures are read.
struct DataFlags {
  /// With `training`, also what only training chooses.
  void add_to(Command& command, bool training);
  [[nodiscard]] DataOptions options() const;

  DataOptions given;
  std::string classes_file;
  std::string tokenizer;
  std::string decimal;
  std::string fit;
  std::string order;
};

struct Inputs {
  Feeds feeds;
  /// The first table, picture or folder among the arguments, if any, and the input it is for.
  std::string data;
  std::string data_input;
};

/// Reads each "NAME=FILE", "NAME=VALUE" or "FILE", for computing `fetches`. With `takes_data`, one
/// table, picture or folder is left for `load_dataset`.
Inputs read_inputs(const Graph& graph, const std::vector<std::string>& arguments,
                   const ir::Values& fetches, bool takes_data);

/// The feeds for one run. A lone number fills an input that has axes.
std::vector<runtime::Feed> feeds_for_run(const Graph& graph, const Feeds& feeds);

/// The values with these names, or else the graph's outputs, each with the name to show.
std::vector<std::pair<std::string, const ir::Value*>> named_values(
    const Graph& graph, const std::vector<std::string>& names, const ir::Values& otherwise);

/// The one array in a file.
Tensor read_array(const std::string& path);

/// The examples in `inputs.data`, without labels, for computing `outputs`.
Dataset load_unlabelled(const Inputs& inputs, const Graph& graph, const Tensors& outputs,
                        DataOptions options);

/// `load_dataset`, with its notes printed.
Dataset load_with_notes(const std::string& path, const Graph& graph, const DataOptions& options);

}  // namespace pullback::cli
