#include "pullback/control.h"

#include <algorithm>

#include "ops/list.h"
#include "ops/rules.h"

namespace pullback {
namespace {

using namespace ops;

const Op kCheck({.name = "check",
                 .attributes = {{"message", kString}},
                 .dtypes = kBools,
                 .flags = kEffect | kUnique | kStopsGradient,
                 .infer = [](const Inference& in) -> Types {
                   in.common_dtype();
                   return {Type::none()};
                 }});

bool holds(const Tensor& predicate) {
  const Array& array = ir::array_of(predicate);
  if (array.dtype != DType::kBool || array.size() != 1)
    fail("a condition must be one bool, not {}", describe(array));
  return array.item() != 0;
}

}  // namespace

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
  while (true) {
    const Tensor again = condition(state);
    ir::Module* module = again.has_data() ? ir::common_module(state) : ir::module_of(again);
    if (module != nullptr) {
      return ir::build_while(*module, again, state, [&](const Tensors& current) {
        Tensors next = advance(current);
        next.insert(next.begin(), condition(next));
        return next;
      });
    }
    if (!holds(again)) return state;
    state = advance(state);
  }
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
