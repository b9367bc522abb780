#include "data/picture.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "data/image.h"
#include "data/storage.h"
#include "platform/mapped_file.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

using namespace std::string_view_literals;

/// An unsigned number, or 0 if it lies outside the bytes.
size_t number_at(std::string_view bytes, size_t offset, size_t width, bool big_endian = true) {
  size_t value = 0;
  for (size_t i = 0; i < width && offset + width <= bytes.size(); ++i) {
    value =
        value << 8 | static_cast<unsigned char>(bytes[offset + (big_endian ? i : width - 1 - i)]);
  }
  return value;
}

/// The TIFF structure in a JPEG's APP1 segment or in a chunk of a PNG or WebP file, or a TIFF file
/// itself; empty if there is none.
std::string_view exif_of(std::string_view file) {
  if (file.starts_with("II*") || file.starts_with("MM\0*"sv)) return file;
  if (file.starts_with("RIFF")) {
    for (size_t at = 12; at + 8 <= file.size();) {
      const std::string_view chunk = file.substr(at + 8, number_at(file, at + 4, 4, false));
      if (file.substr(at, 4) == "EXIF")
        return chunk.substr(chunk.starts_with("Exif\0\0"sv) ? 6 : 0);
      at += 8 + chunk.size() + chunk.size() % 2;
    }
  }
  if (file.starts_with("\x89PNG")) {
    for (size_t at = 8; at + 8 <= file.size(); at += 12 + number_at(file, at, 4)) {
      if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, number_at(file, at, 4));
    }
  }
  for (size_t at = 2; at + 4 <= file.size() && file[at] == '\xff' && file[at + 1] != '\xda';
       at += 2 + number_at(file, at + 2, 2)) {
    const std::string_view segment = file.substr(at + 4, number_at(file, at + 2, 2));
    if (file[at + 1] == '\xe1' && segment.starts_with("Exif\0\0"sv)) return segment.substr(6);
  }
  return {};
}

size_t orientation_of(std::string_view file) {
  constexpr size_t kOrientationTag = 0x112;
  const std::string_view tiff = exif_of(file);
  const bool big = tiff.starts_with("MM");
  const size_t directory = number_at(tiff, 4, 4, big);
  for (size_t i = 0; i < number_at(tiff, directory, 2, big); ++i) {
    const size_t entry = directory + 2 + 12 * i;
    if (number_at(tiff, entry, 2, big) == kOrientationTag)
      return number_at(tiff, entry + 8, 2, big);
  }
  return 1;
}

Array reversed(const Array& array, size_t axis) {
  Dims strides = array.strides;
  strides[axis] = -strides[axis];
  return array.view(array.shape, strides, (array.shape[axis] - 1) * array.strides[axis]);
}

