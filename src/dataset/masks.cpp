#include "dataset/masks.h"

#include <algorithm>
#include <cmath>

#include "analysis/classes.h"
#include "dataset/mask_coding.h"
#include "dataset/media_labels.h"
#include "dataset/media_trial.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "platform/mutex.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// [height, width, channels] of the output.
Dims map_shape(const DatasetBuilder& builder, const ir::Value* output, const Framing& framing) {
  const DenseScores scores = DenseScores::of_pixels(output, framing.channels_last);
  MediaTrial trial(builder, {scores.values()});
  return scores.arranged(trial.run(trial.batch(0))).shape.sub(1);
}

/// The user's names, or the model's, or else the classes' values.
std::vector<std::string> class_names(const DatasetBuilder& builder, const ir::Value* output,
                                     const MaskCoding& coding) {
  std::vector<std::string> names = builder.known_classes(0);
  if (names.empty() && output != nullptr) {
    if (const auto own = analysis::class_names(builder.module, output)) names = own->value;
  }
  if (names.size() == coding.values.size()) return names;
  names.clear();
  for (const MaskValue value : coding.values) names.push_back(name_of_value(value));
  return names;
}

/// The values in all masks. Any thread may add a mask.
class MaskSurvey {
 public:
  void add(const data::Raster& mask, int64_t row) {
    // No more classes are told apart, and a photograph's colours would fill the memory.
    constexpr size_t kMostValues = 1 << 16;
    std::map<MaskValue, int64_t> own;
    const int64_t size = mask.samples.shape[0] * mask.samples.shape[1];
    for (int64_t first = 0, last = 0; first < size && own.size() < kMostValues; first = last) {
      const MaskValue value = value_at(mask, first, false);
      while (++last < size && value_at(mask, last, false) == value) {
      }
      own[value] += last - first;
    }
    const std::lock_guard lock(mutex_);
    for (const auto& [value, pixels] : own) {
      if (counts_.size() >= kMostValues) break;
      const bool has_color = value >= 0 && value < std::ssize(mask.palette);
      MaskCount& count = counts_[{value, has_color ? mask.palette[value] : kNoPalette}];
      count = {count.pixels + pixels, std::min(count.first_row, row)};
    }
  }

  /// The palette, if the positions in it mean the same in all files and say more than its colours.
  [[nodiscard]] std::vector<std::int32_t> shared_palette() const {
    std::map<MaskValue, std::int32_t> colors;
    std::set<std::int32_t> greys;
    for (const auto& [key, count] : counts_) {
      const auto& [value, color] = key;
      if (color == kNoPalette && value < kColorBit) continue;
      if (color == kNoPalette || !colors.emplace(value, color).second) return {};
      if (value_of_color(color) < kColorBit) greys.insert(color);
    }
    if (greys.size() == colors.size()) return {};
    std::vector<std::int32_t> palette(colors.rbegin()->first + 1);
    for (const auto& [value, color] : colors) palette[value] = color;
    return palette;
  }

  [[nodiscard]] MaskCounts counts(bool by_color) const {
    MaskCounts all;
    for (const auto& [key, count] : counts_) {
      const auto& [value, color] = key;
      MaskCount& sum = all[by_color && color != kNoPalette ? value_of_color(color) : value];
      sum = {sum.pixels + count.pixels, std::min(sum.first_row, count.first_row)};
    }
    return all;
  }

 private:
  static constexpr std::int32_t kNoPalette = -1;

  platform::Mutex mutex_;
  /// By value and the palette's colour for it.
  std::map<std::pair<MaskValue, std::int32_t>, MaskCount> counts_;
};

/// For each of `count` cells over a part of a picture's side, the mask's pixel under its centre.
std::vector<int64_t> nearest(int64_t count, double start, double extent, int64_t picture_side,
                             int64_t mask_side) {
  const double scale = static_cast<double>(mask_side) / static_cast<double>(picture_side);
  std::vector<int64_t> pixels;
  for (int64_t i = 0; i < count; ++i) {
    const double center =
        start + (static_cast<double>(i) + 0.5) * extent / static_cast<double>(count);
    pixels.push_back(std::clamp<int64_t>(static_cast<int64_t>(center * scale), 0, mask_side - 1));
  }
  return pixels;
}

/// What it takes to make a batch. It outlives the builder.
struct MaskBatches {
  static constexpr std::int32_t kIgnored = -1;

