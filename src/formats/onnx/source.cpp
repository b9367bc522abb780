#include "formats/onnx/source.h"

#include "formats/onnx/model_writer.h"
#include "tensor/fail.h"

namespace pullback::onnx {

OnnxFile::OnnxFile(std::shared_ptr<const ModelProto> model,
                   std::map<std::string, StoredProto> places, SharedWeights shared)
    : ModelFile(model->file, formats::Metadata(model->metadata.begin(), model->metadata.end())),
      model_(std::move(model)),
      places_(std::move(places)),
      shared_(std::move(shared)) {
  for (const std::filesystem::path& file : external_files(*model_)) add_file(file);
}

std::string OnnxFile::description() const {
  std::string text = "ONNX";
  if (const auto opset = model_->opsets.find(""); opset != model_->opsets.end()) {
    text += fmt::format(", opset {}", opset->second);
  }
  if (model_->producer.empty()) return text;
  text += fmt::format(", from {}", model_->producer);
  if (!model_->producer_version.empty()) text += fmt::format(" {}", model_->producer_version);
  return text;
}

std::string OnnxFile::metadata(const std::string& key) const {
  const std::string stored = ModelFile::metadata(key);
  return key == analysis::kClaimsKey ? analysis::to_text(shared_.claims()) + stored : stored;
}

bool OnnxFile::suits(const std::filesystem::path& path) const { return ends_in(path, ".onnx"); }

formats::Paths OnnxFile::targets(const std::filesystem::path& path) const {
  return ModelWriter::targets(path);
}

formats::Notes OnnxFile::save(const formats::Destination& to, const formats::Weights& changed,
                              const formats::Metadata& added) const {
  ModelEditor editor(*model_);
  write_weights(editor, changed);
  return editor.save(to, added);
}

void OnnxFile::write_weights(ModelEditor& editor, const formats::Weights& changed) const {
  for (const auto& [key, value] : shared_.write(editor, changed)) {
    const auto place = places_.find(key);
    if (place == places_.end()) {
      fail("{}: \"{}\" is not a weight of the file that was loaded", main()->path(), key);
    }
    editor.set_data(place->second, value);
  }
}

}  // namespace pullback::onnx
