#pragma once

#include <string>

#include "tensor/array.h"

namespace pullback::data {

/// A PNG file of pixels that are u8[height, width, 3].
std::string encode_png(const Array& pixels);

}  // namespace pullback::data
