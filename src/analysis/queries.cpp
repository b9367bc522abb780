#include "analysis/queries.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/quantized_ops.h"
#include "analysis/real_values.h"
#include "analysis/views.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "passes/match.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;
using passes::Match;

/// Steps back over the nodes that keep every element, and lists those that move them, last first.
const Value* skip_views(const Value* value, std::vector<const Node*>& moves) {
  for (;; value = value->node->inputs[0]) {
    if (value->node->is(ops::kReshape, ops::kExpandDims, ops::kSqueeze, ops::kTranspose)) {
      moves.push_back(value->node);
    } else if (!value->node->is(ops::kIdentity, ops::kIdleDropout, ops::kAstype, ops::kEnsureShape,
                                ops::kCopy, ops::kIntegerKernel)) {
      return value;
    }
  }
}

/// Steps back over dequantisers and their quantisers.
const Value* skip_rounding(const Value* value, std::vector<const Node*>& moves) {
  while (const std::optional<DequantizeSite> read = DequantizeSite::of(*value->node, {})) {
    const Value* levels =
        read->layer == nullptr ? skip_views(read->operands[0].levels, moves) : value;
    const std::optional<QuantizeSite> site = QuantizeSite::of(*levels->node);
    if (!site) break;
    value = skip_views(site->input, moves);
  }
  return value;
}

/// An axis of this length: the last one if it fits, or else the first after the batch axis.
std::optional<int64_t> axis_of_length(const Tensor& x, int64_t length) {
  if (!x.has_rank() || x.rank() == 0 || length == kUnknown) return std::nullopt;
  if (x.dim(-1) == length) return -1;
  for (int64_t axis = 1; axis < x.rank(); ++axis) {
    if (x.dim(axis) == length) return axis;
  }
  return std::nullopt;
}

/// Does to the logits what `moves` do to the probabilities, so that labels fit both.
void arrange_like_output(Head& head, const std::vector<const Node*>& moves) {
  if (moves.empty()) return;
  Tensor moved = head.logits;
  for (auto node = moves.rbegin(); node != moves.rend(); ++node) {
    Tensors inputs = ir::wrap((*node)->inputs);
    inputs[0] = moved;
    moved = (*(*node)->op)(inputs, (*node)->attributes);
  }
  if (head.axis) {
    const int64_t classes = head.logits.has_rank() ? head.logits.dim(*head.axis) : kUnknown;
    const std::optional<int64_t> axis = axis_of_length(moved, classes);
    if (!axis) return;
    head.axis = axis;
  }
  head.logits = moved;
}

Match without_casts(Match value) {
  while (value.as(ops::kIdentity, ops::kIdleDropout, ops::kAstype)) value = value[0];
  return value;
}

bool is_one(const Value* value) {
  const ir::Slot* slot = ir::slot_of(value);
  if (slot == nullptr) return Match(value).equals(1);
  return !slot->variable && value->type.is_static() && product(*value->type.shape) == 1 &&
         value->node->region->module->read(*slot).item() == 1;
}

/// The head of positive values that are divided by their sum, which is a softmax by another name.
std::optional<Head> normalized_head(Match value) {
  const Match x = without_casts(value.as(ops::kDivide)[0]);
  Match total = value.as(ops::kDivide)[1];
  if (total.as(ops::kWhere)) total = total[2];  // ONNX's Normalizer leaves a row of zeros alone.
  const Match terms = total.as(ops::kSum)[0];
  if (!without_casts(terms.as(ops::kAbs) ? terms[0] : terms).same(x) || !x->type.shape) return {};
  const std::optional<Dims> axes = total[1].ints();
  if (!axes || axes->size() != 1 || total->node->attributes.integer("keepdims") == 0) return {};
  Head head{.kind = Head::kSoftmax, .axis = (*axes)[0]};
  const size_t rank = x->type.shape->size();
  if (x.as(ops::kSigmoid)) {
    head.logits = -softplus(-ir::wrap(x[0].value()));
  } else if (x.as(ops::kExp) ||
             (x.as(ops::kSoftmax) && normalize_axis(x->node->attributes.integer("axis"), rank) ==
                                         normalize_axis(*head.axis, rank))) {
    head.logits = ir::wrap(x[0].value());
  }
  return head.logits.defined() ? std::optional(head) : std::nullopt;
}

/// The head of 1 - sigmoid(z) beside sigmoid(z).
std::optional<Head> two_sided_head(Match value) {
  if (!value.as(ops::kConcatenate) || value->node->inputs.size() != 2) return {};
  const Match yes = without_casts(value[1]).as(ops::kSigmoid);
  const Match no = without_casts(value[0]).as(ops::kSubtract);
  if (!without_casts(no[1]).same(yes) || !is_one(behind_views(no[0].value()))) return {};
  const Tensor z = ir::wrap(yes[0].value());
  return Head{.kind = Head::kSigmoid,
              .logits = concatenate({-z, z}, value->node->attributes.integer("axis"))};
}

