#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "formats/common/model_file.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/patches.h"

namespace pullback::tensorflow {

/// Whether `bytes` begin as a GraphDef, a MetaGraph or a SavedModel does, in binary or in text.
bool is_model(std::string_view bytes);

/// A GraphDef or a MetaGraph with its checkpoint, and where in them the weights lie.
class TensorFlowFile : public formats::ModelFile {
 public:
  /// A `TensorFlowFile`, or a `SavedModel`, as the content says.
  static std::shared_ptr<TensorFlowFile> read(std::shared_ptr<const platform::MappedFile> mapped);

  [[nodiscard]] std::string description() const override;
  [[nodiscard]] bool suits(const std::filesystem::path& path) const override;
  [[nodiscard]] formats::Paths targets(const std::filesystem::path& path) const override;
  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override;
  [[nodiscard]] std::shared_ptr<const ModelFile> with_scaling(
      const std::vector<formats::ValueScaling>& scalings) const override;

  /// What keeps the memory of `meta` alive.
  [[nodiscard]] std::shared_ptr<const void> owner() const;
  /// The path that the user knows the model by.
  [[nodiscard]] virtual std::string label() const { return main()->path(); }

  Container container;
  MetaGraphDef meta;
  std::optional<Bundle> checkpoint;
  /// The signature that gives the inputs and outputs, if any does.
  std::optional<SignatureDef> signature;

  // By `Slot::key`.
  std::map<std::string, protobuf::Message> constants;
  std::map<std::string, std::vector<CheckpointKey>> variables;

 protected:
  struct ParsedFile {
    std::shared_ptr<const platform::MappedFile> mapped;
    Container container;
    bool is_text;
  };

  struct Changes {
    Patches graph;
    std::vector<std::pair<CheckpointKey, Array>> variables;
  };

  explicit TensorFlowFile(ParsedFile contents);

  [[nodiscard]] virtual std::shared_ptr<TensorFlowFile> copy() const;

  /// The metadata is an attribute of one node. TensorFlow ignores those that begin with "_".
  void read_metadata(const formats::Paths& side_files);
  void read_checkpoint(const std::string& prefix);
  [[nodiscard]] formats::Paths checkpoint_targets(const std::string& prefix) const;
  /// `metadata` is packed.
  [[nodiscard]] Changes sort_changes(const std::filesystem::path& path,
                                     const formats::Weights& changed,
                                     const std::string& metadata) const;
  void write_graph(platform::AtomicFile& out, const Changes& changes) const;
  /// Also removes those files of the checkpoint at `prefix` that the new one does not replace.
  void write_checkpoint(platform::FileSet& files, const std::filesystem::path& graph,
                        const std::string& prefix, const Changes& changes) const;

 private:
  std::shared_ptr<const EncodedText> text_;
  std::string_view metadata_;
  Patches scaling_;
};

}  // namespace pullback::tensorflow
