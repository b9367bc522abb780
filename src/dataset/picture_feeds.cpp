// Pictures as a model's input: the choice of their recipe, and their batches.
#include "dataset/picture_feeds.h"

#include <algorithm>
#include <cmath>

#include "data/shuffle.h"
#include "dataset/builder.h"
#include "dataset/picture_trials.h"
#include "formats/companions.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "platform/mapped_file.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

namespace fs = std::filesystem;
using data::PictureRecipe;
using Picture = std::variant<fs::path, Tensor>;

Array pixels_of(const Picture& picture) {
  if (const auto* path = std::get_if<fs::path>(&picture)) return data::read_picture(*path);
  const Array& pixels = ir::array_of(std::get<Tensor>(picture));
  if (pixels.dtype != DType::kUInt8 || pixels.rank() != 3 || pixels.shape[2] != 3 ||
      pixels.size() == 0)
    fail("a picture must be u8[height, width, 3], not {}", describe(pixels));
  return contiguous(pixels);
}

Array stored_bytes(const std::vector<Picture>& pictures, Indices rows) {
  std::string bytes;
  for (const int64_t row : rows) {
    if (const auto* path = std::get_if<fs::path>(&pictures[row])) {
      bytes += platform::MappedFile::open(*path)->bytes();
    } else {
      const Array pixels = pixels_of(pictures[row]);
      bytes.append(pixels.as<char>(), pixels.byte_size());
    }
  }
  return Array::from(bytes.data(), DType::kUInt8, {std::ssize(bytes)});
}

bool chooses_scaling(const PictureOptions& options) {
  return !options.preset.empty() || !options.range.empty() || !options.mean.empty() ||
         !options.std.empty();
}

struct ChannelLayout {
  int64_t channels;
  bool last;
};

/// The layouts that an input's declared shape allows, with the most usual first.
std::vector<ChannelLayout> possible_layouts(const ir::Value* input) {
  const Dims shape = input->type.shape.value_or(Dims{kUnknown, kUnknown, kUnknown, kUnknown});
  if (shape.size() != 4) return {{1, false}};
  const auto is_channels = [](int64_t length) { return length == 1 || length == 3; };
  if (is_channels(shape[1])) return {{shape[1], false}};
  if (is_channels(shape[3])) return {{shape[3], true}};
  std::vector<ChannelLayout> layouts = {{3, false}, {3, true}, {1, false}, {1, true}};
  std::erase_if(layouts, [&](ChannelLayout one) { return shape[one.last ? 3 : 1] != kUnknown; });
  if (layouts.empty()) {
    fail("the input {} is {}, which has no axis of 1 or 3 channels", describe(input),
         to_string(input->type));
  }
  return layouts;
}

void apply_options(const PictureOptions& options, PictureRecipe& recipe) {
  if (!options.preset.empty()) recipe.pixels = data::preset_named(options.preset);
  if (!options.range.empty()) recipe.pixels.range = options.range;
  if (!options.mean.empty()) recipe.pixels.mean = options.mean;
  if (!options.std.empty()) recipe.pixels.std = options.std;
  recipe.pixels.bgr = options.bgr.value_or(recipe.pixels.bgr);
  recipe.center_crop = options.center_crop.value_or(recipe.center_crop);
  recipe.flip = options.flip;
  recipe.random_crop = options.random_crop;
}

class PictureFeed {
 public:
  PictureFeed(DatasetBuilder& builder, std::vector<Picture> pictures)
      : builder_(builder),
        options_(builder.options.pictures),
        pictures_(std::make_shared<const std::vector<Picture>>(std::move(pictures))),
        input_(builder.only_input("choose one with " + option("input"))),
        known_(known_picture_recipe(builder.module)) {
    if (!known_ && !chooses_scaling(options_)) {
      formats::require_readable(builder.module, analysis::kPicturesKey,
                                fmt::format("mend it, or describe the pictures with {} or {}",
                                            option("preset"), option("mean")));
    }
    const auto is_file = [](const Picture& one) { return std::holds_alternative<fs::path>(one); };
    builder.examples.slow = true;
    builder.examples.picture_files = std::ranges::all_of(*pictures_, is_file);
    if (!builder.examples.picture_files) return;
    builder.examples.name = [files = pictures_](int64_t row) {
      return std::get<fs::path>((*files)[row]).string();
    };
  }

  void add(FunctionRef<void()> add_labels) {
    const ChannelLayout layout = choose_layout();
    std::string preset = usual_preset(layout);
    // The labels may yet change it.
    const auto recipe = std::make_shared<PictureRecipe>(recipe_for(layout, preset));
    add_to(builder_, recipe);
    if (builder_.options.labelled) add_labels();
    if (known_) {
      builder_.note("the pictures follow " + known_->source);
    } else if (options_.preset.empty()) {
      const auto apply = [&](const std::string& name) { *recipe = recipe_for(layout, name); };
      const bool open = is_float(input_->type.dtype) && !chooses_scaling(options_);
      const std::optional<analysis::Answer<std::string>> best =
          open ? better_preset(builder_, layout.channels, preset, apply) : std::nullopt;
      apply(best ? best->value : preset);
      builder_.note(fmt::format(
          "the preset {}; {} chooses another",
          best ? best->value + " has " + best->source : preset + " is assumed", option("preset")));
    }
    builder_.note(fmt::format("pictures: {}, channels {}, {}",
                              layout.channels == 1 ? "grey" : "colour",
                              layout.last ? "last" : "first", to_string(*recipe)));
    builder_.examples.preprocessing.set("pictures", to_json(*recipe));
  }

