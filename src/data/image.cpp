#include "data/image.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "graph/all_ops.h"
#include "graph/kernel.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

using std::uint8_t;

using namespace std::string_view_literals;

/// libpng's full interface, since its simple one always corrects the samples by the file's gamma.
class PngReader {
 public:
  explicit PngReader(std::string_view bytes) : rest_(bytes) {
    if (info_ == nullptr) throw std::bad_alloc();
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// Colours are reduced to their upper 8 bits, as Pillow gives them.
  Raster read() {
    guarded([&] {
      png_set_read_fn(png_, this, take);
      png_set_benign_errors(png_, 1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    });
    const int type = png_get_color_type(png_, info_);
    const bool is_grey = (type & PNG_COLOR_MASK_COLOR) == 0;
    const bool has_palette = type == PNG_COLOR_TYPE_PALETTE;
    const bool is_deep = is_grey && png_get_bit_depth(png_, info_) == 16;
    Raster raster{new_image(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                            is_grey || has_palette ? 1 : 3,
                            is_deep ? DType::kUInt16 : DType::kUInt8)};
    const int64_t height = raster.samples.shape[0];
    const auto row_bytes = static_cast<int64_t>(raster.samples.byte_size()) / height;
    guarded([&] {
      has_palette ? png_set_packing(png_) : png_set_expand_gray_1_2_4_to_8(png_);
      is_deep ? png_set_swap(png_) : png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      for (int64_t row = 0; row < passes * height; ++row)
        png_read_row(png_, raster.samples.as<uint8_t>() + row % height * row_bytes, nullptr);
    });
    png_color* colors = nullptr;
    int count = 0;
    if (has_palette) png_get_PLTE(png_, info_, &colors, &count);
    for (const png_color& color : std::span(colors, count))
      raster.palette.push_back(packed_color(color.red, color.green, color.blue));
    return raster;
  }

 private:
  /// An error jumps out of `calls`, which therefore must hold nothing that has a destructor.
  void guarded(FunctionRef<void()> calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail("the PNG image is damaged: {}", message_.data());
    calls();
  }

  static void take(png_structp png, png_bytep bytes, size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it is truncated");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(bytes), count));
  }

  static void stop(png_structp png, png_const_charp message) {
    auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->message_;
    std::string_view(message).copy(kept.data(), kept.size() - 1);
    png_longjmp(png, 1);
  }

  std::string_view rest_;
  std::array<char, 128> message_{};
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop,
                                            [](png_structp, png_const_charp) {});
  png_infop info_ = png_create_info_struct(png_);
};

/// JPEG files hold CMYK inverted, as Adobe's programs write it.
Array from_inks(const Array& inks) {
  auto* pixel = inks.as<uint8_t>();
  for (const uint8_t* end = pixel + inks.size(); pixel != end; pixel += 4) {
    for (int i = 0; i < 3; ++i) pixel[i] = (pixel[i] * pixel[3] + UINT8_MAX / 2) / UINT8_MAX;
  }
  return clone(inks.narrowed(2, 0, 3));
}

/// Whether the marker for the end of the picture is there. A thumbnail's own does not count.
bool has_end(std::string_view jpeg) {
  for (size_t at = 2; (at = jpeg.find('\xff', at)) < jpeg.size() - 1;) {
    const auto byte = [&](size_t i) -> size_t { return static_cast<uint8_t>(jpeg[at + i]); };
    if (byte(1) == 0xd9) return true;
    const bool has_length = byte(1) >= 0xc0 && byte(1) != 0xff && (byte(1) & 0xf8) != 0xd0;
    at += has_length && at + 3 < jpeg.size() ? 2 + (byte(2) << 8 | byte(3)) : 1;
  }
  return false;
}

/// Whether a call did its work, perhaps with a warning. TurboJPEG 2 calls an error a warning if one
/// came before it, so the message must tell.
bool went_through(int status, void* decoder) {
  if (status == 0) return true;
  const std::string_view message = tjGetErrorStr2(decoder);
  return std::ranges::any_of(
      std::array{"Corrupt JPEG data", "Warning", "Invalid SOS parameters for sequential",
                 "Inconsistent progression", "Unknown Adobe color"},
      [&](const char* start) { return message.starts_with(start); });
}

Array decode_jpeg(std::string_view bytes) {
  // libjpeg only warns, and makes the rest grey.
  if (!has_end(bytes)) fail("the JPEG image cannot be read: it is truncated");
  const std::unique_ptr<void, decltype(&tjDestroy)> owner(tjInitDecompress(), tjDestroy);
  void* decoder = owner.get();
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colors = 0;
  const int status =
      tjDecompressHeader3(decoder, data, bytes.size(), &width, &height, &subsampling, &colors);
  if (went_through(status, decoder) && width > 0) {
    const bool inks = colors == TJCS_CMYK || colors == TJCS_YCCK;
    Array image = new_image(height, width, inks ? 4 : 3);
    // Each scan of a progressive file passes over all pixels, and takes only a few bytes.
    if (went_through(
            tjDecompress2(decoder, data, bytes.size(), image.as<uint8_t>(), width, 0, height,
                          inks ? TJPF_CMYK : TJPF_RGB, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS),
            decoder)) {
      return inks ? from_inks(image) : image;
    }
  }
  fail("the JPEG image cannot be read: {}", tjGetErrorStr2(decoder));
}

/// The `size` bytes at `offset`.
const uint8_t* bytes_at(std::string_view bytes, size_t offset, size_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail("the image is truncated");
  return reinterpret_cast<const uint8_t*>(bytes.data()) + offset;
}

template <class T>
int64_t number_at(std::string_view bytes, size_t offset) {
  T number = 0;
  std::memcpy(&number, bytes_at(bytes, offset, sizeof(T)), sizeof(T));
  return number;
}

// BMP and PNM are read here because stb_image takes a truncated file for a whole one, and its PNM
// pixels differ from Pillow's.
Raster decode_bmp(std::string_view bytes) {
  constexpr int64_t kFileHeader = 14;
  const int64_t start = number_at<std::uint32_t>(bytes, 10);
  const int64_t palette = kFileHeader + number_at<std::uint32_t>(bytes, kFileHeader);
  const int64_t width = number_at<std::int32_t>(bytes, 18);
  const int64_t height = number_at<std::int32_t>(bytes, 22);  // Negative if the top row is first.
  const int64_t bits = number_at<std::uint16_t>(bytes, 28);
  if (number_at<std::uint32_t>(bytes, 30) != 0 || (bits != 8 && bits != 24 && bits != 32)) {
    fail("only uncompressed BMP images of 8, 24 or 32 bits are supported");
  }
  Raster raster{new_image(std::abs(height), width, bits == 8 ? 1 : 3)};
  const int64_t stride = round_up(width * bits / 8, 4);
  const int64_t channels = raster.samples.shape[2];
  auto* out = raster.samples.as<uint8_t>();
  for (int64_t y = 0; y < std::abs(height); ++y) {
    const uint8_t* row =
        bytes_at(bytes, start + (height < 0 ? y : height - 1 - y) * stride, stride);
    for (const uint8_t* pixel = row; pixel < row + width * bits / 8; pixel += bits / 8)
      out = std::reverse_copy(pixel, pixel + channels, out);
  }
  const int64_t colors = bits == 8 ? 1 + *std::max_element(raster.samples.as<uint8_t>(), out) : 0;
  for (int64_t i = 0; i < colors; ++i) {
    const uint8_t* color = bytes_at(bytes, palette + 4 * i, 3);
    raster.palette.push_back(packed_color(color[2], color[1], color[0]));
  }
  return raster;
}

/// Removes a decimal number from the front of `text`, with the spaces and comments before it.
int64_t take_number(std::string_view& text) {
  while (!text.empty() && (text[0] == '#' || std::isspace(static_cast<uint8_t>(text[0])) != 0)) {
    text.remove_prefix(text[0] == '#' ? std::min(text.find('\n'), text.size()) : 1);
  }
  std::uint32_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc()) fail("the PNM image lacks a number");
  text.remove_prefix(parsed.ptr - text.data());
  return number;
}

