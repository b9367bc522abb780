// Reverse-mode differentiation. The rules for single ops stand with the ops.
#include "autodiff/backward.h"

#include <algorithm>

#include "autodiff/activity.h"
#include "autodiff/tapes.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/list.h"
#include "pullback/error.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"

namespace pullback::autodiff {
namespace {

using ir::Node;
using ir::Region;
using ir::Value;
using ir::Values;

/// A value as gradient rules see it. A straight-through gradient takes integers for floats.
Tensor as_real(const Value* value) {
  return is_integer(value->type.dtype) ? astype(wrap(value), DType::kFloat32) : wrap(value);
}

/// A node's operands, of which the active ones and those that they are combined with are real.
Tensors real_operands(const Node& node, const Activity& active) {
  const DType dtype = node.output()->type.dtype;
  Tensors operands;
  for (const Value* input : node.inputs) {
    const bool is_data =
        active(node.output()) && input->type.dtype == dtype && dtype != DType::kInt64;
    operands.push_back(active(input) || is_data ? as_real(input) : wrap(input));
  }
  return operands;
}

/// The cotangents found so far in one region. One that is undefined is zero.
class Cotangents {
 public:
  Tensor& operator[](const Value* value) { return sums_[value]; }

  void add(const Value* value, const Tensor& part) {
    if (!part.defined()) return;
    Tensor& sum = sums_[value];
    sum = sum.defined() ? ops::add_cotangents(sum, part) : part;
  }

  Tensor or_zero(const Value* value) {
    return sums_[value].defined() ? sums_[value] : ir::zero_cotangent(as_real(value));
  }

 private:
  std::unordered_map<const Value*, Tensor> sums_;
};

/// Whether an elementwise op may repeat this operand's elements.
bool may_broadcast(const Node& node, const Value* operand) {
  if (operand->type.is_static() && operand->type.shape == node.output()->type.shape) return false;
  return std::ranges::any_of(node.inputs, [&](const Value* other) {
    return other != operand && other->type.shape != Dims();
  });
}

/// Differentiates a composite by way of its definition.
void through_expansion(const Node& node, const Tensors& arriving, const Activity& active,
                       Cotangents& cotangents) {
  Tensors inputs = real_operands(node, active);
  Values operands;
  Values wrt;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!active(node.inputs[i])) continue;
    inputs[i] = identity(inputs[i]);
    operands.push_back(node.inputs[i]);
    wrt.push_back(ir::value_of(inputs[i]));
  }
  Values outputs;
  for (const Tensor& output : node.op->expand(inputs, node.attributes)) {
    outputs.push_back(import_value(*node.region->module, output));
  }
  const Tensors parts = pull_back(outputs, arriving, wrt);
  for (size_t i = 0; i < parts.size(); ++i) cotangents.add(operands[i], parts[i]);
}

void through_op(const Node& node, const Tensors& arriving, const Activity& active,
                Cotangents& cotangents) {
  const ir::Op& op = *node.op;
  const auto residuals = arriving.end() - static_cast<int64_t>(op.residuals);
  if (op.vjp == nullptr || std::any_of(residuals, arriving.end(), std::mem_fn(&Tensor::defined))) {
    through_expansion(node, arriving, active, cotangents);
    return;
  }
  Tensors outputs;
  for (const Value& output : node.outputs) {
    outputs.push_back(active(&output) ? as_real(&output) : wrap(&output));
  }
  ir::Vjp vjp(node.attributes, real_operands(node, active), std::move(outputs), arriving);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value* input = node.inputs[i];
    if (!active(input)) continue;
    vjp.operand = i;
    vjp.so_far = cotangents[input];
    Tensor part = op.vjp(vjp);
    if (part.defined() && op.has(ir::kElementwise) && may_broadcast(node, input)) {
      part = sum_to_shape(part, shape_of(vjp.input(i)));
    }
    cotangents[input] = vjp.so_far;
    cotangents.add(input, part);
  }
}

void sweep(const std::vector<const Node*>& nodes, const Activity& active, Cotangents& cotangents,
           Tapes* tapes);

Values active_among(const Values& values, const Activity& active) {
  Values chosen;
  std::ranges::copy_if(values, std::back_inserter(chosen), std::cref(active));
  return chosen;
}

// What a region captures gets a running cotangent, which goes into the backward region and comes
// out updated. So a read of a few elements costs only those, however deep it lies.

