#pragma once

#include "analysis/scores.h"
#include "dataset/builder.h"

// Runs on a few examples, for what a model's files leave open.
namespace pullback::dataset {

/// Computes values for the builder's examples as they are fed so far. It works in a copy of their
/// graph, since a run may assign to variables.
class MediaTrial {
 public:
  MediaTrial(const DatasetBuilder& builder, Tensors values);

  /// Up to `count` different examples, at random.
  [[nodiscard]] std::vector<int64_t> sample(int64_t count) const;
  [[nodiscard]] Batch batch(int64_t row) const { return data_.batch({row}); }
  /// The first value, if it is an array.
  Array run(const Batch& batch);

 private:
  Dataset data_;
  Tensors values_;
  runtime::Runner runner_;
};

/// The scores that an output has for each pixel of a picture, or each step of a transcript.
class DenseScores {
 public:
  /// `channels_last` is the layout of a map of pixels, where the graph does not show that.
  static DenseScores of_pixels(const ir::Value* output, bool channels_last) {
    return {output, 4, channels_last ? 3 : 1};
  }
  static DenseScores of_steps(const ir::Value* output) { return {output, 3, 2}; }

  /// The value to compute: the logits behind the output, if the graph has them.
  [[nodiscard]] const Tensor& values() const { return scores_.values; }
  [[nodiscard]] bool are_probabilities() const {
    return scores_.form == analysis::Scores::kProbabilities;
  }
  /// Its result as f32, with the examples first and the classes last.
  [[nodiscard]] Array arranged(const Array& result) const;
  /// The probability of a class, from the scores of all. A lone score is that of the second class.
  [[nodiscard]] double probability(std::span<const float> scores, size_t index) const;

 private:
  DenseScores(const ir::Value* output, size_t rank, int64_t usual_axis);

  const ir::Value* output_;
  size_t rank_;
  analysis::Scores scores_;
  size_t examples_axis_;
  size_t class_axis_;
};

}  // namespace pullback::dataset
