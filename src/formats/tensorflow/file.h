#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/text.h"
#include "graph/module.h"

namespace pullback::tensorflow {

/// A model's files, and where in them its weights lie.
class File : public ir::Source {
 public:
  explicit File(std::shared_ptr<const MappedFile> mapped);

  [[nodiscard]] std::string description() const override;
  void save(const std::string& path, const std::map<std::string, Array>& changed) const override;

  /// What keeps the memory of `meta` alive.
  [[nodiscard]] std::shared_ptr<const void> owner() const;
  /// The path that the user knows the model by: that of a SavedModel is its folder.
  [[nodiscard]] std::string label() const;

  Container container = Container::kGraph;
  MetaGraphDef meta;
  std::optional<Bundle> checkpoint;

  // By `Slot::key`.
  std::map<std::string, protobuf::Message> constants;
  std::map<std::string, std::vector<Place>> variables;

 private:
  /// New values by the address of the `TensorProto` that they replace.
  using Replacements = std::map<const char*, std::pair<protobuf::Message, Array>>;

  [[nodiscard]] std::filesystem::path folder() const;
  void write_graph(data::AtomicFile& out, const Replacements& replacements) const;
  void copy_other_files(const std::filesystem::path& target, bool changed) const;

  std::shared_ptr<const MappedFile> mapped_;
  std::shared_ptr<const EncodedText> text_;
  /// Made absolute when the file is loaded, since the working directory may change.
  std::filesystem::path path_;
};

}  // namespace pullback::tensorflow
