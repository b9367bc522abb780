#include "pullback/ops/shape.h"

#include <nanobind/stl/optional.h>

#include "bindings.h"

namespace pullback::python {
namespace {

Tensor size_along(const Tensor& x, std::optional<std::int64_t> axis) {
  return axis ? size_of(x, *axis) : size_of(x);
}

Tensor range(const Operand& start, Argument<Operand> stop, const Operand& step) {
  return stop.object.is_none() ? arange(0, start, step) : arange(start, stop, step);
}

Tensor squeeze_some(const Tensor& x, Argument<Ints> axis) {
  return axis.object.is_none() ? squeeze(x) : squeeze(x, axis.get());
}

Tensor permute(const Tensor& x, Argument<Ints> axes) {
  return axes.object.is_none() ? transpose(x) : transpose(x, axes.get());
}

Tensor slice_by(const Tensor& x, const Ints& starts, const Ints& stops, const Ints& axes,
                Argument<Ints> steps) {
  return slice(x, starts, stops, axes, steps.optional());
}

}  // namespace

void bind_shape(nb::module_& module) {
  define(module, "scalar", scalar, "An array of rank 0.", "value"_a, "dtype"_a = "float32");
  define(module, "full", full, "An array filled with `value`.", "shape"_a, "value"_a,
         "dtype"_a = "float32");
  define(module, "arange", range,
         "The numbers from `start` up to but not including `stop`; with no `stop`, from 0 up to "
         "`start`.",
         "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  define(module, "size_of", size_along,
         "The number of elements of `x` when it runs, or the length of one axis.", "x"_a,
         "axis"_a = nb::none());
  define(module, "expand_dims", expand_dims,
         "A view with new axes of length 1, at these positions in the result.", "x"_a, "axis"_a);
  define(module, "squeeze", squeeze_some,
         "A view without these axes of length 1; by default, without any.", "x"_a,
         "axis"_a = nb::none());
  define(module, "transpose", permute,
         "A view whose axis `i` is axis `axes[i]` of `x`. By default the axes are reversed.", "x"_a,
         "axes"_a = nb::none());
  define(module, "moveaxis", moveaxis, "A view with one axis moved, and the others in their order.",
         "x"_a, "source"_a, "destination"_a);
  define(module, "slice", slice_by,
         "A view of `x[starts[i]:stops[i]:steps[i]]` along each `axes[i]`.", "x"_a, "starts"_a,
         "stops"_a, "axes"_a, "steps"_a = nb::none());
  define(module, "flip", flip, "A view in reverse order along these axes.", "x"_a, "axis"_a);
}

}  // namespace pullback::python
