#include "graph/all_ops.h"
#include "ops/batching.h"
#include "ops/ranked.h"
#include "ops/rules.h"
#include "ops/shapes.h"

namespace pullback {
namespace {

using namespace ops;

/// The shape of what `take` reads from operand 0 at operand 1.
std::optional<Dims> taken_shape(const Inference& in) {
  if (!is_integer(in.array(1).dtype))
    fail("indices must be integers, not {}", to_string(in.type(1)));
  const std::optional<Dims>& shape = in.shape(0);
  if (!shape) return std::nullopt;
  const size_t axis = normalize_axis(in.attributes.integer("axis"), shape->size());
  if (!in.shape(1)) return std::nullopt;
  return join(join(shape->sub(0, axis), *in.shape(1)), shape->sub(axis + 1));
}

/// Each row's indices into its own first axis, as indices into the rows laid end to end.
Tensor flat_indices(const Batching& b, const Tensor& rows) {
  const Tensor length = size_of(rows, 1);
  const Tensor starts = arange(0, size_of(rows, 0)) * length;
  return wrap_index(b.inputs[1], length) + with_trailing_axes(starts, b.row_rank(1));
}

Tensor end_to_end(const Tensor& rows) {
  return reshape(rows, joined({size_of(rows, 0) * size_of(rows, 1), shape_part(rows, 2)}));
}

Tensors batch_take(Batching& b) {
  if (!b.batched[1]) return b.apply();
  const Tensor& x = b.inputs[0];
  const int64_t axis = b.attributes.integer("axis");
  if (b.batched[0]) return axis == 0 ? Tensors{take(end_to_end(x), flat_indices(b, x))} : Tensors();
  if (!x.has_rank()) return {};
  return {moveaxis(take(x, b.inputs[1], axis), static_cast<int64_t>(normalize_axis(axis, x.rank())),
                   0)};
}

Types scattered_type(const Inference& in) {
  const std::optional<Dims> places = taken_shape(in);
  const Type& updates = in.array(2);
  if (updates.dtype != in.type(0).dtype ||
      (places && updates.shape &&
       !ir::compatible(ir::broadcast(*places, *updates.shape), places))) {
    fail("cannot scatter {} into {} at {}", to_string(updates), to_string(in.type(0)),
         to_string(in.type(1)));
  }
  if (static_cast<Combine>(in.attributes.integer("combine")) != Combine::kReplace &&
      updates.dtype == DType::kString) {
    fail("a scatter can only replace strings");
  }
  return {{updates.dtype, in.shape(0)}};
}

Tensor scatter_vjp(Vjp& v) {
  const Tensor& x = v.input(0);
  const Tensor& updates = v.input(2);
  const Tensor g = v.cotangent();
  const int64_t axis = v.attributes.integer("axis");
  const auto read = [&](const Tensor& from) { return take(from, v.input(1), axis); };
  const auto write = [&](const Tensor& to, const Operand& values, Combine combine) {
    return scatter(to, v.input(1), ir::as_tensor(values, to.dtype()), axis, combine);
  };
  const auto count = [&](const Tensor& mask) { return astype(mask, x.dtype()); };
  const bool of_updates = v.operand == 2;

  Tensor part;
  switch (static_cast<Combine>(v.attributes.integer("combine"))) {
    case Combine::kAdd:
      part = of_updates ? read(g) : g;
      break;
    case Combine::kReplace: {
      if (!of_updates) return write(g, 0, Combine::kReplace);
      // Of several updates to one place, only the last counts.
      part = read(g);
      const Tensor numbers = reshape(arange(0, size_of(part)), shape_of(part));
      const Tensor winners = write(zeros(shape_of(g), DType::kInt64), numbers, Combine::kReplace);
      part = where(equal(read(winners), numbers), part, 0);
      break;
    }
    case Combine::kMultiply: {
      if (!of_updates) return write(g, updates, Combine::kMultiply);
      // The product of the other updates to the same place, without dividing by zero.
      const Tensor is_zero = equal(updates, 0);
      const Tensor factor = where(is_zero, 1, updates);
      const auto of_others = [&](const Tensor& values) {
        return read(write(zeros_like(g), values, Combine::kAdd)) - values;
      };
      const Tensor zero_count = of_others(count(is_zero));
      const Tensor lone_zero =
          where(equal(zero_count, 1), of_others(where(is_zero, updates, 0)), 0);
      part = read(write(g * x, factor, Combine::kMultiply)) / factor *
             where(equal(zero_count, 0), 1, lone_zero);
      break;
    }
    default: {
      const Tensor kept = count(equal(x, v.output()));
      const Tensor chosen = count(equal(updates, read(v.output())));
      const Tensor share = g / write(kept, chosen, Combine::kAdd);
      part = of_updates ? read(share) * chosen : share * kept;
    }
  }
  return of_updates ? sum_to_shape(part, shape_of(updates)) : part;
}

Tensors batch_scatter(Batching& b) {
  const Tensor x = b.rows(0);
  b.inputs[2] = b.aligned(2, b.row_rank(0) + b.row_rank(1) - 1);
  b.inputs[0] = x;
  if (!b.batched[1]) return b.apply();
  if (b.attributes.integer("axis") != 0) return {};
  return {
      reshape(b.op({end_to_end(x), flat_indices(b, x), b.inputs[2]}, b.attributes), shape_of(x))};
}

Tensor row_major_strides(const Tensor& shape) {
  return cumprod(shape, 0, {.exclusive = true, .reverse = true});
}

/// Where in `ravel(x)` the elements lie that `take_along_axis` reads.
Tensor offsets_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  if (!x.has_rank() && !indices.has_rank()) {
    return once_ranked({x, indices}, DType::kInt64,
                       [=](const Tensors& in) { return offsets_along_axis(in[0], in[1], axis); });
  }
  const int64_t rank = indices.has_rank() ? indices.rank() : x.rank();
  if (x.has_rank() && x.rank() != rank) {
    fail("{} and its indices {} must have one rank", to_string(ir::type_of(x)),
         to_string(ir::type_of(indices)));
  }
  const auto along = static_cast<int64_t>(normalize_axis(axis, rank));
  const Tensor strides = row_major_strides(shape_of(x));
  Tensor others = scalar(0, DType::kInt64);
  for (int64_t i = 0; i < rank; ++i) {
    if (i == along) continue;
    const Tensor steps = wrap_index(arange(0, size_of(indices, i)), size_of(x, i));
    others = others + expand_dims(steps * take(strides, i), arange(1, rank - i));
  }
  return wrap_index(indices, size_of(x, along)) * take(strides, along) + others;
}

Tensor take_by_offsets(const Tensor& x, const Tensor& indices, int64_t axis) {
  return take(ravel(x), offsets_along_axis(x, indices, axis));
}

Types taken_along_type(const Inference& in) {
  if (!is_integer(in.array(1).dtype))
    fail("indices must be integers, not {}", to_string(in.type(1)));
  if (in.shape(0) && in.shape(1)) {
    const Dims& shape = *in.shape(0);
    const Dims& places = *in.shape(1);
    if (shape.size() != places.size())
      fail("{} and its indices {} must have one rank", to_string(in.type(0)),
           to_string(in.type(1)));
    const size_t axis = normalize_axis(in.attributes.integer("axis"), shape.size());
    for (size_t i = 0; i < shape.size(); ++i) {
      if (i != axis && shape[i] != kUnknown && places[i] > shape[i])
        fail("the indices {} are out of range for {} on axis {}", to_string(in.type(1)),
             to_string(in.type(0)), i);
    }
  }
  return {{in.array(0).dtype, in.shape(1)}};
}

/// `x` with the axes that `gather_nd` indexes made into one, and the indices into that axis.
std::pair<Tensor, Tensor> flatten_nd(const Tensor& x, const Tensor& indices, int64_t batch_dims) {
  const Tensor depth = size_of(indices, -1);
  const Tensor end = wrap_index(depth + batch_dims, early_rank(x) + 1);
  const Tensor indexed = shape_part(x, batch_dims, end);
  Tensor rows = sum(wrap_index(indices, indexed) * row_major_strides(indexed), -1);
  if (batch_dims > 0) {
    const Tensor batch = shape_part(x, 0, batch_dims);
    const Tensor starts = reshape(arange(0, prod(batch)) * prod(indexed), batch);
    rows = rows + expand_dims(starts, arange(batch_dims, early_rank(rows)));
  }
  return {reshape(x, concatenate({prod(shape_part(x, 0, end), 0, true), shape_part(x, end)})),
          rows};
}

}  // namespace

