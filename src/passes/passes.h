// The rewrites that turn part of a user's graph into what a plan runs.
#pragma once

#include <memory>

#include "graph/backend.h"
#include "graph/module.h"
#include "graph/rewrite.h"

namespace pullback::passes {

/// A private graph whose top level is a function: it has the feeds as parameters and the fetches as
/// results. It has no variables and no control dependencies. A pass returns a new one.
using Program = std::shared_ptr<ir::Module>;

struct Request {
  struct Feed {
    const ir::Value* value;
    ir::Type type;
  };

  ir::Module& graph;
  std::vector<Feed> feeds;
  ir::Values fetches;
  /// Stored values that are written between runs, and so are not worth folding.
  ir::Values changing = {};
  bool optimize = true;
};

struct Extract {
  /// A stored value that became a literal: the program holds for this version of it alone.
  struct Assumption {
    const ir::Slot* slot;
    std::uint64_t version;
  };

  Program program;
  /// The variables that it sets. Their new values follow the fetches among its results.
  std::vector<ir::Slot*> writes;
  std::vector<Assumption> assumptions;
};

/// Which of `fed` a run needs. Fails if it needs an input without a feed, or ops that we lack.
std::vector<bool> needed_feeds(ir::Module& graph, const ir::Values& fed, const ir::Values& fetches);

/// The part of the graph that the fetches need, with the feeds' types.
Extract extract(const Request& request);

/// Replaces gradient nodes, and the composites for which `keeps` does not hold, and optimises if
/// asked to. The result has only ops that mean something outside a plan.
Program resolve(Program program, bool optimize, FunctionRef<bool(const ir::Op&)> keeps);
/// The same, keeping the composites that have a kernel in `backend`.
Program resolve(Program program, bool optimize, const ir::Backend& backend);

/// Gives exported norms, angles and logs of exponentials the finite values and gradients of their
/// sources.
Program stabilize(const Program& program);
/// Folds literals, merges equal nodes, drops those that do nothing, and hoists invariants.
Program simplify(const Program& program);
/// Recognises layer norm, RMS norm, RoPE, GELU, swish, softmax, log-softmax and attention in their
/// decomposed forms.
Program fuse_patterns(const Program& program);
/// Joins a last layer of many classes with the cross-entropy that alone reads its logits.
Program fuse_cross_entropy(const Program& program);
/// Has a transformer's backward pass compute cheap activations again, rather than keep them.
Program recompute(const Program& program);
/// Recognises softmax alone.
Program fuse_softmaxes(const Program& program);
/// Drops the results of branches and the state of loops that are unused or never change.
Program prune(Program program);
/// What a backend's kernel for chains can take.
struct ChainLimits {
  /// Whether an elementwise node may be a member; null if all may.
  bool (*admits)(const ir::Node&) = nullptr;
  size_t most_arrays = SIZE_MAX;  ///< Inputs and outputs together.
};
/// Joins neighbouring elementwise ops, for a backend that has a kernel for chains.
Program fuse_chains(const Program& program, const ChainLimits& limits = {});

/// Something cheaper that equals the node's only output, if there is anything.
Tensor simpler(const ir::Node& node);

/// A copy of `program` in which `rule` has replaced some nodes.
Program rewrite(const Program& program, ir::Rewriter::Rule rule);
/// Makes `results` the results of a new program's top level.
void set_results(ir::Module& program, const Tensors& results);
/// The arm of an `if` that must run, if its copied `predicate` is known; or null.
const ir::Region* known_arm(const ir::Node& branch, const Tensor& predicate);
/// Whether some node that the program runs meets `test`.
bool any_node(const Program& program, FunctionRef<bool(const ir::Node&)> test);

}  // namespace pullback::passes
