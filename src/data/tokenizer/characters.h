#pragma once

#include <cstddef>
#include <string_view>

// Characters of valid UTF-8, and the classes of them that tokenisers split at.
namespace pullback::data {

/// The bytes in the character that starts with `lead`.
inline size_t character_size(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0xc0 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

inline bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

/// The character that starts at byte `at`.
inline char32_t character_at(std::string_view text, size_t at) {
  const size_t size = character_size(text[at]);
  char32_t c = static_cast<unsigned char>(text[at]) & (size == 1 ? 0x7f : 0x7f >> size);
  for (size_t i = 1; i < size; ++i) c = c << 6 | (text[at + i] & 0x3f);
  return c;
}

/// Where the character before byte `at` starts.
inline size_t previous_character(std::string_view text, size_t at) {
  while (continues_character(text[--at])) {
  }
  return at;
}

/// Calls `visit` with each character and the byte at which it starts.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (size_t at = 0; at < text.size(); at += character_size(text[at]))
    visit(character_at(text, at), at);
}

bool is_whitespace(char32_t c);
/// Control, format and private characters, other than tabs and line ends.
bool is_control(char32_t c);
/// Unicode's punctuation, and every symbol of ASCII.
bool is_punctuation(char32_t c);
bool is_ideograph(char32_t c);
bool is_numeral(char32_t c);
bool is_mark(char32_t c);
bool is_nonspacing_mark(char32_t c);
/// What `\w` matches.
bool is_word_character(char32_t c);

/// The printable character that stands for a byte in a byte-level vocabulary, as in GPT-2's.
char32_t character_for_byte(unsigned char byte);
/// The reverse; -1 if `c` stands for no byte.
int byte_for_character(char32_t c);

}  // namespace pullback::data
