#pragma once

#include "formats/common/format.h"
#include "formats/tflite/model.h"

namespace pullback::tflite {

void import_model(ir::Module& module, const Model& model, const LoadOptions& options);

formats::ForeignOps list_ops();

}  // namespace pullback::tflite
