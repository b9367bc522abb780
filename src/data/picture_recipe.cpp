#include "data/picture_recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "data/shuffle.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

using Extent = std::array<double, 2>;

Extent extent_of(const auto& lengths) {
  return {static_cast<double>(lengths[0]), static_cast<double>(lengths[1])};
}

/// The height and width of a picture after `PictureRecipe::resize`.
Extent resized(const Extent& picture, const std::vector<int64_t>& resize) {
  if (resize.size() == 2) return extent_of(resize);
  const auto edge = static_cast<double>(resize[0]);
  const double shortest = std::ranges::min(picture);
  return {std::floor(edge * picture[0] / shortest), std::floor(edge * picture[1] / shortest)};
}

/// The part of a picture that an example shows, without augmentation.
CropBox central_box(const PictureRecipe& recipe, const Extent& picture) {
  if (!recipe.center_crop) return {0, 0, picture[0], picture[1]};
  const Extent size = extent_of(recipe.size);
  if (recipe.resize.empty()) {
    const double aspect = size[0] / size[1];
    const double height = std::min(picture[0], picture[1] * aspect);
    const double width = std::min(picture[1], picture[0] / aspect);
    return {(picture[0] - height) / 2, (picture[1] - width) / 2, height, width};
  }
  // Resampling this box gives the pixels that resizing all and then cropping would.
  const Extent whole = resized(picture, recipe.resize);
  const auto in_source = [&](double length, size_t axis) {
    return length * picture[axis] / whole[axis];
  };
  const auto offset = [&](size_t axis) {
    const double half = (whole[axis] - size[axis]) / 2;
    return in_source(recipe.even_offset ? std::nearbyint(half) : std::floor(half), axis);
  };
  return {offset(0), offset(1), in_source(size[0], 0), in_source(size[1], 1)};
}

CropBox choose_box(const PictureRecipe& recipe, const Dims& shape,
                   std::optional<std::uint64_t> seed) {
  const Extent picture = extent_of(shape);
  CropBox box = central_box(recipe, picture);
  if (!seed || !recipe.random_crop) return box;
  const auto draw = [&](std::uint64_t i) { return unit_interval(mix({*seed, i})); };
  const double zoom = 0.8 + 0.2 * draw(0);
  box.height *= zoom;
  box.width *= zoom;
  box.top = (picture[0] - box.height) * draw(1);
  box.left = (picture[1] - box.width) * draw(2);
  return box;
}

void check_size(const std::vector<int64_t>& size) {
  if (size.size() != 2 || std::ranges::min(size) < 1)
    fail("a picture's size is one or two numbers above 0, not {}", list_text(size));
}

}  // namespace

PixelScaling preset_named(const std::string& name) {
  if (name == "torchvision") return {.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}};
  if (name == "caffe") return {.range = {0, 255}, .mean = {103.939, 116.779, 123.68}, .bgr = true};
  if (name == "inception") return {.range = {-1, 1}};
  if (name == "raw") return {.range = {0, 255}};
  if (name == "unit") return {};
  fail("no preset is named \"{}\"; there are {}", name, fmt::join(kPresets, ", "));
}

void PictureRecipe::set_size(const std::vector<int64_t>& wanted) {
  const std::vector<int64_t> before =
      std::exchange(size, wanted.size() == 1 ? std::vector{wanted[0], wanted[0]} : wanted);
  check_size(size);
  if (before.empty() || !center_crop) resize.clear();
  if (resize.empty()) return;
  const auto scaled = [&](int64_t length, size_t axis) -> int64_t {
    return std::llround(static_cast<double>(length) * extent_of(size)[axis] /
                        extent_of(before)[axis]);
  };
  resize = resize.size() == 2 ? std::vector{scaled(resize[0], 0), scaled(resize[1], 1)}
                              : std::vector{std::max(scaled(resize[0], 0), scaled(resize[0], 1))};
}

void PictureRecipe::take_size_from(const Array& picture) {
  const Extent own = extent_of(picture.shape);
  Extent extent = resize.empty() ? own : resized(own, resize);
  const auto most = static_cast<double>(longest_edge);
  if (most > 0 && std::ranges::max(extent) > most) {
    extent = {own[0] * most / std::ranges::max(own), own[1] * most / std::ranges::max(own)};
  }
  set_size({std::llround(std::max(extent[0], 1.0)), std::llround(std::max(extent[1], 1.0))});
}

void PictureRecipe::spread_over_channels() {
  for (std::vector<double>* values : {&pixels.mean, &pixels.std}) {
    if (values->size() == 1) values->assign(channels, double{values->front()});
    if (std::ssize(*values) != channels)
      fail("there are {} means or deviations for {} channels", values->size(), channels);
  }
}

void PictureRecipe::check() const {
  if (!size.empty()) check_size(size);
  if (resize.size() > 2 || (!resize.empty() && std::ranges::min(resize) < 1))
    fail("a picture cannot be resized to {}", list_text(resize));
  if (!resize.empty() && !size.empty() && (resize.front() < size[0] || resize.back() < size[1]))
    fail("a crop of {} needs padding after a resize to {}", list_text(size), list_text(resize));
  if (pixels.range.size() != 2) fail("the range of pixels is two numbers: black and white");
  if (std::ranges::count(pixels.std, 0) > 0) fail("a deviation cannot be 0");
  for (const std::vector<double>* values : {&pixels.range, &pixels.mean, &pixels.std}) {
    for (const double value : *values) {
      if (!std::isfinite(value)) fail("pixels cannot be scaled with {}", value);
    }
  }
}

