#pragma once

#include "formats/onnx/model_editor.h"
#include "graph/edited_source.h"

namespace pullback::onnx {

/// Gives the editor's model the inputs and outputs of `module`, which was made from it. The file's
/// nodes that the outputs need stay as they are, the others go, and the module's new nodes are
/// added. `kept` is `EditedSource::kept`.
///
/// Returns false, having edited nothing, if a new node has no simple form in the file's opset.
bool splice(ModelEditor& editor, ir::Module& module, const ir::KeptNames* kept);

}  // namespace pullback::onnx
