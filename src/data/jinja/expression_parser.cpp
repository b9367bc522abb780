#include "data/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "data/jinja/limits.h"
#include "data/text.h"

namespace pullback::data::jinja {
namespace {

/// The operators that group to the left, from the loosest to the tightest. `not` and the
/// comparisons lie between the first two levels and the rest.
enum OperatorLevel { kOr, kAnd, kSum, kJoin, kProduct, kPower };
constexpr std::pair<std::string_view, int> kOperators[] = {
    {"or", kOr},     {"and", kAnd},   {"+", kSum},      {"-", kSum},     {"~", kJoin},
    {"*", kProduct}, {"/", kProduct}, {"//", kProduct}, {"%", kProduct}, {"**", kPower},
};

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++position_;
  line_ = lexeme.line;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::kName || lexeme.kind == Lexeme::kSymbol) && lexeme.text == word;
}

bool ExpressionParser::sees_any(Words words, size_t ahead) const {
  return std::ranges::any_of(words, [&](std::string_view word) { return sees(word, ahead); });
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("\"{}\"", word));
}

std::string ExpressionParser::name() {
  if (peek().kind != Lexeme::kName) unexpected("a name");
  return next().text;
}

void ExpressionParser::unexpected(std::string_view wanted) {
  const Lexeme& found = next();
  if (found.kind == Lexeme::kEnd) fail("expected {}, but the template ends", wanted);
  fail("expected {}, but found \"{}\"", wanted, printable(found.text.substr(0, 40)));
}

Syntax ExpressionParser::node(Syntax::Form form, std::string text) const {
  return {.form = form, .line = line_, .text = std::move(text)};
}

Syntax ExpressionParser::wrap(Syntax::Form form, std::string text, Syntax part) const {
  Syntax parent = node(form, std::move(text));
  add(parent, std::move(part));
  return parent;
}

void ExpressionParser::add(Syntax& parent, Syntax part) {
  if (part.height >= kMostDepth) fail("the nesting is deeper than the limit of {}", kMostDepth);
  parent.height = std::max(parent.height, part.height + 1);
  parent.parts.push_back(std::move(part));
}

Syntax ExpressionParser::tuple(bool conditional) {
  Syntax first = expression(conditional);
  if (!sees(",")) return first;
  Syntax all = wrap(Syntax::kTuple, "", std::move(first));
  while (accept(",") && !sees_any({")", "}}", "%}"})) add(all, expression(conditional));
  return all;
}

Syntax ExpressionParser::expression(bool conditional) {
  const DepthGuard guard(nesting, kMostNesting);
  Syntax value = binary(kOr);
  while (conditional && accept("if")) {
    value = wrap(Syntax::kConditional, "", std::move(value));
    add(value, binary(kOr));
    add(value, accept("else") ? expression() : node(Syntax::kAbsent));
  }
  return value;
}

Syntax ExpressionParser::binary(int level) {
  const auto operand = [&] {
    return level == kAnd ? negation() : level == kPower ? unary(true) : binary(level + 1);
  };
  const auto is_next = [&](const auto& entry) {
    return entry.second == level && sees(entry.first);
  };
  Syntax left = operand();
  while (std::ranges::any_of(kOperators, is_next)) {
    left = wrap(Syntax::kBinary, next().text, std::move(left));
    add(left, operand());
  }
  return left;
}

Syntax ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const DepthGuard guard(nesting, kMostNesting);
  return wrap(Syntax::kUnary, "not", negation());
}

Syntax ExpressionParser::comparison() {
  const auto continues = [&] {
    return sees_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees("not") && sees("in", 1));
  };
  Syntax first = binary(kSum);
  if (!continues()) return first;
  Syntax chain = wrap(Syntax::kComparison, "", std::move(first));
  while (continues()) {
    std::string relation = accept("not") ? "not " : "";
    relation += next().text;
    add(chain, wrap(Syntax::kUnary, std::move(relation), binary(kSum)));
  }
  return chain;
}

Syntax ExpressionParser::unary(bool with_filters) {
  Syntax value;
  if (sees_any({"-", "+"})) {
    const DepthGuard guard(nesting, kMostNesting);
    value = node(Syntax::kUnary, next().text);
    add(value, unary(false));
  } else {
    value = postfix(primary());
  }
  while (with_filters && sees_any({"|", "is"})) {
    value = next().text == "|" ? filter(std::move(value)) : test(std::move(value));
  }
  return value;
}

