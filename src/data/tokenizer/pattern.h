#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/aligned_text.h"

namespace pullback::data {

class Json;

/// Finds all matches in a text of valid UTF-8, from the left and without overlaps.
using TextPattern = std::function<std::vector<ByteRange>(std::string_view)>;

/// Matches each single character that passes `test`.
TextPattern character_pattern(std::function<bool(char32_t)> test);
TextPattern literal_pattern(std::string literal);
/// `expression` is in the syntax of Oniguruma, which `tokenizers` uses.
TextPattern regex_pattern(const std::string& expression);
/// From {"String": ...} or {"Regex": ...}.
TextPattern read_pattern(const Json& description);

}  // namespace pullback::data
