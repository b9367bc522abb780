// Making, reshaping, joining and splitting arrays.
#include "formats/tensorflow/node.h"
#include "formats/tensorflow/ops/rows.h"
#include "graph/all_ops.h"
#include "pullback/ops/array.h"
#include "pullback/ops/layers.h"
#include "pullback/ops/search.h"

namespace pullback::tensorflow {
namespace {

Tensor as_out_type(const TfNode& node, const Tensor& x) {
  return astype(x, node.dtype("out_type", DType::kInt32));
}

TfOutputs ShapeN(const TfNode& node) {
  Tensors shapes;
  for (const Tensor& x : node.inputs()) shapes.push_back(as_out_type(node, shape_of(x)));
  return shapes;
}

TfOutputs VariableShape(const TfNode& node) { return as_out_type(node, shape_of(node.variable())); }
TfOutputs Size(const TfNode& node) { return as_out_type(node, size_of(node.input())); }
TfOutputs Rank(const TfNode& node) { return astype(rank_of(node.input()), DType::kInt32); }

TfOutputs BroadcastArgs(const TfNode& node) {
  return astype(broadcast_shapes(node.input(0), node.input(1)), node.input().dtype());
}

TfOutputs Fill(const TfNode& node) {
  node.ignore({"index_type"});
  return broadcast_to(ops::as_scalar(node.input(1)), node.input(0));
}

TfOutputs Empty(const TfNode& node) {
  node.ignore({"init"});
  return zeros(node.input(), node.dtype("dtype"));
}

TfOutputs ZerosLike(const TfNode& node) {
  if (node.input().kind() == Kind::kArray) return zeros_like(node.input());
  // To TensorFlow the flow of a TensorArray is a float, and a TensorList has no dtype of ours.
  return scalar(0, node.dtype("T"));
}

TfOutputs Range(const TfNode& node) { return arange(node.input(0), node.input(1), node.input(2)); }

TfOutputs LinSpace(const TfNode& node) {
  const Tensor start = node.input(0);
  const Tensor stop = node.input(1);
  const Tensor last = maximum(node.indices(2) - 1, 1);
  const Tensor steps = arange(0, node.indices(2));
  const Tensor step = (stop - start) / astype(last, start.dtype());
  return where(equal(steps, last), stop, start + step * astype(steps, start.dtype()));
}

/// Several ranges one after the other, and where each begins.
TfOutputs RaggedRange(const TfNode& node) {
  const Tensor count =
      broadcast_shapes(broadcast_shapes(shape_of(ravel(node.input(0))), shape_of(node.input(1))),
                       shape_of(node.input(2)));
  const Tensor starts = broadcast_to(node.input(0), count);
  const Tensor steps =
      checked(broadcast_to(node.input(2), count), not_equal(node.input(2), 0), "a step is zero");
  const Tensor spans = astype(node.input(1) - starts, DType::kFloat64);
  const Tensor lengths =
      maximum(astype(ceil(spans / astype(steps, DType::kFloat64)), DType::kInt64), 0);
  const RaggedRows rows(lengths);
  return {astype(rows.splits, node.dtype("Tsplits", DType::kInt64)),
          take(starts, rows.numbers) +
              astype(rows.columns, starts.dtype()) * take(steps, rows.numbers)};
}

/// The length of each row of each ragged axis, the outermost first.
Tensors row_lengths(const TfNode& node) {
  const std::vector<std::string_view> kinds = node.list("row_partition_types", &AttrValue::strings);
  Tensors lengths;
  Tensor count;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const Tensor given = node.indices(3 + i);
    if (kinds[i] == "FIRST_DIM_SIZE") {
      count = given;
    } else if (kinds[i] == "ROW_SPLITS") {
      count = sum(lengths.emplace_back(diff(given)));
    } else if (kinds[i] == "VALUE_ROWIDS" && count.defined()) {
      count = sum(lengths.emplace_back(bincount(given, {}, count)));
    } else {
      throw Unsupported(fmt::format("rows that are given as {}", kinds[i]));
    }
  }
  if (lengths.empty()) fail("it has no rows");
  return lengths;
}

/// Input 0 is the shape of the result, in which -1 stands for what the rows need.
TfOutputs RaggedTensorToTensor(const TfNode& node) {
  node.ignore({"num_row_partition_tensors"});
  const Tensors lengths = row_lengths(node);
  const Tensor values = node.input(1);
  Tensors needed{shape_of(lengths[0])};
  Tensor places = expand_dims(arange(0, size_of(lengths[0])), 1);
  for (const Tensor& level : lengths) {
    const RaggedRows rows(level);
    places = concatenate({take(places, rows.numbers), expand_dims(rows.columns, 1)}, 1);
    needed.push_back(maximum(max(level, 0, true), 0));
  }
  needed.push_back(shape_part(values, 1));
  const Tensor whole = concatenate(needed);
  const Tensor shape = where(node.input() < 0, whole, node.indices(0));
  const Tensor room =
      concatenate({slice(maximum(shape, whole), 0, needed.size() - 1, 0), needed.back()});
  const Tensor dense = scatter_nd(broadcast_to(node.input(2), room), places, values);
  return reshape(slice(dense, zeros_like(shape), shape, arange(0, size_of(shape))), shape);
}

TfOutputs OneHot(const TfNode& node) {
  const Tensor chosen = one_hot(node.input(), node.indices(1), DType::kBool);
  const int64_t axis = node.integer("axis", -1);
  return where(axis == -1 ? chosen : moveaxis(chosen, -1, axis), node.input(2), node.input(3));
}

TfOutputs Reshape(const TfNode& node) {
  const Tensor x = node.input();
  const std::optional<Dims> wanted = ir::known_ints(node.input(1));
  if (!wanted || !wanted->contains(-1) || !wanted->contains(0)) return reshape(x, node.input(1));
  // Beside a zero, TensorFlow infers the free length from the axes that are not empty.
  const Tensor shape = node.indices(1);
  const Tensor free = floor_divide(prod(maximum(shape_of(x), 1)), prod(maximum(shape, 1)));
  return reshape(x, where(shape < 0, free, shape));
}

TfOutputs ExpandDims(const TfNode& node) { return expand_dims(node.input(), node.input(1)); }

TfOutputs Squeeze(const TfNode& node) {
  const Shape axes = node.integers("squeeze_dims");
  return axes.empty() ? squeeze(node.input()) : squeeze(node.input(), axes);
}

TfOutputs Transpose(const TfNode& node) { return transpose(node.input(), node.input(1)); }
TfOutputs BroadcastTo(const TfNode& node) { return broadcast_to(node.input(), node.input(1)); }
TfOutputs Tile(const TfNode& node) { return tile(node.input(), node.input(1)); }
TfOutputs ReverseV2(const TfNode& node) { return flip(node.input(), node.input(1)); }

TfOutputs Reverse(const TfNode& node) {
  const Tensor steps = where(node.input(1, 1), scalar(-1, DType::kInt64), 1);
  return slice(node.input(), minimum(steps, 0), steps * INT64_MAX, arange(0, size_of(steps)),
               steps);
}

TfOutputs Bitcast(const TfNode& node) { return bitcast(node.input(), node.dtype("type")); }

TfOutputs Roll(const TfNode& node) {
  const Shape axes = node.known_integers(2);
  const Tensor shifts = reshape(node.indices(1), axes.size());
  Tensor x = node.input();
  for (int64_t i = 0; i < std::ssize(axes); ++i) x = roll(x, take(shifts, i), axes[i]);
  return x;
}

TfOutputs ReverseSequence(const TfNode& node) {
  return reverse_steps(node.input(), node.indices(1), node.integer("seq_dim"),
                       node.integer("batch_dim", 0));
}

TfOutputs Concat(const TfNode& node) { return concatenate(node.inputs(1), node.known_integer(0)); }

TfOutputs ConcatV2(const TfNode& node) {
  const size_t last = node.input_count() - 1;
  return concatenate(node.inputs(0, last), node.known_integer(last));
}

TfOutputs ParallelConcat(const TfNode& node) {
  node.ignore({"shape"});
  return concatenate(node.inputs());
}

TfOutputs Pack(const TfNode& node) { return stack(node.inputs(), node.integer("axis", 0)); }

TfOutputs Unpack(const TfNode& node) {
  const int64_t axis = node.integer("axis", 0);
  const Shape lengths(node.output_count("num"), 1);
  Tensors slices = lengths.empty() ? Tensors() : split(node.input(), lengths, axis);
  for (Tensor& piece : slices) piece = squeeze(piece, axis);
  return slices;
}

TfOutputs Split(const TfNode& node) {
  const int64_t axis = node.known_integer(0);
  return ops::split_evenly(node.input(1), node.output_count("num_split"), axis);
}

/// One length may be -1, for what the others leave.
TfOutputs SplitV(const TfNode& node) {
  const int64_t axis = node.known_integer(2);
  Tensor lengths = reshape(node.indices(1), node.output_count("num_split"));
  const std::optional<Dims> known = ir::known_ints(lengths);
  if (!known || known->contains(-1)) {
    lengths = where(equal(lengths, -1), size_of(node.input(), axis) - sum(lengths) - 1, lengths);
  }
  return split(node.input(), lengths, axis);
}

/// Eight comparisons in each byte, the first in the highest bit.
TfOutputs CompareAndBitpack(const TfNode& node) {
  const Tensor x = node.input();
  const Tensor bits = reshape(x > node.input(1),
                              joined({shape_part(x, 0, -1), floor_divide(size_of(x, -1), 8), 8}));
  const Tensor weights = Tensor::from<std::uint8_t>({128, 64, 32, 16, 8, 4, 2, 1});
  return sum(where(bits, weights, 0), -1);
}

}  // namespace

