#include <utf8proc.h>

#include <cstring>
#include <optional>

#include "data/text.h"
#include "data/tokenizer/characters.h"
#include "data/tokenizer/normalizer.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

[[noreturn]] void refuse_table() { fail("its precompiled_charsmap is damaged"); }

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == kDigits.npos) refuse_table();
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

/// The size of a double-array trie in the layout of Darts-clone, that trie, and then the
/// replacements that its values point to, each ended by a NUL.
class CharacterMap {
 public:
  explicit CharacterMap(const std::string& bytes) {
    std::uint32_t size = 0;
    if (bytes.size() < sizeof(size)) refuse_table();
    std::memcpy(&size, bytes.data(), sizeof(size));
    if (size == 0 || size % 4 != 0 || size > bytes.size() - sizeof(size)) refuse_table();
    units_.resize(size / 4);
    std::memcpy(units_.data(), bytes.data() + sizeof(size), size);
    replacements_ = bytes.substr(sizeof(size) + size);
    if (!is_utf8(replacements_)) refuse_table();
  }

  /// Follows `tokenizers`, which looks up short graphemes whole, and others by their characters.
  AlignedText operator()(const AlignedText& text) const {
    constexpr size_t kLongestGrapheme = 5;
    AlignedText result = text.blank();
    const auto replaced = [&](ByteRange part) {
      const std::optional<std::string_view> replacement = find(part.of(text.text()));
      if (replacement) result.append(*replacement, text.origin(part.begin));
      return replacement.has_value();
    };
    const auto add = [&](ByteRange grapheme) {
      if (grapheme.end - grapheme.begin <= kLongestGrapheme && replaced(grapheme)) return;
      for (size_t at = grapheme.begin; at < grapheme.end;) {
        const ByteRange character = {at, at + character_size(text.text()[at])};
        if (!replaced(character)) result.append(text, character);
        at = character.end;
      }
    };
    size_t start = 0;
    utf8proc_int32_t previous = 0;
    utf8proc_int32_t state = 0;
    for_each_character(text.text(), [&](char32_t c, size_t at) {
      const auto point = static_cast<utf8proc_int32_t>(c);
      if (at > 0 && utf8proc_grapheme_break_stateful(previous, point, &state)) {
        add({start, at});
        start = at;
        state = 0;
      }
      previous = point;
    });
    add({start, text.size()});
    return result;
  }

 private:
  /// What replaces the shortest key that starts `text`.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view text) const {
    const auto offset = [](std::uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); };
    size_t node = offset(units_[0]);
    for (const unsigned char byte : text) {
      node ^= byte;
      if (byte == 0 || node >= units_.size() || (units_[node] & 0x800000ff) != byte) break;
      const bool ends_key = (units_[node] & 0x100) != 0;
      node ^= offset(units_[node]);
      if (!ends_key) continue;
      const size_t start = node < units_.size() ? units_[node] & 0x7fffffff : SIZE_MAX;
      if (start >= replacements_.size() || continues_character(replacements_[start]))
        refuse_table();
      return replacements_.c_str() + start;
    }
    return std::nullopt;
  }

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

}  // namespace

TextNormalizer precompiled_normalizer(std::string_view table) {
  if (table.empty()) return [](const AlignedText& text) { return text; };
  return CharacterMap(from_base64(table));
}

}  // namespace pullback::data
