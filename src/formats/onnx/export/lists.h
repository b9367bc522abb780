#pragma once

#include "passes/passes.h"

namespace pullback::onnx {

/// Gives the reads of lists whose types have no shape the one that the writes show. A model's
/// outputs should have ranks, and a transposition needs one.
passes::Program with_element_shapes(passes::Program program);

}  // namespace pullback::onnx
