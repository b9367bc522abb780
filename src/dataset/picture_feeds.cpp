// Pictures as a model's input: the choice of their recipe, and their batches.
#include "dataset/picture_feeds.h"

#include <algorithm>
#include <cmath>

#include "analysis/input_scaling.h"
#include "analysis/real_values.h"
#include "data/shuffle.h"
#include "dataset/media_labels.h"
#include "dataset/media_reader.h"
#include "dataset/picture_trials.h"
#include "formats/companions.h"
#include "graph/access.h"
#include "graph/describe.h"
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

/// What it takes to make a batch. It outlives the builder.
struct PictureBatches {
  [[nodiscard]] static std::optional<std::uint64_t> seed_for(int64_t row,
                                                             std::optional<std::uint64_t> seed) {
    if (!seed) return std::nullopt;
    return data::mix({*seed, static_cast<std::uint64_t>(row)});
  }

  /// The height and width of a picture. Only labelled ones were measured beforehand.
  [[nodiscard]] Dims shape_of(int64_t row) const {
    if (sizes.shape.empty()) return pixels(row).shape;
    const MediaSize size = size_at(sizes, row);
    return {size[0], size[1]};
  }

  /// The width of an example in a batch of its own. Each needs a plan, so there should be few.
  [[nodiscard]] int64_t width_for(const Dims& shape) const {
    const int64_t line = widens ? line_width(recipe, shape) : 0;
    return line <= recipe.size[1] ? recipe.size[1] : round_up(line, 32);
  }

  void operator()(Indices rows, std::optional<std::uint64_t> seed, Batch& batch) const {
    // Lines of text are small, and their widths are needed first. Photographs are read one by one.
    std::vector<Array> lines;
    Dims size = recipe.size;
    for (const int64_t row : widens ? rows : Indices())
      size[1] = std::max(size[1], width_for(lines.emplace_back(pixels(row)).shape));
    const Dims planes =
        recipe.channels_last ? join(size, {recipe.channels}) : join({recipe.channels}, size);
    Array all = Array::empty(DType::kFloat32, join({std::ssize(rows)}, planes));
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      const Array one = all.at(0, i);
      prepare(recipe, widens ? lines[i] : pixels(rows[i]), seed_for(rows[i], seed),
              recipe.channels_last ? one : one.transposed({1, 2, 0}));
    }
    if (grid) {
      all = grid->levels_of(all);
    } else if (!is_float(dtype)) {
      for (float& value : std::span(all.as<float>(), all.size())) value = std::round(value);
    }
    if (dtype != all.dtype) all = cast_for_input(all, dtype, name);
    if (!widens) all = all.reshaped(join({std::ssize(rows)}, example));
    batch.feeds.emplace_back(name, ir::wrap(all));
  }

  std::string name;
  DType dtype = DType::kFloat32;
  std::optional<analysis::InputGrid> grid;
  PictureRecipe recipe;
  /// The shape in which the input takes one picture.
  Dims example;
  /// Whether the input's width is open, and a longer line of text gets more of it.
  bool widens = false;
  std::function<Array(int64_t row)> pixels;
  std::function<Array(Indices)> stored;
  data::RowReader sizes;
};

const ir::Value* picture_input(const DatasetBuilder& builder) {
  ir::Values inputs = builder.unfed_inputs();
  std::erase_if(inputs, [](const ir::Value* input) {
    return input->type.shape && input->type.shape->size() != 4;
  });
  if (inputs.size() == 1 && builder.options.input.empty()) return inputs[0];
  return builder.only_input("choose one with " + option("input"));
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
  recipe.pads &= !options.center_crop;
  recipe.flip = options.flip;
  recipe.random_crop = options.random_crop;
}

class PictureFeed final : public MediaFeed {
 public:
  PictureFeed(DatasetBuilder& builder, LabelKind kind)
      : builder_(builder),
        options_(builder.options.pictures),
        kind_(kind),
        input_(picture_input(builder)),
        known_(known_picture_recipe(builder.module)) {
    if (!known_ && !chooses_scaling(options_)) {
      formats::require_readable(builder.module, analysis::kPicturesKey,
                                fmt::format("mend it, or describe the pictures with {} or {}",
                                            option("preset"), option("mean")));
    }
    const bool shows_text = kind == LabelKind::kTranscripts;
    if (shows_text && (options_.flip || options_.random_crop)) {
      fail("{}: {} would make the pictures differ from their transcripts", builder.path,
           option(options_.flip ? "flip" : "random_crop"));
    }
    batches_->name = builder.name_of(input_);
    batches_->dtype = input_->type.dtype;
    batches_->grid = analysis::InputGrid::of(input_);
    builder.add(
        {input_},
        [batches = batches_](Indices rows, auto seed, Batch& batch) {
          (*batches)(rows, seed, batch);
        },
        [batches = batches_](Indices rows) { return batches->stored(rows); });
    builder.examples.slow = true;
  }

