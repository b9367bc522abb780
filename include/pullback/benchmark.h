#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pullback/predict.h"

namespace pullback {

struct BenchmarkOptions {
  /// Inputs, as for `predict`. The others get made-up data.
  std::vector<std::string> feed = {};
  /// The shapes of that data, each as "1,128" or "NAME=1,128".
  std::vector<std::string> shape = {};
  std::optional<std::int64_t> batch_size = {};
  std::vector<std::string> fetch = {};
  double seconds = 1;
  /// Time a step of Adam, rather than a run.
  bool train = false;
  bool profile = false;
  std::int64_t top = 20;
  /// A file to write a mean run to, as a Chrome trace.
  std::string trace = {};
  int threads = 0;
  std::string precision = "float32";
  std::string device = "cpu";
};

/// Times the loading of a model by `load`, and then its runs: `pullback bench`.
Outcome benchmark(const std::function<Graph()>& load, const BenchmarkOptions& options = {},
                  const Monitor& monitor = {});

}  // namespace pullback