std::optional<Head> activation_of(const Value* value) {
  const Node& last = *value->node;
  if (last.is(ops::kSigmoid))
    return Head{.kind = Head::kSigmoid, .logits = ir::wrap(last.inputs[0])};
  if (last.is(ops::kSoftmax, ops::kLogSoftmax)) {
    return Head{.kind = last.is(ops::kSoftmax) ? Head::kSoftmax : Head::kLogSoftmax,
                .logits = ir::wrap(last.inputs[0]),
                .axis = last.attributes.integer("axis")};
  }
  return last.is(ops::kDivide) ? normalized_head(value) : two_sided_head(value);
}

}  // namespace

Tensor unzipped(const Tensor& output) {
  const Match map = without_casts(ir::value_of(output)).as(ops::kMapNew);
  const Match matrix = map[0].as(ops::kListWrite)[2].as(ops::kTranspose)[0];
  if (matrix) return ir::wrap(matrix.value());
  const Value* value = ir::value_of(output);
  return value != nullptr && real_value(value) != value ? ir::wrap(real_value(value)) : output;
}

Head head_of(const Tensor& output) {
  Head head{.logits = unzipped(output)};
  std::vector<const Node*> moves;
  const Value* value = skip_views(ir::value_of(head.logits), moves);
  if (value->node->is(ops::kArgmax)) {
    head.argmax = true;
    head.axis = value->node->attributes.integer("axis");
    head.logits = ir::wrap(value->node->inputs[0]);
    moves.clear();
    value = skip_views(value->node->inputs[0], moves);
  }
  // LIBSVM's margin is that of the first class, but ONNX Runtime writes it second.
  if (const Node& last = *value->node; last.is(ops::kConcatenate) &&
                                       foreign_op(last) == "SVMClassifier" && moves.empty() &&
                                       !head.argmax) {
    return {.logits = flip(head.logits, 1), .reversed = true};
  }
  const std::optional<Head> activation = activation_of(skip_rounding(value, moves));
  if (!activation) return head;
  head.kind = activation->kind;
  head.logits = activation->logits;
  if (activation->axis) head.axis = activation->axis;
  arrange_like_output(head, moves);
  return head;
}

Tensor default_output(ir::Module& module) {
  Tensors outputs = ir::wrap(module.outputs());
  std::ranges::transform(outputs, outputs.begin(), unzipped);
  if (outputs.empty()) fail("the graph has no outputs; choose the value to train");
  const ir::Scope temporary(ir::temporary_nodes(module));
  const auto found = std::ranges::find_if(outputs, [](const Tensor& output) {
    return output.kind() == Kind::kArray && (is_float(output.dtype()) || head_of(output).argmax);
  });
  return found == outputs.end() ? outputs.front() : *found;
}

std::vector<const Node*> cutting_nodes(const ir::Values& of, const ir::Values& wrt) {
  // For each value that `of` depends on, a node that cuts its gradient; null if a path is open.
  std::unordered_map<const Value*, const Node*> cuts;
  for (const Value* value : of) cuts[value] = nullptr;
  const std::vector<const Node*> nodes = schedule(*of.front()->node->region, of);
  for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
    const Node& node = **at;
    if (reads_only_shape(node)) continue;
    const auto reach = [&](const Value* input, const Node* cut) {
      const auto entry = cuts.emplace(input, cut).first;
      if (cut == nullptr) entry->second = nullptr;
    };
    for (const Value& output : node.outputs) {
      const auto found = cuts.find(&output);
      if (found == cuts.end()) continue;
      const bool stops = node.op->has(ir::kStopsGradient) || !output.type.differentiable();
      const Node* cut = stops ? &node : found->second;
      for (const Value* input : node.inputs) reach(input, cut);
      for (const Value* input : node.captures) reach(input, cut);
    }
  }
  std::vector<const Node*> result;
  for (const Value* value : wrt) result.push_back(cuts[value]);
  return result;
}

std::string foreign_op(const Node& node) { return node.origin ? node.origin->op : ""; }

bool depends_on(const Value* value, const ir::Values& sources) {
  bool found = false;
  schedule(*value->node->region, {value}, [&](const Value* reached) {
    found |= std::ranges::find(sources, reached) != sources.end();
    return found;
  });
  return found;
}

ir::Values needed_inputs(ir::Module& module, const ir::Values& values, const ir::Values& fed) {
  const auto is_fed = [&](const Value* value) {
    return std::ranges::find(fed, value) != fed.end();
  };
  const std::vector<const Node*> nodes = schedule(module.root(), values, is_fed);
  const std::unordered_set<const Node*> reached(nodes.begin(), nodes.end());
  ir::Values inputs = module.inputs();
  std::erase_if(
      inputs, [&](const Value* input) { return is_fed(input) || !reached.contains(input->node); });
  return inputs;
}

}  // namespace pullback::analysis
