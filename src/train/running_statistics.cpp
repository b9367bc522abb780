#include "train/running_statistics.h"

#include <algorithm>
#include <map>

#include "tensor/device.h"

namespace pullback::train {
namespace {

/// `sums` has the counts of all channels, then their sums, and then their sums of squares.
void move_towards(const double* sums, const analysis::BatchNormLayer& norm, const Array& means,
                  const Array& variances) {
  const int64_t channels = means.size();
  for (int64_t i = 0; i < channels; ++i) {
    const double count = sums[i];
    if (count == 0) continue;
    const double mean = sums[channels + i] / count;
    const double variance = std::max(sums[2 * channels + i] / count - mean * mean, 0.0);
    means.as<double>()[i] = std::lerp(mean, means.as<double>()[i], norm.momentum);
    variances.as<double>()[i] = std::lerp(variance * (norm.is_unbiased ? count / (count - 1) : 1),
                                          variances.as<double>()[i], norm.momentum);
  }
}

}  // namespace

RunningStatistics::RunningStatistics(ir::Module& module,
                                     std::vector<analysis::BatchNormLayer> norms)
    : module_(&module), norms_(std::move(norms)) {
  for (const analysis::BatchNormLayer& norm : norms_) {
    channels_ += module.read(*ir::slot_of(norm.mean)).size();
    if (std::ranges::count(values_, norm.mean) == 0)
      values_.insert(values_.end(), {norm.mean, norm.variance});
  }
}

void RunningStatistics::begin_step() {
  if (!norms_.empty()) step_ = Array::zeros(DType::kFloat64, {3 * channels_});
}

void RunningStatistics::add(std::span<const Datum> results) {
  auto* total = step_.as<double>();
  for (const Datum& result : results.last(norms_.size())) {
    const Array sums = contiguous(to_host(std::get<Array>(result)));
    total = std::transform(total, total + sums.size(), sums.as<double>(), total, std::plus());
  }
}

void RunningStatistics::end_step() {
  if (!norms_.empty()) steps_.push_back(std::move(step_));
}

std::vector<Array> RunningStatistics::take_update(PeerGroup& peers) {
  if (norms_.empty()) return {};
  const std::vector<Array> steps = std::exchange(steps_, {});
  peers.all_reduce(PeerGroup::Topic::kBatch, {});
  peers.all_reduce_arrays(steps);
  std::map<const ir::Value*, Array> running;
  for (const ir::Value* value : values_) {
    const Array stored = module_->read(*ir::slot_of(value));
    copy(stored, running[value] = Array::empty(DType::kFloat64, stored.shape));
  }
  for (const Array& step : steps) {
    const double* sums = step.as<double>();
    for (const analysis::BatchNormLayer& norm : norms_) {
      move_towards(sums, norm, running[norm.mean], running[norm.variance]);
      sums += 3 * running[norm.mean].size();
    }
  }
  std::vector<Array> arrays;
  for (const ir::Value* value : values_) arrays.push_back(clone(running[value], value->type.dtype));
  return arrays;
}

}  // namespace pullback::train
