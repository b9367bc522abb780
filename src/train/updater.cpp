#include "train/updater.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "eval/criterion.h"
#include "graph/describe.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "tensor/lasting.h"
#include "tensor/layout.h"
#include "tensor/mapped_array.h"

namespace pullback::train {
namespace {

ir::OpSpec works_in_place(std::string_view name) {
  return {.name = name,
          .attributes = {{"updates", ir::AttributeKind::kObject}},
          .flags = ir::kLowered | ir::kEffect | ir::kUnique | ir::kStopsGradient,
          .infer = [](const ir::Inference&) -> ir::Types { return {ir::Type::none()}; }};
}

const ir::Op kUpdate(works_in_place("update_parameters"));
const ir::Op kNorm(works_in_place("gradient_norm"));

Array zeroed(Array array) {
  std::memset(array.data, 0, array.byte_size());
  return array;
}

std::string key(size_t parameter, std::string_view part) {
  return fmt::format("{}/{}", parameter, part);
}

}  // namespace

Array Updater::Entry::allocate(DType type) const {
  return Array::empty(type, shape, *strides, lasting(product(shape) * item_size(type)));
}

bool Updater::Entry::has_layout(const Array& array) const {
  return array.shape == shape && same_layout(shape, array.strides, *strides);
}

Updater::Updater(ir::Module& module, const std::vector<Parameter>& parameters,
                 const std::vector<OptimizerSpec>& methods, const TrainerOptions& options)
    : module_(module),
      optimizers_(methods.begin(), methods.end()),
      rates_(methods.size()),
      coefficients_(methods.size()),
      clip_norm_(options.clip_norm),
      clip_value_(options.clip_value),
      attributes_{{"updates", work_}},
      update_kernel_(kUpdate, attributes_),
      norm_kernel_(kNorm, attributes_) {
  if (!(clip_norm_ >= 0 && clip_value_ >= 0)) fail("a limit on gradients cannot be negative");
  for (const Parameter& parameter : parameters) {
    const ir::Value* value = parameter.value;
    entries_.push_back(
        {value, ir::slot_of(value), parameter.method, compute_type(value->type.dtype)});
  }
  work_->entries.resize(entries_.size());
}

Array Updater::arrange(Entry& entry, const Array& gradient) {
  if (!entry.strides) {
    entry.shape = gradient.shape;
    entry.strides = strides_in_order(entry.shape, memory_order(entry.shape, gradient.strides));
  }
  if (gradient.dtype == entry.dtype && entry.has_layout(gradient)) return gradient;
  if (gradient.shape != entry.shape) fail("{} has changed its shape", describe(entry.value));
  if (!entry.rearranged.defined()) entry.rearranged = entry.allocate(entry.dtype);
  copy(gradient, entry.rearranged);
  return entry.rearranged;
}

void Updater::describe_gradients(std::span<Datum> gradients) {
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Array gradient = arrange(entries_[i], std::get<Array>(gradients[i]));
    work_->entries[i] = {
        .dtype = gradient.dtype, .size = gradient.size(), .gradient = gradient.data};
  }
}

double Updater::squared_norm() {
  norm_kernel_.run({}, heap(), environment_);
  return work_->squared_norm;
}

bool Updater::finite(std::span<Datum> gradients) {
  describe_gradients(gradients);
  return std::isfinite(squared_norm());
}

void Updater::blame_gradient() {
  const std::vector<ops::Update> all = work_->entries;
  size_t culprit = 0;
  for (; culprit + 1 < all.size(); ++culprit) {
    work_->entries = {all[culprit]};
    if (!std::isfinite(squared_norm())) break;
  }
  work_->entries = all;
  throw eval::Diverged(fmt::format(
      "the gradient of {} is NaN or infinite in update {}; check the data, or lower the "
      "learning rate",
      describe(entries_[culprit].value), updates + 1));
}

