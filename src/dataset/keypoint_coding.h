#pragma once

#include <array>
#include <span>
#include <vector>

#include "data/picture.h"
#include "dataset/preprocessing.h"

// Keypoints in a table's units, and in a model's.
namespace pullback::dataset {

/// The positions of a point's x and y among the columns.
using PointColumns = std::array<size_t, 2>;

/// The columns whose names differ only in an x and a y, such as "nose_x" and "nose_y".
std::vector<PointColumns> points_among(const std::vector<std::string>& names);

/// For each of `points`, the column whose name has a z instead; none unless all have one.
std::vector<size_t> depths_among(const std::vector<std::string>& names,
                                 const std::vector<PointColumns>& points);

/// Whether an output with `size` numbers has more for each point than its x and y: a depth, and
/// perhaps how visible it is.
bool has_further_numbers(int64_t size, int64_t points);

/// A row of coordinates has one for each column. Between the table and the model they are shares
/// of the input's width and height.
struct KeypointCoding {
  static KeypointCoding of(const LabelInfo& info);
  [[nodiscard]] data::Json to_json() const;

  /// From the table's units to shares, before any mirroring; and back.
  [[nodiscard]] std::vector<double> to_shares(std::span<const double> row,
                                              const data::Placement& at) const;
  [[nodiscard]] std::vector<double> from_shares(std::span<const double> shares,
                                                const data::Placement& at) const;

  /// The shape of the model's output for one example.
  [[nodiscard]] Dims shape() const;
  /// Where in that a point has its x, y or z.
  [[nodiscard]] size_t place(size_t point, size_t axis) const;
  /// From shares to such an output; and back.
  void encode(std::span<const double> shares, float* output) const;
  [[nodiscard]] std::vector<double> decode(const double* output) const;

  std::vector<PointColumns> points = {};
  /// Whether the table has fractions of each picture, rather than pixels.
  bool fractions = false;
  /// The model gives share * scale + offset, with one scale for x and one for y.
  std::array<double, 2> scale = {1, 1};
  double offset = 0;
  /// If the model gives a heat map for each point instead: their height and width.
  Dims heat_map = {};
  /// If the model gives further numbers after each point's x and y: how many it gives for a point.
  /// With 0, its numbers are in the order of the columns.
  int64_t stride = 0;
  /// The columns of the points' z, if the table has them. They are measured as distances along x.
  std::vector<size_t> depths = {};
};

}  // namespace pullback::dataset
