#pragma once

#include "formats/common/model_file.h"
#include "formats/tflite/editor.h"

namespace pullback::tflite {

/// The part of a file that is loaded.
struct ChosenModel {
  /// `signature` is a signature's key, or for a bundle "MEMBER" or "MEMBER:KEY".
  static ChosenModel in(const std::shared_ptr<const platform::MappedFile>& file,
                        std::string_view signature);

  Model model;
  LiteSignature signature;
  /// Where the model lies in a bundle; empty if it is the whole file.
  std::vector<std::string> member = {};
  /// Whether it ends in a new head, and so differs from the model in the file.
  bool has_new_head = false;
};

/// A loaded `.tflite` file or `.task` bundle.
class TfliteFile : public formats::ModelFile {
 public:
  /// Fills an empty module with the model.
  static std::shared_ptr<const TfliteFile> load(ir::Module& module,
                                                std::shared_ptr<const platform::MappedFile> file,
                                                ChosenModel chosen);

  TfliteFile(std::shared_ptr<const platform::MappedFile> file, ChosenModel chosen);

  [[nodiscard]] std::string description() const override;
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override;
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;
  [[nodiscard]] std::shared_ptr<const ModelFile> with_scaling(
      const std::vector<formats::ValueScaling>& scalings) const override;
  [[nodiscard]] std::shared_ptr<const ModelFile> load_with_head(
      ir::Module& module, const formats::NewHead& head,
      const formats::Weights& changed) const override;

 private:
  /// These return whether they changed anything.
  bool write_graph(TfliteEditor& editor, const formats::Weights& changed,
                   formats::Notes& notes) const;
  bool write_metadata(TfliteEditor& editor, const formats::Metadata& added) const;
  /// Lets TFLite's metadata say what training has stored about classes and pictures.
  void follow_preparation(TfliteEditor& editor, const std::string& preparation) const;
  /// The place of the input or the output that the graph calls `name`.
  [[nodiscard]] std::optional<size_t> port_named(std::string_view name, bool is_input) const;

  ChosenModel chosen_;
  std::vector<formats::ValueScaling> scalings_;
};

}  // namespace pullback::tflite
