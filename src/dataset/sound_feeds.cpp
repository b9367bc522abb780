// Sounds as a model's input: the choice of their recipe, and their batches.
#include "dataset/sound_feeds.h"

#include <algorithm>
#include <mutex>

#include "data/sound.h"
#include "formats/companions.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// The rate of nearly all models of speech.
constexpr int64_t kUsualRate = 16'000;

int64_t rank_of(const ir::Value* input) {
  return input->type.shape ? std::ssize(*input->type.shape) : kUnknown;
}

bool name_has(const DatasetBuilder& builder, const ir::Value* input, std::string_view word) {
  return data::fold_case(builder.name_of(input)).find(word) != std::string::npos;
}

const ir::Value* sound_input(const DatasetBuilder& builder) {
  ir::Values inputs = builder.unfed_inputs();
  std::erase_if(inputs, [&](const ir::Value* input) {
    // A row of features is far shorter than any sound.
    constexpr int64_t kFewestSamples = 256;
    const int64_t rank = rank_of(input);
    if (!is_float(input->type.dtype) || name_has(builder, input, "mask")) return true;
    if (rank == kUnknown) return false;
    const int64_t width = rank == 2 || rank == 3 ? product(input->type.shape->sub(1)) : 0;
    return width != kUnknown && width < kFewestSamples;
  });
  if (inputs.size() == 1 && builder.options.input.empty()) return inputs[0];
  return builder.only_input("choose the one for the sound with " + option("input"));
}

/// An input that says how much of each row of a batch is sound.
struct PaddingInput {
  std::string name;
  DType dtype;
  /// A one for each sample, rather than their number.
  bool is_mask;
};

/// What it takes to make a batch. It outlives the builder.
struct SoundBatches {
  /// With the input's channels, at the file's rate.
  [[nodiscard]] data::Sound read(int64_t row) const {
    const std::string path = files.path(row);
    data::Sound sound = data::read_sound(path);
    data::located(path, [&] {
      sound = data::mixed(sound, channels);
      if (!may_cut && length != kUnknown && sound.length_at(recipe.rate) > length) {
        fail("it lasts {:.2f} s, but the model hears only {:.2f} s; split it",
             seconds(sound.length_at(recipe.rate)), seconds(length));
      }
    });
    return sound;
  }

  [[nodiscard]] bool suits(int64_t rate) const { return !rate_is_assumed || rate == recipe.rate; }

  void check_rate(int64_t row, int64_t rate) const {
    if (suits(rate)) return;
    fail("{}: it has {} Hz, and nothing says which rate the model takes; give that with {}",
         files.path(row), rate, option("sample_rate"));
  }

  [[nodiscard]] double seconds(int64_t samples) const {
    return static_cast<double>(samples) / static_cast<double>(recipe.rate);
  }

  /// f32[length, channels].
  [[nodiscard]] Array samples(int64_t row) const {
    const data::Sound sound = read(row);
    check_rate(row, sound.rate);
    Array all = data::resampled(sound, recipe.rate).samples;
    if (length != kUnknown) all = all.narrowed(0, 0, std::min(length, all.shape[0]));
    if (recipe.normalize) data::normalize_samples(all);
    return all;
  }

  [[nodiscard]] Array features(const std::vector<Array>& sounds) const {
    const data::LogMel& mel = *recipe.mel;
    const Array all = Array::empty(DType::kFloat32, {std::ssize(sounds), mel.bands, mel.frames()});
    for (int64_t i = 0; i < std::ssize(sounds); ++i)
      copy(data::log_mel(sounds[i], recipe.rate, mel), all.at(0, i));
    return all;
  }

