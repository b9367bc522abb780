// Making, reshaping, cutting and indexing arrays.
#include <algorithm>

#include "formats/tensorflow/node.h"
#include "pullback/ops/array.h"

namespace pullback::tensorflow {
namespace {

using ops::joined;

Tensor as_out_type(const Node& node, const Tensor& x) {
  return astype(x, node.dtype("out_type", DType::kInt32));
}

Outputs ShapeN(const Node& node) {
  Tensors shapes;
  for (const Tensor& x : node.inputs()) shapes.push_back(as_out_type(node, shape_of(x)));
  return shapes;
}

Outputs VariableShape(const Node& node) { return as_out_type(node, shape_of(node.variable())); }
Outputs Size(const Node& node) { return as_out_type(node, size_of(node.input())); }
Outputs Rank(const Node& node) { return astype(rank_of(node.input()), DType::kInt32); }

Outputs BroadcastArgs(const Node& node) {
  return astype(broadcast_shapes(node.input(0), node.input(1)), node.input().dtype());
}

Outputs Fill(const Node& node) {
  node.ignore({"index_type"});
  return broadcast_to(ops::as_scalar(node.input(1)), node.input(0));
}

Outputs Empty(const Node& node) {
  node.ignore({"init"});
  return zeros(node.input(), node.dtype("dtype"));
}

Outputs ZerosLike(const Node& node) {
  if (node.input().kind() != Kind::kArray) throw Lacking("of a list");
  return zeros_like(node.input());
}

Outputs Range(const Node& node) { return arange(node.input(0), node.input(1), node.input(2)); }

Outputs LinSpace(const Node& node) {
  const Tensor start = node.input(0);
  const Tensor stop = node.input(1);
  const Tensor last = maximum(node.indices(2) - 1, 1);
  const Tensor steps = arange(0, node.indices(2));
  const Tensor step = (stop - start) / astype(last, start.dtype());
  return where(equal(steps, last), stop, start + step * astype(steps, start.dtype()));
}

/// Several ranges one after the other, and where each begins.
Outputs RaggedRange(const Node& node) {
  const Tensor count =
      broadcast_shapes(broadcast_shapes(shape_of(ravel(node.input(0))), shape_of(node.input(1))),
                       shape_of(node.input(2)));
  const Tensor starts = broadcast_to(node.input(0), count);
  const Tensor steps =
      checked(broadcast_to(node.input(2), count), not_equal(node.input(2), 0), "a step is zero");
  const Tensor spans = astype(node.input(1) - starts, DType::kFloat64);
  const Tensor lengths =
      maximum(astype(ceil(spans / astype(steps, DType::kFloat64)), DType::kInt64), 0);
  const Tensor splits = pad(cumsum(lengths, 0), 1, 0);
  const Tensor places = arange(0, take(splits, -1));
  const Tensor rows = repeat(arange(0, size_of(starts)), lengths, 0);
  const Tensor offsets = astype(places - take(splits, rows), starts.dtype());
  return {astype(splits, node.dtype("Tsplits", DType::kInt64)),
          take(starts, rows) + offsets * take(steps, rows)};
}

Outputs OneHot(const Node& node) {
  const Tensor chosen = one_hot(node.input(), node.indices(1), DType::kBool);
  const int64_t axis = node.integer("axis", -1);
  return where(axis == -1 ? chosen : moveaxis(chosen, -1, axis), node.input(2), node.input(3));
}

Outputs Reshape(const Node& node) {
  const Tensor x = node.input();
  const std::optional<Dims> wanted = ir::known_ints(node.input(1));
  if (!wanted || !wanted->contains(-1) || !wanted->contains(0)) return reshape(x, node.input(1));
  // Beside a zero, TensorFlow infers the free length from the axes that are not empty.
  const Tensor shape = node.indices(1);
  const Tensor free = floor_divide(prod(maximum(shape_of(x), 1)), prod(maximum(shape, 1)));
  return reshape(x, where(shape < 0, free, shape));
}

Outputs ExpandDims(const Node& node) { return expand_dims(node.input(), node.input(1)); }

Outputs Squeeze(const Node& node) {
  const Shape axes = node.integers("squeeze_dims");
  return axes.empty() ? squeeze(node.input()) : squeeze(node.input(), axes);
}

Outputs Transpose(const Node& node) { return transpose(node.input(), node.input(1)); }
Outputs BroadcastTo(const Node& node) { return broadcast_to(node.input(), node.input(1)); }
Outputs Tile(const Node& node) { return tile(node.input(), node.input(1)); }
Outputs ReverseV2(const Node& node) { return flip(node.input(), node.input(1)); }

Outputs Reverse(const Node& node) {
  const Tensor steps = where(node.input(1, 1), scalar(-1, DType::kInt64), 1);
  return slice(node.input(), minimum(steps, 0), steps * INT64_MAX, arange(0, size_of(steps)),
               steps);
}

Outputs Bitcast(const Node& node) { return bitcast(node.input(), node.dtype("type")); }

Outputs Roll(const Node& node) {
  const Shape axes = node.known_integers(2);
  const Tensor shifts = reshape(node.indices(1), axes.size());
  Tensor x = node.input();
  for (int64_t i = 0; i < std::ssize(axes); ++i) x = roll(x, take(shifts, i), axes[i]);
  return x;
}

Outputs ReverseSequence(const Node& node) {
  return ops::reverse_sequence(node.input(), node.indices(1), node.integer("seq_dim"),
                               node.integer("batch_dim", 0));
}

Outputs Concat(const Node& node) { return concatenate(node.inputs(1), node.known_integer(0)); }

Outputs ConcatV2(const Node& node) {
  const size_t last = node.input_count() - 1;
  return concatenate(node.inputs(0, last), node.known_integer(last));
}

Outputs ParallelConcat(const Node& node) {
  node.ignore({"shape"});
  return concatenate(node.inputs());
}

Outputs Pack(const Node& node) { return stack(node.inputs(), node.integer("axis", 0)); }

int64_t piece_count(const Node& node, std::string_view name) {
  constexpr int64_t kMost = 1 << 16;
  const int64_t count = node.integer(name);
  if (count < 0 || count > kMost) fail("it cannot make {} pieces", count);
  return count;
}

Outputs Unpack(const Node& node) {
  const int64_t axis = node.integer("axis", 0);
  const Shape lengths(piece_count(node, "num"), 1);
  Tensors slices = lengths.empty() ? Tensors() : split(node.input(), lengths, axis);
  for (Tensor& piece : slices) piece = squeeze(piece, axis);
  return slices;
}

Outputs Split(const Node& node) {
  const int64_t axis = node.known_integer(0);
  const int64_t count = piece_count(node, "num_split");
  const Tensor x = node.input(1);
  return split(x, full({count}, floor_divide(size_of(x, axis), count), DType::kInt64), axis);
}

/// One length may be -1, for what the others leave.
Outputs SplitV(const Node& node) {
  const int64_t axis = node.known_integer(2);
  Tensor lengths = reshape(node.indices(1), piece_count(node, "num_split"));
  const std::optional<Dims> known = ir::known_ints(lengths);
  if (!known || known->contains(-1)) {
    lengths = where(equal(lengths, -1), size_of(node.input(), axis) - sum(lengths) - 1, lengths);
  }
  return split(node.input(), lengths, axis);
}

/// The reshape refuses a slice that hangs over an edge.
Outputs Slice(const Node& node) {
  const Tensor starts = node.indices(1);
  Tensor lengths = node.indices(2);
  const std::optional<Dims> known = ir::known_ints(lengths);
  if (!known || known->contains(-1)) {
    lengths = where(equal(lengths, -1), shape_of(node.input()) - starts, lengths);
  }
  return reshape(slice(node.input(), starts, starts + lengths, arange(0, size_of(starts))),
                 lengths);
}

/// What the entries of a Python index do. Axes after the ellipsis count from the end, so that the
/// rank need not be known.
struct Subscript {
  Shape range_entries;
  Shape range_axes;
  /// Entries and axes, in an order in which removing one axis does not move the next.
  std::vector<std::pair<int64_t, int64_t>> points;
  Shape new_axes;
};

bool has_bit(int64_t mask, int64_t entry) { return (mask >> entry & 1) != 0; }

Subscript read_subscript(const Node& node) {
  const int64_t count = node.input(1, 1).dim(0);
  if (count == kUnknown) throw Lacking("a number of bounds that is not known before the run");
  if (count > 32) fail("it has {} bounds", count);
  const int64_t ellipses = node.integer("ellipsis_mask", 0);
  const int64_t additions = node.integer("new_axis_mask", 0);
  const int64_t removals = node.integer("shrink_axis_mask", 0);
  if ((ellipses & (ellipses - 1)) != 0) fail("it has more than one ellipsis");
  Subscript subscript;
  const auto read_from = [&](int64_t entry, int64_t direction) {
    int64_t axis = std::min<int64_t>(direction, 0);
    int64_t result_axis = axis;
    for (; entry >= 0 && entry < count && !has_bit(ellipses, entry); entry += direction) {
      if (has_bit(additions, entry)) {
        subscript.new_axes.push_back(result_axis);
        result_axis += direction;
        continue;
      }
      if (has_bit(removals, entry)) {
        subscript.points.insert(subscript.points.begin(), {entry, axis});
      } else {
        subscript.range_entries.push_back(entry);
        subscript.range_axes.push_back(axis);
        result_axis += direction;
      }
      axis += direction;
    }
    return entry < count;
  };
  if (read_from(0, 1)) read_from(count - 1, -1);
  return subscript;
}

Outputs StridedSlice(const Node& node) {
  const Subscript subscript = read_subscript(node);
  const int64_t open_starts = node.integer("begin_mask", 0);
  const int64_t open_stops = node.integer("end_mask", 0);
  Tensor x = node.input();
  if (!subscript.range_entries.empty()) {
    const Tensor entries = Tensor::from(subscript.range_entries);
    const Tensor steps = take(node.indices(3), entries);
    const auto bounds = [&](size_t input, int64_t mask, int64_t forward, int64_t backward) {
      std::vector<bool> open;
      for (const int64_t entry : subscript.range_entries) open.push_back(has_bit(mask, entry));
      Tensor given = take(node.indices(input), entries);
      if (mask == 0) return given;
      return where(Tensor::from(open), where(steps > 0, forward, backward), given);
    };
    x = slice(x, bounds(1, open_starts, 0, -1), bounds(2, open_stops, INT64_MAX, INT64_MIN),
              subscript.range_axes, steps);
  }
  for (const auto& [entry, axis] : subscript.points) x = take(x, take(node.input(1), entry), axis);
  return subscript.new_axes.empty() ? x : expand_dims(x, subscript.new_axes);
}

Tensor pad_by_pairs(const Node& node, const PadOptions& options) {
  const Tensor counts = node.input(1, 2);
  const Tensor x = counts.dim(0) == kUnknown ? node.input() : node.input(0, counts.dim(0));
  return pad(x, take(counts, 0, 1), take(counts, 1, 1), options);
}

Outputs Pad(const Node& node) { return pad_by_pairs(node, {}); }
Outputs PadV2(const Node& node) { return pad_by_pairs(node, {.value = node.input(2)}); }

Outputs MirrorPad(const Node& node) {
  const bool repeats_edge = node.choice("mode", {"REFLECT", "SYMMETRIC"}) == 1;
  return pad_by_pairs(node, {.mode = repeats_edge ? PadMode::kSymmetric : PadMode::kReflect});
}

/// `take` with the first `batch_dims` axes shared between `x` and `indices`.
Tensor gather(const Tensor& x, const Tensor& indices, int64_t axis, int64_t batch_dims) {
  if (batch_dims < 0) batch_dims += indices.rank();
  if (batch_dims == 0) return take(x, indices, axis);
  axis = static_cast<int64_t>(normalize_axis(axis, x.rank()));
  if (axis < batch_dims) fail("axis {} is one of the {} batch axes", axis, batch_dims);
  Tensor taken = gather_nd(moveaxis(x, axis, batch_dims), expand_dims(indices, -1), batch_dims);
  for (int64_t i = 0; i < axis - batch_dims; ++i) {
    taken = moveaxis(taken, indices.rank() + i, batch_dims + i);
  }
  return taken;
}

Outputs Gather(const Node& node) {
  node.ignore({"dtype"});
  const Tensor x = node.is("ResourceGather") ? node.variable() : node.input();
  const int64_t batch_dims = node.integer("batch_dims", 0);
  const int64_t axis = node.is("GatherV2") ? node.known_integer(2) : batch_dims;
  return gather(x, from_the_start(node.input(1)), axis, batch_dims);
}

Outputs GatherNd(const Node& node) {
  node.ignore({"dtype"});
  refuse_ignoring_bad_indices(node);
  return gather_nd(node.is("GatherNd") ? node.input() : node.variable(),
                   from_the_start(node.input(1)));
}

/// A vector of indices stands for a column of them.
Tensor coordinates(const Tensor& indices) {
  const Tensor valid = from_the_start(indices);
  return valid.has_rank() && valid.rank() == 1 ? expand_dims(valid, 1) : valid;
}

Outputs ScatterNd(const Node& node) {
  refuse_ignoring_bad_indices(node);
  const DType dtype = node.input(1).dtype();
  return scatter_nd(zeros(node.input(2), dtype), coordinates(node.input(0)), node.input(1),
                    dtype == DType::kBool ? Combine::kMax : Combine::kAdd);
}

template <Combine kCombine, bool kNegates = false>
Outputs TensorScatter(const Node& node) {
  refuse_ignoring_bad_indices(node);
  const Tensor updates = kNegates ? -node.input(2) : node.input(2);
  return scatter_nd(node.input(), coordinates(node.input(1)), updates, kCombine);
}

Outputs SparseToDense(const Node& node) {
  const Tensor given = node.input(0);
  const Tensor places = given.has_rank() && given.rank() == 0 ? ravel(given) : given;
  return scatter_nd(broadcast_to(node.input(3), node.input(1)), coordinates(places), node.input(2));
}

Outputs SparseTensorDenseAdd(const Node& node) {
  const Tensor dense = checked(node.input(3), equal(shape_of(node.input(3)), node.indices(2)),
                               "the sparse and the dense operand differ in shape");
  return scatter_nd(dense, coordinates(node.input(0)), node.input(1), Combine::kAdd);
}

/// Eight comparisons in each byte, the first in the highest bit.
Outputs CompareAndBitpack(const Node& node) {
  const Tensor x = node.input();
  const Tensor bits = reshape(x > node.input(1),
                              joined({shape_range(x, 0, -1), floor_divide(size_of(x, -1), 8), 8}));
  const Tensor weights = Tensor::from<std::uint8_t>({128, 64, 32, 16, 8, 4, 2, 1});
  return sum(where(bits, weights, 0), -1);
}

using enum Combine;

const Importers kImporters({
    {"Shape", ShapeN, "shape_of"},
    {"ShapeN", ShapeN},
    {"VariableShape", VariableShape},
    {"Size", Size},
    {"Rank", Rank},
    {"BroadcastArgs", BroadcastArgs, "broadcast_shapes"},
    {"Fill", Fill},
    {"Empty", Empty},
    {"ZerosLike", ZerosLike},
    {"OnesLike", unary<ones_like>},
    {"Range", Range},
    {"LinSpace", LinSpace},
    {"RaggedRange", RaggedRange, "", "rt_nested_splits rt_dense_values"},
    {"OneHot", OneHot},

    {"Reshape", Reshape, "reshape"},
    {"ExpandDims", ExpandDims, "expand_dims"},
    {"Squeeze", Squeeze, "squeeze"},
    {"Transpose", Transpose, "transpose"},
    {"ConjugateTranspose", Transpose},
    {"BroadcastTo", BroadcastTo, "broadcast_to"},
    {"Tile", Tile},
    {"Bitcast", Bitcast},
    {"Roll", Roll},
    {"Reverse", Reverse},
    {"ReverseV2", ReverseV2},
    {"ReverseSequence", ReverseSequence},
    {"Concat", Concat, "concatenate"},
    {"ConcatV2", ConcatV2, "concatenate"},
    {"ParallelConcat", ParallelConcat},
    {"Pack", Pack},
    {"Unpack", Unpack},
    {"Split", Split, "split"},
    {"SplitV", SplitV, "split"},
    {"Slice", Slice, "slice"},
    {"StridedSlice", StridedSlice, "slice"},
    {"Pad", Pad, "pad"},
    {"PadV2", PadV2, "pad"},
    {"MirrorPad", MirrorPad},

    {"Gather", Gather, "take"},
    {"GatherV2", Gather, "take"},
    {"ResourceGather", Gather},
    {"GatherNd", GatherNd},
    {"ResourceGatherNd", GatherNd},
    {"ScatterNd", ScatterNd},
    {"TensorScatterUpdate", TensorScatter<kReplace>},
    {"TensorScatterAdd", TensorScatter<kAdd>},
    {"TensorScatterSub", TensorScatter<kAdd, true>},
    {"TensorScatterMin", TensorScatter<kMin>},
    {"TensorScatterMax", TensorScatter<kMax>},
    {"SparseToDense", SparseToDense},
    {"SparseTensorDenseAdd", SparseTensorDenseAdd},
    {"Where", unary<argwhere>, "argwhere"},
    {"CompareAndBitpack", CompareAndBitpack},
});

}  // namespace
}  // namespace pullback::tensorflow
