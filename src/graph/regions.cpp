// Building branches and loops.
#include "graph/all_ops.h"
#include "graph/content.h"
#include "graph/module.h"
#include "tensor/fail.h"

namespace pullback::ir {
namespace {

void check_predicate(const Value* predicate) {
  const Type& type = predicate->type;
  const int64_t size = type.shape ? product(*type.shape) : kUnknown;
  if (type.kind != Kind::kArray || type.dtype != DType::kBool || (size != 1 && size != kUnknown)) {
    fail("a condition must be one bool, not {}", to_string(type));
  }
}

void trace(Region& region, FunctionRef<Tensors()> build) {
  const Scope inside(region);
  for (const Tensor& result : build()) {
    region.results.push_back(import_value(*region.module, result));
  }
}

Tensors finish(Module& module, const Op& op, Values inputs, std::vector<Region*> regions,
               const Types& types) {
  Node& node = place_node(module, op, std::move(inputs), {}, types);
  node.regions = std::move(regions);
  for (Region* region : node.regions) region->owner = &node;
  update_captures(node);
  module.publish(node);
  return outputs_of(node);
}

bool always_fails(const Region& region) {
  return !region.results.empty() && region.results[0]->node->is(ops::kFailure);
}

}  // namespace
}  // namespace pullback::ir

namespace pullback::ops {

using namespace ir;

const Op kIf({.name = "if", .flags = kStructural | kUnique});
const Op kWhile({.name = "while", .flags = kStructural | kUnique});
const Op kParameter({.name = "parameter", .flags = kStructural | kUnique});

}  // namespace pullback::ops

namespace pullback::ir {

const Value* add_parameter(Region& body, const Type& type) {
  const Scope inside(body, Scope::kWithoutControl);
  Node& node = place_node(*body.module, ops::kParameter, {}, {}, {type});
  body.module->publish(node);
  return body.parameters.emplace_back(node.output());
}

Tensors build_if(Module& module, const Tensor& predicate, FunctionRef<Tensors()> if_true,
                 FunctionRef<Tensors()> if_false) {
  const Value* condition = import_value(module, predicate);
  check_predicate(condition);
  Region& first = add_region(module);
  Region& second = add_region(module);
  trace(first, if_true);
  trace(second, if_false);
  const size_t count = first.results.size();
  if (second.results.size() != count) {
    fail("one arm gives {} results and the other {}", count, second.results.size());
  }
  if (count == 0) {
    // A node needs an output for others to depend on.
    for (Region* arm : {&first, &second}) trace(*arm, [&]() -> Tensors { return {token(module)}; });
  }
  Types types;
  for (size_t i = 0; i < first.results.size(); ++i) {
    const Type& a = (always_fails(first) ? second : first).results[i]->type;
    const Type& b = (always_fails(second) ? first : second).results[i]->type;
    const std::optional<Type> either = widen(a, b);
    if (!either)
      fail("result {} is {} in one arm and {} in the other", i, to_string(a), to_string(b));
    types.push_back(*either);
  }
  Tensors outputs = finish(module, ops::kIf, {condition}, {&first, &second}, types);
  outputs.resize(count);
  return outputs;
}

Tensors build_while(Module& module, const Tensor& condition, const Tensors& state,
                    FunctionRef<Tensors(const Tensors&)> body, const Types& declared) {
  if (state.empty()) {
    build_while(module, condition, {token(module)}, [&](const Tensors& carried) -> Tensors {
      return {body({}).at(0), carried[0]};
    });
    return {};
  }
  Values inputs{import_value(module, condition)};
  check_predicate(inputs[0]);
  Types types = declared;
  const auto absorb = [&](size_t i, const Type& type) {
    const std::optional<Type> wide = widen(types[i], type);
    if (!wide) fail("loop value {} changes from {} to {}", i, to_string(types[i]), to_string(type));
    return std::exchange(types[i], *wide) != *wide;
  };
  for (size_t i = 0; i < state.size(); ++i) {
    inputs.push_back(import_value(module, state[i]));
    if (i == types.size()) types.push_back(inputs.back()->type);
    absorb(i, inputs.back()->type);
  }
  while (true) {
    Region& region = add_region(module);
    for (const Type& type : types) add_parameter(region, type);
    trace(region, [&] { return body(wrap(region.parameters)); });
    if (region.results.size() != inputs.size()) {
      fail("a loop's body takes {} values but gives {}", state.size(),
           static_cast<int64_t>(region.results.size()) - 1);
    }
    check_predicate(region.results[0]);
    bool widened = false;
    for (size_t i = 0; i < state.size() && !always_fails(region); ++i) {
      widened |= absorb(i, region.results[i + 1]->type);
    }
    if (!widened) return finish(module, ops::kWhile, std::move(inputs), {&region}, types);
  }
}

}  // namespace pullback::ir
