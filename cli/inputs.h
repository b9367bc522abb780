#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "pullback/data.h"
#include "runtime/runner.h"

// What `-i` and `--fetch` name.
namespace pullback::cli {

/// What `run`, `grad` and `explain` share: a model, what to feed it and where the results go.
struct RunFlags {
  /// `takes` and `writes` are the help for `-i` and `-o`.
  void add_to(Command& command, const std::string& takes, const std::string& writes);

  Common common;
  std::vector<std::string> inputs;
  std::string output;
  std::optional<int64_t> seed;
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

/// Values, each with the name to show.
using NamedValues = std::vector<std::pair<std::string, const ir::Value*>>;

/// The values with these names, or if there are none `otherwise`.
NamedValues named_values(const Graph& graph, const std::vector<std::string>& names,
                         const ir::Values& otherwise);
/// The values with these names, or else the graph's outputs, of which there must then be some.
NamedValues fetched_values(const Graph& graph, const std::vector<std::string>& names);
ir::Values without_names(const NamedValues& named);

/// The one array in a file.
Tensor read_array(const std::string& path);

/// The examples in `inputs.data`, without labels, for computing `outputs`.
Dataset load_unlabelled(const Inputs& inputs, const Graph& graph, const Tensors& outputs,
                        DataOptions options);

/// `load_dataset`, with its notes printed.
Dataset load_with_notes(const std::string& path, const Graph& graph, const DataOptions& options);

}  // namespace pullback::cli
