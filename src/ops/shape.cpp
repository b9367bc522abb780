// Making arrays, and views that keep every element.
#include <algorithm>

#include "graph/all_ops.h"
#include "graph/content.h"
#include "ops/batching.h"
#include "ops/rules.h"
#include "tensor/budget.h"

namespace pullback {
namespace {

using namespace ops;
using ir::kUnknownEntry;

Types reshape_type(const Inference& in) {
  const Type& x = in.array(0);
  const std::optional<Dims> wanted = in.partial_ints(1);
  if (!wanted) return {{x.dtype}};
  Dims shape = *wanted;
  std::optional<size_t> free;
  bool valid = true;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == kUnknownEntry) {
      shape[i] = kUnknown;
    } else if (shape[i] < 0) {
      valid = valid && shape[i] == -1 && !free;
      free = i;
    }
  }
  const int64_t size = x.shape ? product(*x.shape) : kUnknown;
  if (valid && size != kUnknown && !wanted->contains(kUnknownEntry)) {
    if (free) {
      shape[*free] = 1;
      const int64_t rest = product(shape);
      valid = rest != 0;
      shape[*free] = valid ? size / rest : 0;
    }
    valid = valid && product(shape) == size;
  }
  if (!valid) fail("cannot reshape {} to {}", to_string(x), list_text(*wanted));
  return {{x.dtype, shape}};
}

/// `axis` of `x`, whose rank is not known, counted from the front.
Tensor front_axis(const Tensor& x, int64_t axis) {
  return wrap_index(scalar(axis, DType::kInt64), rank_of(x));
}

/// `transpose` by an order that is known to be valid.
Tensor reordered(const Tensor& x, const Dims& order) {
  return x.has_data() ? ir::wrap(ir::array_of(x).transposed(order))
                      : transpose(x, order.to_vector());
}

/// How many elements `arange` gives. A length of 2^63 or more is negative, which `iota` refuses.
Tensor range_length(const Tensor& start, const Tensor& stop, const Tensor& step) {
  const auto as_length = [](const Tensor& x) { return astype(x, DType::kInt64); };
  if (is_float(step.dtype())) return maximum(as_length(ceil((stop - start) / step)), 0);
  const bool counts_up = step.has_data() ? ir::array_of(step).to_ints() == Dims{1}
                                         : ir::value_of(step)->content == Dims{1};
  if (counts_up) return as_length(maximum(stop, start) - start);
  // Each bound is divided by itself, since their difference may overflow.
  const Tensor whole = floor_divide(stop, step) - floor_divide(start, step);
  const Tensor partial = abs(stop % step) > abs(start % step);
  return where(equal(stop > start, step > 0), as_length(whole) + as_length(partial), 0);
}

}  // namespace

const Op ops::kShapeOf(
    {.name = "shape_of",
     .flags = kStopsGradient,
     .infer = [](const Inference& in) -> Types {
       return {{DType::kInt64,
                Dims{in.shape(0) ? static_cast<int64_t>(in.shape(0)->size()) : kUnknown}}};
     },
     .batch = [](Batching& b) -> Tensors { return {shape_part(b.inputs[0], 1)}; }});

const Op ops::kReshape({.name = "reshape",
                        .flags = kMovesData | kView | kRearranges | kReshapes | kNeverFails,
                        .infer = reshape_type,
                        .vjp = [](Vjp& v) { return reshape(v.cotangent(), shape_of(v.input())); },
                        .batch = [](Batching& b) -> Tensors {
                          if (!b.shares_from(1)) return {};
                          return {reshape(b.inputs[0], b.leading(b.inputs[1]))};
                        }});