  [[nodiscard]] Array waveforms(const std::vector<Array>& sounds, int64_t width,
                                bool repeats) const {
    const int64_t rows = std::ssize(sounds);
    const Array all = Array::zeros(DType::kFloat32, {rows, width, channels});
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t own = sounds[i].shape[0];
      for (int64_t at = 0; at < (repeats ? width : 1); at += own) {
        const int64_t count = std::min(own, width - at);
        copy(sounds[i].narrowed(0, 0, count), all.at(0, i).narrowed(0, at, count));
      }
    }
    return !channel_axis ? all.at(2, 0) : *channel_axis == 1 ? all.transposed({0, 2, 1}) : all;
  }

  void operator()(Indices rows, std::optional<std::uint64_t> seed, Batch& batch) const {
    std::vector<Array> sounds;
    Dims lengths;
    for (const int64_t row : rows) lengths.push_back(sounds.emplace_back(samples(row)).shape[0]);
    const int64_t width = length != kUnknown ? length : std::ranges::max(lengths);
    // Silence would shift what a model pools over time, away from what it gets of one sound alone.
    const bool repeats = seed && may_cut && length == kUnknown && padding_inputs.empty();
    const Array fed = recipe.mel ? features(sounds) : waveforms(sounds, width, repeats);
    batch.feeds.emplace_back(name, ir::wrap(clone(fed, dtype)));
    for (const PaddingInput& input : padding_inputs) {
      Array told = Array::from_ints(lengths);
      if (input.is_mask) {
        told = Array::zeros(input.dtype, {std::ssize(rows), width});
        for (int64_t i = 0; i < std::ssize(rows); ++i)
          copy(Array::scalar(1, input.dtype), told.at(0, i).narrowed(0, 0, lengths[i]));
      }
      batch.feeds.emplace_back(input.name, ir::wrap(clone(told, input.dtype)));
    }
  }

  std::string name;
  DType dtype = DType::kFloat32;
  data::SoundRecipe recipe;
  bool rate_is_assumed = false;
  int64_t channels = 1;
  std::optional<size_t> channel_axis;
  /// The samples that the input takes, or `kUnknown`.
  int64_t length = kUnknown;
  /// False if a transcript would lose its end.
  bool may_cut = true;
  std::vector<PaddingInput> padding_inputs;
  FileList files;
};

class SoundFeed final : public MediaFeed {
 public:
  SoundFeed(DatasetBuilder& builder, LabelKind kind)
      : builder_(builder), input_(sound_input(builder)) {
    batches_->name = builder.name_of(input_);
    batches_->dtype = input_->type.dtype;
    batches_->may_cut = kind != LabelKind::kTranscripts && kind != LabelKind::kNextTokens;
    choose_recipe();
    batches_->recipe.mel ? fit_features() : fit_waveform();
    ir::Values inputs{input_};
    if (!batches_->recipe.mel && kind != LabelKind::kNextTokens) add_padding_inputs(inputs);
    builder.add(
        inputs,
        [batches = batches_](Indices rows, auto seed, Batch& batch) {
          (*batches)(rows, seed, batch);
        },
        [batches = batches_](Indices rows) { return batches->files.bytes(rows); });
    builder.examples.preprocessing.set("sound", to_json(batches_->recipe));
  }

  void open(FileList files, const FileCheck& check_labels) override {
    batches_->files = std::move(files);
    Examples& examples = builder_.examples;
    examples.slow = true;
    examples.ragged = batches_->length == kUnknown;
    builder_.note(fmt::format("sound: {}, by {}", to_string(batches_->recipe), source_));
    if (!builder_.options.labelled) return require_files(examples, builder_.path, batches_->files);
    // A rate that does not suit is one fault, and not one of each file.
    if (batches_->rate_is_assumed) refuse_rate_of_first();
    std::mutex mutex;
    std::pair<int64_t, int64_t> first_unsuited{examples.size, batches_->recipe.rate};
    const auto measure = [&](int64_t row) {
      const data::Sound sound = batches_->read(row);
      if (!batches_->suits(sound.rate)) {
        const std::scoped_lock lock(mutex);
        first_unsuited = std::min(first_unsuited, {row, sound.rate});
      }
      return MediaSize{sound.length_at(batches_->recipe.rate), batches_->channels};
    };
    sizes_ = survey_files(examples, builder_.path, measure, check_labels);
    batches_->check_rate(first_unsuited.first, first_unsuited.second);
    note_lengths();
  }

  Framing fit() override {
    const auto length = [fixed = batches_->length, sizes = sizes_](int64_t row) {
      return fixed != kUnknown ? fixed : size_at(sizes, row)[0];
    };
    return {.length = length,
            .hides_padding = !batches_->padding_inputs.empty() && batches_->length == kUnknown};
  }

