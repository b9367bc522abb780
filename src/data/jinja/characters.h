#pragma once

#include <string>
#include <string_view>

// Python's view of valid UTF-8: a sequence of code points.
namespace pullback::data::jinja {

/// Empty for an empty text.
std::string_view first_character(std::string_view text);
/// `text` is not empty.
std::string_view last_character(std::string_view text);
char32_t code_point(std::string_view character);

bool is_space(std::string_view character);
/// Whether `repr` shows the character as it is.
bool is_printable(std::string_view character);
std::string_view without_leading_spaces(std::string_view text);
std::string_view without_trailing_spaces(std::string_view text);

std::string upper_case(std::string_view text);
std::string lower_case(std::string_view text);

}  // namespace pullback::data::jinja
