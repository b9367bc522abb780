#include "transform/quantized/quantized_matrix.h"

#include <algorithm>

#include "analysis/views.h"
#include "graph/access.h"
#include "ops/rules.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/nn.h"

namespace pullback::transform {
namespace {

using analysis::Quantization;
using ir::Node;
using ir::Value;

/// Follows a weight forwards, and lists the products that have it on their right.
class MatrixReaders {
 public:
  MatrixReaders(const Quantization& found, const Value* levels)
      : found_(found), levels_(levels), is_packed_(found.weights.at(levels).bits > 0) {}

  bool find(QuantizedMatrix& matrix) {
    for (const Node* node : found_.nodes) {
      const auto site = found_.dequantizers.find(node->output());
      if (site == found_.dequantizers.end()) continue;
      const std::vector<analysis::LevelOperand>& operands = site->second.operands;
      for (size_t side = 0; side < operands.size(); ++side) {
        if (std::ranges::count(found_.sources_of(operands[side].levels), levels_) == 0) continue;
        bool transposed = false;
        if (!is_whole(operands[side].levels, transposed)) return false;
        const Node* layer = site->second.layer;
        if (layer != nullptr ? side != 1 || !add(*layer, transposed, matrix)
                             : !follow(node->output(), transposed, matrix)) {
          return false;
        }
      }
    }
    return !matrix.layers.empty();
  }

 private:
  /// Whether a node keeps a matrix whole. Unpacking also joins blocks and cuts their padding off.
  bool passes(const Node& node, bool& transposed) const {
    if (node.is(ops::kTranspose)) {
      const std::optional<Dims> axes = ir::known_ints(ir::wrap(node.inputs[1]));
      if (!axes || axes->size() != 2) return false;
      transposed ^= normalize_axes(*axes, 2) == Dims{1, 0};
      return true;
    }
    return node.is(ops::kIdentity, ops::kAstype, ops::kEnsureShape, ops::kAllowsInt8) ||
           (is_packed_ && node.is(ops::kReshape, ops::kSlice) &&
            node.origin->text == origin_of_unpacking_);
  }

  bool is_whole(const Value* value, bool& transposed) {
    if (value->node->origin) origin_of_unpacking_ = value->node->origin->text;
    for (; value != levels_; value = found_.moves.at(value).parts[0]) {
      if (!passes(*value->node, transposed)) return false;
    }
    return true;
  }

  bool follow(const Value* value, bool transposed, QuantizedMatrix& matrix) {
    return std::ranges::all_of(found_.readers_of(value), [&](const Node* reader) {
      if (analysis::reads_only_shape(*reader)) return true;
      if (reader->inputs[0] != value) return add(*reader, transposed, matrix);
      bool then = transposed;
      return passes(*reader, then) && follow(reader->output(), then, matrix);
    });
  }

  static bool add(const Node& layer, bool transposed, QuantizedMatrix& matrix) {
    const ir::Type& type = layer.inputs[1]->type;
    if (!layer.is(ops::kMatmul) || !type.is_static() || type.shape->size() != 2 ||
        (!matrix.layers.empty() && transposed != matrix.is_transposed)) {
      return false;
    }
    matrix.is_transposed = transposed;
    matrix.rows = (*type.shape)[0];
    matrix.columns = (*type.shape)[1];
    matrix.layers.push_back(&layer);
    return matrix.columns == matrix.shape[transposed ? 0 : 1];
  }

