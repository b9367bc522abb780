#include "data/raster.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

#ifdef PULLBACK_WITH_LIBWEBPDEMUX
#include <webp/demux.h>

#include <memory>

namespace pullback::data {

// The decoder of animations reads still pictures too.
Raster decode_webp(std::string_view bytes) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  int width = 0;
  int height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0) fail("the WebP image is damaged");
  const Array image = new_image(height, width);
  MemoryBudget::require_room(size_t{2} * 4 * width * height);  // For its two canvases.
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  std::uint8_t* canvas = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0 ||
      Dims{info.canvas_height, info.canvas_width, 3} != image.shape ||
      WebPAnimDecoderGetNext(decoder.get(), &canvas, &time) == 0) {
    fail("the WebP image is damaged or truncated");
  }
  copy(Array::borrow(canvas, DType::kUInt8, {height, width, 4}, nullptr).narrowed(2, 0, 3), image);
  return {image};
}

}  // namespace pullback::data

#else

pullback::data::Raster pullback::data::decode_webp(std::string_view /*bytes*/) {
  fail("this build reads no WebP images; install libwebp-dev and build again");
}

#endif
