#pragma once

#include <string_view>

#include "data/raster.h"
#include "pullback/tensor.h"

namespace pullback::data {

/// Whether a file starts as a PNG, JPEG, WebP, TIFF or GIF file does.
bool starts_like_image(std::string_view start);

/// The samples of such a file, or of a BMP or PNM file.
Raster decode_raster(std::string_view bytes);

/// Its pixels as u8[height, width, 3], in the order red, green, blue.
Array decode_image(std::string_view bytes);

/// The same as an op, on a vector of u8.
Tensor decode_image(const Tensor& bytes);

}  // namespace pullback::data
