#include "formats/tflite/importers.h"

#include "tensor/fail.h"

namespace pullback::tflite {

void import_model(ir::Module& module, const Model&, const LoadOptions&) {
  fail("{}: TFLite's ops are not supported", module.label);
}

formats::ForeignOps list_ops() { return {}; }

}  // namespace pullback::tflite
