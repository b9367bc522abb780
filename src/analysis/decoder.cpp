#include "analysis/decoder.h"

#include <algorithm>
#include <numeric>

#include "analysis/generation_config.h"
#include "data/text.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

using ir::Value;

bool may_have_rank(const Value* value, size_t rank) {
  return value->type.kind == Kind::kArray &&
         (!value->type.shape || value->type.shape->size() == rank);
}

const ir::Module& owner_of(const Value* value) { return *value->node->region->module; }

/// The name without the prefix of a cached decoder.
std::string own_name(const Value* value) {
  const std::string name = owner_of(value).name_of(value);
  return name.starts_with(kCachedDecoderPrefix) ? name.substr(kCachedDecoderPrefix.size()) : name;
}

bool is_named(const Value* value, std::string_view word) {
  return data::fold_case(own_name(value)).find(word) != std::string::npos;
}

bool is_cache(const Value* value) {
  return value->type.kind == Kind::kArray && is_float(value->type.dtype) && value->type.shape &&
         value->type.shape->size() >= 3 && (is_named(value, "past") || is_named(value, "cache"));
}

std::optional<TokenInputs> token_inputs(const ir::Values& inputs) {
  TokenInputs found;
  for (const Value* input : inputs) {
    if (is_named(input, "use_cache")) {
      found.branch = input;
    } else if (is_named(input, "logits_to_keep")) {
      found.logits_to_keep = input;
    } else if (is_named(input, "cache_position")) {
      found.cache_positions = input;
    } else if (!may_have_rank(input, 2) || is_named(input, "encoder")) {
      continue;
    } else if (is_named(input, "mask")) {
      found.mask = input;
    } else if (is_named(input, "position")) {
      found.positions = input;
    } else if (is_named(input, "type") || is_named(input, "segment")) {
      found.types = input;
    } else if (is_integer(input->type.dtype) && std::exchange(found.tokens, input) != nullptr) {
      return std::nullopt;
    }
  }
  return found.tokens != nullptr ? std::optional(found) : std::nullopt;
}

/// The value that is named like the cache `past`, but as its present state and after `prefix`.
const Value* present_for(const Value* past, std::string_view prefix) {
  const std::string name = own_name(past);
  for (const std::string_view word : {"past_key_values", "past_key_value", "past"}) {
    const size_t at = name.find(word);
    if (at == std::string::npos) continue;
    const Value* found = owner_of(past).find(
        fmt::format("{}{}present{}", prefix, name.substr(0, at), name.substr(at + word.size())));
    if (found != nullptr) return found;
  }
  return nullptr;
}

Dims open_axes(const Dims& shape) {
  Dims axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == kUnknown) axes.push_back(axis);
  }
  return axes;
}

bool has_open_batch(const TokenInputs& inputs) {
  const std::optional<Dims>& shape = inputs.tokens->type.shape;
  return !shape || (*shape)[0] == kUnknown;
}

std::vector<KeyValueCache> caches_among(const ir::Values& values, const TokenInputs& inputs,
                                        std::string_view prefix) {
  std::vector<KeyValueCache> caches;
  for (const Value* past : values) {
    if (!is_cache(past)) continue;
    const Dims open = open_axes(*past->type.shape);
    const size_t batch_axis = has_open_batch(inputs) && !open.empty() ? open[0] : 0;
    caches.push_back({past, present_for(past, prefix), nullptr, batch_axis});
  }
  return caches;
}

const Value* logits_among(const ir::Values& outputs) {
  const Value* first = nullptr;
  for (const Value* output : outputs) {
    if (!is_float(output->type.dtype) || !may_have_rank(output, 3)) continue;
    if (is_named(output, "logits")) return output;
    if (first == nullptr && !is_named(output, "present")) first = output;
  }
  return first;
}

}  // namespace

int64_t TokenInputs::width() const {
  return tokens->type.shape ? tokens->type.shape->back() : kUnknown;
}

ir::Values TokenInputs::all() const {
  ir::Values values{tokens, mask, positions, cache_positions, types, branch, logits_to_keep};
  std::erase(values, nullptr);
  return values;
}

