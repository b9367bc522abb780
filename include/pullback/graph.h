#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pullback/tensor.h"

namespace pullback {

namespace ir {
class Module;
}

struct ExportOptions {
  /// The file's outputs, each under its name. By default those of the graph.
  std::vector<std::pair<std::string, Tensor>> outputs = {};
  /// Entries to add to the metadata that the graph came with.
  std::vector<std::pair<std::string, std::string>> metadata = {};
  /// Put the weights in the file `PATH.data`, as is done anyway for a model above 2 GB. If that
  /// file exists, they go to `PATH.1.data` and so on.
  bool external_data = false;
};

/// A computation with its weights. Ops on its values add nodes, which existing sessions see.
/// Any number of threads may use a graph at once. Copying a `Graph` copies the handle.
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

  /// Writes the file that was loaded, with its current weights. An ONNX file whose outputs were
  /// changed keeps the nodes that they need. Any other changed graph, one built in code, and one of
  /// another format under a name that ends in ".onnx" is written as by `export_onnx`. An existing
  /// model is replaced whole or not at all. Returns a sentence for each thing that the user should
  /// know, as `export_onnx` does.
  std::vector<std::string> save(const std::filesystem::path& path) const;

  /// Writes any values of the graph, gradients too, as an ONNX model with the current weights.
  /// Returns a sentence for each thing that the file leaves out or cannot say in standard ops.
  std::vector<std::string> export_onnx(const std::filesystem::path& path,
                                       const ExportOptions& options = {}) const;

 private:
  friend struct detail::Access;
  explicit Graph(std::shared_ptr<ir::Module> module) : module_(std::move(module)) {}

  std::shared_ptr<ir::Module> module_;
};

}  // namespace pullback
