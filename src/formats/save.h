#pragma once

#include "formats/common/model_file.h"
#include "pullback/graph.h"

// Saving a graph, and finding out beforehand whether that will work.
namespace pullback::formats {

/// What `graph` was loaded from; null if it was built in code.
std::shared_ptr<const ModelFile> file_of(const Graph& graph);

/// What `ModelFile::load_with_head` makes of the graph as it stands, if anything.
std::optional<Graph> reload_with_head(const Graph& graph, const NewHead& head);

/// Whether a name ends in ".onnx", in any case.
bool is_onnx_name(const std::filesystem::path& path);

/// Writes the graph as it stands: the loaded file with new weights, or an ONNX file with its graph
/// edited, or else an export.
Notes save_graph(const Graph& graph, const std::filesystem::path& path);

/// Writes the graph as it stands in ONNX's ops, whatever it was loaded from.
Notes export_graph(const Graph& graph, const std::filesystem::path& path,
                   const ExportOptions& options);

/// The files that `graph.save(path)` may replace. Fails at once if the name contradicts the format
/// or the place cannot be written to.
Paths save_targets(const Graph& graph, const std::filesystem::path& path);

/// Does all that `graph.save(path)` would once `changing` had new values, but keeps nothing.
void rehearse_save(const Graph& graph, const std::filesystem::path& path, const Tensors& changing);

}  // namespace pullback::formats
