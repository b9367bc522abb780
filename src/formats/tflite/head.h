#pragma once

#include "formats/common/new_head.h"
#include "formats/tflite/editor.h"

namespace pullback::tflite {

/// Makes a new FULLY_CONNECTED of zeros the model's only output, and returns whether it could. On
/// quantised features it is quantised too, and the output keeps the old one's type.
bool add_head(TfliteEditor& editor, const LiteSignature& signature, const formats::NewHead& head);

}  // namespace pullback::tflite
