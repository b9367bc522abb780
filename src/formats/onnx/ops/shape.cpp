// Making and rearranging arrays.
#include <algorithm>

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "pullback/ops/layers.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/spatial.h"

namespace pullback::onnx {
namespace {

OpOutputs Constant(const OnnxNode& node) {
  for (const std::string_view name : {"value", "sparse_value", "value_float", "value_floats",
                                      "value_int", "value_ints", "value_string", "value_strings"}) {
    if (node.has(name)) return node.stored(name);
  }
  fail("it has no value");
}

OpOutputs ConstantOfShape(const OnnxNode& node) {
  const Tensor value = node.has("value") ? node.tensor("value") : scalar(0, DType::kFloat32);
  return broadcast_to(as_scalar(value), node.input());
}

OpOutputs Range(const OnnxNode& node) {
  const DType dtype = node.input().dtype();
  const DType stash = node.dtype("stash_type", DType::kFloat32);
  const auto bound = [&](size_t i) {
    return is_float(dtype) && item_size(dtype) == 2 ? astype(node.input(i), stash) : node.input(i);
  };
  return astype(arange(bound(0), bound(1), bound(2)), dtype);
}

OpOutputs EyeLike(const OnnxNode& node) {
  const Tensor x = with_rank(node.input(), 2);
  return eye(size_of(x, 0), size_of(x, 1), node.integer("k", 0), node.dtype("dtype", x.dtype()));
}

OpOutputs Trilu(const OnnxNode& node) {
  const Operand diagonal = node.has_input(1) ? Operand(node.scalar_input(1)) : Operand(0);
  return (node.flag("upper", true) ? triu : tril)(node.input(), diagonal);
}

OpOutputs ShapeOf(const OnnxNode& node) {
  if (!node.has("start") && !node.has("end")) return shape_of(node.input());
  return shape_part(node.input(), node.integer("start", 0), node.integer("end", INT64_MAX));
}

OpOutputs Size(const OnnxNode& node) { return size_of(node.input()); }

/// `shape` with each zero replaced by the length of that axis of `x`. Entries that are known stay
/// known, since they are picked rather than computed.
Tensor copy_zeros(const Tensor& shape, const Tensor& x) {
  const ir::Value* value = ir::value_of(shape);
  const std::optional<Dims> entries = value != nullptr ? value->content : ir::known_ints(shape);
  if (entries && !entries->contains(0) && !entries->contains(ir::kUnknownEntry)) return shape;
  const Tensor lengths =
      take(joined({shape_of(x), 0}), minimum(arange(0, size_of(shape)), early_rank(x)));
  Tensor resolved = where(equal(shape, 0), lengths, shape);
  if (!entries) return resolved;
  const auto count = static_cast<int64_t>(entries->size());
  Dims picks = iota(entries->size());
  for (int64_t i = 0; i < count; ++i) {
    if ((*entries)[i] == 0) picks[i] += count;
    if ((*entries)[i] == ir::kUnknownEntry) picks[i] += 2 * count;
  }
  return take(joined({shape, lengths, resolved}), Tensor::from(picks.to_vector()));
}

OpOutputs Reshape(const OnnxNode& node) {
  const Tensor x = node.input();
  const Tensor shape = Ints(node.input_or_ints(1, "shape", true)).tensor();
  return reshape(x, node.flag("allowzero") ? shape : copy_zeros(shape, x));
}

OpOutputs Flatten(const OnnxNode& node) {
  const Tensor x = node.input();
  const int64_t axis = node.integer("axis", 1);
  if (x.has_rank() && axis != x.rank()) normalize_axis(axis, x.rank());
  return reshape(x, joined({prod(shape_part(x, 0, axis)), prod(shape_part(x, axis))}));
}

OpOutputs Squeeze(const OnnxNode& node) {
  const Tensor axes = node.input_or_ints(1, "axes");
  return axes.defined() && axes.size() != 0 ? squeeze(node.input(), axes) : squeeze(node.input());
}

OpOutputs Unsqueeze(const OnnxNode& node) {
  return expand_dims(node.input(), node.input_or_ints(1, "axes", true));
}

OpOutputs Transpose(const OnnxNode& node) {
  return node.has("perm") ? transpose(node.input(), node.integers("perm"))
                          : transpose(node.input());
}

OpOutputs Expand(const OnnxNode& node) {
  return broadcast_to(node.input(), broadcast_shapes(shape_of(node.input()), node.input(1)));
}

OpOutputs Concat(const OnnxNode& node) {
  return concatenate(node.inputs(),
                     node.opset() < 4 ? node.integer("axis", 1) : node.integer("axis"));
}

OpOutputs Split(const OnnxNode& node) {
  const Tensor x = node.input();
  const int64_t axis = node.integer("axis", 0);
  const auto count = static_cast<int64_t>(node.output_count());
  if (node.integer("num_outputs", count) != count) fail("num_outputs is not the number of outputs");
  const Tensor lengths = node.input_or_ints(1, "split");
  if (lengths.defined() && lengths.size() != 0) {
    // At opset 1 the lengths had the type of `x`.
    const Tensor whole = node.opset() < 2 ? astype(lengths, DType::kInt64) : lengths;
    return split(x, ops::ensure_shape(whole, {count}), axis);
  }
  const Tensor size = size_of(x, axis);
  const Tensor piece = floor_divide(size + (count - 1), count);
  return split(x, clip(size - arange(0, count) * piece, 0, piece), axis);
}

OpOutputs Slice(const OnnxNode& node) {
  const Tensor x = node.input();
  Tensor starts = Ints(node.input_or_ints(1, "starts", true)).tensor();
  const Tensor stops = node.input_or_ints(2, "ends", true);
  Tensor axes = node.input_or_ints(3, "axes");
  if (!axes.defined()) axes = arange(0, size_of(starts));
  if (!node.has_input(4)) return slice(x, starts, stops, axes);
  // Going backwards, a start before the first element means that element; in Python it means none.
  const Tensor steps = node.input(4);
  const std::optional<Dims> known = ir::known_ints(steps);
  if (!known || std::any_of(known->begin(), known->end(), [](int64_t step) { return step < 0; })) {
    starts = maximum(starts, -take(shape_of(x), axes));
  }
  return slice(x, starts, stops, axes, steps);
}

/// `values` at `axes` of a vector of zeros with an entry for each axis of `x`.
Tensor for_all_axes(const Tensor& x, const Tensor& axes, const Tensor& values) {
  return axes.defined() ? scatter(zeros_like(shape_of(x)), axes, values) : values;
}

OpOutputs Tile(const OnnxNode& node) {
  const Tensor x = node.input();
  if (node.opset() >= 6 || !node.has_input(2)) return tile(x, node.input(1));
  // The first form repeats one axis, and gives both numbers in the type of `x`.
  const auto number = [&](size_t i) { return reshape(astype(node.input(i), DType::kInt64), {1}); };
  return tile(x, for_all_axes(x, number(2), number(1) - 1) + 1);
}

OpOutputs Pad(const OnnxNode& node) {
  constexpr PadMode kModes[] = {PadMode::kConstant, PadMode::kEdge, PadMode::kReflect,
                                PadMode::kWrap};
  Tensor x = node.input();
  PadOptions options{kModes[node.choice("mode", {"constant", "edge", "reflect", "wrap"})]};
  if (node.has("value")) options.value = node.number("value");
  if (node.has_input(2) && node.input(2).size() != 0) options.value = node.scalar_input(2);
  const Tensor axes = node.optional_input(3);
  Tensor pads = node.input_or_ints(1, node.opset() < 2 ? "paddings" : "pads", true);
  pads = reshape(pads, joined({2, axes.defined() || !x.has_rank() ? Ints(-1) : Ints(x.rank())}));
  return pad(x, for_all_axes(x, axes, take(pads, 0)), for_all_axes(x, axes, take(pads, 1)),
             options);
}

OpOutputs CenterCropPad(const OnnxNode& node) {
  const Tensor x = node.input();
  const Tensor axes =
      node.has("axes") ? Tensor::from(node.integers("axes")) : arange(0, early_rank(x));
  const Tensor growth =
      for_all_axes(x, axes, Ints(node.input(1)).tensor() - take(shape_of(x), axes));
  const Tensor before = truncate_divide(growth, 2);
  return pad(x, before, growth - before);
}

OpOutputs DepthToSpace(const OnnxNode& node) {
  const Tensor x = with_rank(node.input(), 4);
  const int64_t block = node.count("blocksize");
  if (node.choice("mode", {"DCR", "CRD"}) == 0) return depth_to_space(x, block);
  // The position in the block varies faster than the new channel.
  const Tensor planes = joined({size_of(x, 0), floor_divide(size_of(x, 1), block * block)});
  const Tensor size = shape_part(x, 2);
  const Tensor blocks = reshape(x, joined({planes, block, block, size}));
  return reshape(transpose(blocks, {0, 1, 4, 2, 5, 3}), joined({planes, size * block}));
}

OpOutputs SpaceToDepth(const OnnxNode& node) {
  const Tensor x = with_rank(node.input(), 4);
  const int64_t block = node.count("blocksize");
  if (node.choice("mode", {"DCR", "CRD"}) == 0) return space_to_depth(x, block);
  // The position in the block varies faster than the old channel.
  const Tensor rows = floor_divide(size_of(x, 2), block);
  const Tensor columns = floor_divide(size_of(x, 3), block);
  const Tensor blocks = reshape(x, joined({shape_part(x, 0, 2), rows, block, columns, block}));
  return reshape(transpose(blocks, {0, 1, 3, 5, 2, 4}),
                 joined({size_of(x, 0), size_of(x, 1) * (block * block), rows, columns}));
}

OpOutputs Gather(const OnnxNode& node) {
  return take(node.input(), node.input(1), node.integer("axis", 0));
}

OpOutputs GatherElements(const OnnxNode& node) {
  return take_along_axis(node.input(), node.input(1), node.integer("axis", 0));
}

OpOutputs GatherND(const OnnxNode& node) {
  return gather_nd(node.input(), node.input(1), node.count("batch_dims", 0, 0));
}

/// Input 0, with input 2 written to it by `write(data, updates, combine)`.
Tensor scattered(const OnnxNode& node,
                 FunctionRef<Tensor(const Tensor&, const Tensor&, Combine)> write) {
  const Tensor data = node.input(0);
  const Tensor updates = node.input(2);
  if (node.text("reduction", "none") != "mean") {
    const size_t combine = node.choice("reduction", {"none", "add", "mul", "min", "max"});
    return write(data, updates, static_cast<Combine>(combine));
  }
  const auto total = [&](const Tensor& a, const Tensor& b) { return write(a, b, Combine::kAdd); };
  const auto counts = [&](DType dtype) {
    return total(ones(shape_of(data), dtype), ones(shape_of(updates), dtype));
  };
  if (is_float(data.dtype())) {
    // Double precision keeps the sum of large floats finite.
    const DType wide = DType::kFloat64;
    return astype(total(astype(data, wide), astype(updates, wide)) / counts(wide), data.dtype());
  }
  if (!is_integer(data.dtype())) fail("there is no mean of {}", dtype_name(data.dtype()));
  // The high and the low 32 bits are summed apart, so that neither sum overflows.
  const DType wide = data.dtype() == DType::kUInt64 ? DType::kUInt64 : DType::kInt64;
  const auto high = [&](const Tensor& x) { return right_shift(astype(x, wide), 32); };
  const auto low = [&](const Tensor& x) { return astype(x, wide) & int64_t{UINT32_MAX}; };
  const Tensor count = counts(wide);
  const Tensor highs = total(high(data), high(updates));
  const Tensor lows = left_shift(highs % count, 32) + total(low(data), low(updates));
  return astype(left_shift(floor_divide(highs, count), 32) + floor_divide(lows, count),
                data.dtype());
}

OpOutputs ScatterElements(const OnnxNode& node) {
  return scattered(node, [&](const Tensor& data, const Tensor& updates, Combine combine) {
    return scatter_along_axis(data, node.input(1), updates, node.integer("axis", 0), combine);
  });
}

OpOutputs ScatterND(const OnnxNode& node) {
  return scattered(node, [&](const Tensor& data, const Tensor& updates, Combine combine) {
    return scatter_nd(data, node.input(1), updates, combine);
  });
}

OpOutputs TensorScatter(const OnnxNode& node) {
  const Tensor cache = node.input(0);
  const Tensor update = node.input(1);
  const int64_t axis = node.integer("axis", -2);
  Tensor places = ops::positions_along(update, axis);
  if (node.has_input(2))
    places = places + with_trailing_axes(node.input(2), early_rank(update) - 1);
  if (node.choice("mode", {"linear", "circular"}) == 1) places = places % size_of(cache, axis);
  return scatter_along_axis(cache, broadcast_to(places, shape_of(update)), update, axis);
}

OpOutputs Compress(const OnnxNode& node) {
  const Tensor chosen = ravel(argwhere(with_rank(node.input(1), 1)));
  return node.has("axis") ? take(node.input(), chosen, node.integer("axis"))
                          : take(ravel(node.input()), chosen);
}

OpOutputs NonZero(const OnnxNode& node) { return transpose(argwhere(node.input())); }

OpOutputs OneHot(const OnnxNode& node) {
  const Tensor depth = astype(node.scalar_input(1), DType::kInt64);
  Tensor indices = astype(node.input(), DType::kInt64);
  if (node.opset() >= 11) indices = where(indices < 0, indices + depth, indices);
  const Tensor hot = moveaxis(one_hot(indices, depth, DType::kBool), -1, node.integer("axis", -1));
  return where(hot, take(node.input(2), 1), take(node.input(2), 0));
}

OpOutputs ReverseSequence(const OnnxNode& node) {
  return reverse_steps(node.input(), node.input(1), node.integer("time_axis", 0),
                       node.integer("batch_axis", 1));
}

}  // namespace

void add_shape_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"CenterCropPad", CenterCropPad},
                                {"Compress", Compress},
                                {"Concat", Concat, &ops::kConcatenate},
                                {"Constant", Constant, &ops::kStored},
                                {"ConstantOfShape", ConstantOfShape},
                                {"DepthToSpace", DepthToSpace},
                                {"Expand", Expand, &ops::kBroadcastTo},
                                {"EyeLike", EyeLike},
                                {"Flatten", Flatten, &ops::kReshape},
                                {"Gather", Gather, &ops::kTake},
                                {"GatherElements", GatherElements, &ops::kTakeAlongAxis},
                                {"GatherND", GatherND},
                                {"NonZero", NonZero, &ops::kArgwhere},
                                {"OneHot", OneHot},
                                {"Pad", Pad, &ops::kPad},
                                {"Range", Range},
                                {"Reshape", Reshape, &ops::kReshape},
                                {"ReverseSequence", ReverseSequence},
                                {"Scatter", ScatterElements},
                                {"ScatterElements", ScatterElements},
                                {"ScatterND", ScatterND},
                                {"Shape", ShapeOf, &ops::kShapeOf},
                                {"Size", Size},
                                {"Slice", Slice, &ops::kSlice},
                                {"SpaceToDepth", SpaceToDepth},
                                {"Split", Split, &ops::kSplit},
                                {"Squeeze", Squeeze, &ops::kSqueeze},
                                {"TensorScatter", TensorScatter},
                                {"Tile", Tile},
                                {"Transpose", Transpose, &ops::kTranspose},
                                {"Trilu", Trilu},
                                {"Unsqueeze", Unsqueeze, &ops::kExpandDims},
                            });
}

Tensor axis_of(const Tensor& x, int64_t axis) {
  if (x.has_rank()) return scalar(normalize_axis(axis, x.rank()), DType::kInt64);
  return ops::wrap_index(scalar(axis, DType::kInt64), rank_of(x));
}

Tensor merge_from_axis(const Tensor& x, int64_t axis) {
  const Tensor first = axis_of(x, axis);
  return reshape(x, joined({shape_part(x, 0, first), prod(shape_part(x, first))}));
}

Tensor swap_axes(const Tensor& x, const Tensor& axis, int64_t other) {
  const Tensor axes = arange(0, early_rank(x));
  const Tensor first = ops::wrap_index(axis, early_rank(x));
  const Tensor second = early_rank(x) + other;
  return transpose(x, where(equal(axes, first), second, where(equal(axes, second), first, axes)));
}

Tensor pad_last(const Tensor& x, const Operand& before, const Operand& after,
                const PadOptions& options) {
  const Tensor others = zeros(early_rank(x) - 1, DType::kInt64);
  return pad(x, joined({others, scalar(before, DType::kInt64)}),
             joined({others, scalar(after, DType::kInt64)}), options);
}

}  // namespace pullback::onnx
