#include "train/updater.h"

#include <algorithm>
#include <cmath>

#include "eval/criterion.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "runtime/backends.h"
#include "tensor/convert.h"
#include "tensor/device.h"
#include "tensor/fail.h"
#include "tensor/layout.h"
#include "tensor/mapped_array.h"
#include "tensor/weight_allocator.h"

namespace pullback::train {
namespace {

std::string key(size_t parameter, std::string_view part) {
  return fmt::format("{}/{}", parameter, part);
}

}  // namespace

Allocator& Updater::allocator_for(size_t size) const {
  return backend_.device() != nullptr ? *backend_.device() : weight_allocator(size);
}

Array Updater::allocate(const Entry& entry, DType dtype) const {
  return Array::empty(dtype, entry.shape, *entry.strides,
                      allocator_for(product(entry.shape) * item_size(dtype)));
}

bool Updater::Entry::has_layout(const Array& array) const {
  return array.shape == shape && same_layout(shape, array.strides, *strides);
}

Updater::Updater(ir::Module& module, const std::vector<Parameter>& parameters,
                 RunningStatistics& statistics, const std::vector<OptimizerSpec>& methods,
                 const TrainerOptions& options)
    : module_(module),
      backend_(runtime::backend_for(options.device)),
      statistics_(statistics),
      optimizers_(methods.begin(), methods.end()),
      rates_(methods.size()),
      coefficients_(methods.size()),
      clip_norm_(options.clip_norm),
      clip_value_(options.clip_value) {
  if (!(clip_norm_ >= 0 && clip_value_ >= 0)) fail("a limit on gradients cannot be negative");
  for (const Parameter& parameter : parameters) {
    const ir::Value* value = parameter.value;
    entries_.push_back(
        {value, ir::slot_of(value), parameter.method, compute_type(value->type.dtype)});
  }
  for (const OptimizerSpec& method : methods) update_calls_.emplace_back(method.rule, backend_);
}

std::span<Datum> Updater::arrange(std::span<Datum> gradients) {
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    auto& gradient = std::get<Array>(gradients[i]);
    if (!entry.strides) {
      entry.shape = gradient.shape;
      entry.strides = strides_in_order(entry.shape, memory_order(entry.shape, gradient.strides));
    }
    if (gradient.dtype == entry.dtype && gradient.device() == backend_.device() &&
        entry.has_layout(gradient)) {
      continue;
    }
    if (gradient.shape != entry.shape) fail("{} has changed its shape", describe(entry.value));
    if (!entry.rearranged.defined()) entry.rearranged = allocate(entry, entry.dtype);
    copy(gradient, entry.rearranged);
    gradient = entry.rearranged;
  }
  return gradients.first(entries_.size());
}

double Updater::squared_norm(std::span<Datum> gradients) {
  const Datum total = std::move(norm_call_.run(gradients, scratch_, environment_)[0]);
  return std::get<Array>(total).item();
}

bool Updater::finite(std::span<const Datum> gradients) {
  // A rearranged gradient lasts only until the next `arrange`, so the caller keeps its own.
  std::vector<Datum> copies(gradients.begin(), gradients.end());
  return std::isfinite(squared_norm(arrange(copies)));
}

void Updater::blame_gradient(std::span<Datum> gradients) {
  size_t culprit = 0;
  for (; culprit + 1 < entries_.size(); ++culprit) {
    const std::vector<Datum> norm = evaluate(ops::kSquaredNorm, {}, {gradients[culprit]}, backend_);
    if (!std::isfinite(std::get<Array>(norm[0]).item())) break;
  }
  throw eval::Diverged(fmt::format(
      "the gradient of {} is NaN or infinite in update {}; check the data, or lower the "
      "learning rate",
      describe(entries_[culprit].value), updates + 1));
}

void Updater::make_writable(Entry& entry) {
  ir::Slot& slot = *entry.slot;
  if (slot.value.shape != entry.shape) fail("{} has changed its shape", describe(entry.value));
  if (slot.value.dtype != entry.dtype && entry.master_version != slot.version) {
    entry.master = allocate(entry, entry.dtype);
    copy(slot.value, entry.master);
  }
  // A run that has pinned the weight, a clone and a mapped file all keep their values.
  if (!slot.value.buffer.exclusive() || slot.value.device() != backend_.device() ||
      !entry.has_layout(slot.value)) {
    Array fresh = allocate(entry, slot.value.dtype);
    copy(slot.value, fresh);
    release_pages(slot.value);
    module_.store(slot, std::move(fresh));
  }
  entry.master_version = slot.version;
  while (entry.state.size() < state_count(optimizers_[entry.method].method().rule))
    fill_zeros(entry.state.emplace_back(allocate(entry, entry.dtype)));
}

void Updater::read_schedules() {
  for (size_t i = 0; i < optimizers_.size(); ++i)
    rates_[i] = optimizers_[i].method().rate(updates, epochs);
}