const Op ops::kExpandDims({.name = "expand_dims",
                           .flags = kMovesData | kView | kRearranges | kReshapes | kNeverFails,
                           .infer = [](const Inference& in) -> Types {
                             const Type& x = in.array(0);
                             const std::optional<Dims> axes = in.partial_ints(1);
                             if (!x.shape || !axes) return {{x.dtype}};
                             const size_t rank = x.shape->size() + axes->size();
                             if (axes->contains(kUnknownEntry))
                               return {{x.dtype, Dims(rank, kUnknown)}};
                             const Dims added = normalize_axes(*axes, rank);
                             Dims shape = *x.shape;
                             for (size_t axis = 0; axis < rank; ++axis) {
                               if (added.contains(static_cast<int64_t>(axis)))
                                 shape.insert(axis, 1);
                             }
                             return {{x.dtype, shape}};
                           },
                           .vjp = [](Vjp& v) { return squeeze(v.cotangent(), v.input(1)); },
                           .batch = batch_along_axes});

const Op ops::kSqueeze({.name = "squeeze",
                        .flags = kMovesData | kView | kRearranges | kReshapes | kNeverFails |
                                 kTakesMisaligned,
                        .infer = [](const Inference& in) -> Types {
                          const Type& x = in.array(0);
                          const std::optional<Dims> axes = in.partial_ints(1);
                          if (!x.shape || !axes) return {{x.dtype}};
                          const size_t rank = x.shape->size();
                          if (axes->size() > rank)
                            fail("cannot squeeze {} axes out of {}", axes->size(), to_string(x));
                          if (axes->contains(kUnknownEntry))
                            return {{x.dtype, Dims(rank - axes->size(), kUnknown)}};
                          const Dims removed = normalize_axes(*axes, rank);
                          Dims shape = *x.shape;
                          for (size_t axis = rank; axis-- > 0;) {
                            if (!removed.contains(static_cast<int64_t>(axis))) continue;
                            if (shape[axis] != 1 && shape[axis] != kUnknown) {
                              fail("cannot squeeze axis {} of {}", axis, to_string(x));
                            }
                            shape.erase(axis);
                          }
                          return {{x.dtype, shape}};
                        },
                        .vjp = [](Vjp& v) { return expand_dims(v.cotangent(), v.input(1)); },
                        .batch = batch_along_axes});

const Op ops::kTranspose(
    {.name = "transpose",
     .flags = kMovesData | kView | kRearranges | kNeverFails | kTakesMisaligned,
     .infer = [](const Inference& in) -> Types {
       const Type& x = in.array(0);
       const std::optional<Dims> axes = in.partial_ints(1);
       if (!axes && !x.shape) return {{x.dtype}};
       if (axes && x.shape && axes->size() != x.shape->size()) {
         fail("cannot transpose {} with {} axes", to_string(x), axes->size());
       }
       Dims shape(axes ? axes->size() : x.shape->size(), kUnknown);
       if (axes && x.shape && !axes->contains(kUnknownEntry)) {
         const Dims order = normalize_axes(*axes, shape.size());
         for (size_t i = 0; i < shape.size(); ++i) shape[i] = (*x.shape)[order[i]];
       }
       return {{x.dtype, shape}};
     },
     .vjp = [](Vjp& v) { return transpose(v.cotangent(), inverse_axes(v.input(1))); },
     .batch = [](Batching& b) -> Tensors {
       if (!b.shares_from(1)) return {};
       return {transpose(b.inputs[0], pad(past_batch(b.inputs[1]), 1, 0))};
     }});

const Op ops::kBroadcastTo(
    {.name = "broadcast_to",
     .flags = kMovesData | kView | kNeverFails,
     .infer = [](const Inference& in) -> Types {
       const Type& x = in.array(0);
       const std::optional<Dims> shape = shape_operand(in, 1);
       if (shape && x.shape && !ir::compatible(ir::broadcast(*x.shape, *shape), shape)) {
         fail("cannot broadcast {} to {}", to_string(x), to_string(*shape));
       }
       return {{x.dtype, shape}};
     },
     .vjp = [](Vjp& v) { return sum_to_shape(v.cotangent(), shape_of(v.input())); },
     .batch = [](Batching& b) -> Tensors {
       if (!b.shares_from(1)) return {};
       return {broadcast_to(b.aligned(0, length_of(b.inputs[1])), b.leading(b.inputs[1]))};
     }});

