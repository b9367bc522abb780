#include "data/raster.h"
#include "tensor/fail.h"

#ifdef PULLBACK_WITH_LIBTIFF_4
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <memory>

namespace pullback::data {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint8_t;

/// It reads strips and tiles, since libtiff's interface for colours multiplies them by their alpha,
/// and loses the positions in a palette.
class TiffReader {
 public:
  explicit TiffReader(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    constexpr tmsize_t kMostBytes = tmsize_t{1} << 30;
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMostBytes);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff_.reset(TIFFClientOpenExt(
        "", "rm", this, take, [](thandle_t, void*, tmsize_t) -> tmsize_t { return 0; }, seek,
        [](thandle_t) { return 0; },
        [](thandle_t handle) -> toff_t { return self(handle).bytes_.size(); }, nullptr, nullptr,
        options.get()));
    if (!tiff_) refuse();
  }

  Raster read() {
    auto colors = field<uint16_t>(TIFFTAG_PHOTOMETRIC);
    if (colors == PHOTOMETRIC_YCBCR && field<uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG &&
        field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG) {
      TIFFSetField(tiff_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      colors = PHOTOMETRIC_RGB;
    }
    bits_ = field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    format_ = field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
    const int64_t stored = field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    const int64_t needed = colors == PHOTOMETRIC_RGB ? 3 : colors == PHOTOMETRIC_SEPARATED ? 4 : 1;
    const bool is_wide = bits_ == 32 && colors == PHOTOMETRIC_MINISBLACK;
    const bool is_narrow = (bits_ == 1 || bits_ == 2 || bits_ == 4) && needed == 1;
    const bool has_depth =
        is_wide || (format_ == SAMPLEFORMAT_UINT && (is_narrow || bits_ == 8 || bits_ == 16));
    if ((colors > PHOTOMETRIC_PALETTE && needed == 1) || !has_depth || stored < needed ||
        stored > needed + (needed == 1 ? 1 : 3)) {
      fail(
          "a TIFF image with {} channels of {} bits, in colour space {} and format {}, is not read",
          stored, bits_, colors, format_);
    }
    const Array samples = read_samples(stored);
    if (needed > 1) return {colors_of(samples, needed)};
    return colors == PHOTOMETRIC_PALETTE ? with_palette(samples)
                                         : greys_of(samples, colors == PHOTOMETRIC_MINISWHITE);
  }

 private:
  template <class T>
  [[nodiscard]] T field(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  /// All channels, as u8, u16 or i32.
  Array read_samples(int64_t channels) {
    const int64_t height = field<uint32_t>(TIFFTAG_IMAGELENGTH);
    const int64_t width = field<uint32_t>(TIFFTAG_IMAGEWIDTH);
    const DType dtype = bits_ <= 8 ? DType::kUInt8 : bits_ == 16 ? DType::kUInt16 : DType::kInt32;
    const Array image = new_image(height, width, channels, dtype);
    TIFF* tiff = tiff_.get();
    const bool tiled = TIFFIsTiled(tiff) != 0;
    const int64_t across = tiled ? field<uint32_t>(TIFFTAG_TILEWIDTH) : width;
    const int64_t down = tiled ? field<uint32_t>(TIFFTAG_TILELENGTH)
                               : std::min<int64_t>(field<uint32_t>(TIFFTAG_ROWSPERSTRIP), height);
    const int64_t together =
        field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG ? channels : 1;
    const Array block = new_image(down, across, together, dtype);
    const int64_t row_bytes = divide_up(across * together * bits_, 8);
    for (int64_t plane = 0; plane < channels / together; ++plane) {
      for (int64_t y = 0; y < height; y += down) {
        for (int64_t x = 0; x < width; x += across) {
          const int64_t rows = std::min(down, height - y);
          const int64_t size = rows * row_bytes;
          const tmsize_t found =
              tiled
                  ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, x, y, 0, plane), block.data,
                                        down * row_bytes)
                  : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, y, plane), block.data, size);
          if (found < size) refuse();
          if (bits_ < 8) unpack(block, rows, row_bytes);
          const int64_t columns = std::min(across, width - x);
          copy(block.narrowed(0, 0, rows).narrowed(1, 0, columns),
               image.narrowed(0, y, rows).narrowed(1, x, columns).narrowed(2, plane, together));
        }
      }
    }
    return image;
  }

  /// Gives each sample a byte. Going backwards, it overwrites only what has been read.
  void unpack(const Array& block, int64_t rows, int64_t row_bytes) const {
    auto* bytes = block.as<uint8_t>();
    const int64_t length = block.strides[0];
    for (int64_t i = rows * length; i-- > 0;) {
      const int64_t bit = i % length * bits_;
      bytes[i] = bytes[i / length * row_bytes + bit / 8] >> (8 - bits_ - bit % 8) & brightest();
    }
  }

  [[nodiscard]] int brightest() const { return (1 << std::min(bits_, 16)) - 1; }

  [[nodiscard]] Raster with_palette(const Array& samples) const {
    std::array<const uint16_t*, 3> map{};
    if (bits_ > 8 || TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &map[0], &map[1], &map[2]) == 0)
      fail("the TIFF image has no palette of up to 256 colours");
    Raster raster{contiguous(samples.narrowed(2, 0, 1))};
    for (int i = 0; i <= brightest(); ++i)
      raster.palette.push_back(packed_color(map[0][i] >> 8, map[1][i] >> 8, map[2][i] >> 8));
    return raster;
  }

  [[nodiscard]] Raster greys_of(const Array& samples, bool inverted) const {
    const Array greys = contiguous(samples.narrowed(2, 0, 1));
    for (int64_t i = 0; i < greys.size(); ++i) {
      if (bits_ <= 8) {
        uint8_t& grey = greys.as<uint8_t>()[i];
        grey = (inverted ? brightest() - grey : grey) * (UINT8_MAX / brightest());
      } else if (inverted) {
        greys.as<uint16_t>()[i] ^= UINT16_MAX;
      } else if (format_ == SAMPLEFORMAT_IEEEFP) {
        auto& grey = greys.as<std::int32_t>()[i];
        const auto value = std::bit_cast<float>(grey);
        if (!(std::abs(value) <= UINT16_MAX) || value != std::trunc(value))
          fail("the TIFF image holds floats, such as {}; convert it to 8 or 16 bits", value);
        grey = static_cast<std::int32_t>(value);
      }
    }
    return {greys};
  }

  [[nodiscard]] Array colors_of(const Array& samples, int64_t inks) const {
    uint16_t extras = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    const int64_t channels = samples.shape[2];
    const bool premultiplied =
        inks == 3 && channels > 3 && extras > 0 && kinds[0] == EXTRASAMPLE_ASSOCALPHA;
    const auto at = [&](int64_t i) -> int {
      return bits_ == 8 ? samples.as<uint8_t>()[i] : samples.as<uint16_t>()[i] >> 8;
    };
    const Array image = new_image(samples.shape[0], samples.shape[1]);
    auto* out = image.as<uint8_t>();
    for (int64_t pixel = 0; pixel < samples.size(); pixel += channels) {
      for (int64_t i = pixel; i < pixel + 3; ++i) {
        int value = at(i);
        if (inks == 4) value = ((255 - value) * (255 - at(pixel + 3)) + 127) / 255;
        if (premultiplied) value = at(pixel + 3) == 0 ? 0 : value * 255 / at(pixel + 3);
        *out++ = std::min(value, 255);
      }
    }
    return image;
  }

  [[noreturn]] void refuse() const {
    fail("the TIFF image is damaged or truncated: {}", message_.data());
  }

  static TiffReader& self(void* handle) { return *static_cast<TiffReader*>(handle); }

  static int keep_error(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
                        va_list arguments) {
    auto& message = self(handle).message_;
    std::vsnprintf(message.data(), message.size(), format, arguments);
    return 1;
  }

  static tmsize_t take(thandle_t handle, void* buffer, tmsize_t count) {
    TiffReader& reader = self(handle);
    if (count <= 0 || reader.position_ >= reader.bytes_.size()) return 0;
    const size_t taken = reader.bytes_.copy(static_cast<char*>(buffer), count, reader.position_);
    reader.position_ += taken;
    return static_cast<tmsize_t>(taken);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    TiffReader& reader = self(handle);
    const toff_t from = whence == SEEK_SET   ? 0
                        : whence == SEEK_CUR ? reader.position_
                                             : reader.bytes_.size();
    return reader.position_ = from + offset;
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  std::array<char, 128> message_{};
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
  int bits_ = 0;
  int format_ = 0;
};

}  // namespace

Raster decode_tiff(std::string_view bytes) { return TiffReader(bytes).read(); }

}  // namespace pullback::data

#else

pullback::data::Raster pullback::data::decode_tiff(std::string_view /*bytes*/) {
  fail("this build reads no TIFF images; install libtiff-dev 4.5 or later and build again");
}

#endif