Syntax ExpressionParser::primary() {
  const Lexeme::Kind kind = peek().kind;
  if (kind == Lexeme::kInteger || kind == Lexeme::kFloat) return number();
  Syntax value;
  if (sees_any({"true", "True", "false", "False"})) {
    value = node(Syntax::kBoolean);
    value.integer = next().text.ends_with("rue") ? 1 : 0;
  } else if (accept("none") || accept("None")) {
    value = node(Syntax::kNone);
  } else if (kind == Lexeme::kName) {
    value = node(Syntax::kName, next().text);
  } else if (kind == Lexeme::kString) {
    value = node(Syntax::kString, next().text);
    while (peek().kind == Lexeme::kString) value.text += next().text;
  } else if (accept("(")) {
    value = sees(")") ? node(Syntax::kTuple) : tuple();
    expect(")");
  } else if (accept("[")) {
    value = node(Syntax::kList);
    while (more_items("]", value.parts.empty())) add(value, expression());
  } else if (accept("{")) {
    value = node(Syntax::kDict);
    while (more_items("}", value.parts.empty())) {
      add(value, expression());
      expect(":");
      add(value, expression());
    }
  } else {
    unexpected("an expression");
  }
  return value;
}

Syntax ExpressionParser::number() {
  const Lexeme& lexeme = next();
  const bool is_whole = lexeme.kind == Lexeme::kInteger;
  Syntax value = node(is_whole ? Syntax::kInteger : Syntax::kFloat);
  const std::string_view digits = lexeme.text;
  const std::errc error = is_whole ? std::from_chars(digits.begin(), digits.end(), value.integer).ec
                                   : std::from_chars(digits.begin(), digits.end(), value.real).ec;
  if (error != std::errc()) fail("the number {:.40} does not fit in 64 bits", digits);
  return value;
}

Syntax ExpressionParser::postfix(Syntax operand) {
  while (true) {
    if (accept("[")) {
      operand = subscript(std::move(operand));
    } else if (accept("(")) {
      operand = wrap(Syntax::kCall, "", std::move(operand));
      arguments(operand);
    } else if (!accept(".")) {
      return operand;
    } else if (peek().kind == Lexeme::kInteger) {
      operand = wrap(Syntax::kItem, "", std::move(operand));
      add(operand, number());
    } else {
      operand = wrap(Syntax::kAttribute, name(), std::move(operand));
    }
  }
}

Syntax ExpressionParser::subscript(Syntax operand) {
  const auto bound = [&] { return sees_any({":", "]"}) ? node(Syntax::kNone) : expression(); };
  Syntax result = wrap(Syntax::kItem, "", std::move(operand));
  add(result, bound());
  if (accept(":")) {
    result.form = Syntax::kSlice;
    add(result, bound());
    add(result, accept(":") ? bound() : node(Syntax::kNone));
  }
  expect("]");
  return result;
}

Syntax ExpressionParser::filter(Syntax operand) {
  Syntax call = wrap(Syntax::kFilter, name(), std::move(operand));
  if (accept("(")) arguments(call);
  return call;
}

Syntax ExpressionParser::test(Syntax operand) {
  const bool is_negated = accept("not");
  Syntax call = wrap(Syntax::kTest, name(), std::move(operand));
  if (accept("(")) {
    arguments(call);
  } else if (peek().kind == Lexeme::kSymbol ? sees_any({"[", "{"})
                                            : !sees_any({"else", "or", "and"})) {
    add(call, postfix(primary()));
  }
  if (is_negated) return wrap(Syntax::kUnary, "not", std::move(call));
  return call;
}

void ExpressionParser::arguments(Syntax& call) {
  while (more_items(")", call.parts.size() == 1)) {
    const bool is_keyword = peek().kind == Lexeme::kName && sees("=", 1);
    if (is_keyword || sees_any({"*", "**"})) {
      Syntax argument = node(is_keyword ? Syntax::kKeyword : Syntax::kSpread, next().text);
      if (is_keyword) next();
      add(argument, expression());
      add(call, std::move(argument));
    } else {
      add(call, expression());
    }
  }
}

bool ExpressionParser::more_items(std::string_view closing, bool is_first) {
  if (!is_first && !sees(closing) && !accept(",")) {
    unexpected(fmt::format("\",\" or \"{}\"", closing));
  }
  return !accept(closing);
}

}  // namespace pullback::data::jinja
