#pragma once

#include <memory>
#include <optional>

#include "analysis/answer.h"
#include "graph/ir.h"

namespace pullback::analysis {

/// Which axis of a model's values counts the examples. The answer is worked out when it is first
/// asked for, and may take a trial run.
class BatchAxes {
 public:
  /// For computing `results`, which must outlive this object.
  explicit BatchAxes(ir::Values results) : results_(std::move(results)) {}

  /// The first input that has axes; null if the results read none.
  [[nodiscard]] const ir::Value* main_input() const;
  /// The axis of the main input. With none, that input is one example, and must not be cut.
  [[nodiscard]] const Answer<std::optional<size_t>>& answer() const;
  /// False if the examples affect each other, as they do through a batch's statistics.
  [[nodiscard]] bool independent() const;

  /// The axis in any value. Nothing if it has none, as an input that all examples share.
  [[nodiscard]] std::optional<size_t> of(const ir::Value* value) const;
  /// The axis in the labels of `rows` examples for `output`. Labels may be laid out like the
  /// output, or have the examples first.
  [[nodiscard]] size_t of_labels(const ir::Value* output, const Dims& shape, int64_t rows) const;

 private:
  struct Findings;
  [[nodiscard]] const Findings& findings() const;

  ir::Values results_;
  mutable std::shared_ptr<const Findings> findings_;
};

}  // namespace pullback::analysis
