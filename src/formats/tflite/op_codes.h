#pragma once

#include <string_view>

namespace pullback::tflite {

/// Such as "CONV_2D" for 3.
std::string_view builtin_name(int code);

/// The code of a builtin op that exists.
int builtin_code(std::string_view name);

}  // namespace pullback::tflite
