#include "formats/common/dataflow/item.h"

#include "formats/common/importer.h"
#include "graph/module.h"
#include "pullback/ops/elementwise.h"
#include "tensor/fail.h"

namespace pullback::dataflow {
namespace {

/// The value of an item where one of `type` is needed.
Tensor typed_value(ir::Module& module, const Item& item, const ir::Type& type) {
  if (item.kind == Item::kHandle) fail("a variable's handle stands where a value is needed");
  if (item.kind != Item::kUnknown) return item.value;
  return formats::unsupported_node(module, "", "", {item.value}, {type})[0];
}

Tensor condition_of(ir::Module& module, const Item& item) {
  return typed_value(module, item, {DType::kBool, Dims()});
}

/// Whether a loop passes the item from step to step. Of references, only a write's result is.
bool is_carried(const Item& item) {
  if (item.kind == Item::kReference) return ir::value_of(item.value) != ir::value_of(item.variable);
  return item.kind != Item::kHandle && item.kind != Item::kUnknown;
}

/// An arm's items, or else why it cannot run.
struct Arm {
  Items items;
  std::string error;

  Tensors trace(ir::Module& module, size_t count, FunctionRef<Items()> build) {
    try {
      items = build();
    } catch (const Error& caught) {
      error = caught.what();
      const bool names_its_node = error.starts_with(module.label);
      const ir::Scope named(names_its_node ? ir::Origin() : ir::context().origin);
      return ir::failure(module, error, ir::Types(count));
    }
    if (items.size() != count) fail("an arm gives {} values, not {}", items.size(), count);
    Tensors values;
    for (const Item& item : items) {
      values.push_back(item.kind == Item::kHandle ? ir::token(module) : item.value);
    }
    return values;
  }
};

Item join(ir::Module& module, const Tensor& value, const Item& a, const Item& b) {
  if (a.kind == Item::kUnknown || b.kind == Item::kUnknown) return {value, Item::kUnknown};
  if (a.kind != Item::kHandle && b.kind != Item::kHandle) return {value};
  if (a.kind == b.kind && ir::value_of(a.variable) == ir::value_of(b.variable)) {
    return {value, Item::kHandle, a.variable};
  }
  return Result::unknown(module, "a branch that chooses between variables", {{value}}).outputs[0];
}

}  // namespace

Result Result::unknown(ir::Module& module, std::string_view op, const Items& inputs,
                       std::string_view reason) {
  Tensors values;
  for (const Item& input : inputs) values.push_back(input.value);
  return {{{formats::unsupported_node(module, op, reason, values)[0], Item::kUnknown}}};
}

bool Result::is_unknown() const { return outputs.size() == 1 && outputs[0].kind == Item::kUnknown; }

const Item& Result::output(size_t index) const {
  if (is_unknown()) return outputs[0];
  if (index >= outputs.size()) fail("it reads output {} of a node with {}", index, outputs.size());
  return outputs[index];
}

void Result::append_completion(ir::Values& after) const {
  const auto append = [&](const Tensor& tensor) {
    // A variable itself is nothing to wait for, and may have no value yet.
    if (tensor.defined() && ir::slot_of(ir::value_of(tensor)) == nullptr) {
      after.push_back(ir::value_of(tensor));
    }
  };
  for (const Item& item : outputs) append(item.value);
  for (const Tensor& effect : effects) append(effect);
}

Item forward(ir::Module& module, const Item& item) {
  if (item.kind == Item::kUnknown) return Result::unknown(module, "", {item}).outputs[0];
  if (item.kind != Item::kHandle) {
    return {identity(item.value), item.kind == Item::kValue ? Item::kValue : Item::kSnapshot,
            item.variable};
  }
  if (ir::context().after.empty()) return item;
  return {item.value.defined() ? identity(item.value) : ir::token(module), Item::kHandle,
          item.variable};
}

Result branch(ir::Module& module, const Item& predicate, size_t count, FunctionRef<Items()> if_true,
              FunctionRef<Items()> if_false) {
  Arm yes;
  Arm no;
  // A branch with no results still needs one that others can wait for.
  const auto trace = [&](Arm& arm, FunctionRef<Items()> build) {
    Tensors values = arm.trace(module, count, build);
    if (count == 0) values.push_back(ir::token(module));
    return values;
  };
  const Tensors values = ir::build_if(
      module, condition_of(module, predicate), [&] { return trace(yes, if_true); },
      [&] { return trace(no, if_false); });
  if (!yes.error.empty() && !no.error.empty()) throw Error(yes.error);
  if (count == 0) return {.effects = values};
  Result result;
  for (size_t i = 0; i < count; ++i) {
    result.outputs.push_back(join(module, values[i], (yes.error.empty() ? yes : no).items[i],
                                  (no.error.empty() ? no : yes).items[i]));
  }
  return result;
}

Result loop(ir::Module& module, const Items& initial,
            FunctionRef<Items(const Items& variables, bool first)> head,
            FunctionRef<Items(const Items& state)> body) {
  Items first = head(initial, true);
  const Tensor condition = condition_of(module, first.at(0));
  first.erase(first.begin());

  // Variables and unknown items stay outside the loop, and the body sees them there.
  const auto with_values = [&](const Tensors& values) {
    Items state = first;
    auto next = values.begin();
    for (Item& item : state) {
      if (!is_carried(item)) continue;
      if (item.kind == Item::kSnapshot) item = {};
      item.value = *next++;
    }
    return state;
  };
  Tensors carried;
  for (const Item& item : first) {
    if (is_carried(item)) carried.push_back(item.value);
  }
  const bool carries_nothing = carried.empty();
  if (carries_nothing) carried.push_back(ir::token(module));

  const auto step = [&](const Tensors& values) {
    const Items state = with_values(values);
    const Items next = head(body(state), false);
    Tensors results{condition_of(module, next[0])};
    for (size_t i = 0; i < state.size(); ++i) {
      const Item& item = next[i + 1];
      if (is_carried(state[i])) {
        results.push_back(typed_value(module, item, ir::type_of(state[i].value)));
      }
      if (state[i].is_variable() && item.kind != Item::kUnknown &&
          (!item.variable.defined() ||
           ir::value_of(item.variable) != ir::value_of(state[i].variable))) {
        fail("loop value {} stands for another variable after a step", i);
      }
    }
    if (carries_nothing) results.push_back(values[0]);
    return results;
  };
  const Tensors last = ir::build_while(module, condition, carried, step);

  Result result{with_values(last)};
  const ir::Scope after_loop(ir::Values{ir::value_of(last[0])});
  for (Item& item : result.outputs) {
    if (is_carried(item)) continue;
    const bool stays_a_reference = item.kind == Item::kReference;
    item = forward(module, item);
    if (stays_a_reference) item.kind = Item::kReference;
  }
  if (carries_nothing) result.effects = last;
  return result;
}

}  // namespace pullback::dataflow
