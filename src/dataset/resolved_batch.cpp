#include "dataset/resolved_batch.h"

#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

std::vector<Array> arrays_of(const Tensors& tensors) {
  std::vector<Array> arrays;
  for (const Tensor& tensor : tensors) {
    arrays.push_back(tensor.defined() ? ir::array_of(tensor) : Array());
  }
  return arrays;
}

}  // namespace

int64_t ResolvedBatch::rows(const analysis::BatchAxes& axes) const {
  if (const size_t axis = axes.answer().value.value_or(0); axis > 0) {
    for (const runtime::Feed& feed : feeds) {
      const auto* array = std::get_if<Array>(&feed.datum);
      if (feed.value == axes.main_input() && array != nullptr && axis < array->rank())
        return array->shape[axis];
    }
  }
  for (const Array& array : labels) {
    if (array.defined() && array.rank() > 0) return array.shape[0];
  }
  for (const runtime::Feed& feed : feeds) {
    const auto* array = std::get_if<Array>(&feed.datum);
    if (array != nullptr && array->rank() > 0) return array->shape[0];
  }
  return 1;
}

ResolvedBatch resolve(ir::Module& module, const Batch& batch) {
  return {runtime::resolve(module, batch.feeds), arrays_of(batch.labels), arrays_of(batch.masks)};
}

}  // namespace pullback::dataset