  void open(FileList files, const FileCheck& check_labels) override {
    batches_->pixels = [files](int64_t row) { return data::read_picture(files.path(row)); };
    batches_->stored = [files](Indices rows) { return files.bytes(rows); };
    builder_.examples.picture_file = [files](int64_t row) { return files.path(row); };
    const auto measure = [&](int64_t row) {
      const Dims shape = batches_->pixels(row).shape;
      return MediaSize{shape[0], shape[1]};
    };
    if (builder_.options.labelled) {
      batches_->sizes = survey_files(builder_.examples, builder_.path, measure, check_labels);
    } else {
      require_files(builder_.examples, builder_.path, files);
    }
    // Other readers may run the model before `fit` has had its turn.
    follow(possible_layouts(input_)[0]);
  }

  void open_in_memory(std::vector<Picture> list) {
    const auto pictures = std::make_shared<const std::vector<Picture>>(std::move(list));
    batches_->pixels = [pictures](int64_t row) { return pixels_of((*pictures)[row]); };
    batches_->stored = [pixels = batches_->pixels](Indices rows) {
      std::string bytes;
      for (const int64_t row : rows) {
        const Array one = pixels(row);
        bytes.append(one.as<char>(), one.byte_size());
      }
      return Array::from(bytes.data(), DType::kUInt8, {std::ssize(bytes)});
    };
    follow(possible_layouts(input_)[0]);
  }

  Framing fit() override {
    find_form_that_runs();
    const auto place = [batches = batches_](int64_t row, std::optional<std::uint64_t> seed) {
      return placement_of(batches->recipe, batches->shape_of(row),
                          PictureBatches::seed_for(row, seed));
    };
    const auto length = [batches = batches_](int64_t row) {
      return batches->width_for(batches->shape_of(row));
    };
    Examples& examples = builder_.examples;
    examples.placement = [place](int64_t row) { return place(row, std::nullopt); };
    examples.ragged |= batches_->widens && batches_->sizes.shape.empty();
    for (int64_t row = 0; batches_->widens && !examples.ragged && row < examples.size; ++row)
      examples.ragged = length(row) != length(0);
    return {batches_->recipe.size, layout_.last, place, length};
  }

  void finish() override {
    if (known_) {
      builder_.note("the pictures follow " + known_->source);
    } else if (options_.preset.empty()) {
      const bool takes_bytes =
          !batches_->grid && !chooses_scaling(options_) && analysis::scales_bytes(input_);
      const std::string preset = takes_bytes ? "raw" : usual_preset();
      const auto apply = [&](const std::string& name) { follow(layout_, name); };
      const bool open = builder_.options.labelled && takes_reals() && !chooses_scaling(options_);
      const std::optional<analysis::Answer<std::string>> best =
          open ? better_preset(builder_, layout_.channels, preset, apply) : std::nullopt;
      apply(best ? best->value : preset);
      if (!best && preset == kInputRange) {
        builder_.note(fmt::format("the pixels span the input's quantised range; {} changes that",
                                  option("preset")));
      } else {
        const char* reason = takes_bytes ? " suits the model's own scaling" : " is assumed";
        builder_.note(fmt::format("the preset {}; {} chooses another",
                                  best ? best->value + " has " + best->source : preset + reason,
                                  option("preset")));
      }
    }
    builder_.note(fmt::format("pictures: {}, channels {}, {}",
                              layout_.channels == 1 ? "grey" : "colour",
                              layout_.last ? "last" : "first", to_string(batches_->recipe)));
  }

 private:
  /// Stands for a preset by which black and white get the lowest and the highest level.
  static constexpr const char* kInputRange = "the input's range";

  [[nodiscard]] bool takes_reals() const { return is_float(input_->type.dtype) || batches_->grid; }

  [[nodiscard]] data::PixelScaling scaling_named(const std::string& preset) const {
    if (preset != kInputRange) return data::preset_named(preset);
    const auto [bottom, top] = batches_->grid->range();
    // A symmetric range of 16 bits says only how large the pixels get.
    return {.range = {item_size(input_->type.dtype) > 1 ? 0 : bottom, top}};
  }

  [[nodiscard]] std::string usual_preset() const {
    if (batches_->grid && !chooses_scaling(options_)) return kInputRange;
    if (!takes_reals()) return "raw";
    if (layout_.last || chooses_scaling(options_)) return "unit";
    if (kind_ == LabelKind::kTranscripts) return "inception";
    return layout_.channels == 3 ? "torchvision" : "unit";
  }

  [[nodiscard]] bool labels_have_places() const {
    return kind_ == LabelKind::kMasks || kind_ == LabelKind::kKeypoints;
  }

  /// The input's height and width, either of which may be unknown.
  [[nodiscard]] Dims declared_size() const {
    const Dims shape = input_->type.shape.value_or(Dims());
    if (shape.size() < 3) return {kUnknown, kUnknown};
    return shape.sub(shape.size() == 4 && !layout_.last ? 2 : 1).sub(0, 2);
  }

