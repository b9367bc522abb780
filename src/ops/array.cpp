#include "pullback/ops/array.h"

#include "graph/all_ops.h"
#include "ops/ranked.h"
#include "ops/rules.h"
#include "tensor/exact.h"

namespace pullback {
namespace {

using namespace ops;

Tensor index(const Operand& value) { return scalar(value, DType::kInt64); }

/// Joins along `axis`, or if that is 1 and the parts are vectors, along their only one.
Tensor join_with_least_rank(const Tensors& given, int64_t rank, int64_t axis) {
  if (given.empty()) fail("there are no arrays to join");
  return once_ranked(given, given[0].dtype(), [=](Tensors parts) {
    for (Tensor& part : parts) {
      while (part.rank() < rank) part = expand_dims(part, 0);
    }
    return concatenate(parts, std::min(axis, parts[0].rank() - 1));
  });
}

}  // namespace

const Op ops::kChecked({.name = "checked",
                        .attributes = {{"message", kString}},
                        .dtypes = kBools,
                        .flags = kView,
                        .infer = [](const Inference& in) -> Types {
                          in.common_dtype(1);
                          return {in.array(0)};
                        },
                        .vjp = [](Vjp& v) { return v.cotangent(); }});

const Op ops::kOverridable(
    {.name = "overridable",
     .attributes = {{"types", kTypes}},
     .flags = kUnique,
     .infer = [](const Inference& in) -> Types {
       return {{in.array(0).dtype, in.attributes.get<Types>("types")[0].shape}};
     },
     .vjp = [](Vjp& v) { return v.cotangent(); },
     .expand = [](const Tensors& in, const Attributes&) { return in; }});

const Op ops::kBitcast({.name = "bitcast",
                        .attributes = {{"dtype", kDType}},
                        .dtypes = kOrdered,
                        .flags = kStopsGradient,
                        .infer = [](const Inference& in) -> Types {
                          const DType dtype = in.attributes.get<DType>("dtype");
                          const auto from = static_cast<int64_t>(item_size(in.common_dtype()));
                          const auto to = static_cast<int64_t>(item_size(dtype));
                          std::optional<Dims> shape = in.shape(0);
                          const bool fills = !shape || from >= to ||
                                             (!shape->empty() &&
                                              ir::compatible(Dims{shape->back()}, Dims{to / from}));
                          if (!fills || !(is_float(dtype) || is_integer(dtype))) {
                            fail("cannot read {} as {}", to_string(in.type(0)), dtype_name(dtype));
                          }
                          if (shape && from > to) shape->push_back(from / to);
                          if (shape && from < to) shape->pop_back();
                          return {{dtype, shape}};
                        }});

Tensor ops::checked(const Tensor& x, const Tensor& condition, const std::string& message) {
  if (!condition.has_data()) return kChecked({x, condition}, {{"message", message}});
  if (!all(condition).item<bool>()) fail("{}", message);
  return x;
}

Tensor ops::overridable(const Tensor& x, const std::optional<Dims>& shape) {
  if (!ir::compatible(ir::type_of(x).shape, shape)) {
    fail("its default, {}, has not the shape {}", to_string(ir::type_of(x)), to_string(*shape));
  }
  return x.has_data() ? x : kOverridable({x}, {{"types", Types{{x.dtype(), shape}}}});
}

Tensor full_like(const Tensor& x, const Operand& value) {
  return full(shape_of(x), value, x.dtype());
}

Tensor linspace(const Operand& start, const Operand& stop, const Operand& count, bool endpoint,
                DType dtype) {
  const auto exact = [](const Operand& bound) {
    return astype(ir::as_tensor(bound, DType::kFloat64), DType::kFloat64);
  };
  const Tensor first = exact(start);
  const Tensor last = exact(stop);
  const Tensor span = last - first;
  const Tensor total =
      checked(index(count), index(count) >= 0, "linspace cannot make a negative count");
  const Tensor gaps = exact(maximum(total - (endpoint ? 1 : 0), 1));
  const Tensor steps = expand_dims(exact(arange(0, total)), arange(1, early_rank(span) + 1));
  const Tensor points = where(equal(steps, gaps), last, first + steps * (span / gaps));
  if (is_float(dtype)) return astype(points, dtype);
  const Tensor is_safe = maximum(abs(first), abs(last)) < kFirstUnsafeInteger;
  return astype(floor(checked(points, is_safe, "linspace would round integers from 2^53 up")),
                dtype);
}

Tensors meshgrid(const Tensors& vectors, Indexing indexing) {
  if (vectors.empty()) return {};
  const size_t rank = vectors.size();
  const auto axis_of = [&](size_t i) {
    return indexing == Indexing::kCartesian && rank > 1 && i < 2 ? 1 - i : i;
  };
  Tensors lengths;
  for (size_t i = 0; i < rank; ++i) lengths.push_back(size_of(vectors[axis_of(i)]));
  const Tensor shape = stack(lengths);
  Tensors grids;
  for (size_t i = 0; i < rank; ++i) {
    grids.push_back(
        broadcast_to(expand_dims(ravel(vectors[i]), arange(1, rank - axis_of(i))), shape));
  }
  return grids;
}

Tensor bitcast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : kBitcast({x}, {{"dtype", dtype}});
}

