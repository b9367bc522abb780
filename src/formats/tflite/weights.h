#pragma once

#include "formats/common/model_file.h"
#include "formats/tflite/editor.h"

namespace pullback::tflite {

/// Writes the new values of constants, and returns whether any differ from the file's. `notes`
/// names the other signatures that change with them.
bool write_weights(TfliteEditor& editor, const formats::Weights& changed, formats::Notes& notes);

}  // namespace pullback::tflite
