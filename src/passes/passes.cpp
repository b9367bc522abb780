// The order of the passes, and those that are one rule long.
#include "passes/passes.h"

#include <algorithm>

#include "autodiff/derivatives.h"
#include "autodiff/grad.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"

namespace pullback::passes {
namespace {

using ir::Node;

/// Replaces the chosen composites by their definitions. One with an operand of unknown rank stays:
/// it is expanded on the data when it runs.
Program expand(Program program, FunctionRef<bool(const ir::Op&)> chosen) {
  const auto expands = [&](const Node& node) {
    return node.op->expand != nullptr && chosen(*node.op) &&
           std::ranges::all_of(node.inputs, [](const ir::Value* input) {
             return input->type.shape || input->type.kind != Kind::kArray;
           });
  };
  while (any_node(program, expands)) {
    program = rewrite(program, [&](ir::Rewriter&, const Node& node, const Tensors& inputs) {
      return expands(node) ? std::optional(node.op->expand(inputs, node.attributes)) : std::nullopt;
    });
  }
  return program;
}

/// Whether the node is its first operand, and matters only to differentiation or mapping.
bool is_marker(const Node& node) { return node.is(ops::kWatch, ops::kCustomGradient); }

Program differentiate(const Program& program) {
  const Program expanded =
      rewrite(program, [](ir::Rewriter&, const Node& node, const Tensors& inputs) {
        if (node.is(ops::kMapped))
          return std::optional(autodiff::expand_mapped(inputs, node.attributes));
        return node.is(ops::kGradient)
                   ? std::optional(autodiff::expand_gradient(inputs, node.attributes))
                   : std::nullopt;
      });
  return rewrite(expanded, [](ir::Rewriter&, const Node& node, const Tensors& inputs) {
    return is_marker(node) || node.is(ops::kStopGradient) ? std::optional(inputs) : std::nullopt;
  });
}

}  // namespace

Program resolve(Program program, bool optimize, FunctionRef<bool(const ir::Op&)> keeps) {
  // The plain plan is the reference for the kernels too, so it expands every composite.
  const auto is_expanded = [&](const ir::Op& op) { return !optimize || !keeps(op); };
  program = stabilize(program);
  std::weak_ptr<ir::Module> folded;
  const auto fold_constants = [&] {
    if (optimize && program != folded.lock()) folded = program = prune(simplify(program));
  };
  fold_constants();
  if (optimize) program = fuse_patterns(program);
  if (!is_expanded(ops::kLinearCrossEntropy)) program = fuse_cross_entropy(program);
  if (any_node(program, [](const Node& node) {
        return node.is(ops::kGradient, ops::kMapped) || is_marker(node);
      })) {
    // At a wholly masked row, softmax's rule gives zeros where its arithmetic would give NaN. So
    // the plain plan uses that rule too.
    if (!optimize) program = fuse_softmaxes(program);
    program = differentiate(expand(program, [&](const ir::Op& op) {
      const bool uses_rule = optimize ? op.vjp != nullptr : op.is(ops::kSoftmax);
      return is_expanded(op) && !uses_rule && !op.has(ir::kQuantizes) &&
             !op.is(ops::kIntegerKernel);
    }));
  }
  program = expand(program, is_expanded);
  fold_constants();
  return program;
}

Program resolve(Program program, bool optimize, const ir::Backend& backend) {
  return resolve(std::move(program), optimize,
                 [&](const ir::Op& op) { return backend.kernel(op) != nullptr; });
}

Program rewrite(const Program& program, ir::Rewriter::Rule rule) {
  auto copy = std::make_shared<ir::Module>();
  ir::Rewriter rewriter(*copy, std::move(rule));
  for (const ir::Value* parameter : program->root().parameters) {
    copy->root().parameters.push_back(ir::value_of(placeholder(*copy, parameter->type)));
  }
  set_results(*copy, rewriter.inline_region(program->root(), wrap(copy->root().parameters)));
  return copy;
}

void set_results(ir::Module& program, const Tensors& results) {
  for (const Tensor& result : results) {
    program.root().results.push_back(import_value(program, result));
  }
}

const ir::Region* known_arm(const Node& branch, const Tensor& predicate) {
  const std::optional<Dims> known = ir::known_ints(predicate);
  return known && known->size() == 1 ? branch.regions[(*known)[0] != 0 ? 0 : 1] : nullptr;
}

bool any_node(const Program& program, FunctionRef<bool(const Node&)> test) {
  // The usual answer is no, and that needs no schedule.
  const std::vector<const Node*> all = program->nodes();
  if (std::ranges::none_of(all, [&](const Node* node) { return test(*node); })) return false;
  bool found = false;
  for_each_nested(schedule(program->root()),
                  [&](const Node& node) { found = found || test(node); });
  return found;
}

}  // namespace pullback::passes