const Op ops::kTake({.name = "take",
                     .attributes = {{"axis", kInt}},
                     .flags = kMovesData,
                     .infer = [](const Inference& in) -> Types {
                       return {{in.array(0).dtype, taken_shape(in)}};
                     },
                     .vjp =
                         [](Vjp& v) {
                           return scatter(v.running(), v.input(1), v.cotangent(),
                                          v.attributes.integer("axis"), Combine::kAdd);
                         },
                     .batch = batch_take});

const Op ops::kTakeAlongAxis({.name = "take_along_axis",
                              .attributes = {{"axis", kInt}},
                              .flags = kMovesData,
                              .infer = taken_along_type,
                              .vjp =
                                  [](Vjp& v) {
                                    return scatter_along_axis(
                                        v.running(), v.input(1), v.cotangent(),
                                        v.attributes.integer("axis"), Combine::kAdd);
                                  },
                              .expand = [](const Tensors& in,
                                           const Attributes& attributes) -> Tensors {
                                return {take_by_offsets(in[0], in[1], attributes.integer("axis"))};
                              }});

const Op ops::kScatter({.name = "scatter",
                        .attributes = {{"axis", kInt}, {"combine", kInt}},
                        .flags = kUpdates,
                        .infer = scattered_type,
                        .vjp = scatter_vjp,
                        .batch = batch_scatter});

