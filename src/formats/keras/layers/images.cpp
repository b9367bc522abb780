// Padding, cropping and resizing, and the layers that prepare or augment pictures.
#include "formats/keras/call.h"
#include "formats/keras/layers/resize.h"
#include "pullback/ops/color.h"
#include "pullback/ops/spatial.h"

namespace pullback::keras {
namespace {

struct Margins {
  Shape before;
  Shape after;
};

/// A number for all edges, or for each axis a number or a pair.
Margins margins_of(const LayerCall& call, std::string_view name) {
  const size_t count = call.spatial_rank();
  const Json given = call.setting(name);
  Json::List axes = given.is_list() && count > 1 ? given.list() : Json::List(count, given);
  // Keras 1 had the pairs in one list.
  if (count == 2 && axes.size() == 4)
    axes = {Json::List{axes[0], axes[1]}, Json::List{axes[2], axes[3]}};
  Margins margins;
  for (const Json& axis : axes) {
    const Dims pair = lengths_of(axis);
    if (pair.empty() || pair.size() > 2) fail("its {} is {}", name, given.dump());
    margins.before.push_back(pair[0]);
    margins.after.push_back(pair.back());
  }
  return margins;
}

LayerOutputs ZeroPadding(const LayerCall& call) {
  const Margins margins = margins_of(call, "padding");
  return call.from_image(
      layers::zero_pad(call.to_image(call.input()), margins.before, margins.after));
}

LayerOutputs Cropping(const LayerCall& call) {
  const Margins margins = margins_of(call, "cropping");
  return call.from_image(layers::crop(call.to_image(call.input()), margins.before, margins.after));
}

/// Calls `work` with the input as floats of [batch, height, width, channels], though it may be one
/// picture or have its channels first.
Tensor on_pictures(const LayerCall& call, FunctionRef<Tensor(const Tensor&)> work) {
  call.ignore("bounding_box_format");
  const Tensor x = call.floats();
  const bool is_single = x.rank() == 3;
  const Tensor batch = LayerCall::ranked(is_single ? expand_dims(x, 0) : x, 4);
  const bool first = call.has_channels_first();
  Tensor y = astype(work(first ? layers::channels_last(batch) : batch), x.dtype());
  if (first) y = layers::channels_first(y);
  return is_single ? squeeze(y, 0) : y;
}

Tensor size_of_pictures(const Tensor& x) { return shape_part(x, 1, 3); }

LayerOutputs UpSampling(const LayerCall& call) {
  const Shape factors = call.per_axis("size", call.spatial_rank());
  const std::string method = call.text("interpolation", "nearest");
  if (method == "nearest")
    return call.from_image(layers::upsample(call.to_image(call.input()), factors));
  return on_pictures(call, [&](const Tensor& x) {
    return resize_as_tensorflow(x, size_of_pictures(x) * Tensor::from(factors), method);
  });
}

/// The middle of each picture, at `size`.
Tensor middle(const Tensor& x, const Tensor& size) {
  const Tensor start = floor_divide(size_of_pictures(x) - size, 2);
  return slice(x, start, start + size, {1, 2});
}

/// For each side of the pictures, its length if the other stayed and they had the shape of `size`.
Tensor in_proportion(const Tensor& x, const Tensor& size) {
  return floor_divide(flip(size_of_pictures(x), 0) * size, flip(size, 0));
}

Tensor cropped_to_proportion(const Tensor& x, const Tensor& size) {
  return middle(x, maximum(minimum(size_of_pictures(x), in_proportion(x, size)), 1));
}

Tensor size_setting(const LayerCall& call) {
  if (call.has("size")) return astype(call.tensor(call.argument({"size"})), DType::kInt64);
  return call.literal(Tensor::from(Shape{call.integer("height"), call.integer("width")}));
}

LayerOutputs Resizing(const LayerCall& call) {
  // Keras itself accepts no mode but "constant".
  call.ignore({"fill_mode", "fill_value"});
  const Tensor size = size_setting(call);
  return on_pictures(call, [&](Tensor x) {
    if (call.flag("crop_to_aspect_ratio")) {
      x = cropped_to_proportion(x, size);
    } else if (call.flag("pad_to_aspect_ratio")) {
      const Tensor missing = maximum(in_proportion(x, size) - size_of_pictures(x), 0);
      const Tensor margin = joined({0, floor_divide(missing, 2), 0});
      x = pad(x, margin, margin, {.value = call.number("fill_value", 0)});
    }
    const std::string method = call.text("interpolation", call.text("method", "bilinear"));
    return resize_as_tensorflow(x, size, method, call.flag("antialias"));
  });
}

LayerOutputs CenterCrop(const LayerCall& call) {
  const Shape wanted{call.integer("height"), call.integer("width")};
  const Tensor size = size_setting(call);
  return on_pictures(call, [&](const Tensor& x) {
    const auto fits = [&](int64_t i) {
      return x.dim(i + 1) == kUnknown || x.dim(i + 1) >= wanted[i];
    };
    if (fits(0) && fits(1) && x.dim(1) != kUnknown && x.dim(2) != kUnknown) return middle(x, size);
    // A picture that is too small is enlarged. For any other, this resizes to the size that it has.
    const Tensor largest = maximum(minimum(size_of_pictures(x), in_proportion(x, size)), 1);
    return resize_as_tensorflow(middle(x, where(all(size_of_pictures(x) >= size), size, largest)),
                                size, "bilinear");
  });
}

/// Augmentation acts only in Keras's own training.
LayerOutputs Augmentation(const LayerCall& call) {
  for (const auto& setting : call.layer().config.members()) call.ignore(setting.first);
  return call.floats();
}

LayerOutputs RandomCrop(const LayerCall& call) {
  // Outside training, later versions leave a picture as it is, even in its size.
  if (call.is_keras3() && call.version().minor >= 8) return Augmentation(call);
  const Tensor size = size_setting(call);
  return on_pictures(call, [&](const Tensor& x) {
    return resize_as_tensorflow(cropped_to_proportion(x, size), size, "bilinear");
  });
}

/// Calls `work` with pictures whose values run from 0 to 255.
Tensor on_bytes(const LayerCall& call, FunctionRef<Tensor(const Tensor&)> work) {
  const Json range = call.has("value_range") ? call.setting("value_range") : Json::List{0, 255};
  if (range.list().size() != 2) fail("its value_range is {}", range.dump());
  const double low = number_of(range.list()[0]);
  const double width = number_of(range.list()[1]) - low;
  return on_pictures(call, [&](const Tensor& x) {
    return low == 0 && width == 255 ? work(x) : work((x - low) / width * 255) / 255 * width + low;
  });
}

LayerOutputs AutoContrast(const LayerCall& call) {
  return on_bytes(call, [](const Tensor& x) {
    const Tensor low = min(x, {1, 2}, true);
    const Tensor spread = max(x, {1, 2}, true) - low;
    return where(spread > 0, (x - low) * 255 / where(spread > 0, spread, 1), x);
  });
}

/// Equalises the histogram of each tile, within a limit, and blends the four nearest tiles' tables.
LayerOutputs ContrastLimitedEqualization(const LayerCall& call) {
  constexpr int64_t kLevels = 256;
  const Tensor grid = call.literal(Tensor::from(call.per_axis("tile_grid_size", 2, 8)));
  const double limit = call.number("clip_limit", 4);
  return on_bytes(call, [&](const Tensor& x) {
    const Tensor tile = floor_divide(size_of_pictures(x) + grid - 1, grid);
    const Tensor padded = pad(x, {0, 0, 0, 0}, joined({0, tile * grid - size_of_pictures(x), 0}),
                              {.mode = PadMode::kSymmetric});
    const Tensor levels = astype(clip(padded, 0, kLevels - 1), DType::kInt64);
    const Tensor channels = size_of(x, 3);
    const auto entry = [&](const Tensor& row, const Tensor& column) {
      const Tensor tiles =
          (ops::positions_along(levels, 0) * take(grid, 0) + row) * take(grid, 1) + column;
      return (tiles * channels + ops::positions_along(levels, 3)) * kLevels + levels;
    };
    const auto position = [&](int64_t i) { return ops::positions_along(levels, i + 1); };
    const Tensor own = ravel(
        entry(floor_divide(position(0), take(tile, 0)), floor_divide(position(1), take(tile, 1))));
    const Tensor count = size_of(x, 0) * prod(grid) * channels;
    Tensor counts = reshape(scatter(zeros(count * kLevels, x.dtype()), own,
                                    ones(shape_of(own), x.dtype()), 0, Combine::kAdd),
                            joined({count, kLevels}));
    const Tensor area = astype(prod(tile), x.dtype());
    if (limit > 0) {
      const Tensor kept = minimum(counts, limit * area / kLevels);
      counts = kept + sum(counts - kept, 1, true) / kLevels;
    }
    const Tensor below = cumsum(counts, 1);
    const Tensor least = slice(below, 0, 1, 1);
    const Tensor tables = ravel(
        clip((below - least) * 255 / where(equal(area, least), 1, area - least), 0, kLevels - 1));
    const auto between = [&](int64_t i, FunctionRef<Tensor(const Tensor&)> read) {
      const Tensor at = astype(position(i), x.dtype()) / astype(take(tile, i), x.dtype()) - 0.5;
      const Tensor first = astype(floor(at), DType::kInt64);
      const Tensor share = at - floor(at);
      return read(maximum(first, 0)) * (1 - share) +
             read(minimum(first + 1, take(grid, i) - 1)) * share;
    };
    const Tensor blended = between(0, [&](const Tensor& row) {
      return between(1, [&](const Tensor& column) { return take(tables, entry(row, column)); });
    });
    return slice(blended, {0, 0}, size_of_pictures(x), {1, 2});
  });
}

template <Tensor (*kFunction)(const Tensor&)>
LayerOutputs colors(const LayerCall& call) {
  return on_pictures(call, [](const Tensor& x) { return kFunction(x); });
}

Tensor rgb_to_grayscale(const Tensor& x) {
  return matmul(x, astype(Tensor::from<double>({0.2989, 0.587, 0.114}, {3, 1}), x.dtype()));
}

template <Tensor (*kFunction)(const Tensor&, int64_t)>
LayerOutputs blocks(const LayerCall& call) {
  return call.from_image(kFunction(call.to_image(call.input()), call.integer("block_size")));
}

LayerOutputs ExtractPatches(const LayerCall& call) {
  const Shape size = call.per_axis("size", 2);
  const Window window{.strides = call.has("strides") ? call.per_axis("strides", 2) : size,
                      .dilations = call.per_axis("dilation_rate", 2, 1),
                      .padding = call.choice("padding", {"valid", "same"}) == 1
                                     ? Padding::kSameUpper
                                     : Padding::kExplicit};
  return on_pictures(call, [&](const Tensor& x) {
    const Tensor patches = extract_patches(layers::channels_first(x), size, window);
    return ops::merge_from(transpose(patches, {0, 4, 5, 2, 3, 1}), 3);
  });
}

}  // namespace

void add_images_importers(Importers& table) {
  const auto add = [&](Names names, LayerOutputs (*import)(const LayerCall&)) {
    for (const std::string_view name : names) table.add({{name, import}});
  };
  add({"ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D"}, ZeroPadding);
  add({"Cropping1D", "Cropping2D", "Cropping3D"}, Cropping);
  add({"UpSampling1D", "UpSampling2D", "UpSampling3D"}, UpSampling);
  add({"AugMix",
       "CutMix",
       "Equalization",
       "MixUp",
       "Mosaic",
       "RandAugment",
       "RandomBrightness",
       "RandomColorDegeneration",
       "RandomColorJitter",
       "RandomContrast",
       "RandomElasticTransform",
       "RandomErasing",
       "RandomFlip",
       "RandomGaussianBlur",
       "RandomGrayscale",
       "RandomHeight",
       "RandomHue",
       "RandomInvert",
       "RandomPerspective",
       "RandomPosterization",
       "RandomRotation",
       "RandomSaturation",
       "RandomSharpness",
       "RandomShear",
       "RandomTranslation",
       "RandomWidth",
       "RandomZoom",
       "Solarization"},
      Augmentation);
  table.add({
      {"AutoContrast", AutoContrast},
      {"CenterCrop", CenterCrop},
      {"ContrastLimitedAdaptiveHistogramEqualization", ContrastLimitedEqualization},
      {"RandomCrop", RandomCrop},
      {"Resizing", Resizing},
  });
  add_function(table, "Resize", "image.resize", Resizing);
  add_function(table, "RGBToGrayscale", "image.rgb_to_grayscale", colors<rgb_to_grayscale>);
  add_function(table, "RGBToHSV", "image.rgb_to_hsv", colors<rgb_to_hsv>);
  add_function(table, "HSVToRGB", "image.hsv_to_rgb", colors<hsv_to_rgb>);
  add_function(table, "DepthToSpace", "nn.depth_to_space", blocks<depth_to_space>);
  add_function(table, "SpaceToDepth", "nn.space_to_depth", blocks<space_to_depth>);
  add_function(table, "ExtractPatches", "", ExtractPatches);
}

}  // namespace pullback::keras
