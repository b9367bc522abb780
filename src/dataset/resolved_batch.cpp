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

const ir::Value* value_in(ir::Module& module, const Tensor& tensor) {
  if (ir::module_of(tensor) != &module) {
    fail("this {} is not a value of the graph that is trained", to_string(ir::type_of(tensor)));
  }
  return ir::value_of(tensor);
}

int64_t ResolvedBatch::rows() const {
  for (const Array& array : labels) {
    if (array.defined() && array.rank() > 0) return array.shape[0];
  }
  for (const runtime::Feed& feed : feeds) {
    const auto* array = std::get_if<Array>(&feed.datum);
    if (array != nullptr && array->rank() > 0) return array->shape[0];
  }
  return 1;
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

ResolvedBatch resolve(ir::Module& module, const Batch& batch) {
  return {resolve(module, batch.feeds), arrays_of(batch.labels), arrays_of(batch.masks)};
}

}  // namespace pullback::dataset
