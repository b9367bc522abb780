#include "formats/tensorflow/file.h"

#include <algorithm>

#include "data/storage.h"
#include "formats/tensorflow/saved_model.h"
#include "formats/tensorflow/scaling_nodes.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

namespace fs = std::filesystem;
using protobuf::Message;

constexpr std::string_view kMetadataAttribute = "_pullback";

/// "model.ckpt" for "model.ckpt.meta".
std::string checkpoint_prefix(const fs::path& meta_graph) {
  return fs::path(meta_graph).replace_extension().string();
}

Container container_of(std::string_view bytes) {
  if (const std::optional<Container> as_text = recognize_text(bytes)) return *as_text;
  return recognize_binary(bytes).value_or(Container::kGraph);
}

/// A checkpoint goes by its MetaGraph's name without the extension, so two names may share one.
void require_own_checkpoint(const fs::path& path) {
  const std::string prefix = checkpoint_prefix(fs::absolute(path));
  const auto shares_it = [&](const fs::directory_entry& other) {
    return other.path().filename() != path.filename() && checkpoint_prefix(other) == prefix &&
           other.is_regular_file() &&
           container_of(platform::MappedFile::open(other.path(), true)->bytes()) ==
               Container::kMetaGraph;
  };
  std::error_code ignored;
  if (fs::exists(prefix + ".index", ignored) &&
      (!fs::exists(path, ignored) ||
       std::any_of(fs::directory_iterator(fs::path(prefix).parent_path(), ignored), {},
                   shares_it))) {
    fail("{}: its checkpoint would replace {}.index, which belongs to another model", path.string(),
         checkpoint_prefix(path));
  }
}

}  // namespace

bool is_model(std::string_view bytes) { return recognize_text(bytes) || recognize_binary(bytes); }

std::shared_ptr<TensorFlowFile> TensorFlowFile::read(
    std::shared_ptr<const platform::MappedFile> mapped) {
  const std::string_view bytes = mapped->bytes();
  ParsedFile contents{std::move(mapped), container_of(bytes), recognize_text(bytes).has_value()};
  if (contents.container == Container::kSavedModel)
    return std::make_shared<SavedModel>(std::move(contents));
  std::shared_ptr<TensorFlowFile> file(new TensorFlowFile(std::move(contents)));
  if (file->container == Container::kMetaGraph)
    file->read_checkpoint(checkpoint_prefix(file->label()));
  file->read_metadata(formats::side_files_of(file->label()));
  return file;
}

TensorFlowFile::TensorFlowFile(ParsedFile contents)
    : ModelFile(std::move(contents.mapped)), container(contents.container) {
  std::string_view bytes = main()->bytes();
  if (contents.is_text) {
    text_ = std::make_shared<EncodedText>(encode_text(bytes, container, main()->path()));
    bytes = text_->binary;
  }
  data::located(main()->path(), [&] {
    meta = read_container(container, Message(bytes));
    if (meta.graph.nodes.empty()) fail("the graph has no nodes");
  });
}

std::shared_ptr<TensorFlowFile> TensorFlowFile::copy() const {
  return std::make_shared<TensorFlowFile>(*this);
}

std::shared_ptr<const formats::ModelFile> TensorFlowFile::with_scaling(
    const std::vector<formats::ValueScaling>& scalings) const {
  const std::shared_ptr<TensorFlowFile> scaled = copy();
  return add_scaling_nodes(meta, signature ? &*signature : nullptr, scalings, scaled->scaling_)
             ? scaled
             : nullptr;
}

void TensorFlowFile::read_metadata(const formats::Paths& side_files) {
  data::located(main()->path(), [&] {
    for (const NodeDef& node : meta.graph.nodes) {
      for (const std::string_view text : node.attribute(kMetadataAttribute).strings)
        metadata_ = text;
    }
  });
  unpack_metadata(metadata_, side_files);
}

void TensorFlowFile::read_checkpoint(const std::string& prefix) {
  std::error_code ignored;
  if (!fs::exists(prefix + ".index", ignored)) return;
  checkpoint.emplace(main()->path(), prefix, main()->in_place());
  for (const fs::path& file : checkpoint->files(prefix)) add_file(file);
}

std::shared_ptr<const void> TensorFlowFile::owner() const {
  if (text_) return text_;
  return main();
}

