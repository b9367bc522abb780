// Making, rearranging and indexing arrays.
#include <cfloat>

#include <algorithm>
#include "formats/samediff/node.h"
#include "ops/shapes.h"
#include "pullback/ops/array.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/search.h"
#include "pullback/ops/statistics.h"
#include "pullback/ops/subscript.h"

namespace pullback::samediff {
namespace {

using ops::as_scalar;
using ops::joined;

Tensor int64(const Tensor& x) { return astype(x, DType::kInt64); }

/// An axis that is an input, or else an argument.
int64_t axis_of(const Node& node, size_t input, size_t argument, std::optional<int64_t> otherwise) {
  if (!node.has_input(input)) return node.integer(argument, otherwise);
  const Shape axes = node.known(input);
  if (axes.size() != 1) fail("its input {} holds {} axes, not one", input, axes.size());
  return axes[0];
}

Outputs Create(const Node& node) { return zeros(node.indices(0), node.dtype()); }
Outputs ZerosLike(const Node& node) { return zeros(shape_of(node.input()), node.dtype()); }
Outputs OnesLike(const Node& node) { return ones(shape_of(node.input()), node.dtype()); }

Outputs Fill(const Node& node) {
  const Tensor value =
      node.has_input(1) ? as_scalar(node.input(1)) : scalar(node.real(0), DType::kFloat64);
  return full(node.indices(0), astype(value, node.dtype()), node.dtype());
}

/// The bounds are inputs, real arguments or integer ones. A lone bound is the end.
Outputs Range(const Node& node) {
  Tensors bounds = node.inputs();
  if (bounds.empty()) {
    for (const double bound : node.definition().reals)
      bounds.push_back(scalar(bound, DType::kFloat64));
  }
  if (bounds.empty()) {
    for (const int64_t bound : node.integers()) bounds.push_back(scalar(bound, DType::kInt64));
  }
  if (bounds.empty()) fail("it has no bounds");
  const DType dtype = is_float(node.dtype()) ? DType::kFloat64 : DType::kInt64;
  for (Tensor& bound : bounds) bound = node.literal(astype(as_scalar(bound), dtype));
  if (bounds.size() == 1) return arange(0, bounds[0]);
  return arange(bounds[0], bounds[1], bounds.size() > 2 ? Operand(bounds[2]) : Operand(1));
}

Outputs Linspace(const Node& node) {
  const auto bound = [&](size_t i) {
    return node.has_input(i) ? Operand(astype(as_scalar(node.input(i)), node.dtype()))
                             : Operand(node.real(i));
  };
  return linspace(bound(0), bound(1), node.index_or_integer(2, 0), true, node.dtype());
}

/// The least float is the smallest positive one, as in Java.
Outputs Extreme(const Node& node) {
  const DType dtype = node.dtype();
  const bool is_largest = node.integer(1) != 0;
  if (is_integer(dtype)) return is_largest ? min(zeros(0, dtype)) : max(zeros(0, dtype));
  if (dtype == DType::kFloat32) return scalar(is_largest ? FLT_MAX : FLT_MIN, dtype);
  if (dtype == DType::kFloat64) return scalar(is_largest ? DBL_MAX : DBL_MIN, dtype);
  fail("the limits of {} are not supported", dtype_name(dtype));
}

Outputs OneHot(const Node& node) {
  const auto level = [&](size_t i, double otherwise) {
    return astype(node.has_input(2 + i) ? node.input(2 + i)
                                        : scalar(node.real(i, otherwise), DType::kFloat64),
                  node.dtype());
  };
  const Tensor chosen = one_hot(int64(node.input()), node.index_or_integer(1, 1), DType::kBool);
  return where(moveaxis(chosen, -1, node.integer(0, -1)), level(0, 1), level(1, 0));
}

/// The mask is never shorter than the longest sequence.
Outputs SequenceMask(const Node& node) {
  const Tensor lengths = int64(node.input());
  if (!node.has_input(1) && node.integers().empty()) return sequence_mask(lengths);
  return sequence_mask(lengths, maximum(node.index_or_integer(1, 0), max(lengths)));
}

Outputs ShapeOf(const Node& node) { return shape_of(node.input()); }
Outputs Rank(const Node& node) { return rank_of(node.input()); }
Outputs Size(const Node& node) { return size_of(node.input()); }
Outputs SizeAt(const Node& node) { return size_of(node.input(), node.integer(0)); }

Outputs ShapesOf(const Node& node) {
  Tensors shapes;
  for (const Tensor& x : node.inputs()) shapes.push_back(shape_of(x));
  return shapes;
}

Outputs IsNumeric(const Node& node) {
  const DType dtype = node.input().dtype();
  return scalar(is_float(dtype) || is_integer(dtype), DType::kBool);
}

/// The first argument may be the negated letter of an order.
Outputs Reshape(const Node& node) {
  const int64_t order = -node.integer(0, 0);
  const Tensor shape = node.indices_or_integers(1, order == 'c' || order == 'f' ? 1 : 0);
  if (order != 'f') return reshape(node.input(), shape);
  return transpose(reshape(transpose(node.input()), flip(shape, 0)));
}

Outputs Flatten(const Node& node) {
  Tensors parts;
  for (const Tensor& x : node.inputs())
    parts.push_back(ravel(node.integer(0) == 'f' ? transpose(x) : x));
  return concatenate(parts);
}

Outputs ExpandDims(const Node& node) {
  return expand_dims(node.input(), node.index_or_integer(1, 0));
}

Outputs Squeeze(const Node& node) {
  if (!node.has_input(1) && node.integers().empty()) return squeeze(node.input());
  return squeeze(node.input(), node.indices_or_integers(1));
}

Outputs Permute(const Node& node) {
  if (!node.has_input(1) && node.integers().empty()) return transpose(node.input());
  return transpose(node.input(), node.indices_or_integers(1));
}

Outputs Reverse(const Node& node) {
  const Tensor& x = node.input();
  const bool is_whole = !node.has_input(1) && node.integers().empty();
  return flip(x, is_whole ? Axes().of(x) : node.indices_or_integers(1));
}

Outputs ReverseSequence(const Node& node) {
  return ops::reverse_sequence(node.input(), node.indices(1), node.integer(0), node.integer(1, 0));
}

Outputs BroadcastTo(const Node& node) { return broadcast_to(node.input(), node.indices(1)); }
Outputs Tile(const Node& node) { return tile(node.input(), node.indices_or_integers(1)); }

/// The arguments are the counts and then the axis, which M2.1's `repeat` forgets to save.
Outputs Repeat(const Node& node) {
  Shape counts = node.integers();
  if (counts.empty()) {
    return repeat(node.input(), node.indices(1), static_cast<int32_t>(node.property("axis")));
  }
  const int64_t axis = counts.back();
  counts.pop_back();
  return repeat(node.input(), node.has_input(1) ? node.indices(1) : Tensor::from(counts), axis);
}

Outputs Concat(const Node& node) {
  Tensors parts = node.inputs();
  const bool axis_is_input = node.flag(0) && !parts.empty();
  if (axis_is_input) parts.pop_back();
  const int64_t axis = axis_of(node, parts.size(), 0, {});
  // An empty array may have any shape, and a scalar counts as a vector.
  if (std::ranges::any_of(parts, [](const Tensor& part) { return part.size() != 0; })) {
    std::erase_if(parts, [](const Tensor& part) { return part.size() == 0; });
  }
  for (Tensor& part : parts) {
    if (part.has_rank() && part.rank() == 0) part = ravel(part);
  }
  return concatenate(parts, axis);
}

Outputs Stack(const Node& node) { return stack(node.inputs(), node.integer(0, 0)); }

Outputs Unstack(const Node& node) {
  const int64_t axis = node.integer(0, 0);
  Tensors parts = split(node.input(), Shape(node.output_count(), 1), axis);
  for (Tensor& part : parts) part = squeeze(part, axis);
  return parts;
}

/// From TensorFlow, the axis is the first of two inputs.
Outputs Split(const Node& node) {
  const bool axis_is_first = node.has_input(1) && node.input(0).size() == 1 &&
                             is_integer(node.input(0).dtype()) && node.input(1).size() != 1;
  const Tensor& x = node.input(axis_is_first ? 1 : 0);
  const int64_t axis = axis_is_first ? axis_of(node, 0, 1, 0) : node.integer(1, 0);
  const int64_t count = node.output_count();
  return split(x, broadcast_to(floor_divide(size_of(x, axis), count), count), axis);
}

/// One length may be -1, for the rest.
Outputs SplitUnevenly(const Node& node) {
  const int64_t axis = axis_of(node, 2, 0, 0);
  const Tensor lengths = reshape(node.indices(1), node.output_count());
  const Tensor rest = size_of(node.input(), axis) - sum(maximum(lengths, 0));
  return split(node.input(), where(lengths < 0, rest, lengths), axis);
}

Tensor padded(const Node& node, PadMode mode, const Operand& value) {
  const Tensor counts = reshape(node.indices(1), {-1, 2});
  return pad(node.input(), take(counts, 0, 1), take(counts, 1, 1), {mode, value});
}

Outputs Pad(const Node& node) {
  constexpr PadMode kModes[] = {PadMode::kConstant, PadMode::kReflect, PadMode::kSymmetric};
  return padded(node, choose(kModes, node.integer(0, 0), "mode"), node.input_or_real(2, 0, 0));
}

Outputs MirrorPad(const Node& node) {
  return padded(node, node.integer(0) == 0 ? PadMode::kReflect : PadMode::kSymmetric, 0);
}

Outputs Meshgrid(const Node& node) {
  return meshgrid(node.inputs(),
                  node.integer(0, 1) != 0 ? Indexing::kCartesian : Indexing::kMatrix);
}

/// The `i`th of `count` lists of bounds, which are inputs or else the arguments from `first` on.
Tensor bounds(const Node& node, size_t i, int64_t count, size_t first) {
  if (node.has_input(1)) return node.indices(1 + i);
  return take(reshape(Tensor::from(node.integers(first)), {count, -1}), static_cast<int64_t>(i));
}

Outputs SliceBySize(const Node& node) {
  const Tensor starts = bounds(node, 0, 2, 0);
  const Tensor sizes = bounds(node, 1, 2, 0);
  const Tensor stops = where(sizes < 0, shape_of(node.input()), starts + sizes);
  return slice(node.input(), starts, stops, Axes().of(node.input()));
}

/// The first five arguments are TensorFlow's masks, with a bit for each entry of the subscript.
Outputs StridedSlice(const Node& node) {
  enum Mask : std::uint8_t { kNoStart, kEllipsis, kNoStop, kNewAxis, kShrink, kCount };
  const Tensor starts = bounds(node, 0, 3, kCount);
  const Tensor stops = bounds(node, 1, 3, kCount);
  const std::optional<Dims> steps = ir::known_ints(bounds(node, 2, 3, kCount));
  if (!steps) fail("its strides are not known before the run");
  std::vector<Index> subscript;
  Shape shrunk;
  for (int64_t i = 0; i < std::ssize(*steps); ++i) {
    const auto has = [&](Mask mask) { return i < 63 && (node.integer(mask) >> i & 1) != 0; };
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
Outputs View(const Node& node) {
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

Outputs Gather(const Node& node) {
  const Tensor indices = node.has_input(1) ? int64(node.input(1)) : Tensor::from(node.integers(1));
  return take(node.input(), indices, axis_of(node, 2, 0, 0));
}

Outputs EmbeddingLookup(const Node& node) {
  if (node.has_input(2)) fail("its table is in several parts");
  return take(node.input(), int64(node.input(1)));
}

Outputs GatherNd(const Node& node) { return gather_nd(node.input(), int64(node.input(1))); }

Tensor same(const Tensor& x) { return x; }

template <Combine kCombine, Tensor (*kMap)(const Tensor&) = same>
Outputs Scatter(const Node& node) {
  return scatter(node.input(), int64(node.input(1)), kMap(node.input_like_first(2)), 0, kCombine);
}

template <Combine kCombine, Tensor (*kMap)(const Tensor&) = same>
Outputs ScatterNd(const Node& node) {
  return scatter_nd(node.input(), int64(node.input(1)), kMap(node.input_like_first(2)), kCombine);
}

Outputs ScatterDivide(const Node& node) {
  const Tensor& x = node.input();
  const Tensor divisors =
      scatter(ones_like(x), int64(node.input(1)), node.input_like_first(2), 0, Combine::kMultiply);
  return is_float(x.dtype()) ? x / divisors : truncate_divide(x, divisors);
}

Outputs ScatterOnZeros(const Node& node) {
  const Tensor& values = node.input(1);
  return scatter_nd(zeros(node.indices(2), values.dtype()), int64(node.input(0)), values,
                    Combine::kAdd);
}

Outputs SparseToDense(const Node& node) {
  const Tensor& values = node.input(2);
  const Tensor shape = node.indices(1);
  const Operand gap = node.has_input(3) ? Operand(as_scalar(node.input(3))) : Operand(0);
  return scatter_nd(full(shape, gap, values.dtype()),
                    reshape(node.indices(0), joined({-1, size_of(shape)})), values);
}

Outputs Select(const Node& node) {
  const Tensor condition = astype(node.input(), DType::kBool);
  if (!node.has_input(1)) return argwhere(condition);
  const Tensor& a = node.input(1);
  // A vector chooses among rows.
  const Tensor spread =
      ops::with_trailing_axes(condition, maximum(rank_of(a) - rank_of(condition), 0));
  return where(spread, a, astype(node.input(2), a.dtype()));
}

/// Like `numpy.place`: where the condition holds, the next value of the last input is put.
Outputs Place(const Node& node) {
  const Tensor condition = astype(node.input(), DType::kBool);
  if (!node.has_input(1)) return nonzero(condition);
  const Tensor values = astype(ravel(node.input(2)), node.input(1).dtype());
  const Tensor earlier = cumsum(int64(ravel(condition)), 0, {.exclusive = true});
  const Tensor next = reshape(take(values, earlier % size_of(values)), shape_of(condition));
  return where(condition, next, node.input(1));
}

using Segmenter = Tensor (*)(const Tensor&, const Tensor&, const std::optional<Operand>&);

template <Segmenter kJoin>
Outputs Segments(const Node& node) {
  return kJoin(node.input(), int64(node.input(1)), {});
}

/// An empty segment holds the largest finite number of the right sign, rather than infinity.
template <Segmenter kJoin, int kSign = 0>
Outputs UnsortedSegments(const Node& node) {
  const Tensor& x = node.input();
  const Tensor ids = int64(node.input(1));
  const Tensor count = node.index_or_integer(2, 0);
  const Tensor joined = kJoin(x, ids, count);
  if (kSign == 0 || !is_float(x.dtype())) return joined;
  const double largest = x.dtype() == DType::kFloat64 ? DBL_MAX : FLT_MAX;
  return where(segment_sum(ones_like(x), ids, count) > 0, joined, kSign * largest);
}

Outputs Partition(const Node& node) {
  return dynamic_partition(node.input(), int64(node.input(1)), node.output_count());
}

Outputs Stitch(const Node& node) {
  const Tensors& all = node.inputs();
  const auto middle = all.begin() + std::ssize(all) / 2;
  return dynamic_stitch({all.begin(), middle}, {middle, all.end()});
}

Outputs InvertPermutation(const Node& node) { return invert_permutation(node.input()); }

Outputs ListDiff(const Node& node) {
  const Tensor kept = ravel(argwhere(logical_not(isin(node.input(), node.input(1)))));
  return {take(node.input(), kept), kept};
}

Outputs Distinct(const Node& node) {
  const Unique found = unique(node.input(), {}, false);
  return {found.values, found.inverse, found.counts};
}

Outputs Confusion(const Node& node) {
  std::optional<Operand> classes;
  if (!node.integers().empty()) classes = node.integer(0);
  return confusion_matrix(node.indices(0), node.indices(1), classes, node.optional_input(2));
}

const Importers kCreation({
    {"create", Create},
    {"zeroslike", ZerosLike},
    {"zeros_as", ZerosLike},
    {"ones_as", OnesLike},
    {"fill", Fill},
    {"range", Range, "arange"},
    {"lin_space", Linspace},
    {"linspace", Linspace},
    {"min_max_datatype", Extreme},
    {"onehot", OneHot},
    {"sequence_mask", SequenceMask},
    {"shape_of", ShapeOf, "shape"},
    {"shapes_of", ShapesOf},
    {"rank", Rank},
    {"size", Size},
    {"size_at", SizeAt},
    {"is_numeric_tensor", IsNumeric},
    {"confusion_matrix", Confusion},
});

const Importers kRearranging({
    {"reshape", Reshape, "reshape"},
    {"set_shape", Reshape, "reshape"},
    {"flatten", Flatten},
    {"expand_dims", ExpandDims},
    {"squeeze", Squeeze},
    {"permute", Permute, "transpose"},
    {"transpose", Permute, "transpose"},
    {"reverse", Reverse},
    {"reverse_v2", Reverse},
    {"reverse_sequence", ReverseSequence},
    {"broadcast_to", BroadcastTo},
    {"tile", Tile},
    {"repeat", Repeat},
    {"concat", Concat, "concatenate"},
    {"stack", Stack},
    {"parallel_stack", Stack},
    {"unstack", Unstack},
    {"split", Split},
    {"split_v", SplitUnevenly},
    {"pad", Pad},
    {"mirror_pad", MirrorPad},
    {"meshgrid", Meshgrid},
});

using enum Combine;

const Importers kIndexing({
    {"slice", SliceBySize, "slice"},
    {"strided_slice", StridedSlice},
    {"stridedslice", StridedSlice},
    {"create_view", View},
    {"gather", Gather, "take"},
    {"embedding_lookup", EmbeddingLookup, "take"},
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
    {"where_np", Place},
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
    {"invert_permutation", InvertPermutation},
    {"listdiff", ListDiff},
    {"unique", Distinct},
    {"unique_with_counts", Distinct},
});

// ND4J declares this one with the type of its indices.
const Importers kMisdeclared({{"compat_sparse_to_dense", SparseToDense}}, Importers::kInferred);

}  // namespace
}  // namespace pullback::samediff