Array decode_pnm(std::string_view bytes) {
  const bool is_text = bytes[1] <= '3';
  const int64_t channels = bytes[1] == '3' || bytes[1] == '6' ? 3 : 1;
  bytes.remove_prefix(2);
  const int64_t width = take_number(bytes);
  const Array image = new_image(take_number(bytes), width, channels);
  const int64_t brightest = take_number(bytes);
  if (brightest < 1 || brightest > UINT16_MAX) fail("a PNM image cannot reach {}", brightest);
  const int64_t depth = brightest > UINT8_MAX ? 2 : 1;
  const uint8_t* raw = is_text ? nullptr : bytes_at(bytes, 1, image.size() * depth);
  for (int64_t i = 0; i < image.size(); ++i) {
    const int64_t value = is_text      ? take_number(bytes)
                          : depth == 1 ? raw[i]
                                       : raw[2 * i] << 8 | raw[2 * i + 1];
    image.as<uint8_t>()[i] = (std::min(value, brightest) * UINT8_MAX + brightest / 2) / brightest;
  }
  return image;
}

bool is_webp(std::string_view bytes) {
  return bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP";
}

bool is_gif(std::string_view bytes) {
  return bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a");
}

bool is_tiff(std::string_view bytes) {
  return std::ranges::count(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv},
                            bytes.substr(0, 4)) > 0;
}

