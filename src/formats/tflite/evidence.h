#pragma once

#include "formats/common/model_file.h"
#include "formats/tflite/model.h"

namespace pullback::tflite {

/// What TFLite's metadata says about a subgraph's classes, pictures, sound and text, under the keys
/// by which Pullback keeps such answers.
formats::Metadata read_evidence(const Model& model, size_t subgraph);

/// The lines of a file of labels or tokens, without the blank ones at its end.
std::vector<std::string> lines_of(std::string_view text);

}  // namespace pullback::tflite
