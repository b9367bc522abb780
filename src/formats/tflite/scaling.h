#pragma once

#include "formats/common/model_file.h"
#include "formats/tflite/editor.h"

namespace pullback::tflite {

/// Adds SUB and DIV before an input of float32, or MUL and ADD after such an output. The new end of
/// the model takes the name and the place of `port`.
void add_scaling(TfliteEditor& editor, int port, const formats::ValueScaling& scaling);

}  // namespace pullback::tflite
