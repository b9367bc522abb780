#pragma once

#include <map>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "analysis/claims.h"
#include "formats/onnx/proto.h"

namespace pullback::onnx {

/// One place where a node of the main graph reads a value.
struct NodeInput {
  const NodeProto* node;
  size_t index;

  [[nodiscard]] std::string_view name() const { return node->inputs[index]; }
};

/// What the way in which a file was written tells about its weights.
class ExporterHabits {
 public:
  enum class ExporterKind : std::uint8_t { kUnknown, kTorchScript, kDynamo, kTf2Onnx };

  explicit ExporterHabits(const ModelProto& model);

  [[nodiscard]] ExporterKind exporter() const { return exporter_; }
  [[nodiscard]] const analysis::Claims& claims() const { return claims_; }
  [[nodiscard]] analysis::Claim claim(std::string_view name) const;

  /// Null unless a node of the main graph gives this value.
  [[nodiscard]] const NodeProto* producer(std::string_view name) const;
  [[nodiscard]] std::span<const NodeInput> readers(std::string_view name) const;

  /// The name in PyTorch of the parameter or buffer that was read here, if dynamo recorded it.
  [[nodiscard]] std::string_view source_name(const NodeInput& input) const;
  /// Whether dynamo recorded that this operand of a norm is no parameter or buffer.
  [[nodiscard]] bool is_filler(const NodeInput& input) const;

 private:
  void read_torchscript();
  void read_dynamo();
  void read_tf2onnx();
  void find_frozen_batch_norms(std::string_view factor_stem, std::string_view term_stem);

  const ModelProto& model_;
  ExporterKind exporter_ = ExporterKind::kUnknown;
  analysis::Claims claims_;
  std::unordered_map<std::string_view, const NodeProto*> producers_;
  std::unordered_map<std::string_view, std::vector<NodeInput>> readers_;
  /// The names of parameters and buffers, by what dynamo's traced graph calls them.
  std::map<std::string_view, std::string_view> source_names_;
};

bool holds_floats(const TensorProto& tensor);

/// Whether the TorchScript exporter made this name up, for a value that it computed from a weight.
inline bool is_folded_name(std::string_view name) { return name.starts_with("onnx::"); }

}  // namespace pullback::onnx
