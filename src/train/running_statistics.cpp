#include "train/running_statistics.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "tensor/device.h"

namespace pullback::train {

RunningStatistics::Norm::Norm(const analysis::BatchNormLayer& layer, const ir::Backend& backend,
                              int64_t first, int64_t channels)
    : mean(ir::slot_of(layer.mean)),
      variance(ir::slot_of(layer.variance)),
      first(first),
      channels(channels),
      attributes{{"momentum", layer.momentum}, {"unbiased", layer.is_unbiased}},
      invocation(ops::kUpdateStatistics, attributes, backend) {}

RunningStatistics::RunningStatistics(ir::Module& module,
                                     std::span<const analysis::BatchNormLayer> norms,
                                     const ir::Backend& backend)
    : module_(&module), allocator_(backend.device() != nullptr ? backend.device() : &heap()) {
  for (const analysis::BatchNormLayer& norm : norms) {
    const int64_t channels = module.read(*ir::slot_of(norm.mean)).size();
    norms_.emplace_back(norm, backend, size_, channels);
    size_ += 3 * channels;
    if (std::ranges::count(values_, norm.mean) == 0)
      values_.insert(values_.end(), {norm.mean, norm.variance});
  }
}

void RunningStatistics::begin_step() {
  if (norms_.empty()) return;
  if (ended_ == steps_.size())
    steps_.push_back(Array::empty(DType::kFloat64, {size_}, *allocator_));
  fill_zeros(steps_[ended_]);
}

void RunningStatistics::add(std::span<const Datum> results) {
  results = results.last(norms_.size());
  for (size_t i = 0; i < norms_.size(); ++i) {
    const Array sums = contiguous(std::get<Array>(results[i]), *allocator_);
    const Array total = norms_[i].sums_in(steps_[ended_]);
    if (Device* device = total.device()) {
      device->add(sums, total);
    } else {
      auto* first = total.as<double>();
      std::transform(first, first + total.size(), sums.as<double>(), first, std::plus());
    }
  }
}

void RunningStatistics::end_step() {
  if (!norms_.empty()) ++ended_;
}

void RunningStatistics::share(PeerGroup& peers) {
  if (norms_.empty() || peers.alone()) return;
  std::vector<Array> shared(ended_);
  for (size_t i = 0; i < ended_; ++i) shared[i] = to_host(steps_[i]);
  peers.all_reduce(PeerGroup::Topic::kBatch, {});
  peers.all_reduce_arrays(shared);
  for (size_t i = 0; i < ended_ && allocator_->device() != nullptr; ++i) copy(shared[i], steps_[i]);
}

void RunningStatistics::make_writable() {
  for (const ir::Value* value : values_) {
    ir::Slot& slot = *ir::slot_of(value);
    // A run that has pinned the value, a clone and a mapped file all keep theirs.
    if (!slot.value.buffer.exclusive() || slot.value.device() != allocator_->device() ||
        !slot.value.contiguous()) {
      module_->store(slot, clone(slot.value, {}, *allocator_));
    }
  }
}

void RunningStatistics::update() {
  ir::Environment environment;
  for (const Array& step : std::span(steps_).first(std::exchange(ended_, 0))) {
    for (Norm& norm : norms_) {
      std::array<Datum, 3> operands{norm.sums_in(step), norm.mean->value, norm.variance->value};
      norm.invocation.run(operands, heap(), environment);
    }
  }
  for (const ir::Value* value : values_) {
    ir::Slot& slot = *ir::slot_of(value);
    module_->store(slot, std::move(slot.value));
  }
}

}  // namespace pullback::train
