#include "data/picture.h"

#include <algorithm>
#include <cmath>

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

/// The TIFF structure in a JPEG's APP1 segment or a PNG's eXIf chunk; empty if there is none.
std::string_view exif_of(std::string_view file) {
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

/// The pixels that one pixel of the result is a mean of.
struct FilterTaps {
  int64_t first = 0;
  std::vector<float> weights;
};

std::vector<FilterTaps> taps_for(int64_t available, double start, double extent, int64_t count) {
  const double step = extent / static_cast<double>(count);
  const double reach = std::max(step, 1.0);
  std::vector<FilterTaps> all(count);
  for (int64_t i = 0; i < count; ++i) {
    const double center = start + (static_cast<double>(i) + 0.5) * step;
    FilterTaps& taps = all[i];
    taps.first = std::clamp<int64_t>(std::llround(center - reach), 0, available - 1);
    const int64_t last =
        std::clamp<int64_t>(std::llround(center + reach), taps.first + 1, available);
    double total = 0;
    for (int64_t j = taps.first; j < last; ++j) {
      const double distance = std::abs(static_cast<double>(j) + 0.5 - center) / reach;
      total += taps.weights.emplace_back(std::max(1 - distance, 0.0));
    }
    for (float& weight : taps.weights) weight = static_cast<float>(weight / total);
  }
  return all;
}

}  // namespace

Array read_picture(const std::string& path) {
  const std::shared_ptr<const platform::MappedFile> file = platform::MappedFile::open(path);
  Array picture;
  located(path, [&] { picture = decode_image(file->bytes()); });
  const size_t orientation = orientation_of(file->bytes());
  if (orientation < 2 || orientation > 8) return picture;
  if (orientation >= 5) picture = picture.transposed({1, 0, 2});
  if (orientation % 4 >= 2) picture = reversed(picture, 1);
  if (orientation % 4 == 3 || orientation % 4 == 0) picture = reversed(picture, 0);
  return contiguous(picture);
}

// The op `resize` has this filter too, but takes five times as long on a photograph.
Array resample(const Array& picture, const CropBox& box, int64_t height, int64_t width) {
  if (height < 1 || width < 1) fail("a picture cannot be resized to {} by {}", width, height);
  Array result = Array::empty(DType::kFloat32, {height, width, 3});
  const int64_t line_length = picture.shape[1] * 3;
  const std::vector<FilterTaps> across = taps_for(picture.shape[1], box.left, box.width, width);
  auto* out = result.as<float>();
  std::vector<float> line(line_length);
  for (const FilterTaps& down : taps_for(picture.shape[0], box.top, box.height, height)) {
    std::ranges::fill(line, 0.0F);
    const auto* in = picture.as<std::uint8_t>() + down.first * line_length;
    for (const float weight : down.weights) {
#pragma omp simd
      for (int64_t i = 0; i < line_length; ++i) line[i] += weight * static_cast<float>(in[i]);
      in += line_length;
    }
    for (const FilterTaps& taps : across) {
      float sums[3] = {};
      const float* pixel = &line[taps.first * 3];
      for (const float weight : taps.weights) {
        for (float& sum : sums) sum += weight * *pixel++;
      }
      out = std::copy_n(sums, 3, out);
    }
  }
  return result;
}

}  // namespace pullback::data
