#pragma once

#include "formats/common/format.h"
#include "formats/tflite/model.h"

namespace pullback::tflite {

/// Fills `module` with the signature that `options` choose. Each constant, and each tensor of the
/// signature's subgraph, goes by its `value_name`, and by its own name if that is free.
void import_model(ir::Module& module, const Model& model, const LoadOptions& options);

/// "tensor 7", or "tensor 7 of subgraph 2". The file's own names may be empty or repeated.
std::string value_name(TensorId id);

formats::ForeignOps list_ops();

}  // namespace pullback::tflite
