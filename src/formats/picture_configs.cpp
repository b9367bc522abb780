#include "formats/picture_configs.h"

#include <algorithm>
#include <cmath>

#include "tensor/fail.h"

namespace pullback::formats {
namespace {

using data::Json;
using data::PictureRecipe;
using Lengths = std::vector<int64_t>;

bool flag_or(const Json& flag, bool otherwise) { return flag.is_null() ? otherwise : flag.flag(); }

double number_or(const Json& number, double otherwise) {
  return number.is_null() ? otherwise : number.number();
}

/// One number stands for a list of itself.
std::vector<double> numbers_or(const Json& numbers, double otherwise) {
  return numbers.is_list() ? numbers.numbers() : std::vector{number_or(numbers, otherwise)};
}

/// The lengths of which `size` is this share.
Lengths before_crop(Lengths size, double share) {
  if (!(share > 1e-3 && share <= 1)) fail("crop_pct is {}, not a share of the picture", share);
  for (int64_t& length : size)
    length = std::llround(std::floor(static_cast<double>(length) / share));
  return size;
}

bool is_processor(const Json& config, std::initializer_list<std::string_view> families) {
  const Json& type = config[config["image_processor_type"].is_null() ? "feature_extractor_type"
                                                                     : "image_processor_type"];
  return !type.is_null() && std::ranges::any_of(families, [&](std::string_view family) {
    return type.text().find(family) != std::string::npos;
  });
}

/// A shortest edge, or a height and a width. What a bare number means depends on the processor.
Lengths lengths_of(const Json& size, bool bare_is_edge) {
  if (size.is_null() || size.is_list()) return size.integers();
  if (!size.is_object()) return Lengths(bare_is_edge ? 1 : 2, size.integer());
  if (!size["shortest_edge"].is_null()) return {size["shortest_edge"].integer()};
  if (size["height"].is_null()) fail("the size {} is not supported", size.dump());
  return {size["height"].integer(), size["width"].integer()};
}

void read_geometry(const Json& config, PictureRecipe& recipe) {
  const Json& size = config["size"];
  const bool convnext = is_processor(config, {"ConvNext"});
  const bool by_edge =
      convnext || is_processor(config, {"Bit", "CLIP", "Detr", "Levit", "MobileNet", "MobileViT",
                                        "PoolFormer", "Yolos"});
  Lengths resize = flag_or(config["do_resize"], true) ? lengths_of(size, by_edge) : Lengths();
  Lengths crop = flag_or(config["do_center_crop"], !config["crop_size"].is_null())
                     ? lengths_of(config["crop_size"], false)
                     : Lengths();
  if (convnext && resize.size() == 1) {
    // From this size on, ConvNeXt is evaluated on the whole picture.
    constexpr int64_t kWarped = 384;
    const Lengths square(2, resize[0]);
    crop = resize[0] < kWarped ? square : Lengths();
    resize = crop.empty() ? square : before_crop(resize, number_or(config["crop_pct"], 0.875));
  } else if (is_processor(config, {"Levit"}) && resize.size() == 1) {
    resize = before_crop(resize, 0.875);
  } else if (!config["crop_pct"].is_null()) {
    if (resize.size() == 2 && resize[0] == resize[1]) resize.pop_back();
    resize = before_crop(resize, config["crop_pct"].number());
  }
  if (!crop.empty() && resize.empty()) fail("a crop without a resize is not supported");
  recipe.center_crop = !crop.empty();
  if (crop.empty() && resize.size() == 2) std::swap(crop, resize);
  recipe.size = crop;
  recipe.resize = resize;
  const Json& longest = size.is_object() ? size["longest_edge"] : config["max_size"];
  if (!longest.is_null()) recipe.longest_edge = longest.integer();
}

data::PixelScaling pixel_scaling(const Json& config) {
  data::PixelScaling pixels{.bgr = flag_or(config["do_flip_channel_order"], false)};
  const bool rescales = flag_or(config["do_rescale"], true);
  const double black = rescales && flag_or(config["rescale_offset"], false) ? -1 : 0;
  pixels.range = {black,
                  black + 255 * (rescales ? number_or(config["rescale_factor"], 1.0 / 255) : 1)};
  const std::vector<double> deviations = numbers_or(config["image_std"], 0.5);
  // MobileViT's files hold means that its processor never uses.
  if (!is_processor(config, {"MobileViT"}) &&
      flag_or(config["do_normalize"], !config["image_mean"].is_null())) {
    pixels.mean = numbers_or(config["image_mean"], 0.5);
    pixels.std = deviations;
  }
  // EfficientNet's processor divides by the deviations once more.
  if (flag_or(config["include_top"], false)) {
    pixels.std.resize(deviations.size(), 1);
    for (size_t i = 0; i < deviations.size(); ++i) pixels.std[i] *= deviations[i];
  }
  // The configuration lists red first, and the channels are flipped last of all.
  if (pixels.bgr) {
    std::ranges::reverse(pixels.mean);
    std::ranges::reverse(pixels.std);
  }
  return pixels;
}

}  // namespace

std::optional<PictureRecipe> transformers_recipe(const Json& config) {
  if (std::ranges::all_of(
          std::array{"image_processor_type", "image_mean", "size", "rescale_factor"},
          [&](const char* key) { return config[key].is_null(); })) {
    return std::nullopt;
  }
  PictureRecipe recipe{.filter = data::Filter::kBilinear, .pixels = pixel_scaling(config)};
  if (!config["resample"].is_null())
    recipe.filter = data::filter_numbered(config["resample"].integer());
  read_geometry(config, recipe);
  recipe.check();
  return recipe;
}

std::optional<PictureRecipe> timm_recipe(const Json& config, const Dims& input) {
  if (config["input_size"].is_null() || config["mean"].is_null()) return std::nullopt;
  const auto size_under = [&](const char* key) {
    const Lengths shape = config[key].integers();
    if (shape.size() != 3) fail("{} is {}, not channels, height and width", key, list_text(shape));
    return Lengths{shape[1], shape[2]};
  };
  PictureRecipe recipe{
      .size = size_under("input_size"),
      .center_crop = true,
      .even_offset = true,
      .filter = data::filter_named(
          config["interpolation"].is_null() ? "bicubic" : config["interpolation"].text()),
      .pixels = {.mean = config["mean"].numbers(), .std = config["std"].numbers()}};
  double share = number_or(config["crop_pct"], 0.875);
  if (!config["test_input_size"].is_null() && input.size() == 4 &&
      input.sub(2).to_vector() == size_under("test_input_size")) {
    recipe.size = size_under("test_input_size");
    share = number_or(config["test_crop_pct"], share);
  }
  recipe.resize = before_crop(recipe.size, share);
  const std::string mode = config["crop_mode"].is_null() ? "center" : config["crop_mode"].text();
  if (mode == "center" && recipe.size[0] == recipe.size[1]) {
    recipe.resize.pop_back();
  } else if (mode != "squash") {
    fail("the crop_mode \"{}\" is not supported for a size of {}", mode, list_text(recipe.size));
  }
  recipe.check();
  return recipe;
}

}  // namespace pullback::formats
