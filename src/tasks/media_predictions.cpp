#include "tasks/media_predictions.h"

#include <algorithm>

#include "data/write_png.h"
#include "dataset/keypoint_coding.h"
#include "dataset/mask_coding.h"
#include "dataset/media_trial.h"
#include "dataset/micro_batches.h"
#include "dataset/resolved_batch.h"
#include "dataset/transcripts.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tasks/mask_predictions.h"
#include "tasks/text.h"
#include "tensor/fail.h"

namespace pullback::tasks {
namespace {

using dataset::DenseScores;
using dataset::LabelKind;

Tensor strings(std::vector<std::string> texts) {
  const Dims shape{std::ssize(texts)};
  return ir::wrap(Array::from_strings(std::move(texts), shape));
}

/// Turns each batch's scores into its rows at once, since all scores would not fit the memory.
class MediaPredictor {
 public:
  MediaPredictor(runtime::Runner& runner, const dataset::Examples& examples,
                 const PredictOptions& options, const Monitor& monitor)
      : runner_(runner),
        examples_(examples),
        options_(options),
        monitor_(monitor),
        info_(examples.labels[0]),
        output_(dataset::output_for(runner.module(), info_)) {}

  Results transcripts() {
    const data::Alphabet alphabet = alphabet_of(info_);
    const DenseScores scores = DenseScores::of_steps(output_);
    std::vector<std::string> texts;
    const Array confidences = Array::zeros(DType::kFloat32, {examples_.size});
    const auto read = [&](const Array& steps, int64_t row) {
      const auto classes = static_cast<size_t>(steps.shape[1]);
      if (classes != alphabet.symbols().size()) refuse(steps);
      const std::span<const float> all(steps.as<float>(), steps.size());
      texts.push_back(alphabet.read(all));
      double total = 0;
      double count = 0;
      for (int64_t step = 0, previous = -1; step < steps.shape[0]; ++step) {
        const std::span<const float> one = all.subspan(step * classes, classes);
        const int64_t best = std::ranges::max_element(one) - one.begin();
        if (std::exchange(previous, best) == best || best == alphabet.blank()) continue;
        total += scores.probability(one, best);
        ++count;
      }
      confidences.as<float>()[row] = static_cast<float>(total / std::max(count, 1.0));
    };
    for_each_example(scores, read);
    return {.arrays = {{"confidence", ir::wrap(confidences)}},
            .leading = {{heading("text"), strings(std::move(texts))}}};
  }

  Results keypoints() {
    const dataset::KeypointCoding coding = dataset::KeypointCoding::of(info_);
    const Array all = Array::empty(DType::kFloat32, {examples_.size, std::ssize(info_.columns)});
    for_each_batch(ir::wrap(output_), [&](const Array& result, int64_t first, int64_t rows) {
      const int64_t size = product(coding.shape());
      if (result.size() != rows * size) refuse(result);
      const Array wide = clone(result, DType::kFloat64);
      for (int64_t i = 0; i < rows; ++i) {
        std::ranges::copy(coding.from_shares(coding.decode(wide.as<double>() + i * size),
                                             examples_.placement(first + i)),
                          all.at(0, first + i).as<float>());
      }
    });
    return {.arrays = {{runner_.module().name_of(output_), ir::wrap(all)}},
            .headings = {info_.columns}};
  }

  /// Each is written to its file among `files`, or without those is returned.
  Results masks(const std::vector<std::string>& files) {
    const dataset::MaskCoding coding = dataset::MaskCoding::from_json(info_.details);
    const DenseScores scores = DenseScores::of_pixels(output_, coding.channels_last);
    const Array shares = Array::zeros(DType::kFloat32, {examples_.size, std::ssize(coding.values)});
    Tensors kept;
    for_each_example(scores, [&](const Array& map, int64_t row) {
      if (map.shape[2] != coding.channels) refuse(map);
      const Array classes =
          classes_of_pixels(map, examples_.placement(row), scores.are_probabilities() ? 0.5 : 0);
      std::vector<double> counts(coding.values.size());
      for (const std::int32_t index : std::span(classes.as<std::int32_t>(), classes.size()))
        ++counts[index];
      std::ranges::transform(counts, shares.at(0, row).as<float>(), [&](double count) {
        return static_cast<float>(count / static_cast<double>(classes.size()));
      });
      if (options_.out.empty()) kept.push_back(ir::wrap(coding.draw(classes)));
      if (!files.empty()) write_mask(files[row], coding, classes);
    });
    Results results{.arrays = {{"shares", ir::wrap(shares)}}, .headings = {info_.classes}};
    if (!files.empty()) results.leading = {{heading("mask"), strings(files)}};
    if (!kept.empty()) results.masks = {{heading("mask"), Tensor::list(kept, kept[0].dtype())}};
    return results;
  }

