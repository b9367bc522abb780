// An updater's running sums of gradients.
#include <cmath>

#include "tensor/device.h"
#include "tensor/fail.h"
#include "train/updater.h"

namespace pullback::train {

using Topic = PeerGroup::Topic;

Updater::Sum& Updater::open_sum(size_t number) {
  if (number >= sums_.size()) sums_.resize(number + 1);
  Sum& sum = sums_[number];
  if (sum.blocks.empty()) {
    Sum made{.parts = std::vector<Datum>(entries_.size())};
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      int64_t size = 0;
      for (const Entry& entry : entries_) size += entry.dtype == dtype ? product(entry.shape) : 0;
      const Array& block = made.blocks.emplace_back(Array::zeros(dtype, {size}, allocator_for(0)));
      int64_t offset = 0;
      for (size_t i = 0; i < entries_.size(); ++i) {
        if (entries_[i].dtype != dtype) continue;
        made.parts[i] = block.view(entries_[i].shape, *entries_[i].strides, offset);
        offset += product(entries_[i].shape);
      }
    }
    sum = std::move(made);
  } else if (!sum.is_open) {
    for (const Array& block : sum.blocks) fill_zeros(block);
  }
  sum.is_open = true;
  return sum;
}

void Updater::add_to_sum(std::span<Datum> gradients, double factor, size_t sum) {
  const std::vector<Datum>& parts = open_sum(sum).parts;
  for (size_t i = 0; i < entries_.size(); ++i)
    sum_call_.add(std::get<Array>(gradients[i]), std::get<Array>(parts[i]));
  sum_call_.run({.a = -factor}, environment_);
}

void Updater::accumulate(std::span<Datum> gradients, double factor, size_t sum) {
  // This is checked first, since clipping would turn a NaN into a number.
  if (!std::isfinite(squared_norm(arrange(gradients)))) blame_gradient(gradients);
  add_to_sum(gradients, factor, sum);
}

void Updater::move_sum(size_t from, double factor, size_t to) {
  if (from >= sums_.size() || !sums_[from].is_open) return;
  add_to_sum(sums_[from].parts, factor, to);
  sums_[from].is_open = false;
}

void Updater::clear_sums(size_t first) {
  for (size_t i = first; i < sums_.size(); ++i) sums_[i].is_open = false;
}

// A peer with another share of the batch may have got another layout, or no gradient at all.
void Updater::agree_on_layouts(size_t sum, PeerGroup& peers) {
  std::vector<double> numbers;
  for (Entry& entry : entries_) {
    if (!entry.strides) entry.shape = module_.read(*entry.slot).shape;
    for (size_t axis = 0; axis < entry.shape.size(); ++axis) {
      numbers.push_back(peers.rank() == 0 ? static_cast<double>(entry.strides.value()[axis]) : 0);
    }
  }
  peers.all_reduce(Topic::kLayouts, numbers);
  auto number = numbers.begin();
  for (Entry& entry : entries_) {
    entry.strides = entry.shape;
    for (int64_t& stride : *entry.strides) stride = static_cast<int64_t>(*number++);
    entry.rearranged = {};
  }
  const std::vector<Sum> old = std::exchange(sums_, {});
  const std::vector<Datum>& parts = open_sum(sum).parts;
  for (size_t i = 0; sum < old.size() && old[sum].is_open && i < parts.size(); ++i) {
    copy(std::get<Array>(old[sum].parts[i]), std::get<Array>(parts[i]));
  }
  agreed_ = true;
}

void Updater::require_same_rates(PeerGroup& peers) const {
  std::vector<double> sums{1};
  for (const double own : rates_) sums.insert(sums.end(), {own, own * own});
  peers.all_reduce(Topic::kUpdate, sums);
  // The variance is the same number on every peer, so either all fail or none does.
  for (size_t i = 1; i < sums.size(); i += 2) {
    if (sums[0] * sums[i + 1] <= sums[i] * sums[i] * (1 + 1e-12)) continue;
    fail("the peers differ in the learning rate of update {}; each must have the same schedule",
         updates + 1);
  }
}

void Updater::apply_sum(size_t sum, double scale, PeerGroup& peers) {
  if (!peers.alone() && !agreed_) agree_on_layouts(sum, peers);
  Sum& total = open_sum(sum);
  if (!peers.alone()) {
    require_same_rates(peers);
    for (const Array& block : total.blocks) {
      const Array shared = to_host(block);
      peers.all_reduce_arrays({&shared, 1});
      if (block.device() != nullptr) copy(shared, block);
    }
  }
  apply(total.parts, scale);
}

}  // namespace pullback::train
