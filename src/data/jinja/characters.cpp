#include "data/jinja/characters.h"

#include <utf8proc.h>

#include "data/text.h"
#include "data/tokenizer/characters.h"

namespace pullback::data::jinja {
namespace {

const utf8proc_property_t& property_of(std::string_view character) {
  return *utf8proc_get_property(static_cast<utf8proc_int32_t>(code_point(character)));
}

}  // namespace

std::string_view first_character(std::string_view text) {
  return text.empty() ? text : text.substr(0, character_size(text[0]));
}

std::string_view last_character(std::string_view text) {
  return text.substr(previous_character(text, text.size()));
}

char32_t code_point(std::string_view character) { return character_at(character, 0); }

bool is_space(std::string_view character) {
  const utf8proc_property_t& property = property_of(character);
  return property.category == UTF8PROC_CATEGORY_ZS ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_B ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

bool is_printable(std::string_view character) {
  // The separators and the controls are the last categories.
  const int category = property_of(character).category;
  return character == " " || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string_view without_leading_spaces(std::string_view text) {
  while (!text.empty() && is_space(first_character(text))) {
    text.remove_prefix(first_character(text).size());
  }
  return text;
}

std::string_view without_trailing_spaces(std::string_view text) {
  while (!text.empty() && is_space(last_character(text))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::string upper_case(std::string_view text) {
  std::string result;
  for (const char32_t point : code_points(text)) {
    if (point == U'ß') {
      result += "SS";
    } else {
      append_utf8(result, utf8proc_toupper(static_cast<utf8proc_int32_t>(point)));
    }
  }
  return result;
}

std::string lower_case(std::string_view text) {
  std::string result;
  for (const char32_t point : code_points(text)) {
    append_utf8(result, utf8proc_tolower(static_cast<utf8proc_int32_t>(point)));
  }
  return result;
}

}  // namespace pullback::data::jinja
