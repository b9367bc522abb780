#include "data/write_png.h"

#include <png.h>

#include "tensor/fail.h"

namespace pullback::data {

std::string encode_png(const Array& pixels) {
  const Array rows = contiguous(pixels);
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(rows.shape[1]),
                .height = static_cast<png_uint_32>(rows.shape[0]),
                .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, rows.data, 0, nullptr) == 0) {
    fail("cannot encode the picture: {}", static_cast<const char*>(png.message));
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace pullback::data
