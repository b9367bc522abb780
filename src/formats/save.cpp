#include "formats/save.h"

#include <algorithm>

#include "data/arrays.h"
#include "formats/onnx/export/export.h"
#include "graph/access.h"
#include "graph/edited_source.h"
#include "platform/paths.h"
#include "tensor/device.h"
#include "tensor/fail.h"

namespace pullback {
namespace formats {
namespace {

namespace fs = std::filesystem;

/// Extensions that name a format, so that no other format may be saved under them.
constexpr std::string_view kKnownExtensions[] = {
    ".csv",   ".fb",   ".gguf", ".h5",  ".hdf5", ".html",   ".index", ".json",
    ".keras", ".meta", ".npy",  ".npz", ".onnx", ".ort",    ".pb",    ".safetensors",
    ".pbtxt", ".pkl",  ".pt",   ".pth", ".tsv",  ".tflite", ".zip"};

/// Saves a graph by rewriting the file that it was loaded from, or else by exporting it.
class SaveRoute {
 public:
  SaveRoute(const Graph& graph, const fs::path& path, bool must_export)
      : graph_(graph), edits_(ir::edits_of(*ir::module_of(graph))), to_{path} {
    const std::shared_ptr<const ModelFile> file = file_of(graph);
    const std::string extension = data::extension_of(path);
    if (file && !must_export && !edits_.restructured && (file->suits(path) || !is_onnx_name(path)))
      own_ = file;
    const bool suits = own_ ? own_->suits(path) : is_onnx_name(path);
    if (!suits && std::ranges::count(kKnownExtensions, extension) > 0) {
      fail("{}: the name ends in {}, but what is written is {}", path.string(), extension,
           own_ ? own_->description() : "ONNX");
    }
    if (!file) return;
    to_.permissions = file->permissions();
    for (const fs::path& named : std::span(file->files()).subspan(1)) {
      if (platform::same_file(path, named)) {
        fail("{}: this file is a part of the model that was loaded", path.string());
      }
    }
  }

  [[nodiscard]] Paths targets() const {
    if (own_) return own_->targets(to_.path);
    platform::check_writable(to_.path);
    return {to_.path};
  }

  Notes write(const ExportOptions& options = {}, const Tensors* rehearsed = nullptr) {
    static_cast<void>(targets());
    to_.trial = rehearsed != nullptr;
    if (!own_) return onnx::export_graph(graph_, to_, options);
    return own_->save(to_, changed_weights(to_.trial ? *rehearsed : Tensors()), edits_.added);
  }

 private:
  [[nodiscard]] Weights changed_weights(const Tensors& besides) const {
    const ir::Module& module = *ir::module_of(graph_);
    const std::vector<const ir::Node*> nodes = module.nodes();
    Weights changed;
    const std::lock_guard lock(module.state_mutex);
    for (const ir::Node* node : nodes) {
      const ir::Slot* slot = ir::slot_of(node->output());
      if (slot != nullptr && slot->modified) changed[slot->key] = to_host(slot->value);
    }
    for (const Tensor& weight : besides) {
      const ir::Slot* slot = ir::slot_of(ir::value_of(weight));
      if (slot != nullptr && slot->value.defined()) changed[slot->key] = to_host(slot->value);
    }
    changed.erase("");  // What was added in code has no key, and no place in the file.
    return changed;
  }

  const Graph& graph_;
  ir::EditedSource edits_;
  Destination to_;
  /// The file to write again; null if the graph is exported instead.
  std::shared_ptr<const ModelFile> own_;
};

}  // namespace

std::shared_ptr<const ModelFile> file_of(const Graph& graph) {
  return std::dynamic_pointer_cast<const ModelFile>(ir::edits_of(*ir::module_of(graph)).original);
}

bool is_onnx_name(const fs::path& path) { return data::extension_of(path) == ".onnx"; }

Paths save_targets(const Graph& graph, const fs::path& path) {
  return SaveRoute(graph, path, false).targets();
}

void rehearse_save(const Graph& graph, const fs::path& path, const Tensors& changing) {
  // Whoever reads a pipe or a terminal would get the model twice.
  if (!platform::is_stream(path) || platform::same_file(path, "/dev/null"))
    SaveRoute(graph, path, false).write({}, &changing);
}

}  // namespace formats

std::vector<std::string> Graph::save(const std::filesystem::path& path) const {
  return formats::SaveRoute(*this, path, false).write();
}

std::vector<std::string> Graph::export_onnx(const std::filesystem::path& path,
                                            const ExportOptions& options) const {
  return formats::SaveRoute(*this, path, true).write(options);
}

}  // namespace pullback
