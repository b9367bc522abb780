#include "pullback/ops/reduce.h"

#include "bindings.h"

namespace pullback::python {
namespace {

struct Reduction {
  const char* name;
  Tensor (*function)(const Tensor&, const Axes&, bool);
  const char* doc;
};

constexpr Reduction kReductions[] = {
    {"sum", sum, "The sum."},
    {"prod", prod, "The product."},
    {"max", max, "The largest element. Ties share the gradient."},
    {"min", min, "The smallest element. Ties share the gradient."},
    {"mean", mean, "The mean. That of integers is rounded toward zero."},
    {"var", var, "The mean squared distance from the mean."},
    {"logsumexp", logsumexp, "log(sum(exp(x))), without overflow."},
    {"all", all, "Whether every element is true or nonzero."},
    {"any", any, "Whether some element is true or nonzero."},
};

template <auto kFunction>
Tensor running(const Tensor& x, std::int64_t axis, bool exclusive, bool reverse) {
  return kFunction(x, axis, {.exclusive = exclusive, .reverse = reverse});
}

}  // namespace

void bind_reduce(nb::module_& module) {
  for (const Reduction& op : kReductions) {
    define(module, op.name, op.function, op.doc, "x"_a, "axis"_a = nb::none(), nb::kw_only(),
           "keepdims"_a = false);
  }
  define(module, "sum_to_shape", sum_to_shape,
         "The sum over the axes along which `shape` broadcasts to the shape of `x`.", "x"_a,
         "shape"_a);
  define(module, "argmax", argmax, "The index of the first largest element along `axis`.", "x"_a,
         "axis"_a, nb::kw_only(), "keepdims"_a = false);
  define(module, "argmin", argmin, "The index of the first smallest element along `axis`.", "x"_a,
         "axis"_a, nb::kw_only(), "keepdims"_a = false);
  define(module, "cumsum", running<cumsum>,
         "The running sum. `exclusive` leaves each element out of its own result.", "x"_a, "axis"_a,
         nb::kw_only(), "exclusive"_a = false, "reverse"_a = false);
  define(module, "cumprod", running<cumprod>,
         "The running product. `exclusive` leaves each element out of its own result.", "x"_a,
         "axis"_a, nb::kw_only(), "exclusive"_a = false, "reverse"_a = false);
  define(module, "argsort", argsort,
         "The indices that sort `x` along `axis`. Equal elements keep their order.", "x"_a,
         "axis"_a = -1, nb::kw_only(), "descending"_a = false);
  define(module, "sort", sort, "`x` sorted along `axis`. NaN is largest.", "x"_a, "axis"_a = -1,
         nb::kw_only(), "descending"_a = false);
}

}  // namespace pullback::python
