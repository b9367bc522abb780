#pragma once

#include <cstdint>
#include <string_view>

// The names and numbers of the fields of TensorFlow's messages, which the text format needs.
namespace pullback::tensorflow {

struct FieldSpec {
  std::string_view name;
  /// Zero for a field that is skipped.
  std::uint32_t number = 0;
  /// The name of a message, or "int", "bool", "float", "double", "string" or "dtype".
  std::string_view type = {};
};

/// The field of `message` with this name, or null.
const FieldSpec* find_field(std::string_view message, std::string_view name);

}  // namespace pullback::tensorflow
