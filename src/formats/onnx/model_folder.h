#pragma once

#include <map>
#include <optional>
#include <vector>

#include "formats/onnx/source.h"
#include "pullback/load.h"

namespace pullback::onnx {

/// The names that optimum gives the files of one model.
inline constexpr std::string_view kWholeFile = "model.onnx";
inline constexpr std::string_view kEncoderFile = "encoder_model.onnx";
inline constexpr std::string_view kDecoderFile = "decoder_model.onnx";
inline constexpr std::string_view kMergedDecoderFile = "decoder_model_merged.onnx";
inline constexpr std::string_view kCachedDecoderFile = "decoder_with_past_model.onnx";

/// A file's name, taken apart: "encoder_model_q4.onnx" is the variant "_q4" of `kEncoderFile`.
struct PartName {
  std::string_view role;  ///< One of the names above; empty for any other file.
  std::string variant = {};
};
PartName part_name(const std::filesystem::path& file);

/// One ONNX file of a folder.
struct FolderPart {
  /// Where a weight of the graph lies in the file.
  struct Place {
    std::string key;
    bool transposed = false;
  };

  std::filesystem::path name;  ///< Within the folder.
  std::shared_ptr<const OnnxFile> file;
  /// By the graph's `Slot::key`. A folder with one part needs none.
  std::multimap<std::string, Place> places = {};
  /// A weight that the file holds in a form of its own, so that training could not update it.
  std::string stray_weight = {};
};

/// A model that was loaded from a folder: its ONNX files, and the configuration and the tokeniser
/// that other runtimes need beside them. It is saved as a folder.
class ModelFolder final : public formats::ModelFile {
 public:
  /// The first of `parts` holds the metadata. `claims` are by the graph's keys.
  ModelFolder(const std::filesystem::path& folder, std::vector<FolderPart> parts,
              analysis::Claims claims);

  /// Null if there are several.
  [[nodiscard]] std::shared_ptr<const OnnxFile> only_file() const;

  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::string metadata(const std::string& key) const override;
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override;
  [[nodiscard]] formats::Paths targets(const std::filesystem::path& path) const override;
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;

 private:
  [[nodiscard]] formats::Weights weights_of(const FolderPart& part,
                                            const formats::Weights& changed) const;
  /// Writes all files into a new folder.
  void write(const formats::Destination& folder, const formats::Weights& changed,
             const formats::Metadata& added) const;
  formats::Notes replace(const formats::Destination& folder, const formats::Weights& changed,
                         const formats::Metadata& added) const;

  std::vector<FolderPart> parts_;
  analysis::Claims claims_;
  std::map<std::string, std::shared_ptr<const platform::MappedFile>> companions_;
};

/// The model in a folder that optimum or a similar exporter wrote; nothing for any other folder.
/// An encoder and its decoders become one graph, in which each weight stands once.
std::optional<Graph> load_folder(const std::filesystem::path& folder, const LoadOptions& options);

}  // namespace pullback::onnx
