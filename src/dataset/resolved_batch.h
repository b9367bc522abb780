#pragma once

#include <vector>

#include "pullback/data.h"
#include "runtime/runner.h"

namespace pullback::dataset {

/// A `Batch` whose names have been looked up.
struct ResolvedBatch {
  std::vector<runtime::Feed> feeds;
  std::vector<Array> labels;
  std::vector<Array> masks;

  /// The number of examples.
  [[nodiscard]] int64_t rows() const;
};

/// Fails for data, and for a value of another graph.
const ir::Value* value_in(ir::Module& module, const Tensor& tensor);

std::vector<runtime::Feed> resolve(ir::Module& module, const Feeds& feeds);
ResolvedBatch resolve(ir::Module& module, const Batch& batch);

}  // namespace pullback::dataset