std::string TensorFlowFile::description() const {
  constexpr std::string_view kNames[] = {"GraphDef", "MetaGraph", "SavedModel"};
  return fmt::format("TensorFlow {}{}{}{}", kNames[static_cast<size_t>(container)],
                     text_ ? " as text" : "", meta.version.empty() ? "" : ", from TensorFlow ",
                     meta.version);
}

bool TensorFlowFile::suits(const fs::path& path) const {
  return ends_in(path, text_ ? ".pbtxt" : ".pb") ||
         (container == Container::kMetaGraph && ends_in(path, ".meta"));
}

formats::Paths TensorFlowFile::checkpoint_targets(const std::string& prefix) const {
  return checkpoint ? checkpoint->files(prefix) : formats::Paths{prefix + ".index"};
}

formats::Paths TensorFlowFile::targets(const fs::path& path) const {
  formats::Paths paths = ModelFile::targets(path);
  if (container != Container::kMetaGraph) return paths;
  if (platform::write_target(path) != platform::link_chain(path).front()) {
    fail("{}: it is a link, but a checkpoint goes by its MetaGraph's name; name the file itself",
         path.string());
  }
  require_own_checkpoint(path);
  for (const fs::path& file : checkpoint_targets(checkpoint_prefix(path))) paths.push_back(file);
  return paths;
}

TensorFlowFile::Changes TensorFlowFile::sort_changes(const fs::path& path,
                                                     const formats::Weights& changed,
                                                     const std::string& metadata) const {
  Changes changes{scaling_};
  if (!metadata_.empty()) {
    if (metadata != metadata_) changes.graph.replace(metadata_, metadata);
  } else if (!metadata.empty()) {
    // Converters to other formats pass on the attributes of other nodes.
    const auto input = std::ranges::find(meta.graph.nodes, "Placeholder", &NodeDef::op);
    changes.graph.append((input == meta.graph.nodes.end() ? meta.graph.nodes[0] : *input).message,
                         "NodeDef",
                         fmt::format(R"(attr {{ key: "{}" value {{ s: {} }} }})",
                                     kMetadataAttribute, print_string(metadata)));
  }
  for (const auto& [key, value] : changed) {
    if (const auto constant = constants.find(key); constant != constants.end()) {
      changes.graph.replace(constant->second, value);
    } else if (const auto variable = variables.find(key); variable != variables.end()) {
      for (const CheckpointKey& place : variable->second)
        changes.variables.emplace_back(place, value);
    } else {
      fail(
          "{}: {} has no checkpoint that could hold a new value of the variable \"{}\"; choose a "
          "name that ends in .onnx",
          path.string(), label(), key);
    }
  }
  return changes;
}

void TensorFlowFile::write_graph(platform::AtomicFile& out, const Changes& changes) const {
  changes.graph.write(main()->bytes(), text_.get(),
                      [&](std::string_view part) { out.write(part); });
}

void TensorFlowFile::write_checkpoint(platform::FileSet& files, const fs::path& graph,
                                      const std::string& prefix, const Changes& changes) const {
  formats::Paths old{prefix + ".index"};
  try {
    old = Bundle(graph, prefix, true).files(prefix);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a damaged index names no shards.
  }
  if (checkpoint) checkpoint->write(prefix, changes.variables, files);
  const formats::Paths written = checkpoint ? checkpoint->files(prefix) : formats::Paths();
  for (const fs::path& file : old) {
    if (std::ranges::count(written, file) == 0) files.remove(file);
  }
}

formats::Notes TensorFlowFile::save(const formats::Destination& to, const formats::Weights& changed,
                                    const formats::Metadata& added) const {
  formats::Notes notes;
  const Changes changes =
      sort_changes(to.path, changed, pack_metadata(added, formats::side_files_of(to.path), notes));
  formats::write_model(
      to, [&](platform::AtomicFile& file) { write_graph(file, changes); },
      [&](platform::FileSet& files) {
        if (container != Container::kMetaGraph) return;
        write_checkpoint(files, to.path, checkpoint_prefix(to.path), changes);
      });
  if (checkpoint && to.path.extension() != ".meta" && to.path.has_extension()) {
    notes.push_back(
        fmt::format("TensorFlow restores the checkpoint by the name {}, without the extension",
                    checkpoint_prefix(to.path)));
  }
  return notes;
}

}  // namespace pullback::tensorflow
