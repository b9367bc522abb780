// The ops of StableHLO that work on whole arrays. Their options have 64 bits.
#include <algorithm>

#include "formats/tflite/node.h"

namespace pullback::tflite {
namespace {

Shape longs(const LiteNode& node, std::string_view name) { return node.list<int64_t>(name); }

/// The shape of the result, which these ops take from the file.
Shape declared_shape(const LiteNode& node) {
  const Dims& shape = node.output_def().signature;
  if (shape.contains(kUnknown)) throw Unsupported("a result whose shape is not known");
  return shape.to_vector();
}

OpOutputs Cbrt(const LiteNode& node) {
  return sign(node.input()) * power(abs(node.input()), 1.0 / 3);
}
OpOutputs Clamp(const LiteNode& node) { return clip(node.input(1), node.input(0), node.input(2)); }
OpOutputs Convert(const LiteNode& node) { return astype(node.input(), node.output_dtype()); }
OpOutputs Reshape(const LiteNode& node) { return reshape(node.input(), declared_shape(node)); }

OpOutputs Compare(const LiteNode& node) {
  constexpr std::uint32_t kTotalOrder = 2;
  constexpr Tensor (*kComparisons[])(const Operand&, const Operand&) = {
      equal, not_equal, greater_equal, greater, less_equal, less};
  const auto direction = node.option<std::uint32_t>("direction");
  if (direction >= std::size(kComparisons)) fail("there is no comparison {}", direction);
  if (node.option<std::uint32_t>("type") == kTotalOrder) throw Unsupported("a total order");
  return kComparisons[direction](node.input(0), node.input(1));
}

OpOutputs Concatenate(const LiteNode& node) {
  return concatenate(node.inputs(), node.option<int64_t>("dimension"));
}

OpOutputs Transpose(const LiteNode& node) {
  return transpose(node.input(), longs(node, "permutation"));
}

/// The option says which axis of the result each axis of the input becomes.
OpOutputs BroadcastInDim(const LiteNode& node) {
  const Shape shape = declared_shape(node);
  const Dims targets = normalize_axes(longs(node, "dimensions"), shape.size());
  Shape order;
  Shape added;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const auto* source = std::ranges::find(targets, axis);
    source == targets.end() ? added.push_back(axis) : order.push_back(source - targets.begin());
  }
  return broadcast_to(expand_dims(transpose(node.input(), order), added), shape);
}

OpOutputs Iota(const LiteNode& node) {
  const Shape shape = declared_shape(node);
  const size_t axis = normalize_axis(node.option<int64_t>("dimension"), shape.size());
  const Tensor counts = astype(arange(0, node.literal(shape[axis])), node.output_dtype());
  return broadcast_to(ops::with_trailing_axes(counts, shape.size() - 1 - axis), shape);
}

OpOutputs Slice(const LiteNode& node) {
  const Shape starts = longs(node, "starts");
  return slice(node.input(), starts, longs(node, "limits"), iota(starts.size()).to_vector(),
               longs(node, "strides"));
}

/// The slice is moved as far as it must be to fit.
OpOutputs DynamicSlice(const LiteNode& node) {
  const Tensor sizes = Tensor::from(longs(node, "sizes"));
  const Tensor starts =
      clip(astype(stack(node.inputs(1)), DType::kInt64), 0, shape_of(node.input()) - sizes);
  return reshape(slice(node.input(), starts, starts + sizes, arange(0, sizes.size())), sizes);
}

/// An operand of a general product as [batch, free, contracted], and the lengths behind the first
/// two of those.
struct Factor {
  Factor(const LiteNode& node, size_t i, const Shape& batch, const Shape& contracted) {
    const Tensor x = node.input(i, node.input_def(i).shape.size());
    const Dims named = normalize_axes(join(batch, contracted), x.rank());
    Dims order = batch;
    for (const int64_t axis : iota(x.rank())) {
      if (!named.contains(axis)) order.push_back(axis);
    }
    const Tensor sorted = transpose(x, join(order, contracted).to_vector());
    batch_shape = shape_part(sorted, 0, batch.size());
    free_shape = shape_part(sorted, batch.size(), order.size());
    matrices = reshape(sorted, joined({prod(batch_shape), prod(free_shape),
                                       prod(shape_part(sorted, order.size()))}));
  }

  Tensor matrices;
  Tensor batch_shape;
  Tensor free_shape;
};

OpOutputs DotGeneral(const LiteNode& node) {
  node.ignore({"precision"});
  const Factor a(node, 0, longs(node, "lhs_batch"), longs(node, "lhs_contracted"));
  const Factor b(node, 1, longs(node, "rhs_batch"), longs(node, "rhs_contracted"));
  return reshape(matmul(a.matrices, ops::transposed(b.matrices)),
                 joined({a.batch_shape, a.free_shape, b.free_shape}));
}

}  // namespace

void add_stablehlo_importers(LiteImporters& table) {
  table.add({
      {"STABLEHLO_ABS", unary<abs>},
      {"STABLEHLO_NEGATE", unary<negative>},
      {"STABLEHLO_FLOOR", unary<floor>},
      {"STABLEHLO_RSQRT", unary<rsqrt>},
      {"STABLEHLO_CBRT", Cbrt},
      {"STABLEHLO_EXPONENTIAL", unary<exp>},
      {"STABLEHLO_LOG", unary<log>},
      {"STABLEHLO_COSINE", unary<cos>},
      {"STABLEHLO_TANH", unary<tanh>},
      {"STABLEHLO_LOGISTIC", unary<sigmoid>},
      {"STABLEHLO_CONVERT", Convert},
      {"STABLEHLO_ADD", binary<add>},
      {"STABLEHLO_SUBTRACT", binary<subtract>},
      {"STABLEHLO_MULTIPLY", binary<multiply>},
      {"STABLEHLO_DIVIDE", binary<ops::quotient>},
      {"STABLEHLO_REMAINDER", binary<fmod>},
      {"STABLEHLO_POWER", binary<power>},
      {"STABLEHLO_MAXIMUM", binary<maximum>},
      {"STABLEHLO_MINIMUM", binary<minimum>},
      {"STABLEHLO_AND", binary<bitwise_and>},
      {"STABLEHLO_OR", binary<bitwise_or>},
      {"STABLEHLO_SHIFT_LEFT", binary<left_shift>},
      {"STABLEHLO_CLAMP", Clamp},
      {"STABLEHLO_COMPARE", Compare, nullptr, "direction type"},
      same_as("STABLEHLO_SELECT", "SelectV2"),
      {"STABLEHLO_RESHAPE", Reshape},
      {"STABLEHLO_TRANSPOSE", Transpose, nullptr, "permutation"},
      {"STABLEHLO_BROADCAST_IN_DIM", BroadcastInDim, nullptr, "dimensions"},
      {"STABLEHLO_CONCATENATE", Concatenate, nullptr, "dimension"},
      {"STABLEHLO_IOTA", Iota, nullptr, "dimension"},
      {"STABLEHLO_SLICE", Slice, nullptr, "starts limits strides"},
      {"STABLEHLO_DYNAMIC_SLICE", DynamicSlice, nullptr, "sizes"},
      {"STABLEHLO_DOT_GENERAL", DotGeneral, nullptr,
       "lhs_batch rhs_batch lhs_contracted rhs_contracted precision"},
  });
}

}  // namespace pullback::tflite