 private:
  static void write_mask(const std::filesystem::path& file, const dataset::MaskCoding& coding,
                         const Array& classes) {
    std::error_code ignored;  // The write will say what is wrong.
    std::filesystem::create_directories(file.parent_path(), ignored);
    std::vector<std::int32_t> palette = coding.palette;
    if (!palette.empty())
      palette.resize(std::max<size_t>(palette.size(), std::ranges::max(coding.values) + 1));
    platform::write_file(file, data::signed_png(data::encode_png(coding.draw(classes), palette)));
  }

  [[nodiscard]] std::string heading(const char* usual) const {
    return info_.columns.empty() ? usual : info_.columns[0];
  }

  [[noreturn]] void refuse(const Array& result) const {
    fail("the output {} gives {}, which does not fit the labels that the model remembers",
         describe(output_), describe(result));
  }

  void for_each_batch(const Tensor& value,
                      FunctionRef<void(const Array&, int64_t first, int64_t rows)> use) {
    const ir::Values values{ir::value_of(value)};
    const analysis::BatchAxes axes(values);
    // A batch of maps at their pictures' size is large, and runs no faster.
    const int64_t usual = info_.kind == LabelKind::kMasks ? 4 : 32;
    const int64_t size = examples_.ragged ? 1 : options_.batch_size.value_or(usual);
    dataset::DataLoader batches(examples_, {size});
    for (int64_t done = 0; const std::optional<Batch> batch = batches.next(); done += size) {
      advance_or_stop(monitor_, {"running", done, examples_.size});
      std::vector<runtime::Feed> feeds = runtime::resolve(runner_.module(), batch->feeds);
      use(std::get<Array>(dataset::run_in_micro_batches(runner_, feeds, values, axes)[0]), done,
          std::min(size, examples_.size - done));
    }
  }

  void for_each_example(const DenseScores& scores,
                        FunctionRef<void(const Array&, int64_t row)> use) {
    for_each_batch(scores.values(), [&](const Array& result, int64_t first, int64_t rows) {
      const Array all = scores.arranged(result);
      if (all.shape[0] != rows) refuse(result);
      for (int64_t i = 0; i < rows; ++i) use(all.at(0, i), first + i);
    });
  }

  runtime::Runner& runner_;
  const dataset::Examples& examples_;
  const PredictOptions& options_;
  const Monitor& monitor_;
  const dataset::LabelInfo& info_;
  const ir::Value* output_;
};

}  // namespace

bool wants_masks(ir::Module& module, const PredictOptions& options) {
  if (!names_masks(options.out) || !options.fetch.empty()) return false;
  const std::vector<dataset::LabelInfo> stored =
      dataset::stored_labels(dataset::stored_preprocessing(module));
  if (!options.data.task.empty()) return options.data.task == name_of(LabelKind::kMasks);
  if (!stored.empty()) return stored[0].kind == LabelKind::kMasks;
  const std::optional<Dims>& shape = dataset::output_for(module, {})->type.shape;
  return shape && shape->size() >= 3;
}

std::optional<Results> predict_media(runtime::Runner& runner, const dataset::Examples& examples,
                                     const PredictOptions& options, const data::OutputGuard& guard,
                                     const Monitor& monitor) {
  if (examples.labels.size() != 1 || !options.fetch.empty()) return std::nullopt;
  const LabelKind kind = examples.labels[0].kind;
  const std::string extension = data::extension_of(options.out);
  const bool wants_scores = extension == ".npy" || extension == ".npz" ||
                            extension == ".safetensors" || extension == ".bin";
  MediaPredictor predictor(runner, examples, options, monitor);
  if (kind == LabelKind::kKeypoints) return predictor.keypoints();
  if (kind == LabelKind::kTranscripts && !wants_scores) return predictor.transcripts();
  if (kind != LabelKind::kMasks || wants_scores) return std::nullopt;
  if (names_masks(options.out)) return predictor.masks(mask_files(examples, options.out, guard));
  return predictor.masks({});
}

}  // namespace pullback::tasks
