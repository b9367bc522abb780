// Matrices and their factorisations; searching, counting and segments.
#include "pullback/ops/linalg.h"

#include <limits>

#include "formats/tensorflow/node.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/search.h"

namespace pullback::tensorflow {
namespace {

using ops::joined;

Tensor transposed(const Tensor& x) { return swapaxes(x, -1, -2); }

Tensor matrix_input(const Node& node) {
  return node.flag("adjoint") ? transposed(node.input()) : node.input();
}

Outputs Einsum(const Node& node) { return einsum(node.text("equation"), node.inputs()); }
Outputs Cross(const Node& node) { return cross(node.input(0), node.input(1)); }

/// The result has the axes of the input twice.
Outputs Diag(const Node& node) {
  const Tensor shape = shape_of(node.input());
  return reshape(diagonal_matrix(ravel(node.input())), concatenate({shape, shape}));
}

Outputs DiagPart(const Node& node) {
  const Tensor shape = shape_range(node.input(), 0, node.input().rank() / 2);
  return reshape(diagonal(reshape(node.input(), joined({prod(shape), prod(shape)}))), shape);
}

/// The diagonal that input `i` chooses, in the versions that have it.
int64_t offset_of(const Node& node, size_t i) {
  if (i >= node.input_count()) return 0;
  node.ignore({"align"});  // Of diagonals with different lengths.
  const Shape range = node.known_integers(i);
  if (range.empty() || range.front() != range.back()) throw Lacking("several diagonals");
  return range[0];
}

/// The later versions take the rows, the columns and the value of the other elements.
Outputs MatrixDiag(const Node& node) {
  const Tensor x = node.input();
  if (node.input_count() == 1) return diagonal_matrix(x);
  const int64_t offset = offset_of(node, 1);
  const Tensor given_rows = node.indices(2);
  const Tensor given_columns = node.indices(3);
  const Tensor square = astype((given_rows < 0) & (given_columns < 0), DType::kInt64);
  const Tensor rows =
      size_of(x, -1) + std::max<int64_t>(-offset, 0) + square * std::max<int64_t>(offset, 0);
  const Tensor columns =
      size_of(x, -1) + std::max<int64_t>(offset, 0) + square * std::max<int64_t>(-offset, 0);
  const Tensor shape = joined({shape_range(x, 0, -1), where(given_rows < 0, rows, given_rows),
                               where(given_columns < 0, columns, given_columns)});
  return set_diagonal(broadcast_to(node.input(4), shape), x, offset);
}

Outputs MatrixDiagPart(const Node& node) { return diagonal(node.input(), offset_of(node, 1)); }

Outputs MatrixSetDiag(const Node& node) {
  return set_diagonal(node.input(), node.input(1), offset_of(node, 2));
}

Outputs MatrixBandPart(const Node& node) {
  return band_part(node.input(), node.indices(1), node.indices(2));
}

Outputs LogMatrixDeterminant(const Node& node) {
  const linalg::LogDeterminant result = linalg::slogdet(node.input());
  return {result.sign, result.log_abs};
}

Outputs MatrixInverse(const Node& node) { return linalg::inv(matrix_input(node)); }
Outputs MatrixSolve(const Node& node) { return linalg::solve(matrix_input(node), node.input(1)); }

Outputs MatrixTriangularSolve(const Node& node) {
  return linalg::solve_triangular(matrix_input(node), node.input(1),
                                  {.lower = node.flag("lower", true) != node.flag("adjoint")});
}

/// Only the lower triangle is read, but both share the gradient.
Outputs Cholesky(const Node& node) {
  const Tensor x = node.input();
  return linalg::cholesky(with_gradient_of(x, (x + transposed(x)) / 2));
}

Outputs Lu(const Node& node) {
  const linalg::Lu result = linalg::lu(node.input());
  return {result.factors, astype(result.rows, node.dtype("output_idx_type", DType::kInt32))};
}

Outputs Qr(const Node& node) {
  const linalg::Qr result = linalg::qr(node.input(), node.flag("full_matrices"));
  return {result.q, result.r};
}

Tensor nothing_like(const Tensor& x) { return zeros({0}, x.dtype()); }

Outputs Svd(const Node& node) {
  const bool has_vectors = node.flag("compute_uv", true);
  const linalg::Svd result = linalg::svd(node.input(), node.flag("full_matrices") && has_vectors);
  if (has_vectors) return {result.s, result.u, transposed(result.vh)};
  return {result.s, nothing_like(result.s), nothing_like(result.s)};
}

Outputs SelfAdjointEig(const Node& node) {
  const linalg::Eigensystem result = linalg::eigh(node.input());
  return {result.values,
          node.flag("compute_v", true) ? result.vectors : nothing_like(result.values)};
}

Outputs Top(const Node& node) {
  node.ignore({"sorted", "is_stable"});  // Ours always are.
  const Tensor k = node.is("TopK") ? scalar(node.integer("k"), DType::kInt64) : node.indices(1);
  const TopK best = top_k(node.input(), k);
  return {best.values, astype(best.indices, node.dtype("index_type", DType::kInt32))};
}

/// Equal elements share the gradient.
Outputs NthElement(const Node& node) {
  const Tensor x = node.input();
  const Tensor nth = take(sort(x, -1, node.flag("reverse")), from_the_start(node.input(1, 0)), -1);
  if (!is_float(x.dtype())) return nth;
  const Tensor is_chosen = equal(x, expand_dims(nth, -1));
  const Tensor shared = sum(where(is_chosen & isfinite(x), x, 0), -1) /
                        maximum(sum(astype(is_chosen, x.dtype()), -1), 1);
  return with_gradient_of(nth, shared);
}

Outputs Distinct(const Node& node) {
  const Shape axes = node.input_count() > 1 ? node.known_integers(1) : Shape();
  if (axes.size() > 1) fail("it takes at most one axis");
  const Unique found =
      axes.empty() ? unique(node.input(0, 1), {}, false) : unique(node.input(), axes[0], false);
  const DType dtype = node.dtype("out_idx", DType::kInt32);
  Tensors outputs{found.values, astype(found.inverse, dtype)};
  if (node.definition().op.starts_with("UniqueWithCounts"))
    outputs.push_back(astype(found.counts, dtype));
  return outputs;
}

/// The elements of the first input that the second lacks, and their places.
Outputs ListDiff(const Node& node) {
  const Tensor x = node.input(0, 1);
  const Tensor places = ravel(argwhere(~isin(x, node.input(1, 1))));
  return {take(x, places), astype(places, node.dtype("out_idx", DType::kInt32))};
}

Outputs Bound(const Node& node) {
  return astype(searchsorted(node.input(0, 2), node.input(1, 2), node.is("UpperBound")),
                node.dtype("out_type", DType::kInt32));
}

Outputs Bucketize(const Node& node) {
  const Tensor bounds = astype(Tensor::from(node.attribute("boundaries").floats), DType::kFloat64);
  return astype(searchsorted(bounds, astype(node.input(), DType::kFloat64), true), DType::kInt32);
}

/// Numbers from the size up are left out, and no weights mean ones. The dense form counts each row
/// of a matrix apart.
Outputs Bincount(const Node& node) {
  const Tensor values = from_the_start(node.indices(0));
  const Tensor size = ops::as_scalar(node.indices(1));
  const Tensor given = ravel(node.input(2));
  const Tensor all_weights = concatenate({given, ones(size_of(values), given.dtype())});
  const Tensor weights = reshape(slice(all_weights, 0, size_of(values), 0), shape_of(values));
  const bool by_row = node.is("DenseBincount") && values.rank() == 2;
  const Tensor rows = by_row ? size_of(values, 0) : scalar(1, DType::kInt64);
  const Tensor bins =
      where(values < size, by_row ? values + expand_dims(arange(0, rows) * size, 1) : values, -1);
  const bool is_binary = node.flag("binary_output");
  const Tensor counts = segment_sum(is_binary ? ones_like(weights) : weights, bins, rows * size);
  return reshape(is_binary ? minimum(counts, 1) : counts, by_row ? joined({rows, size}) : size);
}

/// Values beyond the range count for the bin at its end.
Outputs HistogramFixedWidth(const Node& node) {
  const Tensor given = astype(node.input(1), DType::kFloat64);
  const Tensor range = checked(given, take(given, 0) < take(given, 1), "its range is empty");
  const Tensor count = ops::as_scalar(node.indices(2));
  const Tensor width = (take(range, 1) - take(range, 0)) / astype(count, DType::kFloat64);
  const Tensor position = (astype(ravel(node.input()), DType::kFloat64) - take(range, 0)) / width;
  const Tensor bins = astype(clip(position, 0, astype(count - 1, DType::kFloat64)), DType::kInt64);
  return segment_sum(ones(shape_of(bins), node.dtype("dtype", DType::kInt32)), bins, count);
}

Outputs DynamicPartition(const Node& node) {
  constexpr int64_t kMost = 1 << 16;
  const int64_t count = node.integer("num_partitions");
  if (count > kMost) fail("it cannot make {} parts", count);
  return dynamic_partition(node.input(), node.input(1), count);
}

Outputs DynamicStitch(const Node& node) {
  const size_t half = node.input_count() / 2;
  return dynamic_stitch(node.inputs(0, half), node.inputs(half));
}

using SegmentOp = Tensor (*)(const Tensor&, const Tensor&, const std::optional<Operand>&);

std::optional<Operand> segment_count(const Node& node) {
  if (node.input_count() < 3) return std::nullopt;
  return ops::as_scalar(node.indices(2));
}

template <SegmentOp kFunction>
Outputs segments(const Node& node) {
  return kFunction(node.input(), node.input(1), segment_count(node));
}

double largest_finite(DType dtype) {
  if (dtype == DType::kFloat16) return 65504;
  if (dtype == DType::kBFloat16) return 0x1.fep127;
  return dtype == DType::kFloat32 ? std::numeric_limits<float>::max()
                                  : std::numeric_limits<double>::max();
}

/// An empty segment is zero, or where the number of segments is given, the last finite number.
template <SegmentOp kFunction, int kSign>
Outputs extremes(const Node& node) {
  const std::optional<Operand> count = segment_count(node);
  const Tensor found = kFunction(node.input(), node.input(1), count);
  if (count && !is_float(found.dtype())) return found;
  const Tensor sizes =
      segment_sum(ones(shape_of(node.input(1)), DType::kInt64), node.input(1), count);
  return where(along_leading_axes(sizes > 0, found), found,
               count ? kSign * largest_finite(found.dtype()) : 0);
}

/// Gathers the rows at input 1 first.
template <SegmentOp kFunction>
Outputs sparse_segments(const Node& node) {
  node.ignore({"sparse_gradient"});
  return kFunction(take(node.input(), from_the_start(node.input(1))), node.input(2), {});
}

const Importers kImporters({
    {"Einsum", Einsum},
    {"Cross", Cross},
    {"Diag", Diag},
    {"DiagPart", DiagPart},
    {"MatrixDiag", MatrixDiag},
    {"MatrixDiagV2", MatrixDiag},
    {"MatrixDiagV3", MatrixDiag},
    {"BatchMatrixDiag", MatrixDiag},
    {"MatrixDiagPart", MatrixDiagPart},
    {"MatrixDiagPartV2", MatrixDiagPart},
    {"MatrixDiagPartV3", MatrixDiagPart},
    {"MatrixSetDiag", MatrixSetDiag},
    {"MatrixSetDiagV2", MatrixSetDiag},
    {"MatrixSetDiagV3", MatrixSetDiag},
    {"BatchMatrixSetDiag", MatrixSetDiag},
    {"MatrixBandPart", MatrixBandPart},
    {"MatrixDeterminant", unary<linalg::det>},
    {"BatchMatrixDeterminant", unary<linalg::det>},
    {"LogMatrixDeterminant", LogMatrixDeterminant, "", "sign log_abs_determinant"},
    {"MatrixInverse", MatrixInverse},
    {"BatchMatrixInverse", MatrixInverse},
    {"MatrixSolve", MatrixSolve},
    {"MatrixTriangularSolve", MatrixTriangularSolve},
    {"Cholesky", Cholesky},
    {"Lu", Lu, "", "lu p"},
    {"Qr", Qr, "", "q r"},
    {"Svd", Svd, "", "s u v"},
    {"SelfAdjointEigV2", SelfAdjointEig, "", "e v"},

    {"TopK", Top, "", "values indices"},
    {"TopKV2", Top, "", "values indices"},
    {"NthElement", NthElement},
    {"Unique", Distinct, "", "y idx"},
    {"UniqueV2", Distinct, "", "y idx"},
    {"UniqueWithCounts", Distinct, "", "y idx count"},
    {"UniqueWithCountsV2", Distinct, "", "y idx count"},
    {"ListDiff", ListDiff, "", "out idx"},
    {"InvertPermutation", unary<invert_permutation>},
    {"LowerBound", Bound},
    {"UpperBound", Bound},
    {"Bucketize", Bucketize},
    {"Bincount", Bincount},
    {"DenseBincount", Bincount},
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

}  // namespace
}  // namespace pullback::tensorflow