const Op ops::kArgwhere({.name = "argwhere",
                         .dtypes = kBools,
                         .flags = kStopsGradient,
                         .infer = [](const Inference& in) -> Types {
                           in.common_dtype();
                           const int64_t rank =
                               in.shape(0) ? static_cast<int64_t>(in.shape(0)->size()) : kUnknown;
                           return {{DType::kInt64, Dims{kUnknown, rank}}};
                         }});

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return kTake({x, indices}, {{"axis", axis}});
}

Tensor take(const Tensor& x, int64_t index, int64_t axis) {
  if (x.has_data() && index >= -x.dim(axis) && index < x.dim(axis)) {
    const int64_t position = index < 0 ? index + x.dim(axis) : index;
    return ir::wrap(ir::array_of(x).at(normalize_axis(axis, x.rank()), position));
  }
  return take(x, scalar(index, DType::kInt64), axis);
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
               Combine combine) {
  return kScatter({x, indices, updates},
                  {{"axis", axis}, {"combine", static_cast<int64_t>(combine)}});
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  // An export can expand the op only if it knows the ranks.
  if (!x.has_rank() || !indices.has_rank()) return take_by_offsets(x, indices, axis);
  return kTakeAlongAxis({x, indices}, {{"axis", axis}});
}

Tensor scatter_along_axis(const Tensor& x, const Tensor& indices, const Tensor& updates,
                          int64_t axis, Combine combine) {
  const Tensor offsets = offsets_along_axis(x, indices, axis);
  return reshape(scatter(ravel(x), offsets, updates, 0, combine), shape_of(x));
}

Tensor gather_nd(const Tensor& x, const Tensor& indices, int64_t batch_dims) {
  const auto [flat, rows] = flatten_nd(x, indices, batch_dims);
  return take(flat, rows);
}

Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates, Combine combine) {
  const auto [flat, rows] = flatten_nd(x, indices, 0);
  return reshape(scatter(flat, rows, updates, 0, combine), shape_of(x));
}

Tensor argwhere(const Tensor& x) {
  return kArgwhere({x.dtype() == DType::kString ? not_equal(x, zeros(Shape(), x.dtype()))
                                                : astype(x, DType::kBool)});
}

Tensor one_hot(const Tensor& indices, const Operand& depth, DType dtype) {
  const Tensor classes = arange(0, scalar(depth, DType::kInt64));
  return astype(equal(expand_dims(astype(indices, DType::kInt64), -1), classes), dtype);
}

}  // namespace pullback