Array upright(Array picture, std::string_view file) {
  const size_t orientation = orientation_of(file);
  if (orientation < 2 || orientation > 8) return picture;
  if (orientation >= 5) picture = picture.transposed({1, 0, 2});
  if (orientation % 4 >= 2) picture = reversed(picture, 1);
  if (orientation % 4 == 3 || orientation % 4 == 0) picture = reversed(picture, 0);
  return contiguous(picture);
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

struct FilterShape {
  std::string_view name;
  double radius;
  /// The weight at a distance of at most `radius`.
  double (*weight)(double);
};

constexpr FilterShape kFilters[] = {
    {"nearest", 0.5, [](double) { return 1.0; }},
    {"lanczos", 3, [](double x) { return sinc(x) * sinc(x / 3); }},
    {"bilinear", 1, [](double x) { return 1 - x; }},
    // Keys's kernel with a = -0.5.
    {"bicubic", 2,
     [](double x) {
       return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
     }},
    {"box", 0.5, [](double) { return 1.0; }},
    {"hamming", 1,
     [](double x) { return sinc(x) * (0.54 + 0.46 * std::cos(std::numbers::pi * x)); }}};

struct FloatArithmetic {
  using Number = float;
  static float weight(double share) { return static_cast<float>(share); }
  static float result(float sum) { return sum; }
};

/// Pillow's. Many sums lie halfway between two bytes, so floats would often round the other way.
struct FixedPointArithmetic {
  using Number = std::int32_t;
  static constexpr int kBits = 22;
  static Number weight(double share) {
    return static_cast<Number>(std::lround(std::ldexp(share, kBits)));
  }
  static Number result(Number sum) {
    return std::clamp((sum + (1 << (kBits - 1))) >> kBits, 0, UINT8_MAX);
  }
};

/// The pixels that one pixel of the result is a mean of.
struct FilterTaps {
  int64_t first = 0;
  std::vector<double> shares;
};

std::vector<FilterTaps> taps_for(int64_t available, double start, double extent, int64_t count,
                                 Filter filter) {
  const FilterShape& shape = kFilters[static_cast<size_t>(filter)];
  const double step = extent / static_cast<double>(count);
  const double spread = filter == Filter::kNearest ? 1 : std::max(step, 1.0);
  const double reach = shape.radius * spread;
  std::vector<FilterTaps> all(count);
  for (int64_t i = 0; i < count; ++i) {
    const double center = start + (static_cast<double>(i) + 0.5) * step;
    FilterTaps& taps = all[i];
    taps.first = std::clamp<int64_t>(std::llround(center - reach), 0, available - 1);
    const int64_t last =
        std::clamp<int64_t>(std::llround(center + reach), taps.first + 1, available);
    double total = 0;
    for (int64_t j = taps.first; j < last; ++j) {
      const double distance = std::abs(static_cast<double>(j) + 0.5 - center) / spread;
      total += taps.shares.emplace_back(shape.weight(std::min(distance, shape.radius)));
    }
    for (double& share : taps.shares) share /= total;
  }
  return all;
}

// The op `resize` has such filters too, but takes five times as long on a photograph.
template <class Arithmetic>
Array filter_down_and_across(const Array& picture, const CropBox& box, int64_t height,
                             int64_t width, Filter filter) {
  using Number = typename Arithmetic::Number;
  if (height < 1 || width < 1) fail("a picture cannot be resized to {} by {}", width, height);
  Array result = Array::empty(DType::kFloat32, {height, width, 3});
  const int64_t line_length = picture.shape[1] * 3;
  std::vector<std::pair<int64_t, std::vector<Number>>> across;
  for (const FilterTaps& taps : taps_for(picture.shape[1], box.left, box.width, width, filter)) {
    auto& weights = across.emplace_back(taps.first, taps.shares.size()).second;
    std::ranges::transform(taps.shares, weights.begin(), Arithmetic::weight);
  }
  auto* out = result.as<float>();
  std::vector<Number> line(line_length);
  for (const FilterTaps& down : taps_for(picture.shape[0], box.top, box.height, height, filter)) {
    std::ranges::fill(line, Number{0});
    const auto* in = picture.as<std::uint8_t>() + down.first * line_length;
    for (const double share : down.shares) {
      const Number weight = Arithmetic::weight(share);
#pragma omp simd
      for (int64_t i = 0; i < line_length; ++i) line[i] += weight * static_cast<Number>(in[i]);
      in += line_length;
    }
    for (Number& sum : line) sum = Arithmetic::result(sum);
    for (const auto& [first, weights] : across) {
      Number sums[3] = {};
      const Number* pixel = &line[first * 3];
      for (const Number weight : weights) {
        for (Number& sum : sums) sum += weight * *pixel++;
      }
      for (const Number sum : sums) *out++ = static_cast<float>(Arithmetic::result(sum));
    }
  }
  return result;
}

}  // namespace

Array read_picture(const std::string& path) {
  const std::shared_ptr<const platform::MappedFile> file = platform::MappedFile::open(path);
  Array picture;
  located(path, [&] { picture = decode_image(file->bytes()); });
  return upright(picture, file->bytes());
}

Raster read_raster(const std::string& path) {
  const std::shared_ptr<const platform::MappedFile> file = platform::MappedFile::open(path);
  Raster raster;
  located(path, [&] { raster = decode_raster(file->bytes()); });
  raster.samples = upright(raster.samples, file->bytes());
  return raster;
}

Array resample(const Array& picture, const CropBox& box, int64_t height, int64_t width) {
  return filter_down_and_across<FloatArithmetic>(picture, box, height, width, Filter::kBilinear);
}

std::string_view name_of(Filter filter) { return kFilters[static_cast<size_t>(filter)].name; }

Filter filter_named(std::string_view name) {
  const auto* found = std::ranges::find(kFilters, name, &FilterShape::name);
  if (found == std::end(kFilters)) fail("no filter for pictures is named \"{}\"", name);
  return static_cast<Filter>(found - kFilters);
}

Filter filter_numbered(int64_t number) {
  if (number < 0 || number >= std::ssize(kFilters)) fail("Pillow has no filter {}", number);
  return static_cast<Filter>(number);
}

// The order of the passes matters, because a filter with negative lobes is clipped between them.
Array resample_like_pillow(const Array& picture, const CropBox& box, int64_t height, int64_t width,
                           Filter filter) {
  const auto resample_bytes = filter_down_and_across<FixedPointArithmetic>;
  const auto pixels_lost = [&](size_t axis, double extent, int64_t count) {
    const auto whole = static_cast<double>(picture.shape[axis]);
    return whole - std::round(whole * static_cast<double>(count) / extent);
  };
  // Since version 13, Pillow goes down first if that removes many more pixels.
  if (pixels_lost(0, box.height, height) > 2 * std::max(pixels_lost(1, box.width, width), 0.0))
    return resample_bytes(picture, box, height, width, filter);
  const auto turned = [](const Array& pixels) { return contiguous(pixels.transposed({1, 0, 2})); };
  const CropBox turned_box{box.left, box.top, box.width, box.height};
  // NOLINTNEXTLINE(readability-suspicious-call-argument): the picture is turned.
  return turned(resample_bytes(turned(picture), turned_box, width, height, filter));
}

}  // namespace pullback::data
