#pragma once

#include <map>
#include <memory>
#include <string>

#include "formats/common/model_file.h"
#include "formats/onnx/model_editor.h"

namespace pullback::onnx {

/// An ONNX model as it was loaded.
class OnnxFile final : public formats::ModelFile {
 public:
  /// `places` is keyed by `Slot::key`.
  OnnxFile(std::shared_ptr<const ModelProto> model, std::map<std::string, StoredProto> places);

  [[nodiscard]] const ModelProto& model() const { return *model_; }
  [[nodiscard]] std::string description() const override;
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override;
  [[nodiscard]] formats::Paths targets(const std::filesystem::path& path) const override;
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;

  /// Puts new values of the file's weights into an editor of `model()`.
  void write_weights(ModelEditor& editor, const formats::Weights& changed) const;

 private:
  std::shared_ptr<const ModelProto> model_;
  std::map<std::string, StoredProto> places_;
};

}  // namespace pullback::onnx
