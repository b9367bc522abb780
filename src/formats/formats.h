#pragma once

#include <array>

#include "formats/common/format.h"

namespace pullback::formats {

// Each is defined in its format's folder.
extern const ModelFormat kOnnx, kTensorFlow, kSameDiff, kTflite, kKeras, kDl4j;

/// In the order of listings. `load` tries the last first, since protobuf files have no magic
/// number.
inline constexpr std::array kFormats = {&kOnnx,   &kTensorFlow, &kSameDiff,
                                        &kTflite, &kKeras,      &kDl4j};

/// One member of every format, as in "onnx, tensorflow or samediff".
std::string list_formats(std::string_view ModelFormat::*member);

}  // namespace pullback::formats
