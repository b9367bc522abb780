#pragma once

#include "formats/common/model_file.h"
#include "pullback/graph.h"

namespace pullback::onnx {

/// Writes a graph of any origin in ONNX's ops. The notes say what the file leaves out.
formats::Notes export_graph(const Graph& graph, const formats::Destination& to,
                            const ExportOptions& options);

}  // namespace pullback::onnx
