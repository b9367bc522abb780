#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "graph/module.h"

namespace pullback::analysis {

/// What `Loss` calls the loss that a model's file holds.
inline constexpr std::string_view kStoredLoss = "stored";

/// The loss that a file holds, as SameDiff's do.
class StoredLoss {
 public:
  /// Nothing if the file names no loss.
  static std::optional<StoredLoss> of(ir::Module& module);

  /// The values whose elements add up to it.
  [[nodiscard]] const ir::Values& parts() const { return parts_; }
  /// The input that takes the labels, or null. If the file has several, this is the first, and the
  /// others are fed like any input.
  [[nodiscard]] const ir::Value* labels() const { return labels_; }

  /// Whether the labels are classes for `output`.
  [[nodiscard]] bool classifies(const Tensor& output) const;

  /// The loss for any number of labels. If they are `indices`, they stand for one-hot rows. With
  /// `trims`, the model's values may have more rows than the labels, and those are left out.
  [[nodiscard]] Tensor build(const Tensor& given, bool indices, bool trims) const;

 private:
  explicit StoredLoss(ir::Module& module) : module_(&module) {}

  [[nodiscard]] Tensor as_declared(const Tensor& given, bool indices) const;

  ir::Module* module_;
  ir::Values parts_;
  const ir::Value* labels_ = nullptr;
};

}  // namespace pullback::analysis
