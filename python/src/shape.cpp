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

TensorList pieces(const Tensor& x, const Ints& lengths, std::int64_t axis) {
  return to_list(split(x, lengths, axis));
}

Tensor pad_by(const Tensor& x, const Ints& before, const Ints& after, const std::string& mode,
              Argument<Operand> value) {
  const int chosen = choose("mode", mode, {"constant", "edge", "reflect", "symmetric", "wrap"});
  return pad(x, before, after, {.mode = static_cast<PadMode>(chosen), .value = value.optional()});
}

void bind_makers(nb::module_& module) {
  define(module, "scalar", scalar, "An array of rank 0.", "value"_a, "dtype"_a = "float32");
  define(module, "full", full, "An array filled with `value`.", "shape"_a, "value"_a,
         "dtype"_a = "float32");
  define(module, "zeros", zeros, "An array of zeros.", "shape"_a, "dtype"_a = "float32");
  define(module, "ones", ones, "An array of ones.", "shape"_a, "dtype"_a = "float32");
  define(module, "zeros_like", zeros_like, "Zeros with the shape and dtype of `x`.", "x"_a);
  define(module, "ones_like", ones_like, "Ones with the shape and dtype of `x`.", "x"_a);
  define(module, "arange", range,
         "The numbers from `start` up to but not including `stop`; with no `stop`, from 0 up to "
         "`start`.",
         "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  define(module, "copy", copy, "A copy of `x` in row-major order.", "x"_a);
  define(module, "shape_of", shape_of, "The shape of `x` when it runs, as an int64 vector.", "x"_a);
  define(module, "size_of", size_along,
         "The number of elements of `x` when it runs, or the length of one axis.", "x"_a,
         "axis"_a = nb::none());
  define(module, "rank_of", rank_of, "The number of axes of `x` when it runs.", "x"_a);
}

}  // namespace

void bind_shape(nb::module_& module) {
  bind_makers(module);
  define(module, "reshape", reshape,
         "The same elements in another shape, in which one length may be -1.", "x"_a, "shape"_a);
  define(module, "ravel", ravel, "The same elements as a vector.", "x"_a);
  define(module, "expand_dims", expand_dims,
         "A view with new axes of length 1, at these positions in the result.", "x"_a, "axis"_a);
  define(module, "squeeze", squeeze_some,
         "A view without these axes of length 1; by default, without any.", "x"_a,
         "axis"_a = nb::none());
  define(module, "transpose", permute,
         "A view whose axis `i` is axis `axes[i]` of `x`. By default the axes are reversed.", "x"_a,
         "axes"_a = nb::none());
  define(module, "swapaxes", swapaxes, "A view with two axes exchanged.", "x"_a, "a"_a, "b"_a);
  define(module, "moveaxis", moveaxis, "A view with one axis moved, and the others in their order.",
         "x"_a, "source"_a, "destination"_a);
  define(module, "broadcast_to", broadcast_to,
         "A view that repeats `x` along the axes that it lacks or that have length 1.", "x"_a,
         "shape"_a);
  define(module, "broadcast_shapes", broadcast_shapes,
         "The shape to which arrays of two shapes broadcast.", "a"_a, "b"_a);
  define(module, "slice", slice_by,
         "A view of `x[starts[i]:stops[i]:steps[i]]` along each `axes[i]`.", "x"_a, "starts"_a,
         "stops"_a, "axes"_a, "steps"_a = nb::none());
  define(module, "flip", flip, "A view in reverse order along these axes.", "x"_a, "axis"_a);
  define(module, "concatenate", concatenate, "The arrays joined along an axis that they have.",
         "parts"_a, "axis"_a = 0);
  define(module, "stack", stack, "The arrays joined along a new axis.", "parts"_a, "axis"_a = 0);
  define(module, "split", pieces,
         "Views of consecutive pieces with these lengths, which add up to the length of `axis`.",
         "x"_a, "lengths"_a, "axis"_a = 0);
  define(module, "tile", tile, "`x` repeated `repeats[i]` times along each axis `i`.", "x"_a,
         "repeats"_a);
  define(module, "pad", pad_by,
         "`x` with `before[i]` and `after[i]` elements added to axis `i`. Negative counts remove."
         "\n\n`mode` is \"constant\", \"edge\", \"reflect\", \"symmetric\" or \"wrap\", as in "
         "`numpy.pad`.",
         "x"_a, "before"_a, "after"_a, nb::kw_only(), "mode"_a = "constant",
         "value"_a = nb::none());
}

}  // namespace pullback::python
