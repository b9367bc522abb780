#pragma once

#include <string_view>

#include "pullback/tensor.h"
#include "tensor/array.h"

namespace pullback::data {

/// The pixels of a PNG, JPEG, BMP or PNM file, as u8[height, width, 3] in the order red, green,
/// blue. Transparency is dropped.
Array decode_image(std::string_view bytes);

/// The same as an op, on a vector of u8.
Tensor decode_image(const Tensor& bytes);

}  // namespace pullback::data
