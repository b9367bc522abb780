#pragma once

#include "formats/common/model_file.h"
#include "formats/keras/contents.h"
#include "pullback/load.h"

namespace pullback::keras {

/// A .h5 file, a .keras archive, or such an archive's folder, whose main file is its config.json.
class KerasFile : public formats::ModelFile {
 public:
  explicit KerasFile(std::shared_ptr<const platform::MappedFile> mapped);
  /// A file whose contents have been read already.
  KerasFile(std::shared_ptr<const platform::MappedFile> mapped, KerasContents contents);

  /// Adds the model to `module`.
  void translate(ir::Module& module, const LoadOptions& options);

  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::string metadata(const std::string& key) const override;
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override;
  [[nodiscard]] formats::Paths targets(const std::filesystem::path& path) const override;
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;
  [[nodiscard]] std::shared_ptr<const ModelFile> with_scaling(
      const std::vector<formats::ValueScaling>& scalings) const override;
  [[nodiscard]] std::shared_ptr<const ModelFile> with_head(
      const formats::NewHead& head) const override;

  [[nodiscard]] std::shared_ptr<const ModelFile> load_with_head(
      ir::Module& module, const formats::NewHead& head,
      const formats::Weights& changed) const override;

 private:
  /// The folder or the file that the user knows the model by.
  [[nodiscard]] std::string label() const;
  [[nodiscard]] bool writes_folder(const std::filesystem::path& path) const;
  void read_folder();
  void read_metadata();
  /// The bytes of the HDF5 file, as they were loaded.
  [[nodiscard]] std::string original_weights() const;
  [[nodiscard]] std::string weights_to_save(const formats::Weights& changed,
                                            const std::string& packed) const;
  void write_folder(const formats::Destination& to, std::string_view weights) const;
  /// A copy with other contents, which it adds to `module` if that is given.
  [[nodiscard]] std::shared_ptr<KerasFile> edited(KerasContents contents,
                                                  ir::Module* module = nullptr) const;

  KerasContents contents_;
  /// Of a folder.
  std::shared_ptr<const platform::MappedFile> weights_file_;
  /// Before an archive's members, if they lie in a folder inside it.
  std::string member_prefix_;
  bool is_edited_ = false;
  /// Whether the load was given any. They are not kept, so the graph cannot be built again.
  bool has_custom_objects_ = false;

  ValueSources sources_;
  std::vector<std::string> output_names_;
};

}  // namespace pullback::keras