void Updater::apply(std::span<Datum> gradients, double scale) {
  const double norm = std::sqrt(squared_norm(arrange(gradients))) * scale;
  if (!std::isfinite(norm)) blame_gradient(gradients);
  if (clip_norm_ > 0) scale *= std::min(1.0, clip_norm_ / (norm + 1e-6));
  for (size_t i = 0; i < optimizers_.size(); ++i) {
    coefficients_[i] = optimizers_[i].coefficients(updates, rates_[i]);
    coefficients_[i].scale = scale;
    if (clip_value_ > 0) coefficients_[i].limit = clip_value_;
  }

  const std::lock_guard lock(module_.state_mutex);
  for (Entry& entry : entries_) make_writable(entry);
  statistics_.make_writable();
  // Nothing fails from here on.
  for (size_t method = 0; method < update_calls_.size(); ++method) {
    for (size_t i = 0; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      if (entry.method != method) continue;
      update_calls_[method].add(std::get<Array>(gradients[i]),
                                entry.master.defined() ? entry.master : entry.slot->value,
                                entry.state);
    }
    update_calls_[method].run(coefficients_[method], environment_);
  }
  for (Entry& entry : entries_) {
    Array& weight = entry.slot->value;
    if (entry.master.defined()) copy(entry.master, weight);
    module_.store(*entry.slot, std::move(weight));
    entry.master_version = entry.slot->version;
  }
  statistics_.update();
  rate = rates_[0];
  ++updates;
}

ArraysByName Updater::weights() const {
  ArraysByName arrays;
  const ir::SlotCopies slots = module_.copy_slots();
  for (size_t i = 0; i < entries_.size(); ++i) {
    const ir::Slot& slot = slots.at(entries_[i].slot);
    arrays[key(i, "weight")] = usable_value(slot, slot.value);
  }
  for (size_t i = 0; i < statistics_.values().size(); ++i) {
    const ir::Slot& slot = slots.at(ir::slot_of(statistics_.values()[i]));
    arrays[key(i, "statistic")] = usable_value(slot, slot.value);
  }
  return arrays;
}

void Updater::set_weights(const ArraysByName& arrays) {
  const std::scoped_lock lock(module_.writer_mutex, module_.state_mutex);
  for (size_t i = 0; i < entries_.size(); ++i) {
    module_.store(*entries_[i].slot, arrays.at(key(i, "weight")));
  }
  for (size_t i = 0; i < statistics_.values().size(); ++i) {
    module_.store(*ir::slot_of(statistics_.values()[i]), arrays.at(key(i, "statistic")));
  }
}

ArraysByName Updater::state() const {
  ArraysByName arrays;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (entry.master.defined()) arrays[key(i, "master")] = to_host(entry.master);
    for (size_t j = 0; j < entry.state.size(); ++j) {
      arrays[key(i, fmt::format("state{}", j))] = to_host(entry.state[j]);
    }
  }
  return arrays;
}

void Updater::check(const ArraysByName& arrays, bool has_state) const {
  const auto expect = [&](size_t i, std::string_view part, const ir::Value* value, DType dtype) {
    const Dims shape = module_.read(*ir::slot_of(value)).shape;
    const auto found = arrays.find(key(i, part));
    if (found == arrays.end()) fail("it lacks the {} of {}", part, describe(value));
    if (found->second.dtype == dtype && found->second.shape == shape) return;
    fail("the {} of {} is {}, not {}", part, describe(value), describe(found->second),
         to_string(ir::Type{dtype, shape}));
  };
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    const DType dtype = entry.value->type.dtype;
    expect(i, "weight", entry.value, dtype);
    if (!has_state) continue;
    for (size_t j = 0; j < state_count(optimizers_[entry.method].method().rule); ++j) {
      expect(i, fmt::format("state{}", j), entry.value, entry.dtype);
    }
    if (dtype != entry.dtype) expect(i, "master", entry.value, entry.dtype);
  }
  for (size_t i = 0; i < statistics_.values().size(); ++i) {
    expect(i, "statistic", statistics_.values()[i], statistics_.values()[i]->type.dtype);
  }
}

void Updater::set_state(const ArraysByName& arrays) {
  sums_.clear();
  agreed_ = false;
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    entry = {entry.value, entry.slot, entry.method, entry.dtype};
    if (updates == 0) continue;
    const Array weight = module_.read(*entry.slot);
    entry.shape = weight.shape;
    entry.strides = weight.strides;
    const auto restored = [&](std::string_view part) {
      Array array = allocate(entry, entry.dtype);
      copy(arrays.at(key(i, part)), array);
      return array;
    };
    for (size_t j = 0; j < state_count(optimizers_[entry.method].method().rule); ++j) {
      entry.state.push_back(restored(fmt::format("state{}", j)));
    }
    if (weight.dtype != entry.dtype) entry.master = restored("master");
    entry.master_version = entry.slot->version;
  }
}

}  // namespace pullback::train
