#include "data/jinja/parser.h"

#include "data/jinja/expression_parser.h"
#include "data/jinja/limits.h"

namespace pullback::data::jinja {
namespace {

/// What lies around a block.
struct BlockContext {
  bool in_loop = false;
  /// The block's text becomes a value, so its place in the output is not known.
  bool is_captured = false;
};

class StatementParser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// The statements before a tag that is one of `ends`, whose name is then next. With no `ends`,
  /// all that are left.
  Syntax block(Words ends, BlockContext context) {
    const DepthGuard guard(nesting, kMostNesting);
    Syntax all = node(Syntax::kBlock);
    while (peek().kind != Lexeme::kEnd) {
      if (peek().kind == Lexeme::kText) {
        add(all, wrap(Syntax::kPrint, "", node(Syntax::kString, next().text)));
      } else if (accept("{{")) {
        add(all, wrap(Syntax::kPrint, "", tuple()));
        expect("}}");
      } else {
        expect("{%");
        if (sees_any(ends)) return all;
        add(all, statement(context));
        expect("%}");
      }
    }
    if (ends.size() > 0) unexpected(fmt::format("\"{}\" for line {}", ends.end()[-1], all.line));
    return all;
  }

 private:
  /// Ends the opening tag, and reads the block after it.
  Syntax body(Words ends, BlockContext context) {
    accept(":");
    expect("%}");
    return block(ends, context);
  }

  Syntax body_until(std::string_view end, BlockContext context) {
    Syntax all = body({end}, context);
    next();
    return all;
  }

  Syntax statement(BlockContext context) {
    const std::string tag = name();
    if (tag == "if") return branches(context);
    if (tag == "for") return loop(context);
    if (tag == "set") return assignment();
    if (tag == "macro") return macro();
    if (tag == "with") return scope(context);
    if (tag == "filter") return wrap(Syntax::kPrint, "", captured("endfilter", true));
    if (tag == "generation") {
      if (context.is_captured) {
        fail("\"generation\" is not supported within a macro, \"set\", \"filter\" or itself");
      }
      return wrap(Syntax::kGeneration, "", body_until("endgeneration", {.is_captured = true}));
    }
    if (tag == "break" || tag == "continue") {
      if (!context.in_loop) fail("\"{}\" has no loop that it can leave", tag);
      return node(tag == "break" ? Syntax::kBreak : Syntax::kContinue);
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") fail("unexpected \"{}\"", tag);
    fail("the tag \"{}\" is not supported", tag);
  }

  Syntax branches(BlockContext context) {
    Syntax all = node(Syntax::kIf);
    do {
      add(all, tuple(false));
      add(all, body({"elif", "else", "endif"}, context));
    } while (accept("elif"));
    if (next().text == "else") add(all, body_until("endif", context));
    return all;
  }

  Syntax loop(BlockContext context) {
    Syntax all = wrap(Syntax::kFor, "", target());
    expect("in");
    add(all, tuple(false));
    add(all, accept("if") ? expression() : node(Syntax::kAbsent));
    if (accept("recursive")) fail("a \"recursive\" loop is not supported");
    add(all, body({"else", "endfor"}, {.in_loop = true, .is_captured = context.is_captured}));
    add(all, next().text == "else" ? body_until("endfor", context) : node(Syntax::kBlock));
    return all;
  }

  /// Names, attributes of namespaces, and tuples of these.
  Syntax target() {
    const DepthGuard guard(nesting, kMostNesting);
    const auto single = [&] {
      if (accept("(")) {
        Syntax inner = target();
        expect(")");
        return inner;
      }
      Syntax variable = node(Syntax::kName, name());
      if (accept(".")) return wrap(Syntax::kAttribute, name(), std::move(variable));
      return variable;
    };
    Syntax first = single();
    if (!sees(",")) return first;
    Syntax all = wrap(Syntax::kTuple, "", std::move(first));
    while (accept(",") && !sees(")")) add(all, single());
    return all;
  }

  Syntax assignment() {
    Syntax set = wrap(Syntax::kSet, "", target());
    add(set, accept("=") ? tuple() : captured("endset", accept("|")));
    return set;
  }

  /// The text of a block, through the filters that its opening tag names.
  Syntax captured(std::string_view end, bool has_filters) {
    Syntax value = node(Syntax::kCapture);
    for (; has_filters; has_filters = accept("|")) value = filter(std::move(value));
    Syntax* capture = &value;
    while (capture->form != Syntax::kCapture) capture = capture->parts.data();
    const int filters = value.height;
    add(*capture, body_until(end, {.is_captured = true}));
    value.height = filters + capture->height;
    return value;
  }

  Syntax scope(BlockContext context) {
    // The values are computed before any of the names is bound.
    Syntax targets = node(Syntax::kTuple);
    Syntax values = node(Syntax::kTuple);
    while (!sees("%}")) {
      if (!targets.parts.empty()) expect(",");
      add(targets, target());
      expect("=");
      add(values, expression());
    }
    Syntax set = wrap(Syntax::kSet, "", std::move(targets));
    add(set, std::move(values));
    Syntax all = wrap(Syntax::kBlock, "", std::move(set));
    add(all, body_until("endwith", context));
    return wrap(Syntax::kScope, "", std::move(all));
  }

  Syntax macro() {
    Syntax definition = node(Syntax::kMacro, name());
    std::vector<Syntax> parameters;
    expect("(");
    while (!accept(")")) {
      if (!parameters.empty()) expect(",");
      parameters.push_back(node(Syntax::kKeyword, name()));
      add(parameters.back(), accept("=") ? expression() : node(Syntax::kAbsent));
    }
    add(definition, body_until("endmacro", {.is_captured = true}));
    for (Syntax& parameter : parameters) add(definition, std::move(parameter));
    return definition;
  }
};

}  // namespace

Syntax parse(std::string_view source, int& line) {
  return StatementParser(lex(source, line), line).block({}, {});
}

}  // namespace pullback::data::jinja
