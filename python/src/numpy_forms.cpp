// The functions whose arguments NumPy arranges in a way that no declaration in C++ can.
#include "bindings.h"
#include "pullback/ops/array.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/search.h"
#include "pullback/ops/shape.h"
#include "pullback/ops/statistics.h"
#include "results.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

Tensor range(const Operand& start, const std::optional<Operand>& stop, const Operand& step) {
  return stop ? arange(start, *stop, step) : arange(0, start, step);
}

Tensor weighted_mean(const Tensor& x, const Axes& axes, Argument<Tensor> weights, bool keepdims) {
  return average(x, weights.optional().value_or(Tensor::from<float>({1}, {})), axes, keepdims);
}

Tensor unique_values(const Tensor& x, std::optional<int64_t> axis, bool sorted) {
  return unique(x, axis, sorted).values;
}

Tensor turned(const Tensor& x, int64_t turns, const Shape& axes) {
  if (axes.size() != 2) fail("rot90 takes two axes, not {}", axes.size());
  return rot90(x, turns, axes[0], axes[1]);
}

TensorList grids(const nb::args& vectors, const std::string& indexing) {
  return to_list(meshgrid(Convert<Tensors>::from(vectors),
                          static_cast<Indexing>(choose("indexing", indexing, {"xy", "ij"}))));
}

Tensor summation(const std::string& equation, const nb::args& operands) {
  return einsum(equation, Convert<Tensors>::from(operands));
}

Tensor contraction(const Tensor& a, const Tensor& b, nb::handle axes) {
  if (int64_t count = 0; nb::try_cast(axes, count)) {
    Shape last;
    Shape first;
    if (count < 0 || count > a.rank()) fail("tensordot cannot pair {} axes", count);
    for (int64_t i = 0; i < count; ++i) {
      last.push_back(i - count);
      first.push_back(i);
    }
    return tensordot(a, b, last, first);
  }
  if (!PySequence_Check(axes.ptr()) || nb::len(axes) != 2)
    wrong_type("a count, or a pair of lists of axes", axes);
  const auto side = [&](int i) {
    return Convert<Ints>::from(nb::object(axes[i])).tensor().to_vector<int64_t>();
  };
  return tensordot(a, b, side(0), side(1));
}

}  // namespace

void bind_numpy_forms(nb::module_& module) {
  const auto axis = "axis"_a = nb::none();
  define(module, "arange", range,
         "The numbers from `start` up to but not including `stop`; with no `stop`, from 0 up to "
         "`start`.",
         "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  define(module, "average", weighted_mean, "The mean by `weights`, which broadcast to `x`.", "x"_a,
         axis, "weights"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
  define(module, "unique", unique_values, "The values alone of `unique_all`.", "x"_a, axis,
         "sorted"_a = true);
  define(module, "rot90", turned,
         "A view that is turned by quarter turns, from the first of `axes` toward the second.",
         "x"_a, "turns"_a = 1, "axes"_a = nb::make_tuple(0, 1));
  define(module, "meshgrid", grids,
         "Views that repeat each vector over the grid that all of them span.", "vectors"_a,
         "indexing"_a = "xy");
  define(module, "einsum", summation,
         "A sum of products in Einstein's notation, such as \"bij,bjk->bik\".", "equation"_a,
         "operands"_a);
  define(module, "tensordot", contraction,
         "The sum of products over pairs of axes: two lists, or so many from the end of `a` "
         "and\nthe start of `b`.",
         "a"_a, "b"_a, "axes"_a = 2);
}

}  // namespace pullback::python
