// Slicing, gathering, scattering and segments.
#include "formats/samediff/node.h"
#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/ops/array.h"
#include "pullback/ops/search.h"
#include "pullback/ops/subscript.h"

namespace pullback::samediff {
namespace {

using ops::as_scalar;
using ops::joined;

Tensor int64(const Tensor& x) { return astype(x, DType::kInt64); }

/// The `i`th of `count` lists of bounds, which are inputs or else the arguments from `first` on.
Tensor bounds(const SdNode& node, size_t i, int64_t count, size_t first) {
  node.ignore_from(kIntegers, first);
  if (node.has_input(1)) return node.indices(1 + i);
  return take(reshape(Tensor::from(node.integers(first)), {count, -1}), static_cast<int64_t>(i));
}

OpOutputs SliceBySize(const SdNode& node) {
  const Tensor starts = bounds(node, 0, 2, 0);
  const Tensor sizes = bounds(node, 1, 2, 0);
  const Tensor stops = where(sizes < 0, shape_of(node.input()), starts + sizes);
  return slice(node.input(), starts, stops, ops::resolve_axes(node.input()));
}

/// The first five arguments are TensorFlow's masks, with a bit for each entry of the subscript.
OpOutputs StridedSlice(const SdNode& node) {
  enum Mask : std::uint8_t { kNoStart, kEllipsis, kNoStop, kNewAxis, kShrink, kCount };
  const Tensor starts = bounds(node, 0, 3, kCount);
  const Tensor stops = bounds(node, 1, 3, kCount);
  const std::optional<Dims> steps = ir::known_ints(bounds(node, 2, 3, kCount));
  if (!steps) fail("its strides are not known before the run");
  const Shape masks = node.integers(0, kCount);
  std::vector<Index> subscript;
  for (int64_t i = 0; i < std::ssize(*steps); ++i) {
    const auto has = [&](Mask mask) { return i < 63 && (masks[mask] >> i & 1) != 0; };
    if (has(kEllipsis)) {
      subscript.emplace_back(Ellipsis());
    } else if (has(kNewAxis)) {
      subscript.emplace_back(NewAxis());
    } else if (has(kShrink)) {
      subscript.emplace_back(take(starts, i));
    } else {
      Slice range{.step = (*steps)[i]};
      if (!has(kNoStart)) range.start = take(starts, i);
      if (!has(kNoStop)) range.stop = take(stops, i);
      subscript.emplace_back(range);
    }
  }
  return at(node.input(), subscript);
}

/// Each index is a vector: its kind, two numbers that we don't need, and then its bounds.
OpOutputs View(const SdNode& node) {
  enum Kind : std::uint8_t { kPoint, kInterval, kAll, kNewAxis };
  std::vector<Index> subscript;
  for (size_t i = 1; node.has_input(i); ++i) {
    const Tensor index = node.indices(i);
    const auto known = [&](int64_t position) {
      const std::optional<Dims> number = ir::known_ints(take(index, position));
      if (!number) fail("the form of its index {} is not known before the run", i - 1);
      return (*number)[0];
    };
    switch (known(0)) {
      case kPoint:
        subscript.emplace_back(take(index, 3));
        break;
      case kAll:
        subscript.emplace_back(Slice());
        break;
      case kNewAxis:
        subscript.emplace_back(NewAxis());
        break;
      case kInterval:
        subscript.emplace_back(
            Slice{take(index, 3), take(index, 4) + minimum(take(index, 6), 1), known(5)});
        break;
      default:
        fail("its index {} is of no known kind", i - 1);
    }
  }
  return at(node.input(), subscript);
}

/// The indices of a gather or scatter. Its flags only ask for locking and for checks of bounds.
Tensor index_input(const SdNode& node) {
  node.ignore_from(kFlags);
  return int64(node.input(1));
}

OpOutputs Gather(const SdNode& node) {
  node.ignore_from(kIntegers, 1);  // Java code gives the indices both ways.
  const Tensor indices = node.has_input(1) ? index_input(node) : Tensor::from(node.integers(1));
  return take(node.input(), indices, node.axis(2, 0, 0));
}

OpOutputs EmbeddingLookup(const SdNode& node) {
  if (node.has_input(2)) fail("its table is in several parts");
  node.ignore(kIntegers, 0);  // How the parts would share the rows.
  return take(node.input(), int64(node.input(1)));
}

OpOutputs GatherNd(const SdNode& node) { return gather_nd(node.input(), index_input(node)); }

Tensor same(const Tensor& x) { return x; }

template <Combine kCombine, Tensor (*kMap)(const Tensor&) = same>
OpOutputs Scatter(const SdNode& node) {
  return scatter(node.input(), index_input(node), kMap(node.input_like_first(2)), 0, kCombine);
}

template <Combine kCombine, Tensor (*kMap)(const Tensor&) = same>
OpOutputs ScatterNd(const SdNode& node) {
  return scatter_nd(node.input(), index_input(node), kMap(node.input_like_first(2)), kCombine);
}

OpOutputs ScatterDivide(const SdNode& node) {
  const Tensor& x = node.input();
  const Tensor divisors =
      scatter(ones_like(x), index_input(node), node.input_like_first(2), 0, Combine::kMultiply);
  return ops::quotient(x, divisors);
}

OpOutputs ScatterOnZeros(const SdNode& node) {
  const Tensor& values = node.input(1);
  return scatter_nd(zeros(node.indices(2), values.dtype()), int64(node.input(0)), values,
                    Combine::kAdd);
}

OpOutputs SparseToDense(const SdNode& node) {
  const Tensor& values = node.input(2);
  const Tensor shape = node.indices(1);
  const Operand gap = node.has_input(3) ? Operand(as_scalar(node.input(3))) : Operand(0);
  return scatter_nd(full(shape, gap, values.dtype()),
                    reshape(node.indices(0), joined({-1, size_of(shape)})), values);
}

OpOutputs Select(const SdNode& node) {
  const Tensor condition = astype(node.input(), DType::kBool);
  if (!node.has_input(1)) return argwhere(condition);
  const Tensor& a = node.input(1);
  // A vector chooses among rows.
  const Tensor spread =
      ops::with_trailing_axes(condition, maximum(rank_of(a) - rank_of(condition), 0));
  return where(spread, a, astype(node.input(2), a.dtype()));
}

/// Like `numpy.place`: where the condition holds, the next value of the last input is put.
OpOutputs PlaceWhere(const SdNode& node) {
  const Tensor condition = astype(node.input(), DType::kBool);
  if (!node.has_input(1)) return nonzero(condition);
  const Tensor values = astype(ravel(node.input(2)), node.input(1).dtype());
  const Tensor earlier = cumsum(int64(ravel(condition)), 0, {.exclusive = true});
  const Tensor next = reshape(take(values, earlier % size_of(values)), shape_of(condition));
  return where(condition, next, node.input(1));
}

using Segmenter = Tensor (*)(const Tensor&, const Tensor&, const std::optional<Operand>&);

template <Segmenter kJoin>
OpOutputs Segments(const SdNode& node) {
  return kJoin(node.input(), int64(node.input(1)), {});
}

/// An empty segment holds the largest finite number of the right sign, rather than infinity.
template <Segmenter kJoin, int kSign = 0>
OpOutputs UnsortedSegments(const SdNode& node) {
  const Tensor& x = node.input();
  const Tensor ids = int64(node.input(1));
  const Tensor count = node.index_or_integer(2, 0);
  const Tensor joined = kJoin(x, ids, count);
  if (kSign == 0 || !is_float(x.dtype())) return joined;
  const double largest = ops::finite_range(x.dtype()).second;
  return where(segment_sum(ones_like(x), ids, count) > 0, joined, kSign * largest);
}

OpOutputs Partition(const SdNode& node) {
  node.ignore(kIntegers, 0);  // The number of outputs.
  return dynamic_partition(node.input(), int64(node.input(1)), node.output_count());
}

OpOutputs Stitch(const SdNode& node) {
  const Tensors& all = node.inputs();
  const auto middle = all.begin() + std::ssize(all) / 2;
  return dynamic_stitch({all.begin(), middle}, {middle, all.end()});
}

OpOutputs ListDiff(const SdNode& node) {
  const Tensor kept = ravel(argwhere(logical_not(isin(node.input(), node.input(1)))));
  return {take(node.input(), kept), kept};
}

OpOutputs Distinct(const SdNode& node) {
  const Unique found = unique(node.input(), {}, false);
  return {found.values, found.inverse, found.counts};
}

using enum Combine;

}  // namespace

void add_indexing_importers(Importers& table) {
  table.add({
      {"slice", SliceBySize, &ops::kSlice},
      {"strided_slice", StridedSlice},
      {"stridedslice", StridedSlice},
      {"create_view", View},
      {"gather", Gather, &ops::kTake},
      {"embedding_lookup", EmbeddingLookup, &ops::kTake},
      {"gather_nd", GatherNd},
      {"scatter_update", Scatter<kReplace>},
      {"scatter_upd", Scatter<kReplace>},
      {"scatter_add", Scatter<kAdd>},
      {"scatter_sub", Scatter<kAdd, negative>},
      {"scatter_mul", Scatter<kMultiply>},
      {"scatter_div", ScatterDivide},
      {"scatter_min", Scatter<kMin>},
      {"scatter_max", Scatter<kMax>},
      {"scatter_nd", ScatterOnZeros},
      {"scatter_nd_update", ScatterNd<kReplace>},
      {"scatter_nd_add", ScatterNd<kAdd>},
      {"scatter_nd_sub", ScatterNd<kAdd, negative>},
      {"Where", Select},
      {"select", Select},
      {"where_np", PlaceWhere},
      {"segment_sum", Segments<segment_sum>},
      {"segment_prod", Segments<segment_prod>},
      {"segment_min", Segments<segment_min>},
      {"segment_max", Segments<segment_max>},
      {"segment_mean", Segments<segment_mean>},
      {"unsorted_segment_sum", UnsortedSegments<segment_sum>},
      {"unsorted_segment_prod", UnsortedSegments<segment_prod>},
      {"unsorted_segment_min", UnsortedSegments<segment_min, 1>},
      {"unsorted_segment_max", UnsortedSegments<segment_max, -1>},
      {"unsorted_segment_mean", UnsortedSegments<segment_mean>},
      {"unsorted_segment_sqrt_n", UnsortedSegments<segment_sqrt_n>},
      {"dynamic_partition", Partition},
      {"dynamic_stitch", Stitch},
      {"invert_permutation", Unary<invert_permutation>},
      {"listdiff", ListDiff},
      {"unique", Distinct},
      {"unique_with_counts", Distinct},
  });

  // ND4J declares this one with the type of its indices.
  table.add({{"compat_sparse_to_dense", SparseToDense}}, ResultTypes::kInferred);
}

}  // namespace pullback::samediff