  const Quantization& found_;
  const Value* levels_;
  bool is_packed_;
  std::string origin_of_unpacking_;
};

/// The blocks whose scales are fitted together. Time and memory grow with their number.
int64_t blocks_in_window(const QuantizedMatrix& matrix) {
  constexpr int64_t kFeatures = 640;
  const int64_t blocks = divide_up(matrix.rows, matrix.block);
  return divide_up(blocks, divide_up(blocks, std::max<int64_t>(kFeatures / matrix.block, 1)));
}

/// [count, features] as [windows, count, features in a window], filled up with zeros.
Tensor in_windows(const Tensor& x, int64_t width) {
  const int64_t padded = round_up(x.dim(1), width);
  const Tensor whole = padded == x.dim(1) ? x : pad(x, {0, 0}, {0, padded - x.dim(1)});
  return swapaxes(reshape(whole, {-1, padded / width, width}), 0, 1);
}

/// What to add to each scale, [columns, blocks], to cancel the most of `error`. That and `steps`,
/// the levels less their zero points, are [columns, rows].
Tensor scale_corrections(const QuantizedMatrix& matrix, const Tensor& steps, const Tensor& error,
                         const Tensor& products) {
  constexpr double kDamping = 0.01;  // For the directions that the examples do not show.
  const int64_t count = blocks_in_window(matrix);
  const int64_t width = count * matrix.block;
  const Tensor unit = eye(width);
  const Tensor energy = sum(products * unit, {1, 2}, true) / width;
  const Tensor metric = products / where(energy > 0, energy, 1) + kDamping * unit;
  const Tensor own = copy(in_windows(steps, width));
  const auto against_steps = [&](const Tensor& x) {
    return sum(reshape(x * own, {-1, matrix.columns, count, matrix.block}), 3);
  };
  Tensors normal;
  for (int64_t first = 0; first < width; first += matrix.block) {
    const int64_t last = first + matrix.block;
    normal.push_back(
        against_steps(matmul(slice(own, first, last, 2), slice(metric, first, last, 1))));
  }
  const Tensor wanted = against_steps(matmul(in_windows(error, width), metric));
  // A block of zeros has no equation.
  const Tensor solved =
      linalg::solve(stack(normal, 2) + 1e-4 * eye(count), expand_dims(wanted, -1));
  return slice(reshape(swapaxes(solved, 0, 1), {matrix.columns, -1}), 0,
               divide_up(matrix.rows, matrix.block), 1);
}

}  // namespace

std::optional<QuantizedMatrix> QuantizedMatrix::of(const Quantization& quantization,
                                                   const Value* levels) {
  const analysis::QuantizedWeight& weight = quantization.weights.at(levels);
  QuantizedMatrix matrix{weight.shape};
  if (weight.shape.size() != 2 || weight.dtype == DType::kInt32 ||
      !MatrixReaders(quantization, levels).find(matrix)) {
    return {};
  }
  // With 8 bits the rounding noise is too small to matter.
  constexpr int64_t kLongestBlock = 512;
  const auto [low, high] = ops::finite_range(weight.dtype);
  const bool is_coarse = weight.bits > 0 ? weight.bits < 8 : high - low < UINT8_MAX;
  const size_t rows_axis = matrix.is_transposed ? 1 : 0;
  if (is_coarse && weight.blocks[1 - rows_axis] == 1 && weight.blocks[rows_axis] <= kLongestBlock &&
      !is_float(weight.stored->type.dtype) && quantization.grid_of(weight.scale).owns_scale) {
    matrix.block = weight.blocks[rows_axis];
  }
  return matrix;
}

Tensor QuantizedMatrix::from_weight(const Tensor& x) const {
  const Tensor padded = is_transposed ? transpose(x) : x;
  return padded.dim(0) == rows ? padded : slice(padded, 0, rows, 0);
}

Tensor QuantizedMatrix::to_weight(const Tensor& x) const {
  if (!is_transposed) return x;
  return shape[1] == rows ? transpose(x) : pad(transpose(x), {0, 0}, {0, shape[1] - rows});
}

Tensor feature_products(const QuantizedMatrix& matrix, const Tensor& x) {
  const Tensor features = reshape(astype(x, DType::kFloat32), {-1, matrix.rows});
  const Tensor windows = in_windows(features, blocks_in_window(matrix) * matrix.block);
  return matmul(swapaxes(windows, 1, 2), windows);
}

WeightLevels with_change(const WeightGrid& grid, const QuantizedMatrix& matrix,
                         const Tensor& change, const Tensor& products, DType scale_dtype) {
  const Tensor update = matrix.to_weight(change);
  WeightLevels fitted = grid.fit(grid.first_master() + update);
  if (!products.defined() || !all(isfinite(products)).item<bool>()) return fitted;
  const auto by_column = [&](const Tensor& x) { return transpose(matrix.from_weight(x)); };
  const Tensor error = grid.values(grid.stored()) - grid.values(fitted) + update;
  const Tensor steps = grid.values({fitted.levels, ones(Shape()), fitted.zero});
  const Tensor more = scale_corrections(matrix, by_column(steps), by_column(error), products);
  const Tensor scale =
      fitted.scale + reshape(matrix.is_transposed ? more : transpose(more), fitted.scale.shape());
  // Some runtimes take only positive scales.
  fitted.scale = astype(astype(where(scale * fitted.scale > 0, scale, fitted.scale), scale_dtype),
                        DType::kFloat32);
  return fitted;
}

}  // namespace pullback::transform
