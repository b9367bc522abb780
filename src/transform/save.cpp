// A graph is saved with the scaling that was fitted for it, so that its file takes raw values.
#include "formats/save.h"

#include "graph/access.h"
#include "graph/edited_source.h"
#include "pullback/transfer.h"
#include "transform/fold_scale.h"

namespace pullback {
namespace {

/// A scaling that came with the file stays outside, since that file's users already do it.
bool needs_folding(const Graph& graph) {
  return ir::edits_of(*ir::module_of(graph)).added.contains(formats::kPreparationKey) &&
         transform::has_fitted_scaling_outside(graph);
}

}  // namespace

std::vector<std::string> Graph::save(const std::filesystem::path& path) const {
  const Graph whole = needs_folding(*this) ? fold_scale(*this) : *this;
  transform::require_place_for_scaling(whole, path);
  return formats::save_graph(whole, path);
}

std::vector<std::string> Graph::export_onnx(const std::filesystem::path& path,
                                            const ExportOptions& options) const {
  const bool folds = options.outputs.empty() && needs_folding(*this);
  return formats::export_graph(folds ? fold_scale(*this) : *this, path, options);
}

}  // namespace pullback
