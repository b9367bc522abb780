#include "pullback/ops/search.h"

#include "graph/all_ops.h"
#include "ops/rules.h"
#include "pullback/ops/array.h"

namespace pullback {
namespace {

using namespace ops;

/// One more than the largest id.
Tensor id_count(const Tensor& ids) { return maximum(max(astype(ids, DType::kInt64)), -1) + 1; }

Tensor join_segments(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count,
                     Tensor (*reduce)(const Tensor&, const Axes&, bool), Combine combine) {
  if (!is_integer(ids.dtype()))
    fail("segment ids must be integers, not {}", dtype_name(ids.dtype()));
  const Tensor wide = astype(ids, DType::kInt64);
  const Tensor segments = count ? scalar(*count, DType::kInt64) : id_count(ids);
  // A first row, which is then dropped, takes the slices that are left out.
  const Tensor rows = checked(maximum(wide, -1) + 1, wide < segments,
                              "a segment id is not below the number of segments");
  const Tensor shape = concatenate({ravel(segments + 1), shape_part(x, early_rank(ids))});
  const Tensor empty = full(shape, reduce(zeros({0}, x.dtype()), {}, false), x.dtype());
  return slice(scatter(empty, rows, x, 0, combine), 1, INT64_MAX, 0);
}

/// The size of each segment, or 1 if it is empty, shaped to divide its sum.
Tensor segment_sizes(const Tensor& sums, const Tensor& ids) {
  const Tensor sizes = segment_sum(ones(shape_of(ids), DType::kInt64), ids, size_of(sums, 0));
  return astype(expand_dims(maximum(sizes, 1), arange(1, early_rank(sums))), sums.dtype());
}

}  // namespace

/// The first `k` indices of `argsort`, found without sorting the rest.
const Op ops::kTopIndices(
    {.name = "top_indices",
     .attributes = {{"axis", kInt}, {"descending", kInt}},
     .dtypes = kOrdered,
     .flags = kStopsGradient,
     .infer = [](const Inference& in) -> Types {
       in.common_dtype(0, 0);
       std::optional<Dims> shape = in.shape(0);
       const int64_t k = shape_operand(in, 1).value_or(Dims{kUnknown})[0];
       if (shape) {
         int64_t& length = (*shape)[normalize_axis(in.attributes.integer("axis"), shape->size())];
         if (length != kUnknown && k > length)
           fail("cannot take the top {} of {}", k, to_string(in.type(0)));
         length = k;
       }
       return {{DType::kInt64, shape}};
     }});

/// For each row of a matrix, how many distinct rows come before it in dictionary order.
const Op ops::kRowRanks(
    {.name = "row_ranks", .flags = kStopsGradient, .infer = [](const Inference& in) -> Types {
       if (!ir::compatible(in.shape(0), Dims(2, kUnknown)))
         fail("expected a matrix, but got {}", to_string(in.type(0)));
       return {{DType::kInt64, Dims{in.shape(0) ? (*in.shape(0))[0] : kUnknown}}};
     }});

TopK top_k(const Tensor& x, const Operand& k, int64_t axis, bool largest) {
  const Tensor indices =
      kTopIndices({x, scalar(k, DType::kInt64)}, {{"axis", axis}, {"descending", largest}});
  return {take_along_axis(x, indices, axis), indices};
}

Unique unique(const Tensor& x, std::optional<int64_t> axis, bool sorted) {
  const Tensor source = axis ? x : ravel(x);
  const Tensor slices = moveaxis(source, axis.value_or(0), 0);
  const Tensor length = size_of(slices, 0);
  Tensor inverse = kRowRanks({reshape(slices, stack({length, prod(shape_part(slices, 1))}))});
  const Tensor count = id_count(inverse);
  Tensor first =
      scatter(full(count, length, DType::kInt64), inverse, arange(0, length), 0, Combine::kMin);
  if (!sorted) {
    const Tensor order = argsort(first);
    first = take(first, order);
    inverse = take(argsort(order), inverse);
  }
  return {take(source, first, axis.value_or(0)), first, inverse, bincount(inverse)};
}

Tensor isin(const Tensor& x, const Tensor& candidates) {
  const Tensor ranks = kRowRanks({expand_dims(concatenate({ravel(x), ravel(candidates)}), 1)});
  const Tensors parts = split(ranks, stack({size_of(x), size_of(candidates)}));
  const Tensor present =
      scatter(zeros(shape_of(ranks), DType::kBool), parts[1], scalar(true, DType::kBool));
  return reshape(take(present, parts[0]), shape_of(x)) & equal(x, x);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  // In a stable sort of both together, count the elements of `sorted` that come before each value.
  const Tensor rows = sorted.has_rank() && sorted.rank() == 1 ? ravel(values) : values;
  const Tensor order =
      argsort(right ? concatenate({sorted, rows}, -1) : concatenate({rows, sorted}, -1));
  const Tensor boundary = size_of(right ? sorted : rows, -1);
  const Tensor counts =
      cumsum(astype(right ? order < boundary : order >= boundary, DType::kInt64), -1);
  const Tensor places = scatter_along_axis(order, order, counts, -1);
  return reshape(right ? slice(places, boundary, INT64_MAX, -1) : slice(places, 0, boundary, -1),
                 shape_of(values));
}

Tensor bincount(const Tensor& x, const Tensor& weights, const Operand& minlength) {
  const Tensor length = maximum(id_count(x), scalar(minlength, DType::kInt64));
  const Tensor terms = weights.defined() ? weights : scalar(1, DType::kInt64);
  return scatter(zeros(length, terms.dtype()),
                 checked(x, x >= 0, "bincount takes no negative numbers"), terms, 0, Combine::kAdd);
}

Tensor invert_permutation(const Tensor& order) {
  const Tensor inverse = argsort(order, 0);
  const Tensor sorted = astype(take(order, inverse), DType::kInt64);
  return astype(
      checked(inverse, equal(sorted, arange(0, size_of(order))), "this is not a permutation"),
      order.dtype());
}

Tensors dynamic_partition(const Tensor& x, const Tensor& ids, int64_t count) {
  const Tensor wide = astype(ids, DType::kInt64);
  const Tensor valid = checked(wide, (wide >= 0) & (wide < count),
                               fmt::format("a partition's id must be from 0 to {}", count - 1));
  Tensors parts;
  for (int64_t id = 0; id < count; ++id) parts.push_back(compress(equal(valid, id), x));
  return parts;
}

Tensor dynamic_stitch(const Tensors& indices, const Tensors& values) {
  if (indices.empty() || indices.size() != values.size()) {
    fail("cannot stitch {} arrays by {} arrays of indices", values.size(), indices.size());
  }
  Tensors counts;
  for (const Tensor& places : indices) counts.push_back(id_count(places));
  const Tensor shape =
      concatenate({max(stack(counts), 0, true), shape_part(values[0], early_rank(indices[0]))});
  Tensor result = zeros(shape, values[0].dtype());
  for (size_t i = 0; i < indices.size(); ++i) {
    result =
        scatter(result, checked(indices[i], indices[i] >= 0, "cannot stitch at a negative index"),
                values[i]);
  }
  return result;
}

Tensor segment_sum(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count) {
  return join_segments(x, ids, count, sum, Combine::kAdd);
}

Tensor segment_prod(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count) {
  return join_segments(x, ids, count, prod, Combine::kMultiply);
}

Tensor segment_min(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count) {
  return join_segments(x, ids, count, min, Combine::kMin);
}

Tensor segment_max(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count) {
  return join_segments(x, ids, count, max, Combine::kMax);
}

Tensor segment_mean(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count) {
  const Tensor sums = segment_sum(x, ids, count);
  return quotient(sums, segment_sizes(sums, ids));
}

Tensor segment_sqrt_n(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count) {
  const Tensor sums = segment_sum(x, ids, count);
  return sums / sqrt(segment_sizes(sums, ids));
}

}  // namespace pullback