Tensor asfortranarray(const Tensor& x) { return transpose(copy(transpose(x))); }

Tensor roll(const Tensor& x, const Operand& shift, int64_t axis) {
  const Tensor length = size_of(x, axis);
  const Tensor cut = length - index(shift) % maximum(length, 1);
  return concatenate({slice(x, cut, INT64_MAX, axis), slice(x, 0, cut, axis)}, axis);
}

Tensor repeat(const Tensor& x, const Ints& counts, int64_t axis) {
  const Tensor given =
      checked(counts.tensor(), counts.tensor() >= 0, "repeat takes no negative counts");
  const Tensor length = size_of(x, axis);
  if (given.dim(0) == 1) {
    const Tensor each = index(given);
    return take(x, floor_divide(arange(0, length * each), maximum(each, 1)), axis);
  }
  // Each slice's end moves every later position on to the next slice.
  const Tensor each = broadcast_to(given, length);
  const Tensor ends =
      scatter(zeros(sum(each) + 1, DType::kInt64), cumsum(each, 0), index(1), 0, Combine::kAdd);
  return take(x, cumsum(slice(ends, 0, -1, 0), 0), axis);
}

Tensor rot90(const Tensor& x, int64_t turns, int64_t from, int64_t to) {
  if (x.has_rank()) normalize_axes({from, to}, x.rank());
  switch (turns & 3) {
    case 1:
      return swapaxes(flip(x, to), from, to);
    case 2:
      return flip(x, {from, to});
    case 3:
      return swapaxes(flip(x, from), from, to);
    default:
      return x;
  }
}

Tensor diff(const Tensor& x, int64_t axis) {
  return (x.dtype() == DType::kBool ? not_equal : subtract)(slice(x, 1, INT64_MAX, axis),
                                                            slice(x, 0, -1, axis));
}

Tensors unstack(const Tensor& x, int64_t axis) {
  const int64_t count = x.dim(axis);
  if (count == kUnknown) fail("cannot unstack axis {} of {}", axis, to_string(ir::type_of(x)));
  Tensors slices = count == 0 ? Tensors() : split(x, Shape(count, 1), axis);
  for (Tensor& piece : slices) piece = squeeze(piece, axis);
  return slices;
}

Tensors array_split(const Tensor& x, int64_t count, int64_t axis) {
  if (count < 1) fail("cannot split an array into {} pieces", count);
  return split(x, floor_divide(size_of(x, axis) + arange(count - 1, -1, -1), count), axis);
}

Tensor hstack(const Tensors& parts) { return join_with_least_rank(parts, 1, 1); }
Tensor vstack(const Tensors& parts) { return join_with_least_rank(parts, 2, 0); }

Tensors nonzero(const Tensor& x) { return unstack(argwhere(x), 1); }

Tensor compress(const Tensor& mask, const Tensor& x, int64_t axis) {
  if (axis < 0 && !x.has_rank()) {
    return once_ranked({mask, x}, x.dtype(),
                       [=](const Tensors& in) { return compress(in[0], in[1], axis); });
  }
  const int64_t first = axis < 0 ? static_cast<int64_t>(normalize_axis(axis, x.rank())) : axis;
  const Tensor last = early_rank(mask) + first;
  const Tensor spanned = shape_part(x, first, last);
  const Tensor flat = reshape(
      x, concatenate({shape_part(x, 0, first), prod(spanned, 0, true), shape_part(x, last)}));
  const Tensor fitting = checked(mask, equal(reshape(spanned, early_rank(mask)), shape_of(mask)),
                                 "a mask must have the shape of the axes that it spans");
  return take(flat, ravel(argwhere(ravel(fitting))), first);
}

Tensor sequence_mask(const Tensor& lengths, const std::optional<Operand>& length) {
  const Tensor counts = astype(lengths, DType::kInt64);
  return arange(0, length ? index(*length) : maximum(max(counts), 0)) < expand_dims(counts, -1);
}

}  // namespace pullback
