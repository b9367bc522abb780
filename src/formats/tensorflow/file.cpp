#include "formats/tensorflow/file.h"

#include <algorithm>

#include "data/storage.h"
#include "formats/tensorflow/saved_model.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

namespace fs = std::filesystem;
using protobuf::Builder;
using protobuf::Field;
using protobuf::Message;

/// "model.ckpt" for "model.ckpt.meta".
std::string checkpoint_prefix(const fs::path& meta_graph) {
  return fs::path(meta_graph).replace_extension().string();
}

/// Rewrites only the messages that hold a replaced tensor, so it needs no schema.
template <class Replacements>
Builder replace_tensors(const Message& message, const Replacements& replacements) {
  return protobuf::rewrite(message, [&](const Field& field, Builder& out) {
    if (field.wire() != protobuf::Wire::kBytes) return false;
    const std::string_view bytes = field.bytes();
    const auto next = replacements.lower_bound(bytes.data());
    if (next == replacements.end() || next->first >= bytes.data() + bytes.size()) return false;
    out.message(field.number(), next->first == bytes.data()
                                    ? encode_tensor(next->second.first, next->second.second)
                                    : replace_tensors(field.message(), replacements));
    return true;
  });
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
  file->read_side_file();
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
                                                     const formats::Weights& changed) const {
  Changes changes;
  for (const auto& [key, value] : changed) {
    if (const auto constant = constants.find(key); constant != constants.end()) {
      changes.constants[constant->second.bytes().data()] = {constant->second, value};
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
  const std::string_view original = main()->bytes();
  if (!text_) {
    replace_tensors(Message(original), changes.constants).write([&](std::string_view piece) {
      out.write(piece);
    });
    return;
  }
  const char* kept = original.data();
  for (const auto& [address, replacement] : changes.constants) {
    const std::string_view old = text_->tensors.at(address - text_->binary.data());
    out.write({kept, old.data()});
    out.write(print_tensor(replacement.first, replacement.second));
    kept = old.data() + old.size();
  }
  out.write({kept, original.data() + original.size()});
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
  const Changes changes = sort_changes(to.path, changed);
  save_with_side_file(
      to, added, [&](platform::AtomicFile& file) { write_graph(file, changes); },
      [&](platform::FileSet& files) {
        if (container != Container::kMetaGraph) return;
        write_checkpoint(files, to.path, checkpoint_prefix(to.path), changes);
      });
  if (!checkpoint || to.path.extension() == ".meta" || !to.path.has_extension()) return {};
  return {fmt::format("TensorFlow restores the checkpoint by the name {}, without the extension",
                      checkpoint_prefix(to.path))};
}

}  // namespace pullback::tensorflow
