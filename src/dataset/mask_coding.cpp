#include "dataset/mask_coding.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;
using Values = std::vector<MaskValue>;

constexpr MaskValue kWhite = 255;

bool is_color(MaskValue value) { return value >= kColorBit; }

std::array<int, 3> rgb_of(MaskValue value) {
  if (!is_color(value)) return {value, value, value};
  return {value >> 16 & 255, value >> 8 & 255, value & 255};
}

Values indices(int64_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// The colours of Pascal VOC, which labelme and others use too, spread an index's bits over the
/// three channels from the top down.
MaskValue voc_color(int index) {
  std::int32_t color = 0;
  for (int bit = 0; bit < 8; ++bit) color |= (index >> bit & 1) << (23 - 8 * (bit % 3) - bit / 3);
  return value_of_color(color);
}

/// Whether the masks are black and white but for their edges.
bool are_blurred(const MaskCounts& counts) {
  int64_t all = 0;
  int64_t extreme = 0;
  int64_t bright_values = 0;
  for (const auto& [value, count] : counts) {
    const auto [least, most] = std::ranges::minmax(rgb_of(value));
    if (most - least > 48 || most > kWhite) return false;
    all += count.pixels;
    extreme += most < 32 || least > 223 ? count.pixels : 0;
    bright_values += is_bright(value) ? 1 : 0;
  }
  return counts.size() > 8 && bright_values >= 4 && 5 * extreme >= 4 * all;
}

/// The values that the names of classes give, as "7" and "road #804080" do, if all give one.
std::optional<Values> values_named(const std::vector<std::string>& classes) {
  Values values;
  for (const std::string& name : classes) {
    const size_t sign = name.find('#');
    const bool has_color = sign != std::string::npos && sign + 7 <= name.size();
    const char* end = name.data() + (has_color ? sign + 7 : name.size());
    MaskValue value = 0;
    const auto parsed =
        std::from_chars(name.data() + (has_color ? sign + 1 : 0), end, value, has_color ? 16 : 10);
    if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
    values.push_back(has_color ? value_of_color(value) : value);
  }
  return values.empty() ? std::nullopt : std::optional(values);
}

/// `found` is sorted and not empty. `count` is the number of classes, or 0 for as many as it takes.
std::optional<MaskCoding> code_colors(Values found, int64_t count) {
  Values voc = indices(kWhite);
  std::ranges::transform(voc, voc.begin(), voc_color);
  MaskCoding coding;
  Values inside = found;
  if (const MaskValue border = voc_color(kWhite); std::erase(inside, border) > 0)
    coding.ignored = border;
  int64_t needed = 2;
  for (const MaskValue value : inside)
    needed = std::max(needed, std::ranges::find(voc, value) - voc.begin() + 1);
  constexpr int64_t kVocClasses = 21;
  if (needed <= std::min<int64_t>(count > 0 ? count : kVocClasses, kWhite) && count <= kWhite) {
    coding.values.assign(voc.begin(), voc.begin() + (count > 0 ? count : needed));
    return coding;
  }
  if (count > 0 && std::ssize(found) != count) return std::nullopt;
  std::ranges::sort(found, {}, rgb_of);
  return MaskCoding{.values = std::move(found)};
}

std::optional<MaskCoding> code_levels(Values found, int64_t count,
                                      std::optional<MaskValue> ignored) {
  const Values both{0, kWhite};
  if (count <= 2 && ignored != kWhite && found.back() == kWhite &&
      std::ranges::includes(both, found))
    return MaskCoding{.values = both};
  MaskCoding coding;
  // By custom 255 marks what is unlabelled, among indices. Among levels far apart it is a class.
  const Values all = found;
  if (!ignored && count <= kWhite && found.size() > 1 && found.back() == kWhite &&
      found[found.size() - 2] > 0) {
    coding.ignored = kWhite;
    found.pop_back();
  }
  const bool counts_up = 2 * std::ssize(found) > found.back() && found[0] == 0;
  if (found[0] >= 0 && (count > 0 ? found.back() < count : counts_up)) {
    coding.values = indices(count > 0 ? count : std::max(found.back() + 1, 2));
  } else if (ignored == 0 && found[0] > 0 && found.back() == count) {
    coding.values = indices(count + 1);
    coding.values.erase(coding.values.begin());
  } else if (count > 0 ? std::ssize(found) == count : found.back() < 64) {
    coding.values = found;
  } else if (count == 0 || std::ssize(all) == count) {
    return MaskCoding{.values = all};
  } else {
    return std::nullopt;
  }
  return coding;
}

}  // namespace

