#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "pullback/graph.h"

// Fitting a trained model to a new task.
namespace pullback {

struct HeadOptions {
  /// The value whose classifier is replaced, or that the head follows; by default the output.
  Tensor output = {};
  /// How an encoder's [batch, tokens, features] become one row: "mean", over the tokens that a
  /// mask among the inputs lets through, "max" over those, "cls", the first token, or "last". With
  /// these, nothing is replaced. By default a last dense layer is replaced, and without one the
  /// mean is taken. "none" gives a head for each token, and cuts off any pooling that the model
  /// does.
  std::string pool = {};
  /// Whether to end in the Softmax, LogSoftmax or Sigmoid that the old classifier had, if any.
  bool keep_activation = true;
};

/// A copy of `graph` whose only output comes from a new dense layer, `width` wide. That replaces a
/// dense or 1x1-convolution classifier and any temperature, norm or log behind it, or else follows
/// the output. Its weights, "head.weight" and "head.bias", start at zero. The copy of an ONNX,
/// TFLite, Keras or DL4J file saves as one, with its other nodes as they were; any other as ONNX.
Graph with_new_head(const Graph& graph, std::int64_t width, const HeadOptions& options = {});

/// A copy of `graph` that does the scaling that it remembers itself, so that it takes features and
/// gives targets in the table's own units, in any runtime. If the format of its file has
/// no place for the scaling, the copy saves only as ONNX.
Graph fold_scale(const Graph& graph);

struct LoraOptions {
  /// The weights that may be adapted; by default the graph's parameters.
  std::optional<Tensors> weights = {};
  /// The product is scaled by alpha / rank; by default by 2.
  std::optional<double> alpha = {};
  std::uint64_t seed = 0;
};

/// Low-rank adaptation (Hu and others, 2021): a copy of a graph in which each dense layer's weight
/// stays as it is, and the product of two thin matrices is trained beside it.
class Lora {
 public:
  /// Adapts the weights that only dense layers read, and whose sides as a matrix exceed `rank`. A
  /// weight may be cast, cut up or reshaped on its way, as in packed attention and Einsum.
  Lora(const Graph& graph, std::int64_t rank, const LoraOptions& options = {});

  /// The copy, in which every value keeps its name.
  [[nodiscard]] Graph graph() const;
  /// The thin matrices, named "WEIGHT.lora_a" and "WEIGHT.lora_b".
  [[nodiscard]] Tensors parameters() const;
  /// Gives the original graph each adapted weight plus its product, and whatever else has been
  /// trained in the copy. The original keeps its structure, so it saves in its own format.
  void merge() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pullback
