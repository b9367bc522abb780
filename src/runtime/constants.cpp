#include "runtime/constants.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "graph/builder.h"
#include "graph/content.h"
#include "graph/kernel.h"
#include "platform/once.h"
#include "pullback/error.h"
#include "tensor/device.h"
#include "tensor/mapped_array.h"

namespace pullback::runtime {
namespace {

using ir::Node;
using ir::Value;
using ir::Values;

std::vector<const Node*> nodes_behind(const Values& values) {
  return values.empty() ? std::vector<const Node*>() : schedule(*values[0]->node->region, values);
}

template <class T>
void append(std::string& key, T number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

std::string recipe_of(const Value* value, const Snapshots& stored) {
  constexpr size_t kLargestQuoted = 4096;
  std::string key;
  std::unordered_map<const Node*, size_t> positions;
  for (const Node* node : nodes_behind({value})) {
    positions.emplace(node, positions.size());
    append(key, node->op->index);
    const Array* literal = literal_of(node->output());
    if (const ir::Slot* slot = slot_of(node->output())) {
      append(key, stored.at(slot).version);
    } else if (literal != nullptr && literal->byte_size() > kLargestQuoted) {
      // Whoever holds the constant holds the literal too, so its address is not reused.
      append(key, literal->data);
      key += describe(*literal) + list_text(literal->strides);
    } else {
      node->attributes.append_key(key);
    }
    append(key, node->inputs.size());
    for (const Value* input : node->inputs) {
      append(key, positions.at(input->node));
      append(key, input->index);
    }
  }
  append(key, value->index);
  return key;
}

void align(Datum& datum) {
  if (auto* array = std::get_if<Array>(&datum)) *array = aligned(*array);
}

std::vector<Datum> compute(const Node& node, std::vector<Datum> inputs, const Snapshots& stored,
                           const ir::Backend& backend) {
  if (const Array* literal = literal_of(node.output())) return {*literal};
  if (const ir::Slot* slot = slot_of(node.output())) {
    const Array& value = stored.at(slot).value;
    return {value.defined() && is_float(value.dtype) ? to_host(value) : usable_value(*slot, value)};
  }
  try {
    // What is computed once is not worth compiling a device's kernel for.
    return evaluate(*node.op, node.attributes, std::move(inputs),
                    backend.device() != nullptr ? ir::cpu_backend() : backend);
  } catch (const Error&) {
    ir::rethrow_from(node.origin);
  }
}

/// Computes one value after the other, so that few unpacked weights exist at a time.
std::unordered_map<const Value*, Datum> compute(const Values& values, const Snapshots& stored,
                                                const ir::Backend& backend) {
  std::unordered_map<const Value*, int64_t> readers;
  for (const Value* value : values) ++readers[value];
  for (const Node* node : nodes_behind(values)) {
    for (const Value* input : node->inputs) ++readers[input];
  }
  std::unordered_map<const Value*, Datum> data;
  const auto is_known = [&](const Value* value) { return data.contains(value); };
  for (const Value* value : values) {
    for (const Node* node : schedule(*value->node->region, {value}, is_known)) {
      std::vector<Datum> inputs;
      std::vector<Array> spent;
      for (const Value* input : node->inputs) {
        Datum& datum = data.at(input);
        if (!node->op->has(ir::kTakesMisaligned)) align(datum);
        const bool is_last = --readers[input] == 0;
        const auto* array = std::get_if<Array>(&datum);
        if (is_last && array != nullptr && array->buffer->allocator == nullptr) {
          spent.push_back(*array);
        }
        inputs.push_back(is_last ? std::exchange(datum, {}) : datum);
      }
      std::vector<Datum> outputs = compute(*node, std::move(inputs), stored, backend);
      for (size_t i = 0; i < outputs.size(); ++i) data[node->output(i)] = std::move(outputs[i]);
      if (!node->op->has(ir::kMovesData)) std::ranges::for_each(spent, release_pages);
    }
    align(data.at(value));
  }
  return data;
}

/// Puts constants where a backend needs them, so that no run has to. Strings and shapes are read on
/// the host.
class ConstantUploader {
 public:
  explicit ConstantUploader(const ir::Backend& backend) : backend_(backend) {}

  std::shared_ptr<const Datum> operator()(Datum datum) {
    auto* array = std::get_if<Array>(&datum);
    if (backend_.device() != nullptr && array != nullptr && array->dtype != DType::kString &&
        backend_.supports(array->dtype) && !ir::tracks_content(ir::type_of(datum))) {
      *array = uploaded(*array);
    }
    return std::make_shared<const Datum>(std::move(datum));
  }

 private:
  /// A weight and its transpose, which the gradient of a layer's input needs, share one copy.
  Array uploaded(const Array& array) {
    if (!array.dense()) return migrate(array, *backend_.device());
    auto& [source, copy] = copies_[{array.data, array.size(), array.dtype}];
    if (!copy.defined()) copy = migrate(source = array, *backend_.device());
    return copy.view(array.shape, array.strides);
  }

  const ir::Backend& backend_;
  /// Each source is held, so that its address stays its own.
  std::map<std::tuple<const std::byte*, int64_t, DType>, std::pair<Array, Array>> copies_;
};

}  // namespace

int64_t bytes_of(const Constants& constants) {
  int64_t total = 0;
  std::unordered_set<const Buffer*> seen;
  for (const auto& constant : constants) {
    const auto* packed = std::get_if<std::shared_ptr<const Packed>>(constant.get());
    const Array& array = packed != nullptr ? (*packed)->storage : std::get<Array>(*constant);
    if (array.defined() && seen.insert(array.buffer.get()).second)
      total += static_cast<int64_t>(array.buffer->size);
  }
  return total;
}

std::vector<const ir::Slot*> slots_behind(const Values& values) {
  std::vector<const ir::Slot*> slots;
  for (const Node* node : nodes_behind(values)) {
    if (const ir::Slot* slot = slot_of(node->output())) slots.push_back(slot);
  }
  return slots;
}

std::shared_ptr<ConstantPool> ConstantPool::of(const ir::Module& graph,
                                               const ir::Backend& backend) {
  struct Pools {
    platform::Mutex mutex;
    std::map<std::pair<const ir::Module*, const ir::Backend*>, std::weak_ptr<ConstantPool>> open;
  };
  Pools& pools = platform::once([] { return Pools(); });
  const std::lock_guard lock(pools.mutex);
  std::shared_ptr<ConstantPool> pool = pools.open[{&graph, &backend}].lock();
  if (pool) return pool;
  std::erase_if(pools.open, [](const auto& entry) { return entry.second.expired(); });
  pools.open[{&graph, &backend}] = pool = std::make_shared<ConstantPool>(backend);
  return pool;
}

void ConstantPool::update(const Values& values, const Snapshots& stored, Constants& constants) {
  const std::lock_guard turn(turn_);
  Constants found(values.size());
  std::vector<std::string> recipes(values.size());
  Values missing;
  ConstantUploader place(backend_);
  for (size_t i = 0; i < values.size(); ++i) {
    if (const Array* literal = literal_of(values[i])) {
      found[i] = place(*literal);
      continue;
    }
    recipes[i] = recipe_of(values[i], stored);
    if (const auto known = known_.find(recipes[i]); known != known_.end()) {
      found[i] = known->second.lock();
    }
    if (!found[i]) missing.push_back(values[i]);
  }
  constants = std::move(found);  // The stale ones go before their successors are made.
  std::unordered_map<const Value*, Datum> computed = compute(missing, stored, backend_);
  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  for (size_t i = 0; i < values.size(); ++i) {
    if (constants[i]) continue;
    constants[i] = place(std::move(computed.at(values[i])));
    known_[recipes[i]] = constants[i];
  }
}

}  // namespace pullback::runtime