  /// Makes the batches follow a layout. `preset` scales the pixels where neither the model nor the
  /// options say how.
  void follow(ChannelLayout layout, const std::string& preset = {}) {
    layout_ = layout;
    PictureRecipe& recipe = batches_->recipe;
    recipe = known_
                 ? known_->value
                 : PictureRecipe{.pixels = scaling_named(preset.empty() ? usual_preset() : preset)};
    recipe.channels = layout.channels;
    recipe.channels_last = layout.last;
    const bool has_open_width =
        input_->type.shape.value_or(Dims(4, 0)).size() == 4 && declared_size()[1] == kUnknown;
    if (!known_) recipe.pads = kind_ == LabelKind::kTranscripts && has_open_width;
    // A mask or a keypoint may lie anywhere, so a crop counts only if it was trained with.
    const std::vector<LabelInfo> trained = stored_labels(builder_.remembered);
    if (labels_have_places() && (trained.empty() || trained[0].kind != kind_))
      recipe.center_crop = recipe.pads = false;
    apply_options(options_, recipe);
    choose_size(recipe);
    if (!recipe.center_crop) recipe.resize.clear();
    recipe.spread_over_channels();
    recipe.check();
    batches_->widens = recipe.pads && has_open_width;
    batches_->example = example_shape(
        input_,
        layout.last ? join(recipe.size, {layout.channels}) : join({layout.channels}, recipe.size),
        builder_.path);
    builder_.examples.preprocessing.set("pictures", to_json(recipe));
  }

  void choose_size(PictureRecipe& recipe) {
    if (!options_.size.empty()) return recipe.set_size(options_.size);
    const Dims declared = declared_size();
    if (!declared.contains(kUnknown)) return recipe.set_size(declared.to_vector());
    if (recipe.size.empty()) {
      const std::optional<Dims> bounded =
          analysis::bounded_picture_size(builder_.module, batches_->pixels(0).shape);
      if (bounded) return recipe.set_size(bounded->to_vector());
    }
    size_is_open_ = recipe.size.empty();
    if (size_is_open_) {
      // A loss on each pixel of a photograph would take gigabytes.
      constexpr int64_t kLongestEdge = 1024;
      if (labels_have_places() && recipe.longest_edge == 0) recipe.longest_edge = kLongestEdge;
      recipe.take_size_from(batches_->pixels(0));
      if (recipe.pads) recipe.size[1] = 4 * recipe.size[0];
    }
    std::vector<int64_t> size = recipe.size;
    for (size_t axis = 0; axis < 2; ++axis) {
      if (declared[axis] == kUnknown) continue;
      size[1 - axis] = divide_up(size[1 - axis] * declared[axis], size[axis]);
      size[axis] = declared[axis];
    }
    for (size_t axis = 0; axis < 2 && size_is_open_; ++axis) {
      if (declared[axis] != kUnknown) continue;
      size[axis] = std::max((size[axis] + multiple_ / 2) / multiple_, int64_t{1}) * multiple_;
    }
    if (size != recipe.size) recipe.set_size(size);
  }

  /// Where the input leaves its channels or its size open, the first form with which the model
  /// runs. One that joins maps of several scales needs a size that can be halved often enough.
  void find_form_that_runs() {
    const std::vector<ChannelLayout> layouts = possible_layouts(input_);
    const Dims multiples = size_is_open_ ? Dims{1, 32, 64} : Dims{1};
    if (layouts.size() * multiples.size() == 1) return;
    for (const int64_t multiple : multiples) {
      multiple_ = multiple;
      for (const ChannelLayout layout : layouts) {
        if (runs_with(builder_, [&] { follow(layout); })) return;
      }
    }
    // The run itself will say what is wrong.
    multiple_ = 1;
    follow(layouts[0]);
  }

  DatasetBuilder& builder_;
  const PictureOptions& options_;
  LabelKind kind_;
  const ir::Value* input_;
  std::optional<analysis::Answer<PictureRecipe>> known_;
  std::shared_ptr<PictureBatches> batches_ = std::make_shared<PictureBatches>();
  ChannelLayout layout_{};
  /// Whether the size follows from the first picture, and what it is then rounded to.
  bool size_is_open_ = false;
  int64_t multiple_ = 1;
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

std::unique_ptr<MediaFeed> picture_feed(DatasetBuilder& builder, LabelKind kind) {
  return std::make_unique<PictureFeed>(builder, kind);
}

void add_pictures(DatasetBuilder& builder, PictureList list, FunctionRef<void()> add_labels) {
  builder.count(std::ssize(list.pictures), builder.path);
  const auto is_file = [](const Picture& one) { return std::holds_alternative<fs::path>(one); };
  if (std::ranges::all_of(list.pictures, is_file)) {
    data::TextList::Writer names;
    for (const Picture& one : list.pictures) names.append(std::get<fs::path>(one).native());
    const std::optional<Medium> medium = medium_of(std::get<fs::path>(list.pictures[0]));
    return add_files(builder, medium.value_or(Medium::kPicture), {names.finish()}, add_labels);
  }
  const LabelKind kind = kind_without_columns(builder);
  PictureFeed feed(builder, kind);
  feed.open_in_memory(std::move(list.pictures));
  const Framing framing = feed.fit();
  builder.options.labelled ? add_labels() : describe_predictions(builder, kind, framing);
  feed.finish();
}

}  // namespace pullback::dataset
