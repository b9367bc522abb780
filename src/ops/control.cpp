#include "pullback/control.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "graph/module.h"
#include "ops/list.h"
#include "ops/rules.h"
#include "ops/trial.h"
#include "pullback/grad.h"
#include "pullback/state.h"

namespace pullback {
namespace {

using namespace ops;

bool holds(const Tensor& predicate) {
  const Array& array = ir::array_of(predicate);
  if (array.dtype != DType::kBool || array.size() != 1)
    fail("a condition must be one bool, not {}", describe(array));
  return array.item() != 0;
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The graph of `values`, or else that of the loop or branch that is being built, or null.
std::shared_ptr<ir::Module> graph_around(const Tensors& values) {
  ir::Module* module = ir::common_module(values);
  const ir::Region* region = ir::context().region;
  if (module == nullptr && region != nullptr && region->parent != nullptr) module = region->module;
  return module != nullptr ? module->shared_from_this() : nullptr;
}

/// The state as a loop's condition takes it: floats are values of the graph that a gradient taken
/// in the condition holds fixed, like the arguments of the body.
Tensors held_fixed(ir::Module& module, Tensors state) {
  for (Tensor& x : state) {
    if (ir::type_of(x).differentiable()) x = stop_gradient(ir::wrap(ir::import_value(module, x)));
  }
  return state;
}

using ScanStep = std::function<Scanned(const Tensors&, const Tensors&)>;

/// The length that the inputs and the options agree on.
Tensor step_count(const Tensors& inputs, const ScanOptions& options) {
  Tensors lengths;
  if (options.length)
    lengths.push_back(Ints(ir::as_tensor(*options.length, DType::kInt64)).tensor());
  for (const Tensor& input : inputs) {
    const bool known = input.has_rank() && input.dim(0) != kUnknown;
    lengths.push_back(known ? Ints(input.dim(0)).tensor() : ravel(size_of(input, 0)));
  }
  if (lengths.empty()) fail("a scan without inputs needs a length");
  Tensor count = scalar(lengths[0], DType::kInt64);
  if (lengths.size() == 1 && !options.length) return count;
  const Tensor agree = check(equal(concatenate(lengths), maximum(count, 0)),
                             "the lengths of a scan must be equal, and not negative");
  return agree.has_data() ? count : no_op(count, {agree});
}

/// Runs a scan at once; or, if a step turns out to involve a graph, sets `module` and gives up.
std::optional<Scanned> scan_data(const ScanStep& step, const Tensors& state, const Tensors& inputs,
                                 int64_t count, bool reverse, std::shared_ptr<ir::Module>& module) {
  Scanned last{state};
  std::vector<Tensors> columns;
  // Without any slice, a step on zeros tells the types of the outputs.
  for (int64_t done = 0; done < std::max<int64_t>(count, 1); ++done) {
    Tensors slices;
    for (const Tensor& input : inputs) {
      slices.push_back(count == 0 ? zeros(shape_part(input, 1), input.dtype())
                                  : take(input, reverse ? count - 1 - done : done));
    }
    module = graph_found_by([&] {
      last = step(last.state, slices);
      return joined(last.state, last.outputs);
    });
    if (module) return std::nullopt;
    if (done == 0) columns.resize(last.outputs.size());
    if (last.outputs.size() != columns.size())
      fail("the steps of a scan give different numbers of outputs");
    for (size_t i = 0; i < columns.size(); ++i) columns[i].push_back(copy(last.outputs[i]));
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    if (reverse) std::ranges::reverse(columns[i]);
    last.outputs[i] = slice(stack(columns[i]), 0, count, 0);
  }
  return Scanned{count == 0 ? state : last.state, last.outputs};
}

/// Makes a loop that has just been built also write `value` to a list, at `index`. Both are values
/// of its body. Adding the list afterwards spares a trace of the body just to learn its type.
Tensor collect(ir::Region& body, const Tensor& count, const Tensor& index, const Tensor& value) {
  const Type element = ir::type_of(value);
  if (element.kind != Kind::kArray)
    fail("a scan can stack only arrays, not {}", to_string(element));
  const Tensor empty = list_new(count, element.dtype, {.element_shape = element.shape});
  body.owner->inputs.push_back(ir::import_value(*body.module, empty));
  const Type type = Type::list(element.dtype, element.shape);
  const Tensor list = ir::wrap(ir::add_parameter(body, type));
  const ir::Scope inside(body);
  body.results.push_back(ir::value_of(list_write(list, index, value)));
  return ir::wrap(ir::add_output(*body.owner, type));
}

Scanned scan_graph(ir::Module& module, const ScanStep& step, Tensors state, const Tensors& inputs,
                   const Tensor& count, bool reverse) {
  // Data is copied into the graph once, however often the body is traced.
  Tensors sources;
  for (const Tensor& input : inputs) sources.push_back(ir::wrap(ir::import_value(module, input)));
  // The inputs go through the loop as state, so that a gradient in the body holds the slices fixed.
  // A plan drops that state again.
  const int64_t width = std::ssize(state);
  const Tensor last_index = count - 1;
  Tensor index;
  Tensors outputs;
  state = joined(joined(state, sources), {scalar(0, DType::kInt64)});
  state = ir::build_while(module, count > 0, state, [&](const Tensors& now) {
    index = reverse ? last_index - now.back() : now.back();
    const Tensors carried(now.begin() + width, now.end() - 1);
    Tensors slices;
    for (const Tensor& source : carried) slices.push_back(take(source, index));
    const Scanned next = step({now.begin(), now.begin() + width}, slices);
    outputs = next.outputs;
    const Tensor done = now.back() + 1;
    return joined(joined(joined({done < count}, next.state), carried), {done});
  });
  ir::Region& body = *ir::value_of(state.back())->node->regions[0];
  for (Tensor& output : outputs) output = collect(body, count, index, output);
  ir::update_captures(*body.owner);
  for (Tensor& output : outputs) output = list_read(output, arange(0, count));
  state.resize(width);
  return {state, outputs};
}

}  // namespace

const Op ops::kCheck({.name = "check",
                      .attributes = {{"message", kString}},
                      .dtypes = kBools,
                      .flags = kEffect | kUnique | kStopsGradient,
                      .infer = [](const Inference& in) -> Types {
                        in.common_dtype();
                        return {Type::none()};
                      }});

Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  if (predicate.has_data()) return holds(predicate) ? if_true() : if_false();
  return ir::build_if(*ir::module_of(predicate), predicate, if_true, if_false);
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, Tensors state) {
  const auto advance = [&](const Tensors& current) {
    Tensors next = body(current);
    if (next.size() != current.size())
      fail("a loop's body takes {} values but gives {}", current.size(), next.size());
    return next;
  };
  // Steps are taken at once for as long as no graph is involved.
  std::shared_ptr<ir::Module> module = graph_around(state);
  while (!module) {
    Tensors next;
    module = graph_found_by([&] { return next = {condition(state)}; });
    if (module) break;
    if (!holds(next[0])) return state;
    module = graph_found_by([&] { return next = advance(state); });
    if (!module) state = std::move(next);
  }
  const auto goes_on = [&](const Tensors& now) { return condition(held_fixed(*module, now)); };
  return ir::build_while(*module, goes_on(state), state, [&](const Tensors& current) {
    const Tensors next = advance(current);
    return joined({goes_on(next)}, next);
  });
}

Scanned scan(const ScanStep& step, Tensors state, const Tensors& inputs,
             const ScanOptions& options) {
  const Tensor count = step_count(inputs, options);
  const ScanStep checked = [&](const Tensors& current, const Tensors& slices) {
    Scanned next = step(current, slices);
    if (next.state.size() != current.size()) {
      fail("a step takes {} values as its state but gives {}", current.size(), next.state.size());
    }
    return next;
  };
  std::shared_ptr<ir::Module> module = graph_around(joined(joined(state, inputs), {count}));
  if (!module) {
    if (auto result =
            scan_data(checked, state, inputs, count.item<int64_t>(), options.reverse, module))
      return *result;
  }
  return scan_graph(*module, checked, std::move(state), inputs, count, options.reverse);
}

Tensor ops::check(const Tensor& condition, const std::string& message) {
  return kCheck({condition}, {{"message", message}});
}

Tensors ops::scan_steps(const Tensor& count, const Tensors& state, const Types& stacked,
                        const Tensors& shapes,
                        FunctionRef<Tensors(const Tensor&, const Tensors&)> step) {
  const Tensor zero = scalar(0, DType::kInt64);
  const Tensor steps = scalar(count, DType::kInt64);
  Tensors carried = state;
  for (const Type& type : stacked)
    carried.push_back(list_new(zero, type.dtype, {.element_shape = type.shape}));
  carried.push_back(zero);
  carried =
      while_loop([&](const Tensors& now) { return now.back() < steps; },
                 [&](const Tensors& now) {
                   Tensors next = step(now.back(), {now.begin(), now.begin() + std::ssize(state)});
                   if (next.size() + 1 != now.size())
                     fail("a step must give {} values, not {}", now.size() - 1, next.size());
                   for (size_t i = state.size(); i < next.size(); ++i)
                     next[i] = list_write(now[i], now.back(), next[i]);
                   next.push_back(now.back() + 1);
                   return next;
                 },
                 carried);
  carried.pop_back();
  const Tensor indices = arange(0, steps);
  for (size_t i = 0; i < stacked.size(); ++i) {
    Tensor& list = carried[state.size() + i];
    list = list_read(list, indices, i < shapes.size() ? shapes[i] : Tensor());
  }
  return carried;
}

}  // namespace pullback
