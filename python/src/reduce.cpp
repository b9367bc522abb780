#include "pullback/ops/reduce.h"

#include "bindings.h"
#include "pullback/ops/shape.h"
#include "pullback/ops/statistics.h"
#include "results.h"

namespace pullback::python {
namespace {

struct ReductionMethod {
  const char* name;
  Tensor (*function)(const Tensor&, const Axes&, bool);
  const char* doc;
};

constexpr ReductionMethod kReductions[] = {
    {"sum", sum, "The sum."},
    {"prod", prod, "The product."},
    {"max", max, "The largest element. Ties share the gradient."},
    {"min", min, "The smallest element. Ties share the gradient."},
    {"mean", mean, "The mean. That of integers is rounded toward zero."},
    {"logsumexp", logsumexp, "log(sum(exp(x))), without overflow."},
    {"all", all, "Whether every element is true or nonzero."},
    {"any", any, "Whether some element is true or nonzero."},
};

using Axis = std::optional<std::int64_t>;

template <auto kFunction>
Tensor running(const Tensor& x, Axis axis, bool exclusive, bool reverse) {
  return kFunction(axis ? x : ravel(x), axis.value_or(0),
                   {.exclusive = exclusive, .reverse = reverse});
}

template <auto kFunction>
Tensor located(const Tensor& x, Axis axis, bool keepdims) {
  if (axis) return kFunction(x, *axis, keepdims);
  const Tensor index = kFunction(ravel(x), 0, false);
  return keepdims ? reshape(index, ones_like(shape_of(x))) : index;
}

/// A function of `x`, and the method of the same name.
template <class Function, class... Extra>
void define_both(nb::module_& module, const char* name, Function function, const char* doc,
                 const Extra&... extra) {
  define(module, name, function, doc, "x"_a, extra...);
  define_method(name, function, doc, extra...);
}

}  // namespace

void bind_reduce(nb::module_& module) {
  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  const auto exclusive = "exclusive"_a = false;
  const auto reverse = "reverse"_a = false;
  const nb::kw_only named;
  for (const ReductionMethod& op : kReductions)
    define_both(module, op.name, op.function, op.doc, axis, named, keepdims);
  define_both(
      module, "var", static_cast<decltype(&stddev)>(var),
      "The sum of squared distances from the mean, over the number of elements less `ddof`.", axis,
      named, keepdims, "ddof"_a = 0.0);
  define_both(module, "std", stddev, "The square root of `var`.", axis, named, keepdims,
              "ddof"_a = 0.0);
  define_both(module, "argmax", located<argmax>,
              "The index of the first largest element along `axis`, or in `ravel(x)`.", axis, named,
              keepdims);
  define_both(module, "argmin", located<argmin>,
              "The index of the first smallest element along `axis`, or in `ravel(x)`.", axis,
              named, keepdims);
  define_both(module, "cumsum", running<cumsum>,
              "The running sum. `exclusive` leaves each element out of its own result.", axis,
              named, exclusive, reverse);
  define_both(module, "cumprod", running<cumprod>,
              "The running product. `exclusive` leaves each element out of its own result.", axis,
              named, exclusive, reverse);
}

}  // namespace pullback::python
