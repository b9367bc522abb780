// Shapes, slices and indexing; checks and optionals.
#include <algorithm>

#include "formats/onnx/export/exporters.h"
#include "graph/all_ops.h"

namespace pullback::onnx {
namespace {

using ops::joined;
using ops::shape_part;

bool is_empty(const Tensor& vector) { return vector.has_rank() && vector.size() == 0; }

Form first_input(const Export& e) { return e.input(); }

Form expand_dims_form(const Export& e) {
  return is_empty(e.input(1)) ? e.input() : Form(Operator{"Unsqueeze"});
}

/// Given no axes, Squeeze removes all that it can.
Form squeeze_form(const Export& e) {
  const Tensor& axes = e.input(1);
  if (is_empty(axes)) return e.input();
  if (axes.has_rank() && axes.size() != kUnknown) return Operator{"Squeeze"};
  const Tensor shape = shape_of(e.input());
  return reshape(e.input(),
                 take(shape, ravel(argwhere(scatter(ones_like(shape), axes, index(0))))));
}

Tensor strides_of(const Tensor& shape) {
  const Tensor axes = arange(0, size_of(shape, 0));
  return prod(where(axes > expand_dims(axes, 1), shape, 1), 1);
}

/// Transpose has its order as an attribute. One that is computed needs a gather.
Form transpose_form(const Export& e) {
  if (const std::optional<Dims> order = ir::known_ints(e.input(1))) {
    if (order->empty()) return e.input();
    return e.emit({"Transpose", {{"perm", normalize_axes(*order, order->size())}}}, {e.input()});
  }
  const Tensor shape = take(shape_of(e.input()), e.input(1));
  const Tensor numbers = expand_dims(arange(0, size_of(e.input())), 1);
  const Tensor places = truncate_divide(numbers, strides_of(maximum(shape, 1))) % maximum(shape, 1);
  const Tensor strides = take(strides_of(shape_of(e.input())), e.input(1));
  return reshape(take(ravel(e.input()), sum(places * strides, 1)), shape);
}

Form broadcast_shapes_form(const Export& e) {
  const Tensor rank = maximum(size_of(e.input(0), 0), size_of(e.input(1), 0));
  const auto filled = [&](const Tensor& shape) {
    return concatenate({ones(rank - size_of(shape, 0), DType::kInt64), shape});
  };
  const Tensor first = filled(e.input(0));
  return where(equal(first, 1), filled(e.input(1)), first);
}

Form iota_form(const Export& e) {
  return e.emit({"Range"}, {index(0), ops::as_scalar(e.input()), index(1)});
}

bool all_known(const Tensor& x, bool (*test)(int64_t)) {
  const std::optional<Dims> values = ir::known_ints(x);
  return values && std::ranges::all_of(*values, test);
}

/// ONNX starts a backward slice at the first element at the earliest, where Python's is empty.
Form slice_form(const Export& e) {
  const Tensor& starts = e.input(1);
  const Tensor& steps = e.input(4);
  if (is_empty(e.input(3))) return e.input();
  const auto is_positive = [](int64_t step) { return step > 0; };
  if (all_known(steps, is_positive)) return Operator{"Slice"};
  const Tensor sizes = take(shape_of(e.input()), e.input(3));
  const Tensor ends = where(starts < -sizes, 0, minimum(e.input(2), sizes));
  return e.emit({"Slice"},
                {e.input(), starts, where(steps < 0, ends, e.input(2)), e.input(3), steps});
}

Form slice_add_form(const Export& e) {
  const Tensor& base = e.input(0);
  const Tensor& axes = e.input(4);
  const Tensor shape = shape_of(base);
  if (!all_known(e.input(5), [](int64_t step) { return step == 1; })) {
    const Tensor places =
        slice(reshape(arange(0, size_of(base)), shape), e.input(2), e.input(3), axes, e.input(5));
    return reshape(scatter(ravel(base), places, e.input(1), 0, Combine::kAdd), shape);
  }
  const Tensor sizes = take(shape, axes);
  const Tensor starts = clip(where(e.input(2) < 0, e.input(2) + sizes, e.input(2)), 0, sizes);
  const Tensor before = scatter(zeros_like(shape), axes, starts);
  return base + pad(e.input(1), before, shape - before - shape_of(e.input(1)));
}

Form pad_form(const Export& e) {
  const Tensor counts = concatenate({e.input(2), e.input(3)});
  if (all_known(counts, [](int64_t count) { return count == 0; })) return e.input();
  const Tensor& x = e.input();
  if (x.dtype() == DType::kString) {
    // Runtimes pad only numbers.
    const Tensor places = reshape(arange(1, size_of(x) + 1), shape_of(x));
    return take(concatenate({ravel(e.input(1)), ravel(x)}), pad(places, e.input(2), e.input(3)));
  }
  return e.emit({"Pad"}, {x, counts, e.input(1)});
}

Form take_form(const Export& e) {
  const Tensor& x = e.input();
  if (x.dtype() == DType::kString && !(x.has_rank() && x.rank() == 1)) {
    // ONNX Runtime gathers only the first string of each slice.
    const Tensor places = reshape(arange(0, size_of(x)), shape_of(x));
    return take(ravel(x), take(places, e.input(1), e.integer("axis")));
  }
  const DType dtype = e.input(1).dtype();
  if (dtype == DType::kInt32 || dtype == DType::kInt64) {
    return Operator{"Gather", {{"axis", e.integer("axis")}}};
  }
  return take(e.input(), astype(e.input(1), DType::kInt64), e.integer("axis"));
}

/// Not ScatterND, whose updates ONNX Runtime applies from several threads at once.
Form scatter_form(const Export& e) {
  constexpr const char* kReductions[] = {"none", "add", "mul", "min", "max"};
  const int64_t axis = e.integer("axis");
  const int64_t combine = e.integer("combine");
  const DType dtype = e.type().dtype;
  const bool is_narrow = combine != 0 && (dtype == DType::kFloat16 || dtype == DType::kBool);
  const DType wide = is_narrow ? DType::kFloat32 : dtype;
  const Tensor x = astype(e.input(0), wide);
  const Tensor indices = astype(e.input(1), DType::kInt64);
  const Tensor before = shape_part(x, 0, axis);
  const Tensor after = shape_part(x, axis == -1 ? INT64_MAX : axis + 1);
  const Tensor shape = joined({before, size_of(indices), after});
  const Tensor updates =
      broadcast_to(astype(e.input(2), wide), joined({before, shape_of(indices), after}));
  const Tensor places = ops::with_trailing_axes(ravel(indices), ops::axes_after(x, axis));
  return astype(e.emit({"ScatterElements", {{"axis", axis}, {"reduction", kReductions[combine]}}},
                       {x, broadcast_to(places, shape), reshape(updates, shape)}, ir::type_of(x)),
                dtype);
}

/// A leading axis is added and its coordinate dropped, since runtimes disagree about rank 0.
Form argwhere_form(const Export& e) {
  const Tensor& x = e.input();
  const bool adds_axis = !x.has_rank() || x.rank() == 0;
  const Tensor mask = adds_axis ? expand_dims(x, 0) : x;
  const Tensor rows =
      e.emit({"NonZero"}, {mask},
             {DType::kInt64, Dims{mask.has_rank() ? mask.rank() : kUnknown, kUnknown}});
  return transpose(adds_axis ? slice(rows, 1, INT64_MAX, 0) : rows);
}

Form row_ranks_form(const Export& e) {
  // ONNX Runtime's kernel takes few types of integers.
  const Tensor x =
      e.input().dtype() == DType::kInt32 ? astype(e.input(), DType::kInt64) : e.input();
  const ir::Types types{{x.dtype(), Dims(2, kUnknown)}, {DType::kInt64, Dims{kUnknown}}, e.type()};
  return e.emit({"Unique", {{"axis", 0}}}, {x}, types)[2];
}

Form check_form(const Export& e) {
  e.notes.insert(fmt::format("an assertion was dropped, since ONNX has none: {}",
                             e.node.attributes.get<std::string>("message")));
  return ir::token(e.module);
}

/// ONNX has no assert, so a gather goes out of range. A random index prevents folding.
Form failure_form(const Export& e) {
  const Tensor outside =
      e.emit({"RandomUniform", {{"low", 2.0}, {"high", 3.0}, {"shape", Dims{1}}}}, {},
             {DType::kFloat32, Dims{1}});
  const Tensor never = take(Tensor::from(Shape{0}), astype(outside, DType::kInt64));
  Tensors results;
  for (const ir::Value& output : e.node.outputs) {
    const ir::Type& type = output.type;
    if (type.kind == Kind::kNone) {
      results.push_back(ir::token(e.module));
      continue;
    }
    Dims shape = type.shape.value_or(Dims());
    std::ranges::replace(shape, kUnknown, 1);
    const Tensor value = e.emit(
        {"Expand"}, {zeros(Shape(), type.dtype), Tensor::from(shape.to_vector()) + take(never, 0)},
        {type.dtype, type.shape});
    results.push_back(type.kind == Kind::kList ? e.emit({"SequenceConstruct"}, {value}, type)
                                               : value);
  }
  return results;
}

Form optional_has_form(const Export& e) {
  const ir::Type type = ir::type_of(e.input());
  if (type.optional) return Operator{"OptionalHasElement"};
  return scalar(type.kind != Kind::kNone, DType::kBool);
}

Form optional_get_form(const Export& e) {
  return ir::type_of(e.input()).optional ? Form(Operator{"OptionalGetElement"}) : e.input();
}

}  // namespace

void add_shape_exporters(ExporterTable& table) {
  table.add(Takes::kAll, {
                             {ops::kCheck, check_form},
                             {ops::kChecked, first_input},
                             {ops::kCopy, first_input},
                             {ops::kEnsureShape, "Identity"},
                             {ops::kFailure, failure_form},
                             {ops::kIdentity, first_input},
                             {ops::kOptionalGet, optional_get_form},
                             {ops::kOptionalHas, optional_has_form},
                             {ops::kShapeOf, "Shape"},
                             {ops::kStopGradient, first_input},
                             {ops::kUnfolded, first_input},
                         });

  table.add(Takes::kWhole, {
                               {ops::kArgwhere, argwhere_form},
                               {ops::kBroadcastShapes, broadcast_shapes_form},
                               {ops::kBroadcastTo, "Expand"},
                               {ops::kConcatenate,
                                [](const Export& e) -> Form {
                                  return Operator{"Concat", {{"axis", e.integer("axis")}}};
                                }},
                               {ops::kExpandDims, expand_dims_form},
                               {ops::kIota, iota_form},
                               {ops::kReshape,
                                [](const Export&) -> Form {
                                  return Operator{"Reshape", {{"allowzero", 1}}};
                                }},
                               {ops::kScatter, scatter_form},
                               {ops::kSlice, slice_form},
                               {ops::kSplit,
                                [](const Export& e) -> Form {
                                  return Operator{"Split", {{"axis", e.integer("axis")}}};
                                }},
                               {ops::kSqueeze, squeeze_form},
                               {ops::kTake, take_form},
                               {ops::kTranspose, transpose_form},
                           });

  table.add(Takes::kSigned, {{ops::kPad, pad_form}, {ops::kSliceAdd, slice_add_form}});

  table.add(Takes::kNumbers, {{ops::kRowRanks, row_ranks_form}});
}

}  // namespace pullback::onnx
