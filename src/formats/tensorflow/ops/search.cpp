// Searching, counting and segments.
#include "pullback/ops/search.h"

#include <algorithm>

#include "formats/tensorflow/node.h"
#include "formats/tensorflow/ops/rows.h"

namespace pullback::tensorflow {
namespace {

TfOutputs Top(const TfNode& node) {
  node.ignore({"sorted", "is_stable"});  // Our results are always sorted.
  const Tensor k = node.is("TopK") ? scalar(node.integer("k"), DType::kInt64) : node.indices(1);
  const TopK best = top_k(node.input(), k);
  return {best.values, astype(best.indices, node.dtype("index_type", DType::kInt32))};
}

/// Equal elements share the gradient.
TfOutputs NthElement(const TfNode& node) {
  const Tensor x = node.input();
  const Tensor nth = take(sort(x, -1, node.flag("reverse")), from_the_start(node.input(1, 0)), -1);
  if (!is_float(x.dtype())) return nth;
  const Tensor is_chosen = equal(x, expand_dims(nth, -1));
  const Tensor shared = sum(where(is_chosen & isfinite(x), x, 0), -1) /
                        maximum(sum(astype(is_chosen, x.dtype()), -1), 1);
  return with_gradient_of(nth, shared);
}

TfOutputs Distinct(const TfNode& node) {
  const Shape axes = node.input_count() > 1 ? node.known_integers(1) : Shape();
  if (axes.size() > 1) fail("it takes at most one axis");
  const Unique found =
      axes.empty() ? unique(node.input(0, 1), {}, false) : unique(node.input(), axes[0], false);
  const DType dtype = node.dtype("out_idx", DType::kInt32);
  Tensors outputs{found.values, astype(found.inverse, dtype)};
  if (node.definition().op.starts_with("UniqueWithCounts")) {
    outputs.push_back(astype(found.counts, dtype));
  }
  return outputs;
}

/// The elements of the first input that the second lacks, and their places.
TfOutputs ListDiff(const TfNode& node) {
  const Tensor x = node.input(0, 1);
  const Tensor places = ravel(argwhere(~isin(x, node.input(1, 1))));
  return {take(x, places), astype(places, node.dtype("out_idx", DType::kInt32))};
}

TfOutputs Bound(const TfNode& node) {
  return astype(searchsorted(node.input(0, 2), node.input(1, 2), node.is("UpperBound")),
                node.dtype("out_type", DType::kInt32));
}

TfOutputs Bucketize(const TfNode& node) {
  const std::vector<float> given = node.list("boundaries", &AttrValue::floats);
  if (!std::ranges::is_sorted(given)) fail("its boundaries are not sorted");
  const Tensor bounds = astype(Tensor::from(given), DType::kFloat64);
  return astype(searchsorted(bounds, astype(node.input(), DType::kFloat64), true), DType::kInt32);
}

/// Counts `values` apart for each of their `rows`, which are among as many as `shape` holds.
/// Numbers from the size up are left out, and no weights mean ones. The last two inputs tell those.
Tensor count_in_rows(const TfNode& node, const Tensor& values, const Tensor& rows,
                     const Tensor& shape) {
  const Tensor size = ops::as_scalar(node.indices(node.input_count() - 2));
  const Tensor given = ravel(node.input(node.input_count() - 1));
  const Tensor all_weights = concatenate({given, ones(size_of(values), given.dtype())});
  const Tensor weights = reshape(slice(all_weights, 0, size_of(values), 0), shape_of(values));
  const Tensor bins = where(values < size, from_the_start(values) + rows * size, -1);
  const bool is_binary = node.flag("binary_output");
  const Tensor counts =
      segment_sum(is_binary ? ones_like(weights) : weights, bins, prod(shape) * size);
  return reshape(is_binary ? minimum(counts, 1) : counts, joined({shape, size}));
}

TfOutputs Bincount(const TfNode& node) {
  return count_in_rows(node, node.indices(0), scalar(0, DType::kInt64), zeros(0, DType::kInt64));
}

TfOutputs DenseBincount(const TfNode& node) {
  const Tensor shape = shape_part(node.input(), 0, -1);
  const Tensor rows = reshape(arange(0, prod(shape)), joined({shape, 1}));
  const Tensor values =
      reshape(node.indices(0), joined({shape, prod(shape_part(node.input(), -1))}));
  return count_in_rows(node, values, rows, shape);
}

TfOutputs RaggedBincount(const TfNode& node) {
  const Tensor lengths = diff(node.indices(0));
  return count_in_rows(node, ravel(node.indices(1)), RaggedRows(lengths).numbers,
                       shape_of(lengths));
}

/// Values beyond the range count for the bin at its end.
TfOutputs HistogramFixedWidth(const TfNode& node) {
  const Tensor given = astype(node.input(1), DType::kFloat64);
  const Tensor range = checked(given, take(given, 0) < take(given, 1), "its range is empty");
  const Tensor count = ops::as_scalar(node.indices(2));
  const Tensor width = (take(range, 1) - take(range, 0)) / astype(count, DType::kFloat64);
  const Tensor position = (astype(ravel(node.input()), DType::kFloat64) - take(range, 0)) / width;
  const Tensor bins = astype(clip(position, 0, astype(count - 1, DType::kFloat64)), DType::kInt64);
  return segment_sum(ones(shape_of(bins), node.dtype("dtype", DType::kInt32)), bins, count);
}

TfOutputs DynamicPartition(const TfNode& node) {
  return dynamic_partition(node.input(), node.input(1), node.output_count("num_partitions"));
}

TfOutputs DynamicStitch(const TfNode& node) {
  const size_t half = node.input_count() / 2;
  return dynamic_stitch(node.inputs(0, half), node.inputs(half));
}

using SegmentOp = Tensor (*)(const Tensor&, const Tensor&, const std::optional<Operand>&);

std::optional<Operand> segment_count(const TfNode& node) {
  if (node.input_count() < 3) return std::nullopt;
  return ops::as_scalar(node.indices(2));
}

template <SegmentOp kFunction>
TfOutputs segments(const TfNode& node) {
  return kFunction(node.input(), node.input(1), segment_count(node));
}

/// An empty segment is zero, or where the number of segments is given, the last finite number.
template <SegmentOp kFunction, int kSign>
TfOutputs extremes(const TfNode& node) {
  const std::optional<Operand> count = segment_count(node);
  const Tensor found = kFunction(node.input(), node.input(1), count);
  if (count && !is_float(found.dtype())) return found;
  const Tensor sizes =
      segment_sum(ones(shape_of(node.input(1)), DType::kInt64), node.input(1), count);
  return where(along_leading_axes(sizes > 0, found), found,
               count ? kSign * ops::finite_range(found.dtype()).second : 0);
}

/// Gathers the rows at input 1 first.
template <SegmentOp kFunction>
TfOutputs sparse_segments(const TfNode& node) {
  node.ignore({"sparse_gradient"});
  return kFunction(take(node.input(), from_the_start(node.input(1))), node.input(2), {});
}

}  // namespace

void add_search_importers(Importers& table) {
  table.add({
      {"TopK", Top, nullptr, "values indices"},
      {"TopKV2", Top, nullptr, "values indices"},
      {"NthElement", NthElement},
      {"Unique", Distinct, nullptr, "y idx"},
      {"UniqueV2", Distinct, nullptr, "y idx"},
      {"UniqueWithCounts", Distinct, nullptr, "y idx count"},
      {"UniqueWithCountsV2", Distinct, nullptr, "y idx count"},
      {"ListDiff", ListDiff, nullptr, "out idx"},
      {"InvertPermutation", unary<invert_permutation>},
      {"LowerBound", Bound},
      {"UpperBound", Bound},
      {"Bucketize", Bucketize},
      {"Bincount", Bincount},
      {"DenseBincount", DenseBincount},
      {"RaggedBincount", RaggedBincount},
      {"HistogramFixedWidth", HistogramFixedWidth},
      {"DynamicPartition", DynamicPartition},
      {"DynamicStitch", DynamicStitch},
      {"ParallelDynamicStitch", DynamicStitch},

      {"SegmentSum", segments<segment_sum>},
      {"SegmentProd", segments<segment_prod>},
      {"SegmentMean", segments<segment_mean>},
      {"SegmentMin", extremes<segment_min, 1>},
      {"SegmentMax", extremes<segment_max, -1>},
      {"UnsortedSegmentSum", segments<segment_sum>},
      {"UnsortedSegmentProd", segments<segment_prod>},
      {"UnsortedSegmentMin", extremes<segment_min, 1>},
      {"UnsortedSegmentMax", extremes<segment_max, -1>},
      {"SparseSegmentSum", sparse_segments<segment_sum>},
      {"SparseSegmentMean", sparse_segments<segment_mean>},
      {"SparseSegmentSqrtN", sparse_segments<segment_sqrt_n>},
  });
}

}  // namespace pullback::tensorflow