MaskValue value_of_color(std::int32_t color) {
  const std::int32_t blue = color & 255;
  return color == data::packed_color(blue, blue, blue) ? blue : kColorBit | color;
}

std::string name_of_value(MaskValue value) {
  return is_color(value) ? fmt::format("#{:06x}", value - kColorBit) : std::to_string(value);
}

bool is_bright(MaskValue value) { return rgb_of(value)[1] > kWhite / 2; }

MaskValue value_at(const data::Raster& mask, int64_t index, bool by_color) {
  const Array& samples = mask.samples;
  if (samples.dtype == DType::kInt32) return samples.as<std::int32_t>()[index];
  if (samples.dtype == DType::kUInt16) return samples.as<std::uint16_t>()[index];
  const auto* pixel = samples.as<std::uint8_t>() + index * samples.shape[2];
  if (samples.shape[2] == 3)
    return value_of_color(data::packed_color(pixel[0], pixel[1], pixel[2]));
  if (!by_color || mask.palette.empty()) return *pixel;
  return *pixel < mask.palette.size() ? value_of_color(mask.palette[*pixel]) : 0;
}

MaskCoding MaskCoding::usual(int64_t channels) {
  return {channels, channels == 1 ? Values{0, kWhite} : indices(channels)};
}

MaskCoding MaskCoding::from_json(const Json& json) {
  const auto narrowed = [](const Json& list) {
    const std::vector<int64_t> wide = list.integers();
    return Values(wide.begin(), wide.end());
  };
  MaskCoding coding{.channels = json["channels"].integer(),
                    .values = narrowed(json["values"]),
                    .blurred = json["blurred"].flag(),
                    .by_color = json["by_color"].flag(),
                    .palette = narrowed(json["palette"]),
                    .channels_last = json["channels_last"].flag()};
  if (!json["ignored"].is_null()) coding.ignored = json["ignored"].integer();
  if (coding.channels < 1 || std::ssize(coding.values) != std::max<int64_t>(coding.channels, 2) ||
      coding.palette.size() > kWhite + 1) {
    fail("masks with {} values cannot be for {} channels", coding.values.size(), coding.channels);
  }
  return coding;
}

Json MaskCoding::to_json() const {
  return Json::object({{"channels", channels},
                       {"values", values},
                       {"ignored", ignored},
                       {"blurred", blurred},
                       {"by_color", by_color},
                       {"palette", palette},
                       {"channels_last", channels_last}});
}

Array MaskCoding::draw(const Array& classes) const {
  const MaskValue most = std::ranges::max(values);
  const Array pixels =
      Array::empty(most > kWhite && !is_color(most) ? DType::kUInt16 : DType::kUInt8,
                   is_color(most) ? join(classes.shape, {3}) : classes.shape);
  auto* bytes = pixels.as<std::uint8_t>();
  for (int64_t i = 0, count = classes.size(); i < count; ++i) {
    const MaskValue value = values[classes.as<std::int32_t>()[i]];
    if (is_color(most)) {
      std::ranges::copy(rgb_of(value), bytes + 3 * i);
    } else if (most > kWhite) {
      pixels.as<std::uint16_t>()[i] = value;
    } else {
      bytes[i] = value;
    }
  }
  return pixels;
}

std::optional<MaskCoding> code_masks(const MaskCounts& counts, int64_t channels,
                                     std::optional<MaskValue> ignored,
                                     const std::vector<std::string>& classes) {
  const int64_t count = channels > 0 ? std::max<int64_t>(channels, 2) : std::ssize(classes);
  Values found;
  for (const auto& entry : counts) found.push_back(entry.first);
  if (ignored) std::erase(found, *ignored);
  std::optional<MaskCoding> coding;
  if (const std::optional<Values> named = values_named(classes)) {
    coding.emplace().values = *named;
    if (std::ranges::count(*named, kWhite) == 0) coding->ignored = kWhite;
  } else if (count <= 2 && are_blurred(counts)) {
    coding.emplace().values = {0, kWhite};
    coding->blurred = true;
  } else if (!found.empty()) {
    coding =
        is_color(found.back()) ? code_colors(found, count) : code_levels(found, count, ignored);
  }
  // More than that are the colours of a photograph.
  constexpr int64_t kMostNewClasses = 1024;
  if (!coding || (count > 0 ? std::ssize(coding->values) != count
                            : std::ssize(coding->values) > kMostNewClasses)) {
    return std::nullopt;
  }
  if (ignored) coding->ignored = ignored;
  coding->channels = channels > 0 ? channels : std::ssize(coding->values);
  return coding;
}

}  // namespace pullback::dataset
