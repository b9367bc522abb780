#pragma once

#include "formats/common/flat_draft.h"

namespace pullback::tflite {

/// All of a file's tables, ready to be changed and written again.
formats::FlatDraft copy_tables(std::string_view file);

}  // namespace pullback::tflite
