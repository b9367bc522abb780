#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tensor/array.h"

namespace pullback::data {

/// A PNG file of pixels that are u8[height, width, 3], or [height, width] of u8 or u16. With a
/// palette of colours as 0xRRGGBB, they are positions in that.
std::string encode_png(const Array& pixels, std::span<const std::int32_t> palette = {});

/// The same file with a note that Pullback wrote it; and whether a file starts with that note.
std::string signed_png(std::string png);
bool is_signed_png(std::string_view start);

}  // namespace pullback::data
