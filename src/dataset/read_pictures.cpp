// Folders of pictures as a data set.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "data/arrays.h"
#include "data/picture.h"
#include "data/shuffle.h"
#include "data/text.h"
#include "dataset/builder.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "platform/mapped_file.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

namespace fs = std::filesystem;
using data::Json;

/// How a picture becomes an example. Means and deviations are in the model's order of channels.
struct PictureRecipe {
  int64_t channels = 3;
  bool channels_last = false;
  std::vector<int64_t> size;
  bool center_crop = false;
  std::vector<double> range = {0, 1};
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
  bool bgr = false;
  bool flip = false;
  bool random_crop = false;
};

PictureRecipe preset_named(const std::string& name) {
  if (name == "torchvision") return {.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}};
  if (name == "caffe") return {.range = {0, 255}, .mean = {103.939, 116.779, 123.68}, .bgr = true};
  if (name == "inception") return {.range = {-1, 1}};
  if (name == "raw") return {.range = {0, 255}};
  if (name == "unit") return {};
  fail("no preset is named \"{}\"; there are torchvision, caffe, inception, unit and raw", name);
}

Json to_json(const PictureRecipe& recipe) {
  return Json::object({{"size", recipe.size},
                       {"center_crop", recipe.center_crop},
                       {"range", recipe.range},
                       {"mean", recipe.mean},
                       {"std", recipe.std},
                       {"bgr", recipe.bgr}});
}

PictureRecipe from_json(const Json& json) {
  return {.size = json["size"].integers(),
          .center_crop = json["center_crop"].flag(),
          .range = json["range"].numbers(),
          .mean = json["mean"].numbers(),
          .std = json["std"].numbers(),
          .bgr = json["bgr"].flag()};
}

void apply_options(const PictureOptions& options, PictureRecipe& recipe) {
  if (!options.size.empty()) recipe.size = options.size;
  if (!options.range.empty()) recipe.range = options.range;
  if (!options.mean.empty()) recipe.mean = options.mean;
  if (!options.std.empty()) recipe.std = options.std;
  recipe.center_crop = options.center_crop.value_or(recipe.center_crop);
  recipe.bgr = options.bgr.value_or(recipe.bgr);
  recipe.flip = options.flip;
  recipe.random_crop = options.random_crop;
  if (recipe.size.size() == 1) recipe.size.push_back(recipe.size[0]);
  if (recipe.size.size() != 2 || std::ranges::min(recipe.size) < 1) {
    fail("a picture's size is one or two numbers above 0, not {}", list_text(recipe.size));
  }
  if (recipe.range.size() != 2) fail("the range of pixels is two numbers: black and white");
  for (std::vector<double>* values : {&recipe.mean, &recipe.std}) {
    if (values->size() == 1) values->assign(recipe.channels, values->front());
    if (std::ssize(*values) != recipe.channels) {
      fail("there are {} means or deviations for {} channels", values->size(), recipe.channels);
    }
  }
  if (std::ranges::count(recipe.std, 0) > 0) fail("a deviation cannot be 0");
  for (const std::vector<double>* values : {&recipe.range, &recipe.mean, &recipe.std}) {
    for (const double value : *values) {
      if (!std::isfinite(value)) fail("pixels cannot be scaled with {}", value);
    }
  }
}

using Picture = std::variant<fs::path, Tensor>;

Array pixels_of(const Picture& picture) {
  if (const auto* path = std::get_if<fs::path>(&picture)) return data::read_picture(*path);
  const Array& pixels = ir::array_of(std::get<Tensor>(picture));
  if (pixels.dtype != DType::kUInt8 || pixels.rank() != 3 || pixels.shape[2] != 3 ||
      pixels.size() == 0)
    fail("a picture must be u8[height, width, 3], not {}", describe(pixels));
  return contiguous(pixels);
}