std::vector<runtime::Feed> TokenInputs::feeds(std::span<const TokenIds> rows, int64_t padding,
                                              int64_t past) const {
  int64_t length = width();
  for (const TokenIds& row : rows) length = std::max(length, std::ssize(row));
  const int64_t count = std::ssize(rows);
  const Array ids = Array::empty(DType::kInt64, {count, length});
  const Array present = Array::zeros(DType::kInt64, {count, past + length});
  std::fill_n(ids.as<int64_t>(), ids.size(), padding);
  for (int64_t i = 0; i < count; ++i) {
    std::ranges::copy(rows[i], ids.as<int64_t>() + i * length);
    std::fill_n(present.as<int64_t>() + i * (past + length), past + std::ssize(rows[i]), 1);
  }
  const Array places = Array::empty(DType::kInt64, {length});
  std::iota(places.as<int64_t>(), places.as<int64_t>() + length, past);

  std::vector<runtime::Feed> result;
  const auto add = [&](const Value* input, const Array& values) {
    if (input != nullptr) result.push_back({input, clone(values, input->type.dtype)});
  };
  const auto add_number = [&](const Value* input, double number) {
    if (input == nullptr) return;
    const size_t rank = input->type.shape.value_or(Dims()).size();
    add(input, Array::scalar(number, DType::kInt64).broadcast(Dims(rank, 1)));
  };
  add(tokens, ids);
  add(mask, present);
  add(positions, places.broadcast(ids.shape));
  add(cache_positions, places);
  add(types, Array::scalar(0, DType::kInt64).broadcast(ids.shape));
  add_number(branch, past > 0 ? 1 : 0);
  add_number(logits_to_keep, 0);
  return result;
}

std::vector<runtime::Feed> TextDecoder::empty_caches(int64_t rows) const {
  std::vector<runtime::Feed> feeds;
  int64_t head_size = kUnknown;
  for (const KeyValueCache& cache : caches) {
    Dims shape = *cache.past->type.shape;
    if (has_open_batch(inputs) && shape[cache.batch_axis] == kUnknown)
      shape[cache.batch_axis] = rows;
    // ONNX Runtime GenAI leaves the width of a head open.
    if (open_axes(shape).size() == 2 && shape.back() == kUnknown) {
      if (head_size <= 0) head_size = generation_config(owner_of(cache.past)).head_size;
      if (head_size > 0) shape.back() = head_size;
    }
    const Dims open = open_axes(shape);
    // The state of a convolution or a recurrence has one size, and starts at zero.
    const bool is_state = is_named(cache.past, "conv") || is_named(cache.past, "recurrent") ||
                          is_named(cache.past, "ssm");
    if (open.size() != (is_state ? 0 : 1)) {
      fail("{}: the cache {} is {}, in which {}", owner_of(cache.past).label, describe(cache.past),
           to_string(cache.past->type),
           open.empty() ? "no axis can grow; export the model with a dynamic cache, or with none"
                        : "several axes could be its length; put config.json beside the model");
    }
    std::ranges::replace(shape, kUnknown, 0);
    feeds.push_back({cache.past, Array::zeros(cache.past->type.dtype, shape)});
  }
  return feeds;
}

std::optional<TextDecoder> decoder_of(const ir::Module& module) {
  ir::Values own = module.inputs();
  ir::Values encoder;
  if (std::ranges::count(own, module.find("decoder_input_ids")) > 0) {
    const auto others = std::ranges::stable_partition(own, [](const Value* input) {
      return own_name(input).starts_with("decoder_") || is_cache(input);
    });
    encoder.assign(others.begin(), others.end());
    own.erase(others.begin(), others.end());
  }
  const std::optional<TokenInputs> inputs = token_inputs(own);
  if (!inputs) return std::nullopt;
  ir::Values outputs = module.outputs();
  TextDecoder decoder{*inputs, caches_among(own, *inputs, ""), logits_among(outputs),
                      !encoder.empty(), token_inputs(encoder)};
  // Outputs with other names come in the order of the caches.
  std::erase(outputs, decoder.logits);
  for (size_t i = 0; i < outputs.size() && outputs.size() == decoder.caches.size(); ++i) {
    KeyValueCache& cache = decoder.caches[i];
    if (cache.present == nullptr && may_have_rank(outputs[i], cache.past->type.shape->size()))
      cache.present = outputs[i];
  }
  return decoder;
}

std::optional<TextDecoder> cached_decoder_of(const ir::Module& module) {
  const Value* logits = module.find(fmt::format("{}logits", kCachedDecoderPrefix));
  if (logits == nullptr) return std::nullopt;
  ir::Values own;
  for (const ir::Node* node : schedule(logits->node->region->module->root(), {logits})) {
    if (node->is(ops::kPlaceholder) &&
        module.name_of(node->output()).starts_with(kCachedDecoderPrefix)) {
      own.push_back(node->output());
    }
  }
  const std::optional<TokenInputs> inputs = token_inputs(own);
  if (!inputs) return std::nullopt;
  TextDecoder decoder{*inputs, caches_among(own, *inputs, kCachedDecoderPrefix), logits};
  for (KeyValueCache& cache : decoder.caches) {
    cache.first = present_for(cache.past, kDecoderPrefix);
    if (cache.first == nullptr) return std::nullopt;
    // The keys and values of the encoder's result never change. A merged model gives dummies.
    if (is_named(cache.past, "encoder")) {
      cache.present = nullptr;
    } else if (cache.present == nullptr) {
      return std::nullopt;
    }
  }
  return decoder;
}

}  // namespace pullback::analysis
