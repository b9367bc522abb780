#include "data/tokenizer/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <initializer_list>
#include <utility>

namespace pullback::data {
namespace {

bool has_category(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(c));
  return category >= first && category <= last;
}

bool lies_in(char32_t c, std::initializer_list<std::pair<char32_t, char32_t>> blocks) {
  return std::ranges::any_of(blocks,
                             [c](auto block) { return c >= block.first && c <= block.second; });
}

/// Visible bytes of Latin-1 stand for themselves, and the others are numbered from U+0100.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      characters[byte] = visible ? byte : spare++;
      bytes[characters[byte]] = byte;
    }
  }

  std::array<char32_t, 256> characters = {};
  std::array<int, 512> bytes = {};
};

constexpr ByteAlphabet kByteAlphabet;

}  // namespace

bool is_whitespace(char32_t c) {
  if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
  return c == 0x85 || has_category(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_control(char32_t c) {
  if (c < 0x7f) return c < ' ' && c != '\t' && c != '\n' && c != '\r';
  return has_category(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool is_punctuation(char32_t c) {
  if (c < 0x80) return std::ispunct(static_cast<int>(c)) != 0;
  return has_category(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool is_ideograph(char32_t c) {
  return c >= 0x3400 && lies_in(c, {{0x3400, 0x4dbf},
                                    {0x4e00, 0x9fff},
                                    {0xf900, 0xfaff},
                                    {0x20000, 0x2a6df},
                                    {0x2a700, 0x2b81f},
                                    {0x2b920, 0x2ceaf},
                                    {0x2f800, 0x2fa1f}});
}

bool is_numeral(char32_t c) { return has_category(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_mark(char32_t c) { return has_category(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME); }

bool is_nonspacing_mark(char32_t c) {
  return has_category(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

bool is_word_character(char32_t c) {
  // The blocks are the joiners, and the letters in circles and squares.
  return has_category(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         has_category(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) ||
         lies_in(c, {{0x200c, 0x200d},
                     {0x24b6, 0x24e9},
                     {0x1f130, 0x1f149},
                     {0x1f150, 0x1f169},
                     {0x1f170, 0x1f189}});
}

char32_t character_for_byte(unsigned char byte) { return kByteAlphabet.characters[byte]; }

int byte_for_character(char32_t c) {
  return c < kByteAlphabet.bytes.size() ? kByteAlphabet.bytes[c] : -1;
}

}  // namespace pullback::data