 private:
  [[nodiscard]] std::string usual_preset(ChannelLayout layout) const {
    if (!is_float(input_->type.dtype)) return "raw";
    return layout.channels == 3 && !layout.last && !chooses_scaling(options_) ? "torchvision"
                                                                              : "unit";
  }

  /// `preset` scales the pixels where neither the model nor the options say how.
  [[nodiscard]] PictureRecipe recipe_for(ChannelLayout layout, const std::string& preset) const {
    PictureRecipe recipe =
        known_ ? known_->value : PictureRecipe{.pixels = data::preset_named(preset)};
    recipe.channels = layout.channels;
    recipe.channels_last = layout.last;
    apply_options(options_, recipe);
    const Dims shape = input_->type.shape.value_or(Dims());
    const Dims declared = shape.size() < 3
                              ? Dims{kUnknown}
                              : shape.sub(shape.size() == 4 && !layout.last ? 2 : 1).sub(0, 2);
    if (!options_.size.empty()) {
      recipe.set_size(options_.size);
    } else if (!declared.contains(kUnknown)) {
      recipe.set_size(declared.to_vector());
    } else if (recipe.size.empty()) {
      recipe.take_size_from(pixels_of(pictures_->front()));
    }
    if (!recipe.center_crop) recipe.resize.clear();
    recipe.spread_over_channels();
    recipe.check();
    return recipe;
  }

  /// Where the input leaves its channels open, the first layout with which the model runs.
  [[nodiscard]] ChannelLayout choose_layout() const {
    const std::vector<ChannelLayout> layouts = possible_layouts(input_);
    if (layouts.size() == 1) return layouts[0];
    for (const ChannelLayout layout : layouts) {
      const auto feed = [&](DatasetBuilder& trial) {
        add_to(trial, std::make_shared<PictureRecipe>(recipe_for(layout, usual_preset(layout))));
      };
      if (runs_with(builder_, feed)) return layout;
    }
    // The run itself will say what is wrong.
    return layouts[0];
  }

  void add_to(DatasetBuilder& builder, const std::shared_ptr<const PictureRecipe>& recipe) const {
    const Dims planes = recipe->channels_last ? join(recipe->size, {recipe->channels})
                                              : join({recipe->channels}, recipe->size);
    const Dims shape = example_shape(input_, planes, builder.path);
    const auto read = [=, pictures = pictures_, name = builder.name_of(input_),
                       dtype = input_->type.dtype](Indices rows, std::optional<std::uint64_t> seed,
                                                   Batch& batch) {
      Array all = Array::empty(DType::kFloat32, join({std::ssize(rows)}, planes));
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        const Array one = all.at(0, i);
        prepare(*recipe, pixels_of((*pictures)[rows[i]]),
                seed ? std::optional(data::mix({*seed, static_cast<std::uint64_t>(rows[i])}))
                     : std::nullopt,
                recipe->channels_last ? one : one.transposed({1, 2, 0}));
      }
      if (!is_float(dtype)) {
        for (float& value : std::span(all.as<float>(), all.size())) value = std::round(value);
      }
      if (dtype != all.dtype) all = cast_for_input(all, dtype, name);
      batch.feeds.emplace_back(name, ir::wrap(all.reshaped(join({std::ssize(rows)}, shape))));
    };
    builder.add({input_}, read,
                [pictures = pictures_](Indices rows) { return stored_bytes(*pictures, rows); });
  }

  DatasetBuilder& builder_;
  const PictureOptions& options_;
  std::shared_ptr<const std::vector<Picture>> pictures_;
  const ir::Value* input_;
  std::optional<analysis::Answer<PictureRecipe>> known_;
};

}  // namespace

std::optional<analysis::Answer<PictureRecipe>> known_picture_recipe(const ir::Module& module) {
  const data::Json kept = stored_preprocessing(module)["pictures"];
  if (kept.is_null()) return analysis::picture_recipe(module);
  PictureRecipe recipe;
  data::located(module.label + ": its recipe for pictures",
                [&] { recipe = data::recipe_from_json(kept); });
  return {{recipe, "the model's training"}};
}

void add_pictures(DatasetBuilder& builder, PictureList list, FunctionRef<void()> add_labels) {
  builder.count(std::ssize(list.pictures), builder.path);
  PictureFeed(builder, std::move(list.pictures)).add(add_labels);
}

}  // namespace pullback::dataset
