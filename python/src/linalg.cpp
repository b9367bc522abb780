// The products whose Python forms follow NumPy.
#include "bindings.h"
#include "pullback/error.h"
#include "pullback/ops/matrix.h"

namespace pullback::python {
namespace {

Tensor summation(const std::string& equation, const nb::args& operands) {
  return einsum(equation, Convert<Tensors>::from(operands));
}

Tensor contraction(const Tensor& a, const Tensor& b, nb::handle axes) {
  if (int64_t count = 0; nb::try_cast(axes, count)) {
    Shape last;
    Shape first;
    if (count < 0 || count > a.rank())
      throw Error("tensordot cannot pair " + std::to_string(count) + " axes");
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

void bind_linalg(nb::module_& module) {
  define(module, "einsum", summation,
         "A sum of products in Einstein's notation, such as \"bij,bjk->bik\".", "equation"_a,
         "operands"_a);
  define(module, "tensordot", contraction,
         "The sum of products over pairs of axes: two lists, or so many from the end of `a` "
         "and\nthe start of `b`.",
         "a"_a, "b"_a, "axes"_a = 2);
}

}  // namespace pullback::python
