#include "transform/quantized/weight_grid.h"

#include <algorithm>
#include <cfloat>

#include "data/shuffle.h"
#include "graph/access.h"
#include "ops/rules.h"
#include "pullback/derivatives.h"
#include "pullback/grad.h"
#include "pullback/ops/quantize.h"

namespace pullback::transform {
namespace {

Tensor floats(const Tensor& x) { return astype(x, DType::kFloat32); }
Tensor doubles(const Tensor& x) { return astype(x, DType::kFloat64); }
Tensor data_of(const ir::Value* constant) { return ir::wrap(analysis::constant_of(constant)); }

/// A block of zeros may have the scale 0.
Tensor as_divisor(const Tensor& scale) { return where(abs(scale) < FLT_MIN, 1, scale); }

/// The bit fields of `bytes`, lowest first, in `rows` rows.
Tensor unpacked(const Tensor& bytes, int64_t bits, int64_t rows) {
  const Tensor column = reshape(bytes, {-1, 1});
  // A last axis of two would leave the vectors of an elementwise loop nearly empty.
  Tensors fields;
  for (int64_t shift = 0; shift < 8; shift += bits)
    fields.push_back(right_shift(column, shift) & ((1 << bits) - 1));
  return reshape(concatenate(fields, 1), {rows, -1});
}

Tensor packed(const Tensor& levels, int64_t bits) {
  const Tensor fields = reshape(astype(levels, DType::kUInt8), {-1, 8 / bits});
  Tensor bytes = take(fields, 0, 1);
  for (int64_t i = 1; i < 8 / bits; ++i) bytes = bytes | left_shift(take(fields, i, 1), i * bits);
  return bytes;
}

/// Numbers that lie evenly within half a step of zero, and far enough inside to round to it.
Tensor dither(const Dims& shape, std::uint64_t seed) {
  constexpr float kWidth = 0.98F;
  const Array noise = Array::empty(DType::kFloat32, shape);
  auto* const elements = noise.as<float>();
  const int64_t size = noise.size();
  for (int64_t first = 0; first < size; first += 4) {
    std::uint64_t bits = data::mix({seed, static_cast<std::uint64_t>(first)});
    for (int64_t i = first; i < std::min(first + 4, size); ++i, bits >>= 16)
      elements[i] = (static_cast<float>(bits & UINT16_MAX) / UINT16_MAX - 0.5F) * kWidth;
  }
  return ir::wrap(noise);
}

}  // namespace

Tensor with_gradient_of(const Tensor& x, const Tensor& rounded) {
  return custom_gradient(rounded, {x}, [](const Tensor& cotangent, const Tensor&, const Tensors&) {
    return Tensors{cotangent};
  });
}

void change_all(const ir::Values& places, const Tensor& numbers, StoredChanges& changes) {
  for (const ir::Value* place : places) {
    const Dims& shape = *place->type.shape;
    const Tensor all = broadcast_to(ravel(numbers), product(shape));
    changes[place] = clone(ir::array_of(all), place->type.dtype).reshaped(shape);
  }
}

WeightGrid::WeightGrid(const analysis::Quantization& quantization,
                       const analysis::QuantizedWeight& weight)
    : weight_(weight),
      grid_(weight.scale != nullptr ? &quantization.grid_of(weight.scale) : nullptr),
      array_(data_of(weight.stored)) {
  for (size_t i = 0; i < weight.shape.size(); ++i) {
    counts_.push_back(divide_up(weight.shape[i], weight.blocks[i]));
    if (counts_[i] > 1 && weight.blocks[i] > 1) cut_axis_ = i;
    if (weight.blocks[i] > 1) shared_axes_.push_back(static_cast<int64_t>(cut_axis_ ? i + 1 : i));
  }
  parameters_.scale = spread(weight.scale != nullptr ? data_of(weight.scale) : layer_scale({}));
  Tensor zero = weight.zero.value != nullptr ? data_of(weight.zero.value) : zeros(1);
  if (weight.zero.bits > 0) {
    const int64_t rows = product(counts_) / counts_.back();
    zero = slice(unpacked(zero, weight.zero.bits, rows), 0, counts_.back(), 1);
  }
  parameters_.zero = spread(zero);
  has_zero_ = moves_zero() || any(not_equal(parameters_.zero, 0)).item<bool>();
}

Tensor WeightGrid::spread(const Tensor& parameter) const {
  Dims shape = counts_;
  if (cut_axis_) shape.insert(*cut_axis_ + 1, 1);
  return reshape(floats(parameter), parameter.size() == 1 ? Shape() : shape.to_vector());
}

Tensor WeightGrid::grouped(const Tensor& x) const {
  if (!cut_axis_) return x;
  const size_t axis = *cut_axis_;
  Dims shape = x.shape();
  Shape after(shape.size(), 0);
  after[axis] = counts_[axis] * weight_.blocks[axis] - shape[axis];
  shape[axis] = counts_[axis];
  shape.insert(axis + 1, weight_.blocks[axis]);
  if (after[axis] == 0) return reshape(x, shape.to_vector());
  return reshape(pad(x, Shape(after.size(), 0), after, {PadMode::kEdge}), shape.to_vector());
}

Tensor WeightGrid::ungrouped(const Tensor& x) const {
  if (!cut_axis_) return x;
  const size_t axis = *cut_axis_;
  Dims shape = weight_.shape;
  shape[axis] = counts_[axis] * weight_.blocks[axis];
  const Tensor whole = reshape(x, shape.to_vector());
  return shape == weight_.shape ? whole : slice(whole, 0, weight_.shape[axis], axis);
}

WeightLevels WeightGrid::read(const Tensor& array, const WeightLevels& like) const {
  const Tensor fields = weight_.bits > 0 ? unpacked(array, weight_.bits, 1) : array;
  const Tensor numbers = floats(grouped(reshape(fields, weight_.shape.to_vector())));
  if (!is_float(array.dtype())) return {numbers, like.scale, like.zero};
  const auto [low, high] = ops::finite_range(weight_.dtype);
  return {clip(round(numbers / like.scale) + like.zero, low, high), like.scale, like.zero};
}

WeightLevels WeightGrid::stored() const { return read(array_, parameters_); }

Tensor WeightGrid::values(const WeightLevels& found) const {
  return ungrouped((has_zero_ ? found.levels - found.zero : found.levels) * found.scale);
}

Tensor WeightGrid::first_values(int64_t rows) const {
  if (weight_.shape.size() < 2 || weight_.shape[0] <= rows || array_.dim(0) != weight_.shape[0])
    return values(stored());
  WeightGrid part = *this;
  if (cut_axis_ == 0) rows = std::min(round_up(rows, weight_.blocks[0]), weight_.shape[0]);
  part.weight_.shape[0] = rows;
  part.counts_[0] = divide_up(rows, weight_.blocks[0]);
  part.array_ = slice(array_, 0, rows, 0);
  for (Tensor* parameter : {&part.parameters_.scale, &part.parameters_.zero}) {
    if (parameter->rank() > 0) *parameter = slice(*parameter, 0, part.counts_[0], 0);
  }
  return part.values(part.stored());
}

Tensor WeightGrid::in_use(const WeightLevels& found) const {
  const Tensor reach = max(abs(found.levels - found.zero), Ints(shared_axes_.to_vector()), true);
  return floats(not_equal(reach * found.scale, 0));
}

Tensor WeightGrid::first_master() const {
  const WeightLevels found = stored();
  if (weight_.is_bias()) return values(found);
  if (is_float(array_.dtype())) {
    // The file's floats, unless it clips them.
    const Tensor steps = grouped(floats(array_)) / found.scale + found.zero;
    return where(ungrouped(abs(steps - found.levels) <= 0.5), floats(array_), values(found));
  }
  const auto seed = static_cast<std::uint64_t>(sum(abs(doubles(found.levels))).item<double>());
  const Tensor noise = dither(found.levels.shape(), seed) * in_use(found);
  return values({found.levels + noise, found.scale, found.zero});
}

std::pair<double, double> WeightGrid::range_for(const Tensor& levels) const {
  if (weight_.bits > 0) return {0, (1 << weight_.bits) - 1};
  auto [low, high] = ops::finite_range(weight_.dtype);
  if (high - low != UINT8_MAX) return {low, high};
  const auto least = min(levels).item<double>();
  const double reach = std::max(-least, max(levels).item<double>());
  // Weights of 7 bits keep a runtime's 16-bit sums from saturating on processors without VNNI.
  const double reduced = low < 0 ? 64 : 127;
  if (reach <= reduced && reach >= reduced - 1 && max(parameters_.zero).item<double>() <= reduced)
    return {low < 0 ? -reduced : 0, reduced};
  return {low < 0 && least > low ? -high : low, high};
}

/// Runtimes have faster kernels for a symmetric weight, so that stays symmetric.
bool WeightGrid::moves_zero() const {
  if (!owns_scale() || !grid_->owns_zero || parameters_.zero.size() != parameters_.scale.size())
    return false;
  const auto [low, high] = weight_.bits > 0 ? std::pair(0.0, (1 << weight_.bits) - 1.0)
                                            : ops::finite_range(weight_.dtype);
  return any(not_equal(parameters_.zero, (low + high + 1) / 2)).item<bool>();
}

WeightLevels WeightGrid::fit(const Tensor& master, const Tensor& least_scale) const {
  const WeightLevels old = stored();
  const auto [low, high] = range_for(old.levels);
  const Tensor x = grouped(master);
  const Tensor step = as_divisor(old.scale);
  Tensor scale = old.scale;
  Tensor zero = old.zero;
  if (owns_scale()) {
    // Everything is counted in old steps. A scale may be negative.
    const Tensor ends[] = {min(x, Ints(shared_axes_.to_vector()), true) / step,
                           max(x, Ints(shared_axes_.to_vector()), true) / step};
    const Tensor lowest = minimum(ends[0], ends[1]);
    const Tensor highest = maximum(ends[0], ends[1]);
    const Tensor down = low - 0.5 - zero;
    const Tensor up = high + 0.5 - zero;
    const Tensor kept = in_use(old);
    Tensor growth;
    if (moves_zero()) {
      const Tensor bottom = minimum(lowest, kept * down);
      const Tensor fits = (lowest >= kept * down) & (highest <= kept * up);
      growth = where(fits, kept, (maximum(highest, kept * up) - bottom) / (high - low + 1));
      const Tensor moved = low - 0.5 - bottom / where(fits, 1, growth);
      const DType dtype = weight_.zero.value->type.dtype;
      zero = where(fits, zero,
                   is_float(dtype) ? floats(astype(moved, dtype)) : clip(round(moved), low, high));
    } else {
      // A side with hardly any levels could hold more only at the cost of all precision.
      const double fewest = (high - low) / 8;
      growth = maximum(kept, maximum(where(up > fewest, highest / up, 0),
                                     where(down < -fewest, lowest / down, 0)));
    }
    if (least_scale.defined()) growth = maximum(growth, spread(least_scale) / abs(step));
    scale = floats(astype(step * growth, weight_.scale->type.dtype));
    scale = where(equal(scale, 0), old.scale, scale);
  }
  const Tensor steps = x * (1 / as_divisor(scale));
  return {clip(round(has_zero_ ? steps + zero : steps), low, high), scale, zero};
}

Tensor WeightGrid::straight_through(const Tensor& master) const {
  // The steps of a bias are far too fine to matter.
  if (weight_.is_bias()) return master;
  return with_gradient_of(master, values(fit(stop_gradient(master))));
}

void WeightGrid::write(const WeightLevels& fitted, const Tensor& master,
                       StoredChanges& changes) const {
  const Tensor levels = ungrouped(fitted.levels);
  change_all({weight_.stored},
             is_float(array_.dtype()) ? master
             : weight_.bits > 0       ? packed(levels, weight_.bits)
                                      : levels,
             changes);
  if (owns_scale()) change_all(grid_->scales, fitted.scale, changes);
  if (!moves_zero()) return;
  Tensor zero = fitted.zero;
  if (const int64_t bits = weight_.zero.bits; bits > 0) {
    // The unused bits at the end of a row stay as they are.
    const int64_t rows = product(counts_) / counts_.back();
    const Tensor old = floats(unpacked(data_of(weight_.zero.value), bits, rows));
    zero = packed(
        concatenate({reshape(zero, {rows, -1}), slice(old, counts_.back(), INT64_MAX, 1)}, 1),
        bits);
  }
  change_all(grid_->zeros, zero, changes);
}

Tensor WeightGrid::layer_scale(const StoredChanges& changes) const {
  Tensor both = ones(1);
  for (const ir::Value* scale : weight_.layer_scales) {
    const auto found = changes.find(scale);
    both = both * floats(ravel(found != changes.end() ? ir::wrap(found->second) : data_of(scale)));
  }
  return both;
}

void WeightGrid::write_bias(const Tensor& master, StoredChanges& changes) const {
  const Tensor& old = parameters_.scale;
  const Tensor before = spread(layer_scale({}));
  const Tensor after = spread(layer_scale(changes));
  const Tensor is_same = equal(before, after);
  if (!master.defined() && all(is_same).item<bool>()) return;
  const Tensor scale = where(is_same, old, after * where(equal(before, 0), 1, old / before));
  if (owns_scale()) change_all(grid_->scales, scale, changes);
  if (is_float(array_.dtype())) {
    if (master.defined()) change_all({weight_.stored}, master, changes);
    return;
  }
  // Float32 does not hold every int32, so the master gives only the change.
  const Tensor zero = doubles(parameters_.zero);
  Tensor exact = (doubles(grouped(array_)) - zero) * doubles(old);
  if (master.defined()) exact = exact + doubles(grouped(master - first_master()));
  const Tensor levels = exact / doubles(where(equal(scale, 0), 1, scale)) + zero;
  change_all({weight_.stored}, saturate(ungrouped(levels), weight_.dtype), changes);
}

}  // namespace pullback::transform
