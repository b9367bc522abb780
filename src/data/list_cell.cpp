#include "data/list_cell.h"

#include <algorithm>
#include <charconv>

#include "data/records.h"
#include "data/text.h"

namespace pullback::data {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kSeparators = ", \t\r\n";

/// Takes the digits of an escape such as "\u00e9" from the start of `rest`.
std::optional<char32_t> take_hexadecimal(std::string_view& rest, size_t digits) {
  std::uint32_t value = 0;
  if (rest.size() < digits) return std::nullopt;
  const char* end = rest.data() + digits;
  if (std::from_chars(rest.data(), end, value, 16).ptr != end) return std::nullopt;
  rest.remove_prefix(digits);
  return value;
}

/// Takes what follows a backslash.
std::optional<char32_t> take_escape(std::string_view& rest) {
  constexpr std::string_view kLetters = "bfnrt\\/'\"";
  constexpr std::string_view kMeanings = "\b\f\n\r\t\\/'\"";
  if (rest.empty()) return std::nullopt;
  const char letter = rest[0];
  rest.remove_prefix(1);
  if (const size_t at = kLetters.find(letter); at != kLetters.npos) return kMeanings[at];
  if (letter != 'x' && letter != 'u' && letter != 'U') return std::nullopt;
  std::optional<char32_t> c = take_hexadecimal(rest, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
  // JSON spells the larger characters as two halves, as UTF-16 does.
  if (c && *c >> 10 == 0x36 && rest.starts_with("\\u")) {
    rest.remove_prefix(2);
    const char32_t low = take_hexadecimal(rest, 4).value_or(0);
    if (low >> 10 == 0x37) c = 0x10000 + ((*c & 0x3ff) << 10 | (low & 0x3ff));
  }
  return c && *c <= 0x10ffff && *c >> 11 != 0x1b ? c : std::nullopt;
}

std::optional<std::string> take_quoted(std::string_view& rest) {
  const char quote = rest[0];
  std::string item;
  for (rest.remove_prefix(1); !rest.empty();) {
    const char byte = rest[0];
    rest.remove_prefix(1);
    if (byte == quote) return item;
    if (byte != '\\') {
      item += byte;
    } else if (const std::optional<char32_t> c = take_escape(rest)) {
      append_utf8(item, *c);
    } else {
      break;
    }
  }
  return std::nullopt;
}

std::optional<std::string> take_number(std::string_view& rest) {
  const std::string_view item = rest.substr(0, rest.find_first_of(kSeparators));
  rest.remove_prefix(item.size());
  return parse_numeral(item, '.') ? std::optional<std::string>(item) : std::nullopt;
}

}  // namespace

std::optional<std::vector<std::string>> parse_list_cell(std::string_view cell) {
  cell = trim(cell);
  if (!cell.starts_with('[') || !cell.ends_with(']')) return std::nullopt;
  std::vector<std::string> items;
  for (std::string_view rest = cell.substr(1, cell.size() - 2);;) {
    const size_t gap = rest.find_first_not_of(kSeparators);
    if (gap == rest.npos) return items;
    if (gap == 0 && !items.empty()) return std::nullopt;
    rest.remove_prefix(gap);
    std::optional<std::string> item =
        rest[0] == '"' || rest[0] == '\'' ? take_quoted(rest) : take_number(rest);
    if (!item) return std::nullopt;
    items.push_back(*std::move(item));
  }
}

std::vector<std::string> split_at_spaces(std::string_view text) {
  std::vector<std::string> parts;
  for (size_t end = 0, start = 0; (start = text.find_first_not_of(kSpaces, end)) != text.npos;) {
    end = std::min(text.find_first_of(kSpaces, start), text.size());
    parts.emplace_back(text.substr(start, end - start));
  }
  return parts;
}

}  // namespace pullback::data
