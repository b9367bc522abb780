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

Array new_image(int64_t height, int64_t width, int64_t channels = 3) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (height < 1 || width < 1 || height > kMostPixels / width) {
    fail("an image cannot be {} by {} pixels", width, height);
  }
  require_within(Limit::kUnpacked, height * width * channels);
  return Array::empty(DType::kUInt8, {height, width, channels});
}

/// libpng's full interface, since its simple one always corrects the samples by the file's gamma.
class PngReader {
 public:
  explicit PngReader(std::string_view bytes) : rest_(bytes) {
    if (info_ == nullptr) throw std::bad_alloc();
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// The samples as they are stored, in 8 bits and without alpha, as Pillow gives them.
  Array read() {
    guarded([&] {
      png_set_read_fn(png_, this, take);
      png_set_benign_errors(png_, 1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    });
    Array image = new_image(png_get_image_height(png_, info_), png_get_image_width(png_, info_));
    guarded([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      for (int64_t row = 0; row < passes * image.shape[0]; ++row) {
        png_read_row(png_, image.as<uint8_t>() + row % image.shape[0] * image.strides[0], nullptr);
      }
    });
    return image;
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

Array decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colors = 0;
  if (tjDecompressHeader3(decoder.get(), data, bytes.size(), &width, &height, &subsampling,
                          &colors) == 0 &&
      width > 0) {
    const bool inks = colors == TJCS_CMYK || colors == TJCS_YCCK;
    Array image = new_image(height, width, inks ? 4 : 3);
    // Each scan of a progressive file passes over all pixels, and takes only a few bytes.
    if (tjDecompress2(decoder.get(), data, bytes.size(), image.as<uint8_t>(), width, 0, height,
                      inks ? TJPF_CMYK : TJPF_RGB, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS) == 0) {
      return inks ? from_inks(image) : image;
    }
  }
  fail("the JPEG image cannot be read: {}", tjGetErrorStr2(decoder.get()));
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
Array decode_bmp(std::string_view bytes) {
  constexpr int64_t kFileHeader = 14;
  const int64_t start = number_at<std::uint32_t>(bytes, 10);
  const int64_t palette = kFileHeader + number_at<std::uint32_t>(bytes, kFileHeader);
  const int64_t width = number_at<std::int32_t>(bytes, 18);
  const int64_t height = number_at<std::int32_t>(bytes, 22);  // Negative if the top row is first.
  const int64_t bits = number_at<std::uint16_t>(bytes, 28);
  if (number_at<std::uint32_t>(bytes, 30) != 0 || (bits != 8 && bits != 24 && bits != 32)) {
    fail("only uncompressed BMP images of 8, 24 or 32 bits are supported");
  }
  Array image = new_image(std::abs(height), width);
  const int64_t stride = round_up(width * bits / 8, 4);
  auto* out = image.as<uint8_t>();
  for (int64_t y = 0; y < image.shape[0]; ++y) {
    const uint8_t* row =
        bytes_at(bytes, start + (height < 0 ? y : height - 1 - y) * stride, stride);
    for (int64_t x = 0; x < width; ++x) {
      const uint8_t* color =
          bits == 8 ? bytes_at(bytes, palette + int64_t{4} * row[x], 3) : row + x * bits / 8;
      out = std::reverse_copy(color, color + 3, out);
    }
  }
  return image;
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
  return contiguous(image.broadcast({image.shape[0], width, 3}));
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

Array decode_image(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return PngReader(bytes).read();
  if (bytes.starts_with("\xff\xd8")) return decode_jpeg(bytes);
  if (bytes.starts_with("BM")) return decode_bmp(bytes);
  for (const char* magic : {"P2", "P3", "P5", "P6"}) {
    if (bytes.starts_with(magic)) return decode_pnm(bytes);
  }
  fail("the image is not a PNG, JPEG, BMP or PNM file");
}

Tensor decode_image(const Tensor& bytes) { return ops::kDecodeImage({bytes}); }

}  // namespace pullback::data
