#include "formats/save.h"

#include <algorithm>

#include "analysis/claims.h"
#include "data/arrays.h"
#include "formats/onnx/export/export.h"
#include "formats/onnx/model_folder.h"
#include "formats/onnx/model_writer.h"
#include "formats/onnx/source.h"
#include "formats/onnx/splice.h"
#include "graph/access.h"
#include "graph/builder.h"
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
    ".csv",   ".fb",   ".gguf", ".h5",  ".hdf5", ".html", ".index",  ".json",
    ".keras", ".meta", ".npy",  ".npz", ".onnx", ".ort",  ".pb",     ".safetensors",
    ".pbtxt", ".pkl",  ".pt",   ".pth", ".tsv",  ".task", ".tflite", ".zip"};

/// A weight that was added in code has no key, and no place in the file.
Weights changed_weights(const Graph& graph, const Tensors* besides) {
  const ir::Module& module = *ir::module_of(graph);
  const std::vector<const ir::Node*> nodes = module.nodes();
  Weights changed;
  const auto add = [&](const ir::Slot& slot) {
    if (!slot.key.empty()) changed[slot.key] = to_host(slot.value);
  };
  const std::lock_guard lock(module.state_mutex);
  for (const ir::Node* node : nodes) {
    const ir::Slot* slot = ir::slot_of(node->output());
    if (slot != nullptr && slot->modified) add(*slot);
  }
  for (const Tensor& weight : besides != nullptr ? *besides : Tensors()) {
    const ir::Slot* slot = ir::slot_of(ir::value_of(weight));
    if (slot != nullptr && slot->value.defined()) add(*slot);
  }
  return changed;
}

/// Saves a graph by rewriting the file that it was loaded from, or else by exporting it.
class SaveRoute {
 public:
  /// Fails if the name contradicts the format, or the place cannot be written to.
  SaveRoute(const Graph& graph, const fs::path& path, bool must_export)
      : graph_(graph),
        edits_(ir::edits_of(*ir::module_of(graph))),
        file_(file_of(graph)),
        to_{path} {
    // A folder's only model may as well be saved as a file.
    const auto* folder = dynamic_cast<const onnx::ModelFolder*>(file_.get());
    if (folder != nullptr && folder->only_file() && is_onnx_name(path)) file_ = folder->only_file();
    rewrites_ = file_ && !must_export && !edits_.restructured &&
                (file_->suits(path) || !is_onnx_name(path));
    const std::string extension = data::extension_of(path);
    const bool suits = rewrites_ ? file_->suits(path) : is_onnx_name(path);
    if (!suits && std::ranges::count(kKnownExtensions, extension) > 0) {
      fail("{}: the name ends in {}, but what is written is {}", path.string(), extension,
           rewrites_ ? file_->description() : "ONNX");
    }
    if (file_) {
      to_.permissions = file_->permissions();
      for (const fs::path& named : std::span(file_->files()).subspan(1)) {
        if (platform::same_file(path, named))
          fail("{}: this file is a part of the model that was loaded", path.string());
      }
    }
    targets_ = rewrites_ ? file_->targets(path) : onnx::ModelWriter::targets(path);
  }

  [[nodiscard]] const Paths& targets() const { return targets_; }

  /// With `rehearsed`, it writes those weights as if they had changed, and keeps nothing.
  Notes save(const Tensors* rehearsed = nullptr) {
    to_.trial = rehearsed != nullptr;
    if (rewrites_) {
      const Weights changed = changed_weights(graph_, rehearsed);
      return file_->save(to_, changed, added_metadata(changed));
    }
    if (const auto* original = dynamic_cast<const onnx::OnnxFile*>(file_.get())) {
      onnx::ModelEditor editor(original->model());
      if (onnx::splice(editor, *ir::module_of(graph_), edits_.kept.get())) {
        const Weights changed = changed_weights(graph_, rehearsed);
        original->write_weights(editor, changed);
        return editor.save(to_, added_metadata(changed));
      }
    }
    return export_whole({});
  }

  [[nodiscard]] Notes export_whole(const ExportOptions& options) const {
    return onnx::export_graph(graph_, to_, options);
  }

 private:
  [[nodiscard]] Metadata added_metadata(const Weights& changed) const {
    Metadata added = edits_.added;
    const auto* original = dynamic_cast<const onnx::OnnxFile*>(file_.get());
    if (original == nullptr || changed.empty()) return added;
    const analysis::Claims claims =
        onnx::SharedWeights(original->model()).claims_to_save(*ir::module_of(graph_), changed);
    if (claims.empty()) return added;
    // Later lines overrule earlier ones.
    std::string text = file_->ModelFile::metadata(analysis::kClaimsKey);
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    added[analysis::kClaimsKey] = text + analysis::to_text(claims);
    return added;
  }

  const Graph& graph_;
  ir::EditedSource edits_;
  std::shared_ptr<const ModelFile> file_;  ///< Null for a graph built in code.
  Destination to_;
  /// Whether that file is written again with only its weights and metadata changed.
  bool rewrites_ = false;
  Paths targets_;
};

}  // namespace

std::shared_ptr<const ModelFile> file_of(const Graph& graph) {
  return std::dynamic_pointer_cast<const ModelFile>(ir::edits_of(*ir::module_of(graph)).original);
}

std::optional<Graph> reload_with_head(const Graph& graph, const NewHead& head) {
  ir::EditedSource edits = ir::edits_of(*ir::module_of(graph));
  const std::shared_ptr<const ModelFile> file = file_of(graph);
  if (!file || edits.restructured || edits.kept) return std::nullopt;
  const auto module = std::make_shared<ir::Module>();
  module->label = ir::module_of(graph)->label;
  const ir::Scope top(module->root(), ir::Scope::kWithoutControl);
  edits.original = file->load_with_head(*module, head, changed_weights(graph, nullptr));
  if (!edits.original) return std::nullopt;
  module->source = std::make_shared<ir::EditedSource>(std::move(edits));
  return ir::wrap(module);
}

bool is_onnx_name(const fs::path& path) { return data::extension_of(path) == ".onnx"; }

Notes save_graph(const Graph& graph, const fs::path& path) {
  return SaveRoute(graph, path, false).save();
}

Notes export_graph(const Graph& graph, const fs::path& path, const ExportOptions& options) {
  return SaveRoute(graph, path, true).export_whole(options);
}

Paths save_targets(const Graph& graph, const fs::path& path) {
  return SaveRoute(graph, path, false).targets();
}

void rehearse_save(const Graph& graph, const fs::path& path, const Tensors& changing) {
  // Whoever reads a pipe or a terminal would get the model twice.
  if (!platform::is_stream(path) || platform::same_file(path, "/dev/null"))
    SaveRoute(graph, path, false).save(&changing);
}

}  // namespace formats

}  // namespace pullback
