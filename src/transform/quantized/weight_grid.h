#pragma once

#include "analysis/quantization.h"

namespace pullback::transform {

/// New values for stored arrays.
using StoredChanges = std::map<const ir::Value*, Array>;

/// All in float32: the levels in `grouped` form, and the others spread to broadcast against them.
struct WeightLevels {
  Tensor levels;
  Tensor scale;
  Tensor zero;
};

/// The arithmetic between one quantised weight and floats. Its functions take data or values of a
/// graph alike, so a training step rounds exactly as the written file does.
class WeightGrid {
 public:
  WeightGrid(const analysis::Quantization& quantization, const analysis::QuantizedWeight& weight);

  /// The weight as the file has it.
  [[nodiscard]] WeightLevels stored() const;
  /// The same from `array`, which holds what the file stores, and the parameters of `like`.
  [[nodiscard]] WeightLevels read(const Tensor& array, const WeightLevels& like) const;
  /// The floats that levels stand for, in the weight's shape.
  [[nodiscard]] Tensor values(const WeightLevels& found) const;
  /// The values of about `rows` of the first rows.
  [[nodiscard]] Tensor first_values(int64_t rows) const;

  /// Floats that round to the file's levels, spread evenly over all that do, as they were before
  /// they were rounded. From the middles, no update below half a step would change anything.
  [[nodiscard]] Tensor first_master() const;
  /// The levels of `master`. A scale that the weight owns grows just enough to hold its values, and
  /// to be `least_scale` if that is defined.
  [[nodiscard]] WeightLevels fit(const Tensor& master, const Tensor& least_scale = {}) const;
  /// `master` rounded, with the gradient of `master` itself.
  [[nodiscard]] Tensor straight_through(const Tensor& master) const;
  /// Adds the arrays that make the file hold `fitted`, which are the levels of `master`.
  void write(const WeightLevels& fitted, const Tensor& master, StoredChanges& changes) const;
  /// The same for a bias, whose scale follows those of its layer in `changes`. `master` is
  /// undefined if it has not changed.
  void write_bias(const Tensor& master, StoredChanges& changes) const;

  /// An array of the weight's shape with each block along an axis of its own.
  [[nodiscard]] Tensor grouped(const Tensor& x) const;
  [[nodiscard]] bool owns_scale() const { return grid_ != nullptr && grid_->owns_scale; }
  /// The scale and the zero point, without levels.
  [[nodiscard]] const WeightLevels& parameters() const { return parameters_; }

 private:
  /// One entry for each scale, or one for all, as it broadcasts against grouped levels.
  [[nodiscard]] Tensor spread(const Tensor& parameter) const;
  [[nodiscard]] Tensor ungrouped(const Tensor& x) const;
  [[nodiscard]] std::pair<double, double> range_for(const Tensor& levels) const;
  /// 1 for each scale, or 0 if all of its values are zero, so that it says nothing of their size.
  [[nodiscard]] Tensor in_use(const WeightLevels& found) const;
  [[nodiscard]] bool moves_zero() const;
  [[nodiscard]] Tensor layer_scale(const StoredChanges& changes) const;

  analysis::QuantizedWeight weight_;
  const analysis::SharedGrid* grid_;  ///< Null for a bias without a scale of its own.
  Dims counts_;                       ///< Of the scales along each axis.
  std::optional<size_t> cut_axis_;    ///< The axis that is cut into blocks.
  Dims shared_axes_;                  ///< Those of grouped levels along which a scale is shared.
  Tensor array_;
  WeightLevels parameters_;
  bool has_zero_ = true;  ///< Whether any zero point is other than 0, or may become so.
};

/// `rounded`, with the gradient of `x`.
Tensor with_gradient_of(const Tensor& x, const Tensor& rounded);

/// Gives each of the stored `places` these numbers, in its own dtype and shape.
void change_all(const ir::Values& places, const Tensor& numbers, StoredChanges& changes);

}  // namespace pullback::transform
