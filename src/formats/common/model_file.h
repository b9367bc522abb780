#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/module.h"
#include "platform/atomic_file.h"
#include "platform/mapped_file.h"

// What all formats share about the files of a model.
namespace pullback::formats {

using Paths = std::vector<std::filesystem::path>;
/// Sentences for the user.
using Notes = std::vector<std::string>;
/// New values by `Slot::key`. They may have any strides, and another float dtype than the file's.
using Weights = std::map<std::string, Array>;

using Metadata = std::map<std::string, std::string>;

/// The key of the metadata that says how a model's data was prepared.
inline constexpr const char* kPreparationKey = "pullback.preparation";
/// The keys under which a file names its own losses and labels, one value a line.
inline constexpr const char* kLossKey = "pullback.loss";
inline constexpr const char* kLabelsKey = "pullback.labels";
/// The key of the metadata that says how a model scales its own inputs and outputs.
inline constexpr const char* kFoldedScalingKey = "pullback.folded_scaling";

struct Destination {
  std::filesystem::path path;
  /// The widest permissions that new files get.
  platform::Permissions permissions = platform::kReadWriteForAll;
  /// Write everything, so that whatever would fail does, but keep nothing.
  bool trial = false;
};

/// An input that is to become (x - offset) / scale, or an output y * scale + offset.
struct ValueScaling {
  std::string name;
  bool is_input;
  Array offset;
  Array scale;
};

struct NewHead;

/// A model as it was loaded. It holds all that it needs, so it outlasts any change to its files.
class ModelFile : public ir::Source {
 public:
  explicit ModelFile(std::shared_ptr<const platform::MappedFile> main, Metadata stored = {});

  [[nodiscard]] const std::shared_ptr<const platform::MappedFile>& main() const { return main_; }
  /// The main file and then those that it names, where they were at loading.
  [[nodiscard]] const Paths& files() const { return files_; }
  /// The file that held the preparation, for a model that keeps version 1 of that outside.
  [[nodiscard]] const std::filesystem::path& side_file() const { return side_file_; }

  /// The most that a file made from this model may allow: a private model has private copies.
  [[nodiscard]] platform::Permissions permissions() const { return permissions_; }

  /// Whether the name of `path` says that it holds this kind of file.
  [[nodiscard]] virtual bool suits(const std::filesystem::path& path) const = 0;
  /// The files that a save to `path` may replace, the main one first. Fails if it cannot go there.
  [[nodiscard]] virtual Paths targets(const std::filesystem::path& path) const;
  /// Writes the model again, with the weights in `changed` and the entries in `added`.
  virtual Notes save(const Destination& to, const Weights& changed,
                     const Metadata& added) const = 0;

  /// A copy whose `save` adds nodes for `scalings`; null if this file has no place for them.
  [[nodiscard]] virtual std::shared_ptr<const ModelFile> with_scaling(
      const std::vector<ValueScaling>& /*scalings*/) const {
    return nullptr;
  }

  /// A copy whose `save` ends the model in `head`, and scales no output; null if this file cannot.
  [[nodiscard]] virtual std::shared_ptr<const ModelFile> with_head(const NewHead& /*head*/) const {
    return nullptr;
  }

  /// For a format whose head differs from the graph's own, as a quantised one does: fills an empty
  /// module with the model as it is with `head` and `changed`, and returns its file; or else null.
  [[nodiscard]] virtual std::shared_ptr<const ModelFile> load_with_head(
      ir::Module& /*module*/, const NewHead& /*head*/, const Weights& /*changed*/) const {
    return nullptr;
  }

  /// The entries of the file and of its side file, which a save or an export keeps.
  [[nodiscard]] const Metadata& stored_metadata() const { return stored_; }
  [[nodiscard]] std::string metadata(const std::string& key) const override;

 protected:
  void add_file(const std::filesystem::path& path);
  /// Takes from `permissions` whoever cannot read this file, or enter this folder.
  void restrict_like(const std::filesystem::path& path);
  /// Whether `path` ends in `extension`, or as the loaded file did, unless that was ".onnx".
  [[nodiscard]] bool ends_in(const std::filesystem::path& path, std::string_view extension) const;

  // A format without metadata keeps all entries as one text, in a place that its own readers skip.
  /// Reads that text. If the file has none, the first of `side_files` that exists counts instead.
  void unpack_metadata(std::string_view packed, const Paths& side_files);
  /// The text for a save; empty if none is needed. One is if any of the destination's `side_files`
  /// exists, since that describes the model which is replaced. `notes` then names it.
  [[nodiscard]] std::string pack_metadata(const Metadata& added, const Paths& side_files,
                                          Notes& notes) const;

 private:
  std::shared_ptr<const platform::MappedFile> main_;
  Paths files_;
  platform::Permissions permissions_ = platform::kReadWriteForAll;
  std::filesystem::path side_file_;
  Metadata stored_;
  bool has_packed_metadata_ = false;
};

/// "MODEL.pullback.json", beside the file itself and then beside each link on the way to it.
Paths side_files_of(const std::filesystem::path& model);

/// Writes the main file of a model, and by `write_rest` any others, all or nothing.
void write_model(const Destination& to, const platform::FileSet::Writer& write_main,
                 const std::function<void(platform::FileSet&)>& write_rest = {});

/// "MODEL no longer needs FILE", with what to do about it.
std::string unneeded(const std::filesystem::path& model, const std::filesystem::path& file);

}  // namespace pullback::formats