const Op ops::kBroadcastShapes({.name = "broadcast_shapes",
                                .flags = kStopsGradient,
                                .infer = [](const Inference& in) -> Types {
                                  const std::optional<Dims> a = shape_operand(in, 0);
                                  const std::optional<Dims> b = shape_operand(in, 1);
                                  const int64_t rank =
                                      a && b ? static_cast<int64_t>(ir::broadcast(*a, *b).size())
                                             : kUnknown;
                                  return {{DType::kInt64, Dims{rank}}};
                                }});

const Op ops::kEnsureShape({.name = "ensure_shape",
                            .attributes = {{"shape", kInts}},
                            .flags = kView | kRearranges,
                            .infer = [](const Inference& in) -> Types {
                              const auto& shape = in.attributes.get<Dims>("shape");
                              if (!ir::compatible(in.shape(0), shape)) {
                                fail("expected the shape {}, but got {}", to_string(shape),
                                     to_string(in.type(0)));
                              }
                              return {{in.type(0).dtype, ir::refine(in.shape(0), shape)}};
                            },
                            .vjp = [](Vjp& v) { return v.cotangent(); },
                            .batch = [](Batching& b) -> Tensors {
                              return {ensure_shape(
                                  b.inputs[0], join({kUnknown}, b.attributes.get<Dims>("shape")))};
                            }});

const Op ops::kCopy({.name = "copy",
                     .flags = kRearranges,
                     .infer = first_type,
                     .vjp = [](Vjp& v) { return v.cotangent(); },
                     .batch = batch_leading});

/// 0, 1, ..., count - 1.
const Op ops::kIota({.name = "iota",
                     .flags = kStopsGradient,
                     .infer = [](const Inference& in) -> Types {
                       const std::optional<Dims> count = shape_operand(in, 0);
                       if (count && count->size() != 1)
                         fail("the bounds of a range must be single numbers");
                       return {{DType::kInt64, count.value_or(Dims{kUnknown})}};
                     }});

Tensor Ints::tensor() const {
  if (!is_integer(tensor_.dtype())) {
    fail("a shape, axis or bound must be an integer, not {}", dtype_name(tensor_.dtype()));
  }
  Tensor wide = astype(tensor_, DType::kInt64);
  if (!wide.has_rank() || wide.rank() != 1) wide = ravel(wide);
  return wide;
}

Tensor scalar(const Operand& value, DType dtype) {
  const Tensor given = astype(ir::as_tensor(value, dtype), dtype);
  return given.has_rank() && given.rank() == 0 ? given : reshape(given, Shape());
}

Tensor full(const Ints& shape, const Operand& value, DType dtype) {
  const Tensor filled = broadcast_to(scalar(value, dtype), shape);
  return filled.has_data() ? copy(filled) : filled;  // The user may write to the result.
}

Tensor zeros(const Ints& shape, DType dtype) {
  const Tensor lengths = shape.tensor();
  if (!lengths.has_data() || dtype >= DType::kString)
    return full(lengths, ir::wrap(Array::scalar(0, dtype)), dtype);
  require_within(Limit::kRank, lengths.size());
  return ir::wrap(Array::zeros(dtype, ir::array_of(lengths).to_ints()));
}

Tensor ones(const Ints& shape, DType dtype) { return full(shape, 1, dtype); }
Tensor zeros_like(const Tensor& x) { return zeros(shape_of(x), x.dtype()); }
Tensor ones_like(const Tensor& x) { return ones(shape_of(x), x.dtype()); }

Tensor copy(const Tensor& x) {
  const auto* array = x.has_data() ? std::get_if<Array>(&ir::datum_of(x)) : nullptr;
  return array != nullptr ? ir::wrap(clone(*array)) : kCopy({x});
}