PictureRecipe choose_recipe(DatasetBuilder& builder, const ir::Value* input, const Picture& first) {
  const PictureOptions& options = builder.options.pictures;
  const Dims shape = input->type.shape.value_or(Dims{kUnknown, 3, kUnknown, kUnknown});
  const auto is_channels = [](int64_t length) { return length == 1 || length == 3; };
  const bool planes = shape.size() == 4;
  const bool last = planes && !is_channels(shape[1]);
  if (last && !is_channels(shape[3])) {
    fail("the input {} is {}, which has no axis of 1 or 3 channels", describe(input),
         to_string(input->type));
  }
  const int64_t channels = planes ? shape[last ? 3 : 1] : 1;
  const Json& known = builder.remembered["pictures"];
  std::string preset = options.preset;
  if (preset.empty() && known.is_null()) {
    const bool own_scaling =
        !options.mean.empty() || !options.std.empty() || !options.range.empty();
    preset = !is_float(input->type.dtype)             ? "raw"
             : channels == 3 && !last && !own_scaling ? "torchvision"
                                                      : "unit";
    builder.note(
        fmt::format("the preset {} is assumed; {} chooses another", preset, option("preset")));
  }
  const auto completed = [&](PictureRecipe recipe) {
    recipe.channels = channels;
    recipe.channels_last = last;
    if (shape.size() >= 3 && recipe.size.empty()) {
      recipe.size = shape.sub(planes && !last ? 2 : 1).sub(0, 2).to_vector();
    }
    if (recipe.size.empty() || std::ranges::min(recipe.size) == kUnknown) {
      recipe.size = pixels_of(first).shape.sub(0, 2).to_vector();
    }
    apply_options(options, recipe);
    return recipe;
  };
  if (!preset.empty()) return completed(preset_named(preset));
  PictureRecipe recipe;
  data::located(builder.module.label + ": its recipe for pictures",
                [&] { recipe = completed(from_json(known)); });
  return recipe;
}

std::string summary(const PictureRecipe& recipe) {
  return fmt::format(
      "pictures: {}x{} by {}, {}, channels {}; pixels from {} to {}, minus {}, divided by {}{}{}",
      recipe.size[0], recipe.size[1], recipe.center_crop ? "centre crop" : "resizing",
      recipe.channels == 1 ? "grey"
      : recipe.bgr         ? "BGR"
                           : "RGB",
      recipe.channels_last ? "last" : "first", recipe.range[0], recipe.range[1],
      fmt::join(recipe.mean, " "), fmt::join(recipe.std, " "),
      recipe.flip ? "; flipped at random" : "", recipe.random_crop ? "; cropped at random" : "");
}

data::CropBox choose_box(const PictureRecipe& recipe, const Dims& shape,
                         std::optional<std::uint64_t> seed) {
  const auto height = static_cast<double>(shape[0]);
  const auto width = static_cast<double>(shape[1]);
  data::CropBox box{0, 0, height, width};
  if (recipe.center_crop) {
    const double aspect = static_cast<double>(recipe.size[0]) / static_cast<double>(recipe.size[1]);
    box.height = std::min(height, width * aspect);
    box.width = std::min(width, height / aspect);
  }
  const bool random = seed && recipe.random_crop;
  const auto draw = [&](std::uint64_t i) {
    return random ? data::unit_interval(data::mix({*seed, i})) : 0.5;
  };
  const double zoom = random ? 0.8 + 0.2 * draw(0) : 1;
  box.height *= zoom;
  box.width *= zoom;
  box.top = (height - box.height) * draw(1);
  box.left = (width - box.width) * draw(2);
  return box;
}

