#include "train/step.h"

#include <algorithm>

#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::train {
namespace {

std::vector<Array> arrays_of(const Tensors& tensors) {
  std::vector<Array> arrays;
  for (const Tensor& tensor : tensors) {
    arrays.push_back(tensor.defined() ? ir::array_of(tensor) : Array());
  }
  return arrays;
}

}  // namespace

const ir::Value* value_in(ir::Module& module, const Tensor& tensor) {
  if (ir::module_of(tensor) != &module) {
    fail("this {} is not a value of the graph that is trained", to_string(ir::type_of(tensor)));
  }
  return ir::value_of(tensor);
}

int64_t Step::rows() const {
  for (const Array& array : labels) {
    if (array.defined() && array.rank() > 0) return array.shape[0];
  }
  for (const runtime::Feed& feed : feeds) {
    const auto* array = std::get_if<Array>(&feed.datum);
    if (array != nullptr && array->rank() > 0) return array->shape[0];
  }
  return 1;
}

std::vector<Targets> Step::targets(const std::vector<Criterion>& criteria) const {
  if (labels.size() > criteria.size() || masks.size() > criteria.size()) {
    fail("there are {} arrays of labels or masks for {} losses",
         std::max(labels.size(), masks.size()), criteria.size());
  }
  const Array none;
  std::vector<Targets> result;
  result.reserve(criteria.size());
  for (size_t i = 0; i < criteria.size(); ++i) {
    result.push_back(criteria[i].prepare(i < labels.size() ? labels[i] : none,
                                         i < masks.size() ? masks[i] : none));
  }
  return result;
}

std::vector<runtime::Feed> resolve(ir::Module& module, const Feeds& feeds) {
  std::vector<runtime::Feed> resolved;
  for (const auto& [key, tensor] : feeds) {
    const auto* name = std::get_if<std::string>(&key);
    resolved.push_back(
        {name != nullptr ? module.at(*name) : value_in(module, std::get<Tensor>(key)),
         ir::datum_of(tensor)});
  }
  return resolved;
}

Step resolve(ir::Module& module, const Batch& batch) {
  return {resolve(module, batch.feeds), arrays_of(batch.labels), arrays_of(batch.masks)};
}

std::vector<runtime::Feed> feeds_with_targets(const Slices& slices, int64_t slice,
                                              const std::vector<const Terms*>& terms,
                                              const std::vector<Targets>& targets) {
  const auto part = [&](const Array& array) {
    if (!array.defined() || slices.whole()) return array;
    if (array.rank() == 0 || array.shape[0] != slices.rows()) {
      fail("there are {} examples, but the labels are {}", slices.rows(),
           pullback::describe(array));
    }
    return slices.part(array, slice);
  };
  std::vector<runtime::Feed> feeds = slices.feeds(slice);
  for (size_t i = 0; i < terms.size(); ++i) {
    terms[i]->add_feeds(part(targets[i].labels), part(targets[i].weights), feeds);
  }
  return feeds;
}

}  // namespace pullback::train
