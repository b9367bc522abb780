#include "formats/tensorflow/file.h"

#include <algorithm>

#include "data/companion.h"
#include "formats/tensorflow/tensorflow.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

namespace fs = std::filesystem;
using protobuf::Builder;
using protobuf::Field;
using protobuf::Message;

constexpr std::string_view kVariablesPrefix = "variables/variables";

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

void commit(const PendingFiles& files) {
  for (const auto& file : files) file->finish();
  for (const auto& file : files) file->commit();
}

}  // namespace

bool is_model(std::string_view bytes) { return recognize_text(bytes) || recognize_binary(bytes); }

fs::path saved_model_file(const fs::path& folder) {
  std::error_code ignored;
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (fs::is_regular_file(folder / name, ignored)) return folder / name;
  }
  return {};
}

File::File(std::shared_ptr<const MappedFile> mapped)
    : mapped_(std::move(mapped)), path_(fs::absolute(mapped_->path())) {
  std::string_view bytes = mapped_->bytes();
  if (const std::optional<Container> as_text = recognize_text(bytes)) {
    container = *as_text;
    text_ = std::make_shared<EncodedText>(encode_text(bytes, container, mapped_->path()));
    bytes = text_->binary;
  } else {
    container = recognize_binary(bytes).value_or(Container::kGraph);
  }
  try {
    meta = read_container(container, Message(bytes));
    if (meta.graph.nodes.empty()) fail("the graph has no nodes");
  } catch (const Error& error) {
    fail("{}: {}", mapped_->path(), error.what());
  }
  if (container == Container::kGraph) return;
  const std::string prefix = container == Container::kSavedModel
                                 ? (fs::path(label()) / kVariablesPrefix).string()
                                 : checkpoint_prefix(mapped_->path());
  std::error_code ignored;
  if (fs::exists(prefix + ".index", ignored)) checkpoint.emplace(path_, prefix);
}

std::shared_ptr<const void> File::owner() const {
  if (text_) return text_;
  return mapped_;
}

fs::path File::folder() const { return path_.parent_path(); }

std::string File::label() const {
  if (container != Container::kSavedModel) return mapped_->path();
  const fs::path parent = fs::path(mapped_->path()).parent_path();
  return parent.empty() ? "." : parent.string();
}

std::string File::description() const {
  constexpr std::string_view kNames[] = {"GraphDef", "MetaGraph", "SavedModel"};
  return fmt::format("TensorFlow {}{}{}{}", kNames[static_cast<size_t>(container)],
                     text_ ? " as text" : "", meta.version.empty() ? "" : ", from TensorFlow ",
                     meta.version);
}

void File::write_graph(data::AtomicFile& out, const Replacements& replacements) const {
  const std::string_view original = mapped_->bytes();
  if (!text_) {
    replace_tensors(Message(original), replacements).write([&](std::string_view piece) {
      out.write(piece);
    });
    return;
  }
  const char* kept = original.data();
  for (const auto& [address, replacement] : replacements) {
    const std::string_view old = text_->tensors.at(address - text_->binary.data());
    out.write({kept, old.data()});
    out.write(print_tensor(replacement.first, replacement.second));
    kept = old.data() + old.size();
  }
  out.write({kept, original.data() + original.size()});
}

void File::copy_other_files(const fs::path& target, bool changed) const {
  // Listed first, since the target may lie inside the folder.
  std::vector<fs::path> others;
  for (auto entry = fs::recursive_directory_iterator(folder());
       entry != fs::recursive_directory_iterator(); ++entry) {
    const fs::path name = entry->path().lexically_relative(folder());
    // The fingerprint is a hash of the weights, and TensorFlow does without one.
    const bool replaced = name == path_.filename() || (changed && name == "fingerprint.pb") ||
                          (checkpoint && name.string().starts_with(kVariablesPrefix));
    if (fs::equivalent(entry->path(), target)) {
      entry.disable_recursion_pending();
    } else if (!replaced) {
      others.push_back(name);
    }
  }
  for (const fs::path& name : others) {
    const fs::path source = data::companion(path_, folder() / name);
    if (fs::is_directory(fs::symlink_status(source))) {
      fs::create_directory(target / name);
    } else if (fs::is_directory(source)) {
      fail("{}: a link to a folder is not copied; put the folder in its place", source.string());
    } else {
      data::write_file(target / name, MappedFile::open(source.string())->bytes());
    }
  }
}

void File::save(const std::string& path, const std::map<std::string, Array>& changed) const {
  Replacements replacements;
  std::vector<std::pair<Place, Array>> stored;
  for (const auto& [key, value] : changed) {
    if (const auto constant = constants.find(key); constant != constants.end()) {
      replacements[constant->second.bytes().data()] = {constant->second, value};
    } else if (const auto variable = variables.find(key); variable != variables.end()) {
      for (const Place& place : variable->second) stored.emplace_back(place, value);
    } else {
      fail(
          "{}: the variable \"{}\" has changed, but {} has no checkpoint that holds it; export the "
          "graph as ONNX instead",
          path, key, label());
    }
  }
  const auto write = [&](const fs::path& graph, const std::string& prefix) {
    PendingFiles files;
    if (checkpoint) checkpoint->write(graph, prefix, stored, files);
    write_graph(*files.emplace_back(std::make_unique<data::AtomicFile>(graph)), replacements);
    commit(files);
  };
  if (container != Container::kSavedModel) return write(path, checkpoint_prefix(path));
  try {
    if (fs::is_directory(path) && !fs::is_empty(path) && saved_model_file(path).empty()) {
      fail("{}: this folder holds no SavedModel, so it is not replaced by one", path);
    }
    data::AtomicFolder target(path);
    if (fs::exists(folder())) copy_other_files(target.staging(), !changed.empty());
    fs::create_directory(target.staging() / "variables");
    write(target.staging() / path_.filename(), (target.staging() / kVariablesPrefix).string());
    target.commit();
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}: {}", path, error.path1().string(), error.code().message());
  }
}

}  // namespace pullback::tensorflow
