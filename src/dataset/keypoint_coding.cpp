#include "dataset/keypoint_coding.h"

#include <algorithm>
#include <cmath>

#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// MediaPipe's poses have an x, y and z, a visibility and a presence.
constexpr int64_t kLongestStride = 5;

/// Where a placement's box starts along x or y and how long it is, in pixels or as fractions.
std::pair<double, double> span_of(const data::Placement& at, size_t axis, bool fractions) {
  const double unit = fractions ? static_cast<double>(axis == 0 ? at.width : at.height) : 1;
  return axis == 0 ? std::pair(at.box.left / unit, at.box.width / unit)
                   : std::pair(at.box.top / unit, at.box.height / unit);
}

/// Where a line of a heat map peaks near its largest element. A Gaussian's logarithm is a parabola,
/// so three elements give its peak exactly.
double peak_near(const double* line, int64_t stride, int64_t length, int64_t largest) {
  const auto own = static_cast<double>(largest);
  if (length < 3) return own;
  const int64_t middle = std::clamp<int64_t>(largest, 1, length - 2);
  const auto level = [&](int64_t step) { return std::log(line[(middle + step) * stride]); };
  const double bend = level(-1) - 2 * level(0) + level(1);
  if (!std::isfinite(bend) || bend >= 0) return own;
  return std::clamp(static_cast<double>(middle) + (level(-1) - level(1)) / (2 * bend), own - 1,
                    own + 1);
}

}  // namespace

std::vector<PointColumns> points_among(const std::vector<std::string>& names) {
  std::unordered_map<std::string, size_t> positions;
  for (size_t i = 0; i < names.size(); ++i) positions.emplace(names[i], i);
  std::vector<PointColumns> points;
  for (size_t i = 0; i < names.size(); ++i) {
    for (size_t at = 0; (at = names[i].find_first_of("xX", at)) != std::string::npos; ++at) {
      std::string other = names[i];
      other[at] = other[at] == 'x' ? 'y' : 'Y';
      const auto found = positions.find(other);
      if (found == positions.end()) continue;
      points.push_back({i, found->second});
      positions.erase(found);
      break;
    }
  }
  return points;
}

std::vector<size_t> depths_among(const std::vector<std::string>& names,
                                 const std::vector<PointColumns>& points) {
  std::unordered_map<std::string_view, size_t> positions;
  for (size_t i = 0; i < names.size(); ++i) positions.emplace(names[i], i);
  std::vector<size_t> depths;
  for (const auto& [x, y] : points) {
    std::string name = names[x];
    char& letter = *std::ranges::mismatch(name, names[y]).in1;
    letter = letter == 'x' ? 'z' : 'Z';
    const auto found = positions.find(name);
    if (found == positions.end()) return {};
    depths.push_back(found->second);
  }
  return depths;
}

bool has_further_numbers(int64_t size, int64_t points) {
  return points > 0 && size % points == 0 && size / points >= 3 && size / points <= kLongestStride;
}

KeypointCoding KeypointCoding::of(const LabelInfo& info) {
  const data::Json& json = info.details;
  KeypointCoding coding{.fractions = json["fractions"].flag(),
                        .scale = {json["width"].number(), json["height"].number()},
                        .offset = json["offset"].number(),
                        .heat_map = json["heat_map"].integers()};
  const Dims order = json["points"].integers();
  const Dims depths = json["depths"].integers();
  const Dims& map = coding.heat_map;
  if (!json["stride"].is_null()) coding.stride = json["stride"].integer();
  const bool has_room = coding.stride == 0 ? depths.empty() : has_further_numbers(coding.stride, 1);
  if (order.empty() || order.size() % 2 != 0 || !has_room ||
      (!depths.empty() && 2 * depths.size() != order.size()) ||
      !std::ranges::is_permutation(join(order, depths), iota(info.columns.size())) ||
      (!map.empty() && (map.size() != 2 || std::ranges::min(map) < 1))) {
    fail("the model's description of its keypoints does not fit its {} columns",
         info.columns.size());
  }
  for (size_t i = 0; i < order.size(); i += 2)
    coding.points.push_back({static_cast<size_t>(order[i]), static_cast<size_t>(order[i + 1])});
  coding.depths.assign(depths.begin(), depths.end());
  return coding;
}

