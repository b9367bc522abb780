#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pullback::data::jinja {

struct Lexeme {
  enum Kind { kText, kName, kString, kInteger, kFloat, kSymbol, kEnd };

  Kind kind;
  /// A string's escapes are resolved. The delimiters of tags are symbols, without `-` or `+`.
  std::string text;
  int line;
};

/// Cuts a template up, with Jinja's `trim_blocks` and `lstrip_blocks`. The last lexeme is `kEnd`.
/// After an error, `line` is where it lies.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace pullback::data::jinja
