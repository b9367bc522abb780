#include "data/write_png.h"

#include <png.h>

#include "tensor/fail.h"

namespace pullback::data {

namespace {

using namespace std::string_view_literals;

/// A chunk of text with its checksum, and where it goes: behind the file's header.
constexpr std::string_view kSignature = "\0\0\0\x11tEXtSoftware\0Pullback\xac\xb0\x9b\x5b"sv;
constexpr size_t kHeaderBytes = 33;

}  // namespace

std::string encode_png(const Array& pixels, std::span<const std::int32_t> palette) {
  const Array rows = contiguous(pixels);
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(rows.shape[1]),
                .height = static_cast<png_uint_32>(rows.shape[0]),
                .format = PNG_FORMAT_RGB};
  if (rows.rank() == 2)
    png.format = rows.dtype == DType::kUInt16 ? PNG_FORMAT_LINEAR_Y : PNG_FORMAT_GRAY;
  std::vector<png_byte> colors;
  if (png.format == PNG_FORMAT_GRAY && !palette.empty()) {
    png.format = PNG_FORMAT_RGB_COLORMAP;
    png.colormap_entries = palette.size();
    for (const std::int32_t color : palette) {
      for (const int shift : {16, 8, 0}) colors.push_back(color >> shift);
    }
  }
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, rows.data, 0, colors.data()) == 0) {
    fail("cannot encode the picture: {}", static_cast<const char*>(png.message));
  }
  bytes.resize(size);
  return bytes;
}

std::string signed_png(std::string png) { return png.insert(kHeaderBytes, kSignature); }

bool is_signed_png(std::string_view start) {
  return start.substr(std::min(kHeaderBytes, start.size())).starts_with(kSignature);
}

}  // namespace pullback::data
