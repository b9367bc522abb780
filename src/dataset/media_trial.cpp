#include "dataset/media_trial.h"

#include <algorithm>
#include <cmath>

#include "data/shuffle.h"
#include "dataset/micro_batches.h"
#include "dataset/resolved_batch.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "graph/rewrite.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::dataset {

MediaTrial::MediaTrial(const DatasetBuilder& builder, Tensors values)
    : data_(DatasetBuilder(builder).finish()),
      values_(std::move(values)),
      runner_(ir::copy_module(builder.module, {}, &values_),
              {.threads = thread_count(), .seed = 0}) {}

std::vector<int64_t> MediaTrial::sample(int64_t count) const {
  std::vector<int64_t> rows;
  for (int64_t i = 0; i < std::min(count, data_.size()); ++i)
    rows.push_back(data::shuffled(i, data_.size(), 0));
  return rows;
}

Array MediaTrial::run(const Batch& batch) {
  std::vector<runtime::Feed> feeds = runtime::resolve(runner_.module(), batch.feeds);
  ir::Values fetches;
  for (const Tensor& value : values_) fetches.push_back(ir::value_of(value));
  const std::vector<Datum> results =
      run_in_micro_batches(runner_, feeds, fetches, analysis::BatchAxes(fetches));
  const Array* first = results.empty() ? nullptr : std::get_if<Array>(results.data());
  return first != nullptr ? *first : Array();
}

DenseScores::DenseScores(const ir::Value* output, size_t rank, int64_t usual_axis)
    : output_(output), rank_(rank), scores_(analysis::scores_of(ir::wrap(output)).value) {
  const ir::Value* value = ir::value_of(scores_.values);
  examples_axis_ = analysis::BatchAxes({value}).of(value).value_or(0);
  const int64_t shown = scores_.axis.value_or(scores_.units_axis.value_or(usual_axis));
  const auto axis = static_cast<size_t>(shown < 0 ? shown + static_cast<int64_t>(rank) : shown);
  class_axis_ = axis < examples_axis_ ? axis + 1 : axis;
  if (class_axis_ != 1 && class_axis_ != rank - 1) class_axis_ = usual_axis;
}

Array DenseScores::arranged(const Array& result) const {
  const bool is_map = rank_ == 4;
  Array scores = result.defined() ? with_axis_moved(result, examples_axis_, 0) : result;
  if (is_map && scores.rank() == 3) scores = scores.reshaped(join(scores.shape, {1}));
  if (scores.rank() != rank_ || scores.size() == 0 || scores.dtype == DType::kString) {
    fail("the output {} is {}, which has no scores for each {}; train with {}", describe(output_),
         result.defined() ? describe(result) : "no array", is_map ? "pixel" : "step",
         option("new_head"));
  }
  const size_t axis = is_map && scores.shape[3] == 1   ? 3
                      : is_map && scores.shape[1] == 1 ? 1
                                                       : class_axis_;
  scores = with_axis_moved(scores, axis, rank_ - 1);
  return scores.dtype == DType::kFloat32 ? contiguous(scores) : clone(scores, DType::kFloat32);
}

double DenseScores::probability(std::span<const float> scores, size_t index) const {
  if (scores.size() == 1) {
    const double second = are_probabilities() ? scores[0] : 1 / (1 + std::exp(-double{scores[0]}));
    return index == 1 ? second : 1 - second;
  }
  if (are_probabilities()) return scores[index];
  const float most = std::ranges::max(scores);
  double total = 0;
  for (const float score : scores) total += std::exp(score - most);
  return std::exp(double{scores[index] - most}) / total;
}

}  // namespace pullback::dataset