 private:
  void choose_recipe() {
    data::SoundRecipe& recipe = batches_->recipe;
    const int64_t given = builder_.options.sample_rate;
    if (const auto known = known_sound_recipe(builder_.module)) {
      recipe = known->value;
      source_ = known->source;
    } else if (given == 0 || rank_of(input_) == 3) {
      formats::require_readable(
          builder_.module, analysis::kSoundKey,
          "feed arrays of features, or a waveform with " + option("sample_rate"));
    }
    if (given != 0) source_ = source_.empty() ? "the option" : source_ + " and the option";
    if (given != 0) recipe.rate = given;
    batches_->rate_is_assumed = recipe.rate == 0;
    if (batches_->rate_is_assumed) {
      recipe.rate = kUsualRate;
      source_ = "the files, whose rate is the usual one";
    }
    recipe.check();
  }

  void fit_features() {
    const data::LogMel& mel = *batches_->recipe.mel;
    batches_->length = mel.length;
    const Dims shape{kUnknown, mel.bands, mel.frames()};
    if (input_->type.shape && !ir::compatible(*input_->type.shape, shape)) {
      fail("the input {} is {}, but by {} it takes {}", describe(input_), to_string(input_->type),
           source_, to_string(shape));
    }
  }

  void fit_waveform() {
    const Dims shape = input_->type.shape.value_or(Dims{kUnknown, kUnknown});
    const auto is_channels = [](int64_t length) { return length == 1 || length == 2; };
    std::optional<size_t>& axis = batches_->channel_axis;
    if (shape.size() == 3 && is_channels(shape[2])) axis = 2;
    if (shape.size() == 3 && (is_channels(shape[1]) || shape.sub(1) == Dims{kUnknown, kUnknown}))
      axis = 1;
    if (!is_float(input_->type.dtype) || (shape.size() != 2 && !axis)) {
      fail(
          "the input {} is {}, which is no batch of waveforms, and no preprocessor_config.json "
          "beside the model asks for Whisper's features; feed arrays instead",
          describe(input_), to_string(input_->type));
    }
    batches_->length = shape[axis == 1 ? 2 : 1];
    if (axis) batches_->channels = std::max<int64_t>(shape[*axis], 1);
  }

  void add_padding_inputs(ir::Values& inputs) {
    for (const ir::Value* input : builder_.unfed_inputs()) {
      const bool is_mask = rank_of(input) == 2 && name_has(builder_, input, "attention_mask");
      const bool is_length =
          rank_of(input) == 1 && is_integer(input->type.dtype) && name_has(builder_, input, "len");
      if (input == input_ || (!is_mask && !is_length)) continue;
      inputs.push_back(input);
      batches_->padding_inputs.push_back({builder_.name_of(input), input->type.dtype, is_mask});
    }
  }

  void refuse_rate_of_first() const {
    int64_t rate = kUsualRate;
    try {
      rate = data::read_sound(batches_->files.path(0)).rate;
    } catch (const Error&) {
      return;  // The survey lists it.
    }
    batches_->check_rate(0, rate);
  }

  void note_lengths() {
    const int64_t room = batches_->length;
    int64_t shortest = INT64_MAX;
    int64_t longest = 0;
    int64_t cut = 0;
    sizes_.scan([&](const Array& block, int64_t /*first*/) {
      for (const auto& [length, channels] : std::span(block.as<MediaSize>(), block.shape[0])) {
        shortest = std::min(shortest, length);
        longest = std::max(longest, length);
        cut += room != kUnknown && length > room ? 1 : 0;
      }
    });
    builder_.examples.ragged &= shortest < longest;
    builder_.note(fmt::format(
        "the sounds last from {:.2f} to {:.2f} s{}", batches_->seconds(shortest),
        batches_->seconds(longest),
        cut == 0 ? "" : fmt::format("; {} are cut to {:.2f} s", cut, batches_->seconds(room))));
  }

  DatasetBuilder& builder_;
  const ir::Value* input_;
  std::string source_;
  std::shared_ptr<SoundBatches> batches_ = std::make_shared<SoundBatches>();
  data::RowReader sizes_;
};

}  // namespace

std::optional<analysis::Answer<data::SoundRecipe>> known_sound_recipe(const ir::Module& module) {
  const data::Json kept = stored_preprocessing(module)["sound"];
  if (kept.is_null()) return analysis::sound_recipe(module);
  data::SoundRecipe recipe;
  data::located(module.label + ": its recipe for sound",
                [&] { recipe = data::sound_recipe_from_json(kept); });
  return {{recipe, "the model's training"}};
}

std::unique_ptr<MediaFeed> sound_feed(DatasetBuilder& builder, LabelKind kind) {
  return std::make_unique<SoundFeed>(builder, kind);
}

}  // namespace pullback::dataset
