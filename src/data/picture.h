#pragma once

#include <string>
#include <string_view>

#include "data/raster.h"

namespace pullback::data {

/// A picture as u8[height, width, 3], turned upright if its EXIF data says so. Errors name the
/// file.
Array read_picture(const std::string& path);

/// The same with the samples as the file holds them, which matters for a mask.
Raster read_raster(const std::string& path);

/// A part of a picture, in pixels.
struct CropBox {
  double top = 0;
  double left = 0;
  double height = 0;
  double width = 0;
};

/// The part of a picture that an example shows.
struct Placement {
  /// Of the whole picture.
  int64_t height = 0;
  int64_t width = 0;
  CropBox box = {};
  bool mirrored = false;
};

/// `box` of a picture as f32[height, width, 3]. The filter is a triangle that widens when the
/// picture shrinks, like Pillow's bilinear one.
Array resample(const Array& picture, const CropBox& box, int64_t height, int64_t width);

/// Pillow's filters, in the order of its numbers for them.
enum class Filter : std::uint8_t { kNearest, kLanczos, kBilinear, kBicubic, kBox, kHamming };

std::string_view name_of(Filter filter);
Filter filter_named(std::string_view name);
Filter filter_numbered(int64_t number);

/// `resample` as Pillow does it: in its order of passes, with each result rounded to a byte.
Array resample_like_pillow(const Array& picture, const CropBox& box, int64_t height, int64_t width,
                           Filter filter);

}  // namespace pullback::data