void add_arrays_importers(Importers& table) {
  table.add({
      {"Shape", ShapeN, &ops::kShapeOf},
      {"ShapeN", ShapeN},
      {"VariableShape", VariableShape},
      {"Size", Size},
      {"Rank", Rank},
      {"BroadcastArgs", BroadcastArgs, &ops::kBroadcastShapes},
      {"Fill", Fill},
      {"Empty", Empty},
      {"ZerosLike", ZerosLike},
      {"OnesLike", unary<ones_like>},
      {"Range", Range},
      {"LinSpace", LinSpace},
      {"RaggedRange", RaggedRange, nullptr, "rt_nested_splits rt_dense_values"},
      {"RaggedTensorToTensor", RaggedTensorToTensor},
      {"OneHot", OneHot},

      {"Reshape", Reshape, &ops::kReshape},
      {"ExpandDims", ExpandDims, &ops::kExpandDims},
      {"Squeeze", Squeeze, &ops::kSqueeze},
      {"Transpose", Transpose, &ops::kTranspose},
      {"ConjugateTranspose", Transpose},
      {"BroadcastTo", BroadcastTo, &ops::kBroadcastTo},
      {"Tile", Tile},
      {"Bitcast", Bitcast},
      {"Roll", Roll},
      {"Reverse", Reverse},
      {"ReverseV2", ReverseV2},
      {"ReverseSequence", ReverseSequence},
      {"Concat", Concat, &ops::kConcatenate},
      {"ConcatV2", ConcatV2, &ops::kConcatenate},
      {"ParallelConcat", ParallelConcat},
      {"Pack", Pack},
      {"Unpack", Unpack},
      {"Split", Split, &ops::kSplit},
      {"SplitV", SplitV, &ops::kSplit},

      {"Where", unary<argwhere>, &ops::kArgwhere},
      {"CompareAndBitpack", CompareAndBitpack},
  });
}

}  // namespace pullback::tensorflow
