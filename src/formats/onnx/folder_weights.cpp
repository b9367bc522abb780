#include "formats/onnx/folder_weights.h"

#include <algorithm>
#include <cstring>

#include "analysis/parameters.h"
#include "analysis/patterns.h"
#include "analysis/queries.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

using ir::Value;

const Array& elements_of(const Value* stored) { return ir::slot_of(stored)->value; }

/// Floats and quantised numbers, but not the constants of the model's code.
ir::Values weights_in(const ir::Module& module) {
  ir::Values weights;
  for (const ir::Node* node : module.nodes()) {
    if (node->outputs.empty() || ir::slot_of(node->output()) == nullptr) continue;
    const Array& array = elements_of(node->output());
    const bool is_quantized = is_integer(array.dtype) && item_size(array.dtype) == 1;
    if ((is_float(array.dtype) || is_quantized) && array.size() > 0 && array.contiguous() &&
        analysis::foreign_op(*node) != "Constant") {
      weights.push_back(node->output());
    }
  }
  return weights;
}

/// The same for a matrix and for its transpose.
std::string fingerprint(const Array& array) {
  const size_t width = item_size(array.dtype);
  const auto* bytes = array.as<const char>();
  return fmt::format("{} {} {}{}", dtype_name(array.dtype), array.size(),
                     std::string_view(bytes, width),
                     std::string_view(bytes + array.byte_size() - width, width));
}

bool are_equal(const Array& a, const Array& b) {
  return a.shape == b.shape && std::memcmp(a.data, contiguous(b).data, a.byte_size()) == 0;
}

}  // namespace

FolderWeights::FolderWeights(const ir::Module& decoder) {
  for (const Value* weight : weights_in(decoder))
    by_fingerprint_[fingerprint(elements_of(weight))].push_back(weight);
}

std::vector<FolderWeights::Original> FolderWeights::equals_of(const Value* stored) const {
  const Array& array = elements_of(stored);
  const auto found = by_fingerprint_.find(fingerprint(array));
  std::vector<Original> equals;
  for (const bool transposed : {false, true}) {
    if (found == by_fingerprint_.end() || !equals.empty() || (transposed && array.rank() != 2))
      break;
    for (const Value* other : found->second) {
      if (are_equal(elements_of(other), transposed ? array.transposed({1, 0}) : array))
        equals.push_back({other, transposed});
    }
  }
  return equals;
}

void FolderWeights::add_encoder(const ir::Module& encoder) {
  for (const Value* weight : weights_in(encoder)) {
    if (elements_of(weight).rank() != 2) continue;
    const std::vector<Original> equals = equals_of(weight);
    const bool is_uniform = !equals.empty() && is_float(weight->type.dtype) &&
                            analysis::Patterns(elements_of(weight)).is_uniform();
    if (!equals.empty() && !is_uniform) originals_.emplace(weight, equals[0]);
  }
}

std::string FolderWeights::add_decoder(ir::Module& decoder) {
  ir::Values strays;
  for (const Value* weight : weights_in(decoder)) {
    const std::vector<Original> equals = equals_of(weight);
    if (equals.empty()) {
      strays.push_back(weight);
      continue;
    }
    const auto namesake = std::ranges::find_if(equals, [&](const Original& other) {
      return ir::slot_of(other.value)->key == ir::slot_of(weight)->key;
    });
    const Original chosen = namesake != equals.end() ? *namesake : equals[0];
    originals_.emplace(weight, chosen);
    if (namesake != equals.end()) continue;
    // This file holds once what the first holds several times, so those must stay equal.
    for (const Original& other : std::span(equals).subspan(1))
      originals_.insert_or_assign(other.value, Original{chosen.value});
  }
  if (strays.empty()) return "";
  const ir::Values parameters = analysis::parameters_of(decoder, decoder.outputs());
  const auto stray = std::ranges::find_if(strays, [&](const Value* weight) {
    return is_float(weight->type.dtype) ? std::ranges::count(parameters, weight) > 0
                                        : elements_of(weight).rank() > 1;
  });
  return stray == strays.end() ? "" : ir::slot_of(*stray)->key;
}

FolderWeights::Original FolderWeights::original_of(const Value* stored) const {
  const auto found = originals_.find(stored);
  if (found == originals_.end()) return {stored};
  const Original further = original_of(found->second.value);
  return {further.value, further.transposed != found->second.transposed};
}

}  // namespace pullback::onnx
