#include "data/records.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstring>

#include "tensor/exact.h"

namespace pullback::data {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = text.find(from, done)) != kNone; done = at + from.size()) {
    result.append(text, done, at - done).append(to);
  }
  if (done > 0) text.replace(0, done, result);
}

/// Whether `text` is like "12,345,678", with `mark` between the groups.
bool is_grouped(std::string_view text, char mark) {
  if (text.starts_with('-')) text.remove_prefix(1);
  if (text.size() < 5 || text.size() % 4 == 0 || text[0] == '0') return false;
  for (size_t i = 0; i < text.size(); ++i) {
    if ((text.size() - i) % 4 == 0 ? text[i] != mark : !is_digit(text[i])) return false;
  }
  return true;
}

std::optional<double> parse_plain(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

/// The `Numeral` for a text that `parse_plain` has read as `value`.
Numeral numeral_of(std::string_view text, double value, char mark = 0, bool doubtful = false) {
  Numeral numeral{value, mark, doubtful};
  if (std::abs(value) < kFirstUnsafeInteger) return numeral;
  const std::string_view whole = text.substr(0, text.find('.'));
  if (text.find_first_not_of('0', whole.size() + 1) != kNone) return numeral;
  const auto read = [&](auto integer) {
    const char* end = whole.data() + whole.size();
    const std::from_chars_result result = std::from_chars(whole.data(), end, integer);
    if (result.ec == std::errc() && result.ptr == end) numeral.long_integer = integer;
  };
  value < 0 ? read(int64_t{}) : read(std::uint64_t{});
  return numeral;
}

/// The decimal mark that a number's own punctuation implies.
char implied_mark(std::string_view text) {
  const size_t last = text.find_last_of(".,");
  if (last == kNone) return 0;
  if (text.find(text[last]) == last) return text[last];
  return text[last] == '.' ? ',' : '.';  // A mark that comes twice groups thousands.
}

std::optional<Numeral> parse_adorned(std::string text, char decimal) {
  if (const std::string folded = fold_case(text); folded == "true" || folded == "false") {
    return Numeral{folded == "true" ? 1.0 : 0.0};
  }
  replace_all(text, "\xe2\x88\x92", "-");
  for (const char* space : {"\xc2\xa0", "\xe2\x80\xaf"}) replace_all(text, space, " ");
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  const char mark = decimal != 0 ? decimal : implied_mark(text);
  const bool doubtful = decimal == 0 && is_grouped(text, mark);
  std::string whole = text.substr(0, text.find(mark));
  std::string fraction = text.substr(whole.size());
  for (const char group : {'.', ',', ' ', '\''}) {
    if (is_grouped(whole, group)) std::erase(whole, group);
  }
  if (whole.find('.') != kNone) return std::nullopt;
  if (!fraction.empty()) fraction[0] = '.';
  const std::string plain = whole + fraction;
  const std::optional<double> value = parse_plain(plain);
  if (!value) return std::nullopt;
  return numeral_of(plain, *value, decimal != 0 ? '\0' : mark, doubtful);
}

/// Where a formula would last call a function, as in "SUM(", or a program, as in "cmd|"; or 0.
size_t last_call(std::string_view text) {
  size_t call = 0;
  bool in_name = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '|' || (text[i] == '(' && in_name)) call = i;
    const auto c = static_cast<unsigned char>(text[i]);
    in_name = std::isalpha(c) != 0 || c >= 0x80 ||
              (in_name && (std::isdigit(c) != 0 || std::isspace(c) != 0));
  }
  return call;
}

}  // namespace

std::optional<Numeral> parse_numeral(std::string_view text, char decimal) {
  if (const std::optional<double> value = parse_plain(text)) {
    if (decimal == '.' || text.find('.') == kNone) return numeral_of(text, *value);
    if (decimal == 0) {
      return numeral_of(text, *value, '.', text.size() <= 8 && is_grouped(text, '.'));
    }
  }
  // The commonest other form is worth a path that does not allocate.
  char copy[32];
  const size_t comma = text.find(',');
  if (comma != kNone && decimal != '.' && text.size() <= sizeof(copy)) {
    text.copy(copy, text.size());
    copy[comma] = '.';
    const std::string_view plain(copy, text.size());
    if (const std::optional<double> value = parse_plain(plain)) {
      return decimal == 0 ? numeral_of(plain, *value, ',', is_grouped(text, ','))
                          : numeral_of(plain, *value);
    }
  }
  return parse_adorned(std::string(text), decimal);
}

std::string csv_cell(std::string_view text) {
  const size_t call = last_call(text);
  std::string cell;
  // Some spreadsheets split at semicolons and tabs, so a formula may also start behind one.
  for (size_t start = 0; start < text.size();) {
    const size_t at = std::min(text.find_first_not_of(" \"\t\r\n;", start), text.size());
    const size_t end = std::min(text.find_first_of(";\t", at), text.size());
    const std::string_view rest = text.substr(at);
    const bool has_sign = rest.starts_with('+') || rest.starts_with('-') || rest.starts_with('@');
    const bool runs = (rest.starts_with('=') && rest.size() > 1) || (has_sign && call > at);
    cell.append(text, start, at - start).append(runs ? "'" : "").append(text, at, end - at);
    start = end;
  }
  if (cell.find_first_of(",;\t\"\r\n") == kNone && trim(cell) == cell) return cell;
  replace_all(cell, "\"", "\"\"");
  return '"' + cell + '"';
}

std::string Records::verbatim(size_t i) const {
  std::string text(raw(i));
  if (type(i) == CellType::kQuoted) replace_all(text, "\"\"", "\"");
  return text;
}

std::string Records::text(size_t i) const {
  std::string text = composed(trim(verbatim(i)));
  replace_all(text, "\r\n", "\n");
  return text;
}

}  // namespace pullback::data
