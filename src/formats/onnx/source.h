#pragma once

#include <map>
#include <memory>
#include <string>

#include "formats/common/model_file.h"
#include "formats/onnx/model_editor.h"
#include "formats/onnx/shared_weights.h"

namespace pullback::onnx {

/// An ONNX model as it was loaded.
class OnnxFile final : public formats::ModelFile {
 public:
  /// `places` is keyed by `Slot::key`.
  OnnxFile(std::shared_ptr<const ModelProto> model, std::map<std::string, StoredProto> places,
           SharedWeights shared);

  [[nodiscard]] const ModelProto& model() const { return *model_; }
  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::string metadata(const std::string& key) const override;
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override;
  [[nodiscard]] formats::Paths targets(const std::filesystem::path& path) const override;
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;

  /// Puts new values of the file's weights into an editor of `model()`.
  void write_weights(ModelEditor& editor, const formats::Weights& changed) const;

 private:
  std::shared_ptr<const ModelProto> model_;
  std::map<std::string, StoredProto> places_;
  SharedWeights shared_;
};

}  // namespace pullback::onnx
