#include "analysis/input_scaling.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/parameters.h"
#include "analysis/queries.h"
#include "analysis/views.h"
#include "graph/access.h"
#include "pullback/graph.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "pullback/session.h"

namespace pullback::analysis {
namespace {

using Readers = std::unordered_multimap<const ir::Value*, const ir::Node*>;

/// The nodes on the way to the outputs that read each value's elements.
Readers readers_in(ir::Module& module) {
  Readers readers;
  for (const ir::Node* node : schedule(module.root(), module.outputs())) {
    if (reads_only_shape(*node)) continue;
    for (const ir::Value* operand : node->inputs) readers.emplace(operand, node);
    for (const ir::Value* capture : node->captures) readers.emplace(capture, node);
  }
  return readers;
}

}  // namespace

std::optional<InputScaling> input_scaling(const ir::Value* input) {
  ir::Module& module = *input->node->region->module;
  const Readers readers = readers_in(module);
  ir::Values changing = parameters_of(module, module.outputs());
  for (const ir::Value* value : module.inputs()) changing.push_back(value);
  const Session session(ir::wrap(module.shared_from_this()), {.threads = 1});

  Tensor offset = scalar(0, DType::kFloat64);
  Tensor scale = scalar(1, DType::kFloat64);
  for (const ir::Value* x = input; readers.count(x) == 1;) {
    const ir::Node& node = *readers.find(x)->second;
    const bool is_first = node.inputs[0] == x;
    if (node.outputs.size() != 1 || !node.output()->type.differentiable() ||
        node.output()->type.shape != x->type.shape) {
      break;
    }
    x = node.output();
    if (node.is(ops::kIdentity, ops::kIdleDropout, ops::kEnsureShape, ops::kAstype)) continue;
    if (!node.is(ops::kAdd, ops::kMultiply) && !(is_first && node.is(ops::kSubtract, ops::kDivide)))
      break;
    const ir::Value* other = node.inputs[is_first ? 1 : 0];
    if (std::ranges::count(changing, other) > 0 || depends_on(other, changing)) break;
    const Tensor number = astype(session.run({}, {ir::wrap(other)})[0], DType::kFloat64);
    if (node.is(ops::kAdd)) offset = offset - number * scale;
    if (node.is(ops::kSubtract)) offset = offset + number * scale;
    if (node.is(ops::kMultiply)) scale = scale / number;
    if (node.is(ops::kDivide)) scale = scale * number;
  }
  // Keras's layer keeps its variance away from 0, and so divides by nearly 1 before it is adapted.
  const bool changes = any(abs(offset) + abs(scale - 1) > 1e-3).item<bool>();
  if (!changes || !all(isfinite(offset + scale)).item<bool>()) return std::nullopt;
  return InputScaling{offset, scale};
}

bool scales_bytes(const ir::Value* picture) {
  const Readers readers = readers_in(*picture->node->region->module);
  for (const ir::Value* x = picture; readers.count(x) == 1;) {
    const ir::Node& node = *readers.find(x)->second;
    if (node.is(ops::kAdd, ops::kSubtract, ops::kMultiply, ops::kDivide)) {
      // No spread or mean of values from 0 to 1 is as large as this, and all of bytes are.
      constexpr double kLeast = 32;
      const std::optional<InputScaling> own = input_scaling(x);
      return own && all((own->scale > kLeast) | (own->offset > kLeast)).item<bool>();
    }
    const bool moves_pixels =
        is_view(node) || node.is(ops::kIdentity, ops::kEnsureShape, ops::kBlend, ops::kTake);
    if (!moves_pixels || node.inputs[0] != x) break;
    x = node.output();
  }
  return false;
}

}  // namespace pullback::analysis