data::Json KeypointCoding::to_json() const {
  std::vector<size_t> order;
  for (const PointColumns& point : points) order.insert(order.end(), point.begin(), point.end());
  data::Json json = data::Json::object({{"points", order},
                                        {"fractions", fractions},
                                        {"width", scale[0]},
                                        {"height", scale[1]},
                                        {"offset", offset},
                                        {"heat_map", heat_map.to_vector()}});
  if (stride != 0) json.set("stride", stride);
  if (!depths.empty()) json.set("depths", depths);
  return json;
}

std::vector<double> KeypointCoding::to_shares(std::span<const double> row,
                                              const data::Placement& at) const {
  std::vector<double> shares(row.size());
  for (const size_t axis : {0, 1}) {
    const auto [start, length] = span_of(at, axis, fractions);
    for (const PointColumns& point : points)
      shares[point[axis]] = (row[point[axis]] - start) / length;
  }
  for (const size_t z : depths) shares[z] = row[z] / span_of(at, 0, fractions).second;
  return shares;
}

std::vector<double> KeypointCoding::from_shares(std::span<const double> shares,
                                                const data::Placement& at) const {
  std::vector<double> row(shares.size());
  for (const size_t axis : {0, 1}) {
    const auto [start, length] = span_of(at, axis, fractions);
    for (const PointColumns& point : points)
      row[point[axis]] = start + shares[point[axis]] * length;
  }
  for (const size_t z : depths) row[z] = shares[z] * span_of(at, 0, fractions).second;
  return row;
}

Dims KeypointCoding::shape() const {
  if (!heat_map.empty()) return join({std::ssize(points)}, heat_map);
  return {std::max<int64_t>(stride, 2) * std::ssize(points)};
}

size_t KeypointCoding::place(size_t point, size_t axis) const {
  return stride == 0 ? points[point][axis] : point * static_cast<size_t>(stride) + axis;
}

void KeypointCoding::encode(std::span<const double> shares, float* output) const {
  for (size_t i = 0; i < points.size(); ++i) {
    const PointColumns& point = points[i];
    if (heat_map.empty()) {
      for (const size_t axis : {0, 1})
        output[place(i, axis)] = static_cast<float>(shares[point[axis]] * scale[axis] + offset);
      if (!depths.empty()) output[place(i, 2)] = static_cast<float>(shares[depths[i]] * scale[0]);
      continue;
    }
    // The usual deviation is 2 cells in a map of 64.
    const double deviation = std::max(static_cast<double>(std::ranges::max(heat_map)) / 32, 1.0);
    const auto distance = [&](int64_t cell, size_t axis) {
      const auto length = static_cast<double>(heat_map[1 - axis]);
      return (static_cast<double>(cell) - shares[point[axis]] * length) / deviation;
    };
    for (int64_t y = 0; y < heat_map[0]; ++y) {
      for (int64_t x = 0; x < heat_map[1]; ++x) {
        const double square = std::pow(distance(x, 0), 2) + std::pow(distance(y, 1), 2);
        *output++ = static_cast<float>(std::exp(-square / 2));
      }
    }
  }
}

std::vector<double> KeypointCoding::decode(const double* output) const {
  std::vector<double> shares(2 * points.size() + depths.size());
  for (size_t i = 0; i < points.size(); ++i) {
    const PointColumns& point = points[i];
    if (heat_map.empty()) {
      for (const size_t axis : {0, 1})
        shares[point[axis]] = (output[place(i, axis)] - offset) / scale[axis];
      if (!depths.empty()) shares[depths[i]] = output[place(i, 2)] / scale[0];
      continue;
    }
    const int64_t height = heat_map[0];
    const int64_t width = heat_map[1];
    const auto [y, x] = std::div(std::max_element(output, output + height * width) - output, width);
    shares[point[0]] = peak_near(output + y * width, 1, width, x) / static_cast<double>(width);
    shares[point[1]] = peak_near(output + x, width, height, y) / static_cast<double>(height);
    output += height * width;
  }
  return shares;
}

}  // namespace pullback::dataset