Json to_json(const PictureRecipe& recipe) {
  Json json = Json::object({{"size", recipe.size},
                            {"center_crop", recipe.center_crop},
                            {"range", recipe.pixels.range},
                            {"mean", recipe.pixels.mean},
                            {"std", recipe.pixels.std},
                            {"bgr", recipe.pixels.bgr}});
  if (!recipe.resize.empty()) json.set("resize", recipe.resize);
  if (recipe.size.empty() && recipe.longest_edge > 0) json.set("longest_edge", recipe.longest_edge);
  if (recipe.even_offset) json.set("even_offset", true);
  if (recipe.pads) json.set("pads", true);
  if (recipe.filter) json.set("filter", name_of(*recipe.filter));
  return json;
}

PictureRecipe recipe_from_json(const Json& json) {
  PictureRecipe recipe{.size = json["size"].integers(),
                       .center_crop = json["center_crop"].flag(),
                       .resize = json["resize"].integers(),
                       .pixels = {json["range"].numbers(), json["mean"].numbers(),
                                  json["std"].numbers(), json["bgr"].flag()}};
  if (!json["longest_edge"].is_null()) recipe.longest_edge = json["longest_edge"].integer();
  if (!json["even_offset"].is_null()) recipe.even_offset = json["even_offset"].flag();
  if (!json["pads"].is_null()) recipe.pads = json["pads"].flag();
  if (!json["filter"].is_null()) recipe.filter = filter_named(json["filter"].text());
  recipe.check();
  return recipe;
}

std::string to_string(const PictureRecipe& recipe) {
  std::string text = recipe.size.empty()
                         ? "resized"
                         : fmt::format("{} by {}", fmt::join(recipe.size, "x"),
                                       recipe.pads          ? "resizing to the height and padding"
                                       : recipe.center_crop ? "centre crop"
                                                            : "resizing");
  if (!recipe.resize.empty()) {
    text += fmt::format(" {} {}{}", recipe.size.empty() ? "to" : "from",
                        recipe.resize.size() == 1 ? "a shortest edge of " : "",
                        fmt::join(recipe.resize, "x"));
  }
  if (recipe.filter) text += fmt::format(" ({})", name_of(*recipe.filter));
  const PixelScaling& pixels = recipe.pixels;
  return fmt::format("{}{}; pixels from {:g} to {:g}, minus {:g}, divided by {:g}{}{}", text,
                     pixels.bgr ? ", BGR" : "", pixels.range[0], pixels.range[1],
                     fmt::join(pixels.mean, " "), fmt::join(pixels.std, " "),
                     recipe.flip ? "; flipped at random" : "",
                     recipe.random_crop ? "; cropped at random" : "");
}

Placement placement_of(const PictureRecipe& recipe, const Dims& shape,
                       std::optional<std::uint64_t> seed) {
  return {shape[0], shape[1], choose_box(recipe, shape, seed),
          seed && recipe.flip && mix({*seed, 3}) % 2 == 1};
}

int64_t line_width(const PictureRecipe& recipe, const Dims& shape) {
  // A sliver of a picture would otherwise take gigabytes.
  constexpr int64_t kLongest = 256;
  return std::min(divide_up(recipe.size[0] * shape[1], shape[0]), kLongest * recipe.size[0]);
}

void prepare(const PictureRecipe& recipe, const Array& picture, std::optional<std::uint64_t> seed,
             const Array& out) {
  const int64_t height = recipe.size[0];
  const int64_t room = out.shape[1];
  const int64_t width = recipe.pads ? std::min(line_width(recipe, picture.shape), room) : room;
  if (width < room) copy(Array::scalar(0, out.dtype), out.narrowed(1, width, room - width));
  const Placement placement = placement_of(recipe, picture.shape, seed);
  const CropBox& box = placement.box;
  const Array pixels = recipe.filter
                           ? resample_like_pillow(picture, box, height, width, *recipe.filter)
                           : resample(picture, box, height, width);
  const bool mirrored = placement.mirrored;
  const auto& [range, mean, deviation, bgr] = recipe.pixels;
  for (int64_t channel = 0; channel < recipe.channels; ++channel) {
    const auto gain = static_cast<float>((range[1] - range[0]) / 255 / deviation[channel]);
    const auto shift = static_cast<float>((range[0] - mean[channel]) / deviation[channel]);
    const int64_t source = bgr ? 2 - channel : channel;
    const float* rgb = pixels.as<float>();
    for (int64_t y = 0; y < height; ++y) {
      float* line = out.as<float>() + y * out.strides[0] + channel * out.strides[2];
      for (int64_t x = 0; x < width; ++x, rgb += 3) {
        // Luma by BT.601, in a form that leaves grey as it is.
        const float value = recipe.channels == 3
                                ? rgb[source]
                                : rgb[1] + 0.299F * (rgb[0] - rgb[1]) + 0.114F * (rgb[2] - rgb[1]);
        line[(mirrored ? width - 1 - x : x) * out.strides[1]] = value * gain + shift;
      }
    }
  }
}

}  // namespace pullback::data
