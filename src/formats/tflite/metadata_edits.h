#pragma once

#include "data/picture_recipe.h"
#include "formats/tflite/editor.h"

// Keeps TFLite's metadata true of a model that has changed. Inputs and outputs go by their place
// in the editor's subgraph.
namespace pullback::tflite {

/// Describes one output, with no labels, in place of all that there were.
void describe_new_output(TfliteEditor& editor, std::string_view name);

/// Gives an output these labels, and drops the translations and the calibration of its old ones.
/// Unless `always`, an output without labels stays so.
void set_labels(TfliteEditor& editor, size_t output, const std::vector<std::string>& labels,
                bool always);

/// Corrects the normalisation of an input that has one.
void set_normalization(TfliteEditor& editor, size_t input, const data::PixelScaling& pixels);

}  // namespace pullback::tflite
