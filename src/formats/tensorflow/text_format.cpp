#include "formats/tensorflow/text_format.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>

#include "data/text.h"
#include "formats/tensorflow/schema.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

using protobuf::Builder;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string_view message_name(Container container) {
  if (container == Container::kGraph) return "GraphDef";
  return container == Container::kMetaGraph ? "MetaGraphDef" : "SavedModel";
}

bool is_quote(char c) { return c == '"' || c == '\''; }

bool is_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c == '+' ||
         c == '-';
}

/// Splits text into words, quoted strings and single characters. At the end the token is empty.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text), token_(text.substr(0, 0)) {
    if (text.starts_with(kByteOrderMark)) position_ = kByteOrderMark.size();
    take();
  }

  [[nodiscard]] std::string_view peek() const { return token_; }
  /// The token that was taken last.
  [[nodiscard]] std::string_view last() const { return last_; }
  [[nodiscard]] int64_t line() const { return 1 + std::count(text_.data(), last_.data(), '\n'); }

  std::string_view take() {
    last_ = token_;
    skip_space();
    const size_t start = position_;
    if (position_ < text_.size()) skip_token();
    token_ = text_.substr(start, position_ - start);
    return last_;
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    take();
    return true;
  }

 private:
  void skip_space() {
    while (position_ < text_.size()) {
      if (text_[position_] == '#') {
        position_ = std::min(text_.find('\n', position_), text_.size());
      } else if (std::isspace(static_cast<unsigned char>(text_[position_])) != 0) {
        ++position_;
      } else {
        return;
      }
    }
  }

  /// A string that is not closed ends with its line.
  void skip_token() {
    const char first = text_[position_++];
    if (is_word(first)) {
      while (position_ < text_.size() && is_word(text_[position_])) ++position_;
    }
    while (is_quote(first) && position_ < text_.size() && text_[position_] != '\n') {
      const char c = text_[position_++];
      if (c == first) return;
      if (c == '\\' && position_ < text_.size()) ++position_;
    }
  }

  std::string_view text_;
  std::string_view token_;
  std::string_view last_;
  size_t position_ = 0;
};

std::string describe(std::string_view token) {
  constexpr size_t kLongest = 40;
  if (token.empty()) return "the end of the file";
  if (std::isprint(static_cast<unsigned char>(token[0])) == 0) {
    return fmt::format("the byte {:#04x}", static_cast<unsigned char>(token[0]));
  }
  return is_quote(token[0]) ? "a string" : fmt::format("\"{}\"", token.substr(0, kLongest));
}

/// Takes up to `most` digits from the front of `text`.
std::uint32_t take_digits(std::string_view& text, int base, size_t most) {
  std::uint32_t value = 0;
  const auto parsed =
      std::from_chars(text.data(), text.data() + std::min(most, text.size()), value, base);
  if (parsed.ec != std::errc()) fail("a string has an unknown escape");
  text.remove_prefix(static_cast<size_t>(parsed.ptr - text.data()));
  return value;
}

void append_unquoted(std::string_view token, std::string& out) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"?";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"?";
  const auto next = [&] {
    if (token.empty()) fail("a string is not closed");
    const char c = token[0];
    token.remove_prefix(1);
    return c;
  };
  const char quote = next();
  for (char c = next(); c != quote; c = next()) {
    if (c != '\\') {
      out += c;
    } else if (!token.empty() && std::isdigit(static_cast<unsigned char>(token[0])) != 0) {
      out += static_cast<char>(take_digits(token, 8, 3));
    } else if (const char letter = next(); letter == 'x' || letter == 'X') {
      out += static_cast<char>(take_digits(token, 16, 2));
    } else if (letter == 'u' || letter == 'U') {
      data::append_utf8(out, take_digits(token, 16, letter == 'u' ? 4 : 8));
    } else if (const size_t index = kLetters.find(letter); index != std::string_view::npos) {
      out += kMeanings[index];
    } else {
      fail("a string has an unknown escape");
    }
  }
}

int64_t parse_integer(std::string_view token) {
  std::string_view digits = token;
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  const bool hexadecimal = digits.starts_with("0x") || digits.starts_with("0X");
  const int base = hexadecimal ? 16 : digits.starts_with('0') ? 8 : 10;
  if (hexadecimal) digits.remove_prefix(2);
  std::uint64_t magnitude = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, magnitude, base);
  if (parsed.ec != std::errc() || parsed.ptr != end ||
      (negative && magnitude > std::uint64_t{1} << 63)) {
    fail("expected an integer, not {}", describe(token));
  }
  return static_cast<int64_t>(negative ? 0 - magnitude : magnitude);
}

double parse_real(std::string_view token) {
  // The widest type, so that a number beyond float64 becomes infinite or zero.
  long double value = 0;
  // For this type, libstdc++ takes the strlen of a word that starts as "inf" or "nan" does.
  const std::string terminated(token);
  const char* end = terminated.data() + terminated.size();
  const auto parsed = std::from_chars(terminated.data(), end, value);
  const std::string_view rest(parsed.ptr, end);
  if (parsed.ec != std::errc() || !(rest.empty() || rest == "f" || rest == "F")) {
    fail("expected a number, not {}", describe(token));
  }
  return static_cast<double>(value);
}

bool parse_bool(std::string_view token) {
  if (token == "true" || token == "True" || token == "t" || token == "1") return true;
  if (token == "false" || token == "False" || token == "f" || token == "0") return false;
  fail("expected true or false, not {}", describe(token));
}