  [[nodiscard]] std::optional<std::int32_t> class_of(MaskValue value) const {
    if (value == coding.ignored) return kIgnored;
    if (coding.blurred) return is_bright(value) ? 1 : 0;
    const auto found = std::ranges::find(coding.values, value);
    if (found == coding.values.end()) return std::nullopt;
    return found - coding.values.begin();
  }

  void sample(int64_t row, const data::Placement& at, std::int32_t* out) const {
    const data::Raster mask = data::read_raster(files.path(row));
    const Dims& size = mask.samples.shape;
    std::vector<int64_t> across = nearest(grid[1], at.box.left, at.box.width, at.width, size[1]);
    if (at.mirrored) std::ranges::reverse(across);
    std::optional<MaskValue> previous;
    std::optional<std::int32_t> index;
    for (const int64_t y : nearest(grid[0], at.box.top, at.box.height, at.height, size[0])) {
      for (const int64_t x : across) {
        const MaskValue value = value_at(mask, y * size[1] + x, coding.by_color);
        if (std::exchange(previous, value) != value) index = class_of(value);
        if (!index) fail("{}: the value {} is no class", files.path(row), name_of_value(value));
        *out++ = *index;
      }
    }
  }

  void operator()(Indices rows, std::optional<std::uint64_t> seed, Batch& batch) const {
    const Array classes = Array::empty(DType::kInt32, join({std::ssize(rows)}, grid));
    for (int64_t i = 0; i < std::ssize(rows); ++i)
      sample(rows[i], framing.place(rows[i], seed), classes.at(0, i).as<std::int32_t>());
    if (has_gaps) {
      const Array counted = Array::empty(DType::kUInt8, classes.shape);
      auto* flag = counted.as<std::uint8_t>();
      for (std::int32_t& index : std::span(classes.as<std::int32_t>(), classes.size())) {
        *flag++ = index == kIgnored ? 0 : 1;
        index = std::max(index, 0);
      }
      batch.masks.push_back(ir::wrap(counted));
    }
    batch.labels.push_back(ir::wrap(classes));
  }

  FileList files;
  Framing framing;
  MaskCoding coding = {};
  /// The output's height and width.
  Dims grid = {};
  bool has_gaps = false;
};

class MaskLabels final : public MediaLabels {
 public:
  MaskLabels(DatasetBuilder& builder, const data::Table& table, size_t column, LabelInfo info)
      : builder_(builder), names_(table, column, Medium::kPicture), info_(std::move(info)) {
    columns = {column};
    kind = LabelKind::kMasks;
  }

  void read(data::Table& table) override { names_.read(table); }

  FileCheck close() override {
    files_ = names_.finish();
    return [this](int64_t row, const MediaSize& picture) {
      const std::string path = files_.path(row);
      const data::Raster mask = data::read_raster(path);
      const int64_t height = mask.samples.shape[0];
      const int64_t width = mask.samples.shape[1];
      // Another size will do if the aspect is the same, but for rounding.
      if (std::abs(height * picture[1] - width * picture[0]) >
          std::max(height + width, picture[0] + picture[1])) {
        fail("{}: the mask is {} by {} pixels, but its picture is {} by {}", path, width, height,
             picture[1], picture[0]);
      }
      survey_.add(mask, row);
    };
  }

  void add(const Framing& framing) override {
    const ir::Value* output = output_of_labels(builder_, info_);
    const Dims shape =
        output != nullptr ? map_shape(builder_, output, framing) : join(framing.size, {0});
    MaskBatches batches{files_, framing, choose_coding(output, shape[2]), shape.sub(0, 2)};
    batches.coding.channels_last = framing.channels_last;
    std::vector<std::string> names;
    for (const auto& [value, count] : survey_.counts(batches.coding.by_color)) {
      const std::optional<std::int32_t> index = batches.class_of(value);
      batches.has_gaps |= index == MaskBatches::kIgnored;
      if (index) continue;
      for (const MaskValue known : batches.coding.values) names.push_back(name_of_value(known));
      fail(
          "{}: {}: the value {} is none of the classes, which are {}; leave it out with {}, or "
          "train with {}",
          builder_.examples.name(count.first_row), files_.path(count.first_row),
          name_of_value(value), data::quoted_list(names), option("ignore_index"),
          option("new_head"));
    }
    if (batches.has_gaps && !builder_.options.mask.empty())
      fail("{}: masks with an ignored value take no {}", builder_.path, option("mask"));
    note(batches);
    info_.classes = class_names(builder_, output, batches.coding);
    info_.row_shape = batches.grid;
    info_.distributions = false;
    info_.most = static_cast<double>(info_.classes.size() - 1);
    info_.details = batches.coding.to_json();
    builder_.examples.labels.push_back(std::move(info_));
    builder_.add({}, batches, [files = files_](Indices rows) { return files.bytes(rows); });
  }