Tensor arange(const Operand& start, const Operand& stop, const Operand& step) {
  const Tensors bounds = ir::unify({start, stop, step});
  const DType dtype = bounds[0].dtype();
  const DType exact = is_float(dtype)           ? DType::kFloat64
                      : dtype == DType::kUInt64 ? dtype
                                                : DType::kInt64;
  const Tensor first = scalar(bounds[0], exact);
  const Tensor stride = scalar(bounds[2], exact);
  const Tensor count = range_length(first, scalar(bounds[1], exact), stride);
  return astype(first + astype(kIota({count}), exact) * stride, dtype);
}

Tensor shape_of(const Tensor& x) { return measure_beside(kShapeOf, x); }
Tensor size_of(const Tensor& x, int64_t axis) { return take(shape_of(x), axis); }
Tensor size_of(const Tensor& x) { return prod(shape_of(x), 0); }
Tensor rank_of(const Tensor& x) { return size_of(shape_of(x), 0); }

Tensor reshape(const Tensor& x, const Ints& shape) { return kReshape({x, shape.tensor()}); }
Tensor ravel(const Tensor& x) { return reshape(x, -1); }
Tensor expand_dims(const Tensor& x, const Ints& axes) { return kExpandDims({x, axes.tensor()}); }
Tensor squeeze(const Tensor& x, const Ints& axes) { return kSqueeze({x, axes.tensor()}); }

Tensor squeeze(const Tensor& x) {
  if (!ir::type_of(x).is_static()) return squeeze(x, argwhere(equal(shape_of(x), 1)));
  return squeeze(x, argwhere(equal(Tensor::from(x.shape()), 1)));
}

Tensor transpose(const Tensor& x, const Ints& axes) { return kTranspose({x, axes.tensor()}); }

Tensor transpose(const Tensor& x) {
  if (!x.has_rank()) return transpose(x, arange(rank_of(x) - 1, -1, -1));
  Dims order = iota(x.rank());
  std::reverse(order.begin(), order.end());
  return reordered(x, order);
}

Tensor swapaxes(const Tensor& x, int64_t a, int64_t b) {
  if (x.has_rank()) {
    Dims order = iota(x.rank());
    std::swap(order[normalize_axis(a, order.size())], order[normalize_axis(b, order.size())]);
    return reordered(x, order);
  }
  const Tensor axes = arange(0, early_rank(x));
  const Tensor first = front_axis(x, a);
  const Tensor second = front_axis(x, b);
  return transpose(x, where(equal(axes, first), second, where(equal(axes, second), first, axes)));
}

Tensor moveaxis(const Tensor& x, int64_t from, int64_t to) {
  if (x.has_rank()) {
    Dims order = iota(x.rank());
    const size_t moved = normalize_axis(from, order.size());
    order.erase(moved);
    order.insert(normalize_axis(to, x.rank()), static_cast<int64_t>(moved));
    return reordered(x, order);
  }
  const Tensor axes = arange(0, early_rank(x));
  const Tensor source = front_axis(x, from);
  const Tensor target = front_axis(x, to);
  const Tensor among_others = where(axes > target, axes - 1, axes);
  const Tensor others = where(among_others >= source, among_others + 1, among_others);
  return transpose(x, where(equal(axes, target), source, others));
}

Tensor broadcast_to(const Tensor& x, const Ints& shape) {
  return kBroadcastTo({x, shape.tensor()});
}

Tensor broadcast_shapes(const Ints& a, const Ints& b) {
  return kBroadcastShapes({a.tensor(), b.tensor()});
}

Tensor tile(const Tensor& x, const Ints& repeats) {
  const Tensor counts = repeats.tensor();
  const Tensor shape = shape_of(x);
  const Tensor spread = reshape(x, stack({ones_like(shape), shape}, 1));
  return reshape(broadcast_to(spread, stack({counts, shape}, 1)), counts * shape);
}

Tensor ops::ensure_shape(const Tensor& x, const Dims& shape) {
  return kEnsureShape({x}, {{"shape", shape}});
}

}  // namespace pullback