/// Writes one example through a view that is f32[height, width, channels].
void prepare(const PictureRecipe& recipe, const Array& picture, std::optional<std::uint64_t> seed,
             const Array& out) {
  const int64_t width = recipe.size[1];
  const Array pixels =
      data::resample(picture, choose_box(recipe, picture.shape, seed), recipe.size[0], width);
  const bool mirrored = seed && recipe.flip && data::mix({*seed, 3}) % 2 == 1;
  for (int64_t channel = 0; channel < recipe.channels; ++channel) {
    const auto gain =
        static_cast<float>((recipe.range[1] - recipe.range[0]) / 255 / recipe.std[channel]);
    const auto shift =
        static_cast<float>((recipe.range[0] - recipe.mean[channel]) / recipe.std[channel]);
    const int64_t source = recipe.bgr ? 2 - channel : channel;
    const float* rgb = pixels.as<float>();
    for (int64_t y = 0; y < recipe.size[0]; ++y) {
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

bool is_hidden(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

std::vector<fs::path> sorted_entries(const fs::path& folder) {
  std::vector<fs::path> entries(fs::directory_iterator(folder), {});
  std::ranges::sort(entries);
  return entries;
}

struct PictureFiles {
  std::vector<std::string> files;
  std::vector<std::string> skipped;
  /// Where the folders so far really lie. Links could otherwise lead round in circles.
  std::set<fs::path> folders;

  void add(const fs::path& path) {
    constexpr std::string_view kRead[] = {".png",  ".jpg", ".jpeg", ".jpe",
                                          ".jfif", ".bmp", ".pgm",  ".ppm"};
    constexpr std::string_view kUnread[] = {".gif", ".webp", ".tif", ".tiff", ".heic", ".avif"};
    const std::string extension = data::extension_of(path);
    if (fs::is_directory(path)) {
      if (!folders.insert(fs::canonical(path)).second) {
        fail("{}: a link leads to this folder a second time", path.string());
      }
      for (const fs::path& entry : sorted_entries(path)) {
        is_hidden(entry) ? skipped.push_back(entry) : add(entry);
      }
    } else if (std::ranges::count(kUnread, extension) > 0) {
      fail("{}: pictures of this format are not read; convert it to PNG or JPEG", path.string());
    } else {
      (std::ranges::count(kRead, extension) > 0 ? files : skipped).push_back(path);
    }
  }
};

}  // namespace

void add_pictures(DatasetBuilder& builder, PictureList list) {
  const auto pictures = std::make_shared<const std::vector<Picture>>(std::move(list.pictures));
  builder.count(std::ssize(*pictures), builder.path);
  const ir::Value* input = builder.only_input("choose one with " + option("input"));
  const PictureRecipe recipe = choose_recipe(builder, input, pictures->front());
  const Dims planes = recipe.channels_last ? join(recipe.size, {recipe.channels})
                                           : join({recipe.channels}, recipe.size);
  const Dims shape = example_shape(input, planes, builder.path);
  builder.note(summary(recipe));
  builder.examples.preprocessing.set("pictures", to_json(recipe));
  const auto is_file = [](const Picture& one) { return std::holds_alternative<fs::path>(one); };
  builder.examples.picture_files = std::ranges::all_of(*pictures, is_file);
  if (builder.examples.picture_files) {
    builder.examples.name = [pictures](int64_t row) {
      return std::get<fs::path>((*pictures)[row]).string();
    };
  }
  builder.examples.slow = true;
  const auto stored_bytes = [=](Indices rows) {
    std::string bytes;
    for (const int64_t row : rows) {
      if (const auto* path = std::get_if<fs::path>(&(*pictures)[row])) {
        bytes += platform::MappedFile::open(*path)->bytes();
      } else {
        const Array pixels = pixels_of((*pictures)[row]);
        bytes.append(pixels.as<char>(), pixels.byte_size());
      }
    }
    return Array::from(bytes.data(), DType::kUInt8, {std::ssize(bytes)});
  };
  builder.add(
      {input},
      [=, name = builder.name_of(input), dtype = input->type.dtype](
          Indices rows, std::optional<std::uint64_t> seed, Batch& batch) {
        Array all = Array::empty(DType::kFloat32, join({std::ssize(rows)}, planes));
        for (int64_t i = 0; i < std::ssize(rows); ++i) {
          const Array one = all.at(0, i);
          prepare(recipe, pixels_of((*pictures)[rows[i]]),
                  seed ? std::optional(data::mix({*seed, static_cast<std::uint64_t>(rows[i])}))
                       : std::nullopt,
                  recipe.channels_last ? one : one.transposed({1, 2, 0}));
        }
        if (!is_float(dtype)) {
          for (float& value : std::span(all.as<float>(), all.size())) value = std::round(value);
        }
        if (dtype != all.dtype) all = cast_for_input(all, dtype, name);
        batch.feeds.emplace_back(name, ir::wrap(all.reshaped(join({std::ssize(rows)}, shape))));
      },
      stored_bytes);
}

void read_pictures(DatasetBuilder& builder) {
  PictureFiles found;
  std::vector<std::string> classes;
  std::vector<int64_t> labels;
  const bool labelled = builder.options.labelled;
  if (!fs::is_directory(builder.path)) {
    if (labelled)
      fail("{}: it is one picture; give a folder with a folder for each class", builder.path);
    found.files = {builder.path};
  } else if (!labelled) {
    found.add(builder.path);
  }
  for (const fs::path& entry : labelled ? sorted_entries(builder.path) : std::vector<fs::path>()) {
    is_hidden(entry) ? found.skipped.push_back(entry) : found.add(entry);
    if (found.files.size() == labels.size()) continue;
    if (!fs::is_directory(entry)) fail("{}: the picture is in no class's folder", entry.string());
    labels.resize(found.files.size(), std::ssize(classes));
    classes.push_back(data::to_utf8(entry.filename().string()));
  }
  if (found.files.empty())
    fail("{}: the folder holds no pictures, IDX files or .npy files", builder.path);
  if (!found.skipped.empty()) {
    builder.note(fmt::format("skipped {} that are no pictures, such as {}", found.skipped.size(),
                             found.skipped[0]));
  }

  add_pictures(builder, {{found.files.begin(), found.files.end()}});
  if (!labelled) return;
  if (!builder.options.labels.empty())
    fail("{}: pictures are labelled by their folders, not by {}", builder.path, option("label"));
  builder.add_named_labels(data::RowReader(Array::from_ints(labels)), classes, {});
}

}  // namespace pullback::dataset
