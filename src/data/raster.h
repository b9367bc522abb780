#pragma once

#include <string_view>
#include <vector>

#include "tensor/array.h"

// What the decoders of the formats of pictures share.
namespace pullback::data {

/// A picture as its file holds it, without transparency.
struct Raster {
  /// [height, width, 1 or 3] of u8, or one channel of u16 or i32.
  Array samples;
  /// The colours as 0xRRGGBB, if the samples are positions in a palette.
  std::vector<std::int32_t> palette = {};
};

/// Uninitialised samples. It fails, before it takes any memory, for a size past the limits.
Array new_image(int64_t height, int64_t width, int64_t channels = 3, DType dtype = DType::kUInt8);

constexpr std::int32_t packed_color(std::int32_t red, std::int32_t green, std::int32_t blue) {
  return red << 16 | green << 8 | blue;
}

// Each gives the first picture of its file. Without its library, it fails and names the package.
Raster decode_gif(std::string_view bytes);
Raster decode_tiff(std::string_view bytes);
Raster decode_webp(std::string_view bytes);

}  // namespace pullback::data