 private:
  /// `channels` is 0 for a new head.
  [[nodiscard]] MaskCoding choose_coding(const ir::Value* output, int64_t channels) const {
    const DataOptions& options = builder_.options;
    std::optional<MaskValue> ignored = options.ignore_index;
    const std::optional<LabelInfo> trained = trained_labels(builder_, kind);
    if (trained && options.classes.empty()) {
      MaskBatches before{.coding = MaskCoding::from_json(trained->details)};
      MaskCoding& coding = before.coding;
      if (ignored) coding.ignored = ignored;
      const auto has_class = [&](const auto& entry) {
        return before.class_of(entry.first).has_value();
      };
      const MaskCounts counts = survey_.counts(coding.by_color);
      // Indices, and black and white, mean the same to anyone. Other values are the training's own.
      const bool is_own = coding.values != MaskCoding::usual(std::ssize(coding.values)).values &&
                          coding.values != MaskCoding::usual(1).values;
      const bool fits = coding.blurred ? is_bright(counts.rbegin()->first)
                                       : std::ranges::all_of(counts, has_class);
      if (coding.channels == channels && (is_own || fits)) return coding;
    }
    const bool names_colors =
        !options.classes.empty() && options.classes[0].find('#') != std::string::npos;
    std::vector<std::int32_t> palette = survey_.shared_palette();
    if (names_colors) palette.clear();
    const MaskCounts counts = survey_.counts(palette.empty());
    std::optional<MaskCoding> coding = code_masks(counts, channels, ignored, options.classes);
    if (!coding) refuse(counts, output, channels);
    coding->by_color = palette.empty();
    coding->palette = std::move(palette);
    return *coding;
  }

  [[noreturn]] void refuse(const MaskCounts& counts, const ir::Value* output,
                           int64_t channels) const {
    std::vector<std::string> names;
    for (const auto& entry : counts) names.push_back(name_of_value(entry.first));
    const int64_t last = counts.rbegin()->second.first_row;
    fail(
        "{}: the masks hold {} different values, {}, the last of them in {}, which do not tell the "
        "classes of {}; leave one out with {}, or list each class's value or colour with {}{}",
        builder_.path, names.size(), data::quoted_list(names), files_.path(last),
        output != nullptr ? fmt::format("the output {}, which has {}", describe(output),
                                        std::max<int64_t>(channels, 2))
                          : "a new head",
        option("ignore_index"), option("classes"),
        output != nullptr ? ", or train with " + option("new_head") : "");
  }

  void note(const MaskBatches& batches) const {
    const MaskCoding& coding = batches.coding;
    std::vector<std::string> names;
    for (const MaskValue value : coding.values) names.push_back(name_of_value(value));
    builder_.note(fmt::format("labels: the masks in \"{}\", at {}x{}; the classes are {}{}{}",
                              info_.columns[0], batches.grid[0], batches.grid[1],
                              coding.blurred ? "the nearer of " : "", data::quoted_list(names),
                              batches.has_gaps && coding.ignored
                                  ? ", and " + name_of_value(*coding.ignored) + " is ignored"
                                  : ""));
  }

  DatasetBuilder& builder_;
  FileColumn names_;
  LabelInfo info_;
  FileList files_;
  MaskSurvey survey_;
};

}  // namespace

std::unique_ptr<MediaLabels> mask_labels(DatasetBuilder& builder, const data::Table& table,
                                         size_t column, LabelInfo info) {
  return std::make_unique<MaskLabels>(builder, table, column, std::move(info));
}

void describe_masks(const DatasetBuilder& builder, const ir::Value* output, const Framing& framing,
                    LabelInfo& info) {
  MaskCoding coding = MaskCoding::usual(map_shape(builder, output, framing)[2]);
  coding.channels_last = framing.channels_last;
  info.classes = class_names(builder, output, coding);
  info.details = coding.to_json();
}

}  // namespace pullback::dataset