std::byte* Updater::writable_weight(Entry& entry) {
  ir::Slot& slot = *entry.slot;
  if (slot.value.shape != entry.shape) fail("{} has changed its shape", describe(entry.value));
  const bool narrow = slot.value.dtype != entry.dtype;
  if (narrow && entry.master_version != slot.version) {
    entry.master = entry.allocate(entry.dtype);
    copy(slot.value, entry.master);
  }
  // A run that has pinned the weight, a clone and a mapped file all keep their values.
  if (!slot.value.buffer.exclusive() || !entry.has_layout(slot.value)) {
    Array fresh = entry.allocate(slot.value.dtype);
    copy(slot.value, fresh);
    release_pages(slot.value);
    module_.store(slot, std::move(fresh));
  }
  entry.master_version = slot.version;
  return narrow ? entry.master.data : slot.value.data;
}

void Updater::read_schedules() {
  for (size_t i = 0; i < optimizers_.size(); ++i)
    rates_[i] = optimizers_[i].method().rate(updates, epochs);
}

void Updater::update(double scale) {
  const double norm = std::sqrt(squared_norm()) * scale;
  if (!std::isfinite(norm)) blame_gradient();
  if (clip_norm_ > 0) scale *= std::min(1.0, clip_norm_ / (norm + 1e-6));
  for (size_t i = 0; i < optimizers_.size(); ++i) {
    coefficients_[i] = optimizers_[i].coefficients(updates, rates_[i]);
    coefficients_[i].scale = scale;
    if (clip_value_ > 0) coefficients_[i].limit = clip_value_;
  }

  const std::lock_guard lock(module_.state_mutex);
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    ops::Update& update = work_->entries[i];
    update.coefficients = &coefficients_[entry.method];
    update.weight = writable_weight(entry);
    for (size_t j = 0; j < state_count(update.coefficients->rule); ++j) {
      if (j == entry.state.size()) entry.state.push_back(zeroed(entry.allocate(entry.dtype)));
      update.state[j] = entry.state[j].data;
    }
  }
  // Nothing fails from here on.
  update_kernel_.run({}, heap(), environment_);
  for (Entry& entry : entries_) {
    Array& weight = entry.slot->value;
    if (entry.master.defined()) {
      convert(entry.master.data, entry.dtype, weight.data, weight.dtype, weight.size());
    }
    module_.store(*entry.slot, std::move(weight));
    entry.master_version = entry.slot->version;
  }
  rate = rates_[0];
  ++updates;
}

void Updater::apply(std::span<Datum> gradients, double scale) {
  describe_gradients(gradients);
  update(scale);
}

ArraysByName Updater::weights() const {
  ArraysByName arrays;
  const ir::SlotCopies slots = module_.copy_slots();
  for (size_t i = 0; i < entries_.size(); ++i) {
    const ir::Slot& slot = slots.at(entries_[i].slot);
    arrays[key(i, "weight")] = usable_value(slot, slot.value);
  }
  return arrays;
}

void Updater::set_weights(const ArraysByName& arrays) {
  const std::scoped_lock lock(module_.writer_mutex, module_.state_mutex);
  for (size_t i = 0; i < entries_.size(); ++i) {
    module_.store(*entries_[i].slot, arrays.at(key(i, "weight")));
  }
}

ArraysByName Updater::state() const {
  ArraysByName arrays;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (entry.master.defined()) arrays[key(i, "master")] = entry.master;
    for (size_t j = 0; j < entry.state.size(); ++j) {
      arrays[key(i, fmt::format("state{}", j))] = entry.state[j];
    }
  }
  return arrays;
}

void Updater::check(const ArraysByName& arrays, bool has_state) const {
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    const Array weight = module_.read(*entry.slot);
    const auto expect = [&](std::string_view part, DType dtype) {
      const auto found = arrays.find(key(i, part));
      if (found == arrays.end()) fail("it lacks the {} of {}", part, describe(entry.value));
      if (found->second.dtype == dtype && found->second.shape == weight.shape) return;
      fail("the {} of {} is {}, not {}", part, describe(entry.value), describe(found->second),
           to_string(ir::Type{dtype, weight.shape}));
    };
    expect("weight", weight.dtype);
    if (!has_state) continue;
    for (size_t j = 0; j < state_count(optimizers_[entry.method].method().rule); ++j) {
      expect(fmt::format("state{}", j), entry.dtype);
    }
    if (weight.dtype != entry.dtype) expect("master", entry.dtype);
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
      Array array = entry.allocate(entry.dtype);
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
