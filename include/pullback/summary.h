#pragma once

#include <string>

#include "pullback/graph.h"

// What a model holds.
namespace pullback {

/// A model's files, inputs, outputs, ops, weights, loops and variables: `pullback inspect`.
class Summary {
 public:
  /// With `all`, long lists are not shortened.
  [[nodiscard]] std::string to_text(bool all = false) const;
  [[nodiscard]] const std::string& to_json() const { return json_; }

 private:
  friend Summary summary(const Graph& graph);

  std::string json_;
};

Summary summary(const Graph& graph);

/// Why the model may compute something else than it did for its makers; empty if nothing is known.
/// The command and Python show it when they load the model.
std::string warning_about(const Graph& graph);

/// What the outputs need, in Graphviz's language. Loops and branches are boxes around their ops.
std::string to_dot(const Graph& graph);

}  // namespace pullback
