#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "pullback/tensor.h"

namespace pullback {

namespace ir {
class Module;
}

/// A computation with its weights. A graph only grows: ops on its values add nodes, which
/// existing sessions see. Copying a `Graph` copies the handle.
class Graph {
 public:
  /// An empty graph.
  Graph();

  /// Adds an input. An axis may be `kUnknown`; with no shape, so is the rank.
  Tensor placeholder(const std::string& name, DType dtype, const std::optional<Shape>& shape);

  /// Stores a copy of `value`.
  Tensor constant(const Tensor& value, const std::string& name = "");

  /// Stores a copy of `value` that assignments change from run to run.
  Tensor variable(const Tensor& value, const std::string& name = "", bool trainable = true);

  /// Gives `value` a name, which must be new, and returns the named value.
  Tensor set_name(const Tensor& value, const std::string& name);

  /// Chooses the values that a run fetches by default.
  void set_outputs(const Tensors& outputs);

  /// The values that need a feed.
  [[nodiscard]] Tensors inputs() const;

  /// The values that a run fetches by default.
  [[nodiscard]] Tensors outputs() const;

  /// The trainable weights that the outputs read.
  [[nodiscard]] Tensors parameters() const;

  /// The value with this name.
  Tensor operator[](std::string_view name) const;

  /// Whether a value has this name.
  [[nodiscard]] bool contains(std::string_view name) const;

  /// A copy whose weights change independently of this graph's.
  [[nodiscard]] Graph clone() const;

  /// A copy in which every floating-point value has type `dtype`.
  [[nodiscard]] Graph astype(DType dtype) const;

  /// Writes the file that was loaded, with only its weights changed. An existing file is replaced
  /// whole or not at all.
  void save(const std::filesystem::path& path) const;

 private:
  friend struct detail::Access;
  explicit Graph(std::shared_ptr<ir::Module> module) : module_(std::move(module)) {}

  std::shared_ptr<ir::Module> module_;
};

}  // namespace pullback
