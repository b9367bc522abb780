#pragma once

#include <string>
#include <vector>

#include "graph/module.h"

// Queries about how a graph computes its outputs.
namespace pullback::analysis {

/// The final activation of a model, and the logits before it.
struct Head {
  enum Kind : std::uint8_t { kNone, kSoftmax, kLogSoftmax, kSigmoid };

  Kind kind = kNone;
  /// Whether an ArgMax comes last of all.
  bool argmax = false;
  /// The value before the activation and the ArgMax, arranged like the output if the classes keep
  /// an axis of their own.
  Tensor logits;
  /// The axis of the classes in `logits`, if the graph shows it.
  std::optional<int64_t> axis;
  /// Whether the output's two scores are in the opposite order of their classes, and of `logits`.
  bool reversed = false;
};

/// What the last ops show. `scores_of` has the last word on logits and probabilities.
Head head_of(const Tensor& output);

/// The matrix of scores from which a ZipMap makes `output`, or the floats that a quantised output
/// stands for; any other value as it is.
Tensor unzipped(const Tensor& output);

/// The only output of a graph, or else the first that can be trained. It is `unzipped`.
Tensor default_output(ir::Module& module);

/// For each of `wrt`: the node that stops its gradient, if `of` depends on the value but every
/// path is cut; and otherwise null.
std::vector<const ir::Node*> cutting_nodes(const ir::Values& of, const ir::Values& wrt);

/// The file's name for a node's op; or nothing.
std::string foreign_op(const ir::Node& node);

/// Whether `value` is computed from any of `sources`.
bool depends_on(const ir::Value* value, const ir::Values& sources);

/// The inputs of the graph that `values` are computed from, unless `fed` stand in between.
ir::Values needed_inputs(ir::Module& module, const ir::Values& values, const ir::Values& fed = {});

}  // namespace pullback::analysis
