#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "pullback/tensor.h"

namespace pullback {

class Graph;

namespace runtime {
class Runner;
}

struct SessionOptions {
  /// Threads for each run; 0 means OMP_NUM_THREADS, or else the cores that the process may use.
  int threads = 0;
  /// Makes random ops repeatable.
  std::optional<std::uint64_t> seed = {};
  /// False runs each op as written, with no use of static shapes. Slow, but the reference.
  bool optimize = true;
  /// Seconds after which a run throws `Interrupted`; 0 means no limit.
  double time_limit = 0;
  /// The bytes that the session may hold, with a run's results; 0 means `Limits::memory`.
  std::int64_t memory_limit = 0;
  /// Where the graph runs. Feeds and results are in the host's memory whatever it is.
  std::string device = "cpu";
  /// "bfloat16" lets float32 products and convolutions round their operands, where that is faster.
  std::string precision = "float32";
};

/// A value of a graph, or its name.
using Key = std::variant<std::string, Tensor>;

/// Data for values of a graph. Any value may be fed; a feed that is not needed is ignored.
using Feeds = std::vector<std::pair<Key, Tensor>>;

/// Runs a graph, keeping a plan for each combination of fetches and feed shapes. Any number of
/// threads may call `run` at once.
class Session {
 public:
  explicit Session(const Graph& graph, const SessionOptions& options = {});

  /// Computes `fetches`. The results belong to the caller.
  Tensors run(const Feeds& feeds, const std::vector<Key>& fetches) const;

  /// Computes the graph's outputs.
  Tensors run(const Feeds& feeds = {}) const;

  /// Computes each value in `results` into the array beside it, which has that value's shape and
  /// any strides: say a `Tensor::view` of the caller's memory. Floats are converted to its dtype.
  /// Once the session has a plan for these shapes, the call allocates nothing of its own.
  void run_into(const Feeds& feeds, const Feeds& results) const;

 private:
  friend struct detail::Access;

  std::shared_ptr<runtime::Runner> runner_;
};

}  // namespace pullback
