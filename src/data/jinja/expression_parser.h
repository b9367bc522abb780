#pragma once

#include <initializer_list>
#include <utility>

#include "data/jinja/lexer.h"
#include "data/jinja/parser.h"

namespace pullback::data::jinja {

/// Reads lexemes in order, and the expressions that they form. `line` follows the last one read.
class ExpressionParser {
 public:
  using Words = std::initializer_list<std::string_view>;

  ExpressionParser(std::vector<Lexeme> lexemes, int& line)
      : lexemes_(std::move(lexemes)), line_(line) {}

  [[nodiscard]] const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& next();
  /// Whether a lexeme is this name or symbol.
  [[nodiscard]] bool sees(std::string_view word, size_t ahead = 0) const;
  [[nodiscard]] bool sees_any(Words words, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string name();
  /// Fails at the next lexeme.
  [[noreturn]] void unexpected(std::string_view wanted);

  /// A node on the current line.
  [[nodiscard]] Syntax node(Syntax::Form form, std::string text = {}) const;
  [[nodiscard]] Syntax wrap(Syntax::Form form, std::string text, Syntax part) const;
  static void add(Syntax& parent, Syntax part);

  /// Without `conditional`, an `if` ends the expression.
  Syntax expression(bool conditional = true);
  /// An expression, or several with commas between them.
  Syntax tuple(bool conditional = true);
  /// `name(arguments)`, as it follows a bar.
  Syntax filter(Syntax operand);

  /// The brackets and blocks that are open.
  int nesting = 0;

 private:
  Syntax binary(int level);
  Syntax negation();
  Syntax comparison();
  Syntax unary(bool with_filters);
  Syntax primary();
  Syntax number();
  Syntax postfix(Syntax operand);
  Syntax subscript(Syntax operand);
  Syntax test(Syntax operand);
  void arguments(Syntax& call);
  /// Steps over the comma between items, and returns false after `closing`.
  bool more_items(std::string_view closing, bool is_first);

  std::vector<Lexeme> lexemes_;
  size_t position_ = 0;
  int& line_;
};

}  // namespace pullback::data::jinja
