#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/json.h"
#include "data/picture.h"

// How a picture becomes an example.
namespace pullback::data {

/// What the pixels become. Means and deviations are one for all channels, or one for each in the
/// model's order.
struct PixelScaling {
  std::vector<double> range = {0, 1};
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
  bool bgr = false;
};

inline constexpr const char* kPresets[] = {"torchvision", "caffe", "inception", "unit", "raw"};

PixelScaling preset_named(const std::string& name);

struct PictureRecipe {
  /// The example's height and width; empty while they are open.
  std::vector<int64_t> size = {};
  bool center_crop = false;
  /// The shortest edge, or the height and width, of the picture from which `size` is cropped.
  /// Without it the crop is as large as it can be. While `size` is open, this decides it.
  std::vector<int64_t> resize = {};
  /// The most that the longest edge may become while `size` is open, or 0.
  int64_t longest_edge = 0;
  /// Whether a crop's offset of half a pixel rounds to even, as in torchvision, rather than down.
  bool even_offset = false;
  /// Pillow's resampling, with its rounding to bytes. Without it, that of `resample`.
  std::optional<Filter> filter = {};
  PixelScaling pixels = {};
  /// For a line of text: whether it keeps its aspect, and is followed by zeros up to the width.
  bool pads = false;

  // These follow from the model's input and the options, and are not stored.
  int64_t channels = 3;
  bool channels_last = false;
  bool flip = false;
  bool random_crop = false;

  /// Changes the size, and keeps the share of a picture that is cropped.
  void set_size(const std::vector<int64_t>& wanted);
  /// Closes an open size, with that which this picture gets.
  void take_size_from(const Array& picture);
  /// Gives each channel a mean and a deviation of its own.
  void spread_over_channels();
  /// Fails for numbers that make no sense.
  void check() const;
};

Json to_json(const PictureRecipe& recipe);
PictureRecipe recipe_from_json(const Json& json);

/// Such as "224x224 by resizing; pixels from 0 to 1, minus 0.5, divided by 0.5".
std::string to_string(const PictureRecipe& recipe);

/// The part of a picture of this shape that an example shows. A seed augments it.
Placement placement_of(const PictureRecipe& recipe, const Dims& shape,
                       std::optional<std::uint64_t> seed);

/// The width of a line of text with this shape at the recipe's height, before any padding.
int64_t line_width(const PictureRecipe& recipe, const Dims& shape);

/// Writes one example through a view that is f32[height, width, channels]. A seed augments it.
void prepare(const PictureRecipe& recipe, const Array& picture, std::optional<std::uint64_t> seed,
             const Array& out);

}  // namespace pullback::data
