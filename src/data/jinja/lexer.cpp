#include "data/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "data/jinja/characters.h"
#include "data/jinja/limits.h"
#include "data/text.h"

namespace pullback::data::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); }

/// Jinja reads every line end as a line feed, and drops the last one.
std::string with_line_feeds(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

/// The length of the tag `{% name %}` at the start of `text`, up to the end of the name and of the
/// spaces after it; or 0.
size_t bare_tag_length(std::string_view text, std::string_view name) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = text.substr(2);
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  rest = without_leading_spaces(rest);
  if (!rest.starts_with(name)) return 0;
  rest = without_leading_spaces(rest.substr(name.size()));
  const bool ends = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return ends ? text.size() - rest.size() : 0;
}

class TemplateLexer {
 public:
  TemplateLexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNowhere && at(tag + 1) != '{' && at(tag + 1) != '%' && at(tag + 1) != '#') {
        tag = rest_.find('{', tag + 1);
      }
      read_text(std::min(tag, rest_.size()));
      if (tag == kNowhere) break;
      if (at(1) == '#') {
        skip_comment();
      } else if (const size_t length = bare_tag_length(rest_, "raw")) {
        read_raw(length);
      } else {
        read_tag();
      }
    }
    add(Lexeme::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  [[nodiscard]] char at(size_t offset) const {
    return offset < rest_.size() ? rest_[offset] : '\0';
  }
  [[nodiscard]] char previous() const {
    return rest_.size() == source_.size() ? '\n' : source_[source_.size() - rest_.size() - 1];
  }
  [[nodiscard]] size_t opening_length() const { return at(2) == '-' || at(2) == '+' ? 3 : 2; }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  void skip_spaces() { take(rest_.size() - without_leading_spaces(rest_).size()); }
  void add(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  /// The text up to a tag, without the spaces that the tag removes.
  void read_text(size_t length) {
    std::string_view text = rest_.substr(0, length);
    if (at(length + 2) == '-') {
      text = without_trailing_spaces(text);
    } else if (length < rest_.size() && at(length + 1) != '{' && at(length + 2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || previous() == '\n';
      if (starts_line && without_leading_spaces(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(Lexeme::kText, text);
    take(length);
  }

  /// Takes `closing`, if it is next, with the spaces that it removes.
  bool close(std::string_view closing) {
    const bool is_block = closing != "}}";
    const char sign = at(0) == '-' || (is_block && at(0) == '+') ? at(0) : '\0';
    const size_t start = sign == '\0' ? 0 : 1;
    if (!rest_.substr(start).starts_with(closing)) return false;
    take(start + closing.size());
    if (sign == '-') skip_spaces();
    if (sign == '\0' && is_block && at(0) == '\n') take(1);
    return true;
  }

  void skip_comment() {
    take(opening_length());
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail("the comment is never closed");
    take(end > 0 && (at(end - 1) == '-' || at(end - 1) == '+') ? end - 1 : end);
    close("#}");
  }

  void read_raw(size_t opening) {
    take(opening);
    // Unlike other blocks, this one keeps the line feed that follows it.
    if (at(0) == '%') {
      take(2);
    } else {
      close("%}");
    }
    for (size_t end = 0; (end = rest_.find("{%", end)) != kNowhere; ++end) {
      if (const size_t length = bare_tag_length(rest_.substr(end), "endraw")) {
        read_text(end);
        take(length);
        close("%}");
        return;
      }
    }
    fail("\"raw\" is never closed");
  }

  void read_tag() {
    const std::string_view closing = at(1) == '{' ? "}}" : "%}";
    const int first_line = line_;
    add(Lexeme::kSymbol, rest_.substr(0, 2));
    take(opening_length());
    // Within braces, "}}" closes two dictionaries.
    for (int braces = 0;;) {
      skip_spaces();
      if (rest_.empty()) {
        line_ = first_line;
        fail("the tag is never closed with \"{}\"", closing);
      }
      if (const int line = line_; braces <= 0 && close(closing)) {
        lexemes_.push_back({Lexeme::kSymbol, std::string(closing), line});
        return;
      }
      braces += at(0) == '{' ? 1 : at(0) == '}' ? -1 : 0;
      read_operand_or_symbol();
    }
  }

  void read_operand_or_symbol() {
    if (is_digit(at(0))) return read_number();
    if (at(0) == '"' || at(0) == '\'') return read_string();
    if (is_word(at(0))) {
      return add(Lexeme::kName, take(std::ranges::find_if_not(rest_, is_word) - rest_.begin()));
    }
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return add(Lexeme::kSymbol, take(2));
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(at(0)) == kNowhere) {
      fail("unexpected character \"{}\"", printable(first_character(rest_)));
    }
    add(Lexeme::kSymbol, take(1));
  }

  void read_number() {
    const auto digits_end = [&](size_t end) {
      while (is_digit(at(end)) || (at(end) == '_' && is_digit(at(end + 1)))) ++end;
      return end;
    };
    const size_t whole = digits_end(0);
    size_t end = whole;
    // In `rows.0.1` the numbers are indices.
    if (previous() != '.') {
      if (at(end) == '.' && is_digit(at(end + 1))) end = digits_end(end + 1);
      const size_t exponent = end + (at(end + 1) == '-' || at(end + 1) == '+' ? 2 : 1);
      if ((at(end) | 32) == 'e' && is_digit(at(exponent))) end = digits_end(exponent);
    }
    std::string digits(take(end));
    std::erase(digits, '_');
    add(end == whole ? Lexeme::kInteger : Lexeme::kFloat, digits);
  }

  void read_string() {
    const int first_line = line_;
    const char quote = take(1)[0];
    std::string text;
    while (at(0) != quote) {
      if (rest_.size() < 2) {
        line_ = first_line;
        fail("the string is never closed");
      }
      const char c = take(1)[0];
      if (c == '\\') {
        read_escape(text);
      } else {
        text += c;
      }
    }
    take(1);
    lexemes_.push_back({Lexeme::kString, std::move(text), first_line});
  }

  /// What follows a backslash, by Python's rules.
  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const char c = at(0);
    uint32_t point = 0;
    if (const size_t index = kLetters.find(c); index != kNowhere) {
      text += kMeanings[index];
      take(1);
    } else if (c == '\n') {
      take(1);
    } else if (c >= '0' && c <= '7') {
      const std::string_view digits = rest_.substr(0, 3);
      take(std::from_chars(digits.begin(), digits.end(), point, 8).ptr - digits.begin());
      append_utf8(text, point);
    } else if (c == 'x' || c == 'u' || c == 'U') {
      const int64_t count = c == 'x' ? 2 : c == 'u' ? 4 : 8;
      const std::string_view digits = take(1 + count).substr(1);
      const char* end = std::from_chars(digits.begin(), digits.end(), point, 16).ptr;
      if (end - digits.begin() != count || point > 0x10ffff || (point >> 11) == 0x1b) {
        fail("\"\\{}{}\" is no character", c, printable(digits));
      }
      append_utf8(text, point);
    } else if (c == 'N') {
      fail("the escape \"\\N\" is not supported");
    } else {
      text += '\\';
    }
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  if (std::ssize(source) > kMostSourceBytes) {
    fail("the template has {} bytes, and the limit is {}", source.size(), kMostSourceBytes);
  }
  if (!is_utf8(source)) fail("the template is not UTF-8");
  return TemplateLexer(with_line_feeds(source), line).run();
}

}  // namespace pullback::data::jinja