/// Of a raster with one channel.
Array colors_of(Raster raster) {
  const Array& samples = raster.samples;
  if (samples.dtype == DType::kInt32) fail("the image has 32 bits a pixel; convert it to 8 or 16");
  if (raster.palette.empty()) {
    for (int grey = 0; grey <= UINT8_MAX; ++grey)
      raster.palette.push_back(packed_color(grey, grey, grey));
  }
  raster.palette.resize(UINT8_MAX + 1);
  const Array image = new_image(samples.shape[0], samples.shape[1]);
  const bool is_deep = samples.dtype == DType::kUInt16;
  auto* out = image.as<uint8_t>();
  for (int64_t i = 0, count = samples.size(); i < count; ++i) {
    const std::int32_t color =
        raster.palette[is_deep ? samples.as<std::uint16_t>()[i] >> 8 : samples.as<uint8_t>()[i]];
    for (const int shift : {16, 8, 0}) *out++ = color >> shift;
  }
  return image;
}

void decode_kernel(ir::Call& call) {
  const Array& bytes = call.contiguous_input();
  call.outputs[0] = decode_image({bytes.as<char>(), bytes.byte_size()});
}

}  // namespace
}  // namespace pullback::data

namespace pullback::ops {

const ir::Op kDecodeImage({.name = "decode_image",
                           .flags = ir::kStopsGradient,
                           .infer = [](const ir::Inference& in) -> ir::Types {
                             if (in.array(0).dtype != DType::kUInt8)
                               fail("an image file is made of u8, not {}", to_string(in.type(0)));
                             return {{DType::kUInt8, Dims{kUnknown, kUnknown, 3}}};
                           },
                           .host_kernel = data::decode_kernel});

}  // namespace pullback::ops

namespace pullback::data {

Array new_image(int64_t height, int64_t width, int64_t channels, DType dtype) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (height < 1 || width < 1 || height > kMostPixels / width) {
    fail("an image cannot be {} by {} pixels", width, height);
  }
  require_within(Limit::kUnpacked,
                 height * width * channels * static_cast<int64_t>(item_size(dtype)));
  return Array::empty(dtype, {height, width, channels});
}

bool starts_like_image(std::string_view start) {
  return start.starts_with("\x89PNG") || start.starts_with("\xff\xd8\xff") || is_webp(start) ||
         is_gif(start) || is_tiff(start);
}

Raster decode_raster(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return PngReader(bytes).read();
  if (bytes.starts_with("\xff\xd8")) return {decode_jpeg(bytes)};
  if (is_webp(bytes)) return decode_webp(bytes);
  if (is_gif(bytes)) return decode_gif(bytes);
  if (is_tiff(bytes)) return decode_tiff(bytes);
  if (bytes.starts_with("BM")) return decode_bmp(bytes);
  for (const char* magic : {"P2", "P3", "P5", "P6"}) {
    if (bytes.starts_with(magic)) return {decode_pnm(bytes)};
  }
  fail("the image is not a PNG, JPEG, WebP, TIFF, GIF, BMP or PNM file");
}

Array decode_image(std::string_view bytes) {
  Raster raster = decode_raster(bytes);
  return raster.samples.shape[2] == 3 ? raster.samples : colors_of(std::move(raster));
}

Tensor decode_image(const Tensor& bytes) { return ops::kDecodeImage({bytes}); }

}  // namespace pullback::data
