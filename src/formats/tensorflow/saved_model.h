#pragma once

#include "formats/tensorflow/file.h"

namespace pullback::tensorflow {

/// The file that describes the SavedModel in `folder`, or an empty path if there is none.
std::filesystem::path saved_model_file(const std::filesystem::path& folder);

/// A SavedModel: its graph, its checkpoint and its assets, but nothing else that lies in its
/// folder.
class SavedModel final : public TensorFlowFile {
 public:
  explicit SavedModel(ParsedFile contents);

  [[nodiscard]] std::string label() const override;
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override {
    return !path.has_extension() || path.filename() == files()[0].filename();
  }
  [[nodiscard]] formats::Paths targets(const std::filesystem::path& path) const override;
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;

 private:
  [[nodiscard]] std::shared_ptr<TensorFlowFile> copy() const override {
    return std::make_shared<SavedModel>(*this);
  }
  void read_assets(const std::filesystem::path& name);
  /// The folder that `path` stands for, which may be named by its main file.
  [[nodiscard]] std::filesystem::path folder_at(const std::filesystem::path& path) const;
  formats::Notes write(const formats::Destination& folder, const Changes& changes) const;

  /// What is copied as it is, by its path in the folder.
  std::map<std::filesystem::path, std::shared_ptr<const platform::MappedFile>> assets_;
  /// Why an asset could not be read. The model runs without it, but cannot be saved whole.
  std::string missing_asset_;
  platform::Permissions folder_permissions_;
};

}  // namespace pullback::tensorflow
