// Making and rearranging arrays.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "formats/samediff/node.h"
#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/ops/array.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/layers.h"
#include "pullback/ops/statistics.h"

namespace pullback::samediff {
namespace {

using ops::as_scalar;

OpOutputs Create(const SdNode& node) {
  // The order in memory, the dtype, and whether the elements are set at all.
  node.ignore_from(kIntegers);
  node.ignore_from(kFlags);
  return zeros(node.indices(0), node.dtype());
}
OpOutputs ZerosLike(const SdNode& node) {
  return zeros(shape_of(node.input()), node.dtype_argument(0));
}
OpOutputs OnesLike(const SdNode& node) {
  return ones(shape_of(node.input()), node.dtype_argument(0));
}

OpOutputs Fill(const SdNode& node) {
  const Tensor value =
      node.has_input(1) ? as_scalar(node.input(1)) : scalar(node.real(0), DType::kFloat64);
  return full(node.indices(0), astype(value, node.dtype()), node.dtype());
}

/// The bounds are inputs, real arguments or integer ones. A lone bound is the end.
OpOutputs Range(const SdNode& node) {
  node.ignore_from(kIntegers);
  node.ignore_from(kReals);
  Tensors bounds = node.inputs();
  if (bounds.empty()) {
    for (const double bound : node.definition().reals) {
      bounds.push_back(scalar(bound, DType::kFloat64));
    }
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

OpOutputs Linspace(const SdNode& node) {
  const auto bound = [&](size_t i) {
    node.ignore(kReals, i);
    return node.has_input(i) ? Operand(astype(as_scalar(node.input(i)), node.dtype()))
                             : Operand(node.real(i));
  };
  return linspace(bound(0), bound(1), node.index_or_integer(2, 0), true, node.dtype());
}

/// The least float is the smallest positive one, as in Java.
OpOutputs Extreme(const SdNode& node) {
  const DType dtype = node.dtype_argument(0);
  const bool is_largest = node.integer(1) != 0;
  if (is_integer(dtype)) return is_largest ? min(zeros(0, dtype)) : max(zeros(0, dtype));
  if (dtype == DType::kFloat32) return scalar(is_largest ? FLT_MAX : FLT_MIN, dtype);
  if (dtype == DType::kFloat64) return scalar(is_largest ? DBL_MAX : DBL_MIN, dtype);
  fail("the limits of {} are not supported", dtype_name(dtype));
}

OpOutputs OneHot(const SdNode& node) {
  const auto level = [&](size_t i, double otherwise) {
    const Tensor argument = scalar(node.real(i, otherwise), DType::kFloat64);
    return astype(node.has_input(2 + i) ? node.input(2 + i) : argument, node.dtype());
  };
  const Tensor chosen =
      one_hot(astype(node.input(), DType::kInt64), node.index_or_integer(1, 1), DType::kBool);
  return where(moveaxis(chosen, -1, node.integer(0, -1)), level(0, 1), level(1, 0));
}

/// The mask is never shorter than the longest sequence.
OpOutputs SequenceMask(const SdNode& node) {
  const Tensor lengths = astype(node.input(), DType::kInt64);
  if (!node.has_input(1) && node.integer_count() == 0) return sequence_mask(lengths);
  return sequence_mask(lengths, maximum(node.index_or_integer(1, 0), max(lengths)));
}

OpOutputs Size(const SdNode& node) { return size_of(node.input()); }
OpOutputs SizeAt(const SdNode& node) { return size_of(node.input(), node.integer(0)); }

OpOutputs ShapesOf(const SdNode& node) {
  Tensors shapes;
  for (const Tensor& x : node.inputs()) shapes.push_back(shape_of(x));
  return shapes;
}

OpOutputs IsNumeric(const SdNode& node) {
  const DType dtype = node.input().dtype();
  return scalar(is_float(dtype) || is_integer(dtype), DType::kBool);
}

/// The first argument may be the negated letter of an order.
OpOutputs Reshape(const SdNode& node) {
  const int64_t order = node.integer(0, 0);
  const Tensor shape = node.indices_or_integers(1, order == -'c' || order == -'f' ? 1 : 0);
  if (order != -'f') return reshape(node.input(), shape);
  return transpose(reshape(transpose(node.input()), flip(shape, 0)));
}

OpOutputs Flatten(const SdNode& node) {
  Tensors parts;
  for (const Tensor& x : node.inputs()) {
    parts.push_back(ravel(node.integer(0) == 'f' ? transpose(x) : x));
  }
  return concatenate(parts);
}

OpOutputs ExpandDims(const SdNode& node) {
  return expand_dims(node.input(), node.index_or_integer(1, 0));
}

OpOutputs Squeeze(const SdNode& node) {
  if (!node.has_input(1) && node.integer_count() == 0) return squeeze(node.input());
  return squeeze(node.input(), node.indices_or_integers(1));
}

OpOutputs Permute(const SdNode& node) {
  if (!node.has_input(1) && node.integer_count() == 0) return transpose(node.input());
  return transpose(node.input(), node.indices_or_integers(1));
}

OpOutputs Reverse(const SdNode& node) {
  const Tensor& x = node.input();
  const bool is_whole = !node.has_input(1) && node.integer_count() == 0;
  return flip(x, is_whole ? ops::resolve_axes(x) : node.indices_or_integers(1));
}

OpOutputs ReverseSequence(const SdNode& node) {
  return reverse_steps(node.input(), node.indices(1), node.integer(0), node.integer(1, 0));
}

OpOutputs BroadcastTo(const SdNode& node) { return broadcast_to(node.input(), node.indices(1)); }
OpOutputs Tile(const SdNode& node) { return tile(node.input(), node.indices_or_integers(1)); }

/// The arguments are the counts and then the axis, which M2.1's `repeat` forgets to save.
OpOutputs Repeat(const SdNode& node) {
  Shape counts = node.integers();
  if (counts.empty()) {
    const double axis = node.property("axis");
    if (!(std::abs(axis) <= INT32_MAX)) fail("it has no axis {}", axis);
    return repeat(node.input(), node.indices(1), static_cast<int64_t>(axis));
  }
  const int64_t axis = counts.back();
  counts.pop_back();
  return repeat(node.input(),
                node.has_input(1) ? node.indices(1) : node.literal(Tensor::from(counts)), axis);
}

OpOutputs Concat(const SdNode& node) {
  Tensors parts = node.inputs();
  const bool axis_is_input = node.flag(0) && !parts.empty();
  if (axis_is_input) parts.pop_back();
  const int64_t axis = node.axis(parts.size(), 0, {});
  // An empty array may have any shape, and a scalar counts as a vector.
  if (std::ranges::any_of(parts, [](const Tensor& part) { return part.size() != 0; })) {
    std::erase_if(parts, [](const Tensor& part) { return part.size() == 0; });
  }
  for (Tensor& part : parts) {
    if (part.has_rank() && part.rank() == 0) part = ravel(part);
  }
  return concatenate(parts, axis);
}

OpOutputs Stack(const SdNode& node) { return stack(node.inputs(), node.integer(0, 0)); }

OpOutputs Unstack(const SdNode& node) {
  const int64_t axis = node.integer(0, 0);
  node.ignore(kIntegers, 1);  // The number of outputs.
  Tensors parts = split(node.input(), Shape(node.output_count(), 1), axis);
  for (Tensor& part : parts) part = squeeze(part, axis);
  return parts;
}

/// From TensorFlow, the axis is the first of two inputs.
OpOutputs Split(const SdNode& node) {
  const bool axis_is_first = node.has_input(1) && node.input(0).size() == 1 &&
                             is_integer(node.input(0).dtype()) && node.input(1).size() != 1;
  const Tensor& x = node.input(axis_is_first ? 1 : 0);
  const int64_t axis = axis_is_first ? node.axis(0, 1, 0) : node.integer(1, 0);
  node.ignore(kIntegers, 0);  // The number of outputs.
  return ops::split_evenly(x, node.output_count(), axis);
}

/// One length may be -1, for the rest.
OpOutputs SplitUnevenly(const SdNode& node) {
  const int64_t axis = node.axis(2, 0, 0);
  node.ignore(kIntegers, 1);  // The number of outputs.
  const Tensor lengths = reshape(node.indices(1), node.output_count());
  const Tensor rest = size_of(node.input(), axis) - sum(maximum(lengths, 0));
  return split(node.input(), where(lengths < 0, rest, lengths), axis);
}

Tensor padded(const SdNode& node, PadMode mode, const Operand& value) {
  const Tensor counts = reshape(node.indices(1), {-1, 2});
  return pad(node.input(), take(counts, 0, 1), take(counts, 1, 1), {mode, value});
}

OpOutputs Pad(const SdNode& node) {
  constexpr PadMode kModes[] = {PadMode::kConstant, PadMode::kReflect, PadMode::kSymmetric};
  return padded(node, choose(kModes, node.integer(0, 0), "mode"), node.input_or_real(2, 0, 0));
}

OpOutputs MirrorPad(const SdNode& node) {
  return padded(node, node.integer(0) == 0 ? PadMode::kReflect : PadMode::kSymmetric, 0);
}

OpOutputs Meshgrid(const SdNode& node) {
  return meshgrid(node.inputs(),
                  node.integer(0, 1) != 0 ? Indexing::kCartesian : Indexing::kMatrix);
}

OpOutputs Confusion(const SdNode& node) {
  std::optional<Operand> classes;
  if (node.integer_count() > 0) classes = node.literal(node.integer(0));
  return confusion_matrix(node.indices(0), node.indices(1), classes, node.optional_input(2));
}

}  // namespace

void add_shape_importers(Importers& table) {
  table.add({
      {"create", Create},
      {"zeroslike", ZerosLike},
      {"zeros_as", ZerosLike},
      {"ones_as", OnesLike},
      {"fill", Fill},
      {"range", Range},
      {"lin_space", Linspace},
      {"linspace", Linspace},
      {"min_max_datatype", Extreme},
      {"onehot", OneHot},
      {"sequence_mask", SequenceMask},
      {"shape_of", Unary<shape_of>, &ops::kShapeOf},
      {"shapes_of", ShapesOf},
      {"rank", Unary<rank_of>},
      {"size", Size},
      {"size_at", SizeAt},
      {"is_numeric_tensor", IsNumeric},
      {"confusion_matrix", Confusion},
  });

  table.add({
      {"reshape", Reshape, &ops::kReshape},
      {"set_shape", Reshape, &ops::kReshape},
      {"flatten", Flatten},
      {"expand_dims", ExpandDims},
      {"squeeze", Squeeze},
      {"permute", Permute, &ops::kTranspose},
      {"transpose", Permute, &ops::kTranspose},
      {"reverse", Reverse},
      {"reverse_v2", Reverse},
      {"reverse_sequence", ReverseSequence},
      {"broadcast_to", BroadcastTo},
      {"tile", Tile},
      {"repeat", Repeat},
      {"concat", Concat, &ops::kConcatenate},
      {"stack", Stack},
      {"parallel_stack", Stack},
      {"unstack", Unstack},
      {"split", Split},
      {"split_v", SplitUnevenly},
      {"pad", Pad},
      {"mirror_pad", MirrorPad},
      {"meshgrid", Meshgrid},
  });
}

}  // namespace pullback::samediff