void through_if(const Node& node, const Tensors& arriving, const Activity& active,
                Cotangents& cotangents, Tapes& tapes) {
  const Values captures = active_among(node.captures, active);
  const auto reverse = [&](Region& arm) {
    return tapes.mirror(arm, tapes.visits(arm).before, [&] {
      Cotangents inner;
      for (const Value* capture : captures) inner[capture] = cotangents[capture];
      for (size_t i = 0; i < arriving.size(); ++i) {
        if (active(arm.results[i])) inner.add(arm.results[i], arriving[i]);
      }
      sweep(schedule(arm), active, inner, &tapes);
      Tensors results;
      for (const Value* capture : captures) results.push_back(inner.or_zero(capture));
      return results;
    });
  };
  const Tensors updated = build_if(
      *node.region->module, wrap(node.inputs[0]), [&] { return reverse(*node.regions[0]); },
      [&] { return reverse(*node.regions[1]); });
  for (size_t i = 0; i < captures.size(); ++i) cotangents[captures[i]] = updated[i];
}

ir::Type cotangent_type(const ir::Type& type) {
  if (type.kind == Kind::kList) return ir::Type::list(type.dtype);
  return {is_integer(type.dtype) ? DType::kFloat32 : type.dtype, type.shape};
}

void through_while(const Node& node, const Activity& active, Cotangents& cotangents, Tapes& tapes) {
  Region& body = *node.regions[0];
  const Values captures = active_among(node.captures, active);
  std::vector<size_t> carried;
  for (size_t i = 0; i < body.parameters.size(); ++i) {
    if (active(body.parameters[i])) carried.push_back(i);
  }
  const Tapes::Visits visits = tapes.visits(body);

  // The state is the captures' cotangents, those of the forward state, and the visits left.
  Tensors state;
  ir::Types types;
  const auto carry = [&](const Value* value) {
    state.push_back(cotangents.or_zero(value));
    types.push_back(cotangent_type(value->type));
  };
  for (const Value* capture : captures) carry(capture);
  for (const size_t i : carried) carry(node.output(i));
  state.push_back(visits.after);

  const auto step = [&](const Tensors& now) {
    const Tensor visit = now.back() - 1;
    return tapes.mirror(body, visit, [&] {
      Cotangents inner;
      auto given = now.begin();
      for (const Value* capture : captures) inner[capture] = *given++;
      for (const size_t i : carried) {
        const Tensor& arriving = *given++;
        if (active(body.results[i + 1])) inner.add(body.results[i + 1], arriving);
      }
      sweep(schedule(body), active, inner, &tapes);
      Tensors next{visit > visits.before};
      for (const Value* capture : captures) next.push_back(inner[capture]);
      for (const size_t i : carried) next.push_back(inner.or_zero(body.parameters[i]));
      next.push_back(visit);
      return next;
    });
  };
  state = build_while(*body.module, visits.after > visits.before, state, step, types);

  auto last = state.begin();
  for (const Value* capture : captures) cotangents[capture] = *last++;
  for (const size_t i : carried) {
    const Tensor& part = *last++;
    if (active(node.inputs[i + 1])) cotangents.add(node.inputs[i + 1], part);
  }
}

void through_regions(const Node& node, const Tensors& arriving, const Activity& active,
                     Cotangents& cotangents, Tapes* tapes) {
  if (tapes == nullptr) {
    Tapes own(*node.regions[0]->owner);
    through_regions(node, arriving, active, cotangents, &own);
    own.finish();
  } else if (node.is(ops::kIf)) {
    through_if(node, arriving, active, cotangents, *tapes);
  } else {
    through_while(node, active, cotangents, *tapes);
  }
}

void sweep(const std::vector<const Node*>& nodes, const Activity& active, Cotangents& cotangents,
           Tapes* tapes) {
  for (size_t i = nodes.size(); i-- > 0;) {
    const Node& node = *nodes[i];
    Tensors arriving;
    for (const Value& output : node.outputs) arriving.push_back(cotangents[&output]);
    if (std::ranges::none_of(arriving, &Tensor::defined)) continue;
    const ir::Scope located(node.origin);
    try {
      if (!node.regions.empty()) {
        through_regions(node, arriving, active, cotangents, tapes);
      } else if (active.passes(node) && std::ranges::any_of(node.inputs, std::cref(active))) {
        through_op(node, arriving, active, cotangents);
      }
    } catch (const Error&) {
      ir::rethrow_from(node.origin);
    }
  }
}

}  // namespace

Tensors pull_back(const Values& of, const Tensors& cotangents, const Values& wrt,
                  bool straight_through) {
  Values seeded;
  for (size_t i = 0; i < of.size(); ++i) {
    if (cotangents[i].defined()) seeded.push_back(of[i]);
  }
  const Activity active(current_region(*of[0]->node->region->module), seeded, wrt,
                        straight_through);
  active.require_rules();
  Cotangents found;
  for (size_t i = 0; i < of.size(); ++i) {
    if (active(of[i])) found.add(of[i], cotangents[i]);
  }
  sweep(active.nodes(), active, found, nullptr);
  Tensors results;
  for (const Value* value : wrt) results.push_back(found[value]);
  return results;
}

}  // namespace pullback::autodiff
