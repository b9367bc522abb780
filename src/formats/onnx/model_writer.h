#pragma once

#include <optional>

#include "formats/common/model_file.h"
#include "formats/common/protobuf.h"

namespace pullback::onnx {

/// Writes a model and its external data. The data never replaces a file, since another model may
/// name that one. So the rename of the model alone commits both.
class ModelWriter {
 public:
  explicit ModelWriter(const formats::Destination& to);
  ModelWriter(const ModelWriter&) = delete;
  ModelWriter& operator=(const ModelWriter&) = delete;
  ~ModelWriter();

  /// `path`, and the name that new external data would get. Fails if `path` cannot be written.
  static formats::Paths targets(const std::filesystem::path& path);

  /// Adds a tensor's bytes to the external data, and returns their offset.
  size_t append(FunctionRef<void(protobuf::ByteSink)> write);
  /// Ends the external data, and returns the name by which the model must call it: "MODEL.data",
  /// or if that holds other bytes, "MODEL.1.data" and so on. Empty if nothing was appended.
  std::string finish_data();
  /// The notes name the data of the replaced model, which is left where it is.
  formats::Notes commit(const protobuf::Builder& model);

 private:
  const formats::Destination& to_;
  platform::AtomicFile file_;
  std::optional<platform::AtomicFile> data_;
  std::filesystem::path data_path_;
  /// Whether the data file is new, and no model names it yet.
  bool orphan_ = false;
};

}  // namespace pullback::onnx