int64_t parse_data_type(std::string_view token) {
  if (const std::optional<int64_t> number = data_type_named(token)) return *number;
  if (token.empty() || std::isdigit(static_cast<unsigned char>(token[0])) == 0) {
    fail("expected a dtype such as DT_FLOAT, not {}", describe(token));
  }
  return parse_integer(token);
}

class Encoder {
 public:
  explicit Encoder(Lexer& lexer) : lexer_(lexer) {}

  EncodedText encode(std::string_view type) && {
    fields(type, "");
    return std::move(result_);
  }

 private:
  /// Encodes the fields of a message up to the token `closer`.
  void fields(std::string_view type, std::string_view closer) {
    while (!lexer_.accept(closer)) {
      const std::string_view name = lexer_.take();
      if (name.empty() || !is_word(name[0])) {
        fail("expected a field of {}, not {}", type, describe(name));
      }
      const FieldSpec* field = find_field(type, name);
      if (field == nullptr) fail("{} has no field {}", type, describe(name));
      lexer_.accept(":");
      if (!lexer_.accept("[")) {
        value(*field);
      } else if (!lexer_.accept("]")) {
        do value(*field);
        while (lexer_.accept(","));
        if (lexer_.take() != "]") fail("expected \",\" or \"]\", not {}", describe(lexer_.last()));
      }
      if (!lexer_.accept(",")) lexer_.accept(";");
    }
  }

  void value(const FieldSpec& field) {
    if (field.number == 0) return skip();
    Builder scalar;
    if (field.type == "string") {
      const char* first = lexer_.peek().data();
      const std::string contents = string();
      scalar.bytes(field.number, contents);
      remember(result_.binary.size() + scalar.size() - contents.size(), first);
    } else if (field.type == "int") {
      scalar.integer(field.number, parse_integer(lexer_.take()));
    } else if (field.type == "bool") {
      scalar.integer(field.number, parse_bool(lexer_.take()) ? 1 : 0);
    } else if (field.type == "dtype") {
      scalar.integer(field.number, parse_data_type(lexer_.take()));
    } else if (field.type == "float") {
      scalar.float32(field.number, static_cast<float>(parse_real(lexer_.take())));
    } else if (field.type == "double") {
      scalar.float64(field.number, parse_real(lexer_.take()));
    } else {
      return message(field);
    }
    result_.binary += scalar.to_string();
  }

  /// The schema has no cycle, so this recursion is bounded.
  void message(const FieldSpec& field) {
    const std::string_view opener = lexer_.take();
    if (opener != "{" && opener != "<") fail("expected \"{{\", not {}", describe(opener));
    // The length is padded to a fixed width, so that what follows stays where it is written.
    constexpr size_t kLengthBytes = 5;
    std::string& binary = result_.binary;
    binary += Builder().bytes(field.number, "").to_string();
    const size_t length_start = binary.size() - 1;
    const size_t start = length_start + kLengthBytes;
    binary.resize(start);
    fields(field.type, opener == "{" ? "}" : ">");
    const size_t length = binary.size() - start;
    for (size_t i = 0; i < kLengthBytes; ++i) {
      binary[length_start + i] =
          static_cast<char>((length >> 7 * i & 0x7F) | (i + 1 < kLengthBytes ? 0x80 : 0));
    }
    remember(start, opener.data());
  }

  /// Notes that the contents at `offset` were read from `first` up to here.
  void remember(size_t offset, const char* first) {
    result_.sources[offset] = {first, lexer_.last().data() + lexer_.last().size()};
  }

  [[nodiscard]] bool at_string() const {
    return !lexer_.peek().empty() && is_quote(lexer_.peek()[0]);
  }

  /// Adjacent strings are one.
  std::string string() {
    if (!at_string()) fail("expected a string, not {}", describe(lexer_.take()));
    std::string joined;
    while (at_string()) append_unquoted(lexer_.take(), joined);
    return joined;
  }

  void skip() {
    int64_t depth = 0;
    do {
      if (at_string()) {
        string();
        continue;
      }
      const std::string_view token = lexer_.take();
      if (token == "{" || token == "<") ++depth;
      if (token == "}" || token == ">") --depth;
      if (token.empty() || depth < 0) fail("expected a value, not {}", describe(token));
    } while (depth > 0);
  }

  Lexer& lexer_;
  EncodedText result_;
};

}  // namespace

std::optional<Container> recognize_text(std::string_view text) {
  Lexer lexer(text);
  const std::string_view name = lexer.take();
  if (lexer.peek() != "{" && lexer.peek() != ":" && lexer.peek() != "<") return std::nullopt;
  for (const auto container : {Container::kGraph, Container::kMetaGraph, Container::kSavedModel}) {
    if (find_field(message_name(container), name) != nullptr) return container;
  }
  return std::nullopt;
}

EncodedText encode_text(std::string_view text, Container container, const std::string& path) {
  Lexer lexer(text);
  try {
    return Encoder(lexer).encode(message_name(container));
  } catch (const Error& error) {
    fail("{}:{}: {}", path, lexer.line(), error.what());
  }
}

std::string encode_fields(std::string_view text, std::string_view type) {
  Lexer lexer(text);
  return Encoder(lexer).encode(type).binary;
}

}  // namespace pullback::tensorflow
