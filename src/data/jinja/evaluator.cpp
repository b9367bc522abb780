#include "data/jinja/evaluator.h"

#include <algorithm>

#include "data/jinja/builtins.h"
#include "data/jinja/methods.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/text.h"

namespace pullback::data::jinja {
namespace {

JinjaValue from_text(const std::string& text) {
  if (!is_utf8(text)) fail("\"{}\" is not UTF-8", printable(text.substr(0, 80)));
  return view(text);
}

JinjaValue from_json(RenderSpace& space, const Json& json) {
  const DepthGuard guard = space.deeper();
  if (json.is_null()) return none();
  if (json.is_flag()) return boolean(json.flag());
  if (json.is_integer()) return integer(json.integer());
  if (json.is_text()) return from_text(json.text());
  JinjaValues items;
  if (json.is_list()) {
    for (const Json& one : json.list()) items.push_back(from_json(space, one));
    return space.collection(JinjaValue::kList, items);
  }
  if (!json.is_object()) return real(json.number());
  for (const auto& [key, value] : json.members()) {
    items.insert(items.end(), {from_text(key), from_json(space, value)});
  }
  return space.collection(JinjaValue::kDict, items);
}

class TemplateEvaluator {
 public:
  explicit TemplateEvaluator(int& line) : line_(line) {}

  RenderedChat run(const Syntax& program, const Json& variables) {
    scopes_.push_back({.variables = {{"tools", none()}, {"documents", none()}}});
    for (const auto& [name, value] : variables.members()) {
      space_.bind(scopes_[0].variables, name, from_json(space_, value));
    }
    execute(program);
    return std::move(chat_);
  }

 private:
  enum class Flow { kOnward, kBreak, kContinue };

  struct Scope {
    Bindings variables;
    int64_t parent = -1;
  };

  /// A loop tests its condition on an item only when it needs that item, since the body may change
  /// what the condition reads.
  struct Loop {
    const Syntax& syntax;
    int64_t number;
    int64_t scope;
    std::span<const JinjaValue> untested;
    std::vector<const JinjaValue*> accepted;
    int64_t index = 0;
  };

  /// Runs `work` in a new scope within `parent`.
  template <class Work>
  auto within(int64_t parent, const Work& work) {
    const int64_t outer = std::exchange(scope_, std::ssize(scopes_));
    scopes_.push_back({.parent = parent});
    const auto result = work();
    scopes_.resize(std::max(std::exchange(scope_, outer), kept_scopes_));
    return result;
  }

  Flow execute(const Syntax& statement) {
    const DepthGuard guard = space_.deeper();
    const std::vector<Syntax>& parts = statement.parts;
    switch (statement.form) {
      case Syntax::kBlock:
        for (const Syntax& part : parts) {
          if (const Flow flow = execute(part); flow != Flow::kOnward) return flow;
        }
        break;
      case Syntax::kPrint: {
        const std::string_view text = to_text(space_, evaluate(parts[0]));
        space_.append(chat_.text, text);
        break;
      }
      case Syntax::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (i + 1 == parts.size()) return execute(parts[i]);
          if (evaluate(parts[i]).is_true()) return execute(parts[i + 1]);
        }
        break;
      case Syntax::kFor:
        return run_loop(statement);
      case Syntax::kSet:
        assign(parts[0], evaluate(parts[1]));
        break;
      case Syntax::kScope:
        return execute_in_scope(parts[0]);
      case Syntax::kMacro:
        define(statement);
        break;
      case Syntax::kBreak:
        return Flow::kBreak;
      case Syntax::kContinue:
        return Flow::kContinue;
      default: {
        const size_t start = chat_.text.size();
        execute_in_scope(parts[0]);
        space_.reserve(2 * sizeof(size_t));
        chat_.generated.emplace_back(start, chat_.text.size());
      }
    }
    return Flow::kOnward;
  }

  Flow execute_in_scope(const Syntax& block) {
    return within(scope_, [&] { return execute(block); });
  }

  JinjaValue capture(const Syntax& block) {
    std::string outer = std::exchange(chat_.text, {});
    execute_in_scope(block);
    return space_.string(std::exchange(chat_.text, std::move(outer)));
  }

  void assign(const Syntax& target, const JinjaValue& value) {
    space_.spend();
    line_ = target.line;
    if (target.form == Syntax::kName) {
      space_.bind(scopes_[scope_].variables, target.text, value);
    } else if (target.form == Syntax::kAttribute) {
      const JinjaValue owner = evaluate(target.parts[0]);
      if (owner.type != JinjaValue::kNamespace) {
        fail("cannot set \"{}\" of {}, which is no namespace", target.text, owner.description());
      }
      space_.bind(space_.attributes_of(owner), target.text, value);
    } else {
      const std::span<const JinjaValue> items = iterate(space_, value);
      if (items.size() != target.parts.size()) {
        fail("cannot unpack {} values into {} names", items.size(), target.parts.size());
      }
      for (size_t i = 0; i < items.size(); ++i) assign(target.parts[i], items[i]);
    }
  }

  void define(const Syntax& macro) {
    // A namespace can carry the macro out of its scope, so that scope has to stay.
    for (; kept_scopes_ < std::ssize(scopes_); ++kept_scopes_) {
      space_.reserve((scopes_[kept_scopes_].variables.size() + 2) * sizeof(JinjaValue));
    }
    space_.bind(scopes_[scope_].variables, macro.text,
                {.type = JinjaValue::kMacro, .integer = scope_, .definition = &macro});
  }

  Flow run_loop(const Syntax& syntax) {
    Loop loop{syntax, ++loops_started_, scope_, iterate(space_, evaluate(syntax.parts[1]))};
    loops_.push_back(&loop);
    // Jinja runs `else` unless some pass reached the end of the body.
    bool has_completed = false;
    for (Flow flow = Flow::kOnward; flow != Flow::kBreak && has_item(loop, loop.index);
         ++loop.index) {
      flow = within(scope_, [&] {
        assign(syntax.parts[0], *loop.accepted[loop.index]);
        space_.bind(scopes_[scope_].variables, "loop",
                    {.type = JinjaValue::kLoop, .integer = loop.number});
        return execute(syntax.parts[3]);
      });
      has_completed = has_completed || flow == Flow::kOnward;
    }
    loops_.pop_back();
    return has_completed ? Flow::kOnward : execute_in_scope(syntax.parts[4]);
  }

  bool has_item(Loop& loop, int64_t index) {
    const Syntax& condition = loop.syntax.parts[2];
    while (std::ssize(loop.accepted) <= index && !loop.untested.empty()) {
      space_.spend();
      const JinjaValue& next = loop.untested.front();
      loop.untested = loop.untested.subspan(1);
      const auto passes = [&] {
        assign(loop.syntax.parts[0], next);
        return evaluate(condition).is_true();
      };
      if (condition.form == Syntax::kAbsent || within(loop.scope, passes))
        loop.accepted.push_back(&next);
    }
    return index >= 0 && index < std::ssize(loop.accepted);
  }

  JinjaValue loop_attribute(const JinjaValue& object, std::string_view name) {
    const auto found = std::ranges::find(loops_, object.integer, &Loop::number);
    if (found == loops_.end()) fail("the loop has ended");
    Loop& loop = **found;
    const int64_t index = loop.index;
    if (name == "index" || name == "index0") return integer(index + (name == "index" ? 1 : 0));
    if (name == "first") return boolean(index == 0);
    if (name == "last") return boolean(!has_item(loop, index + 1));
    if (name == "previtem" || name == "nextitem") {
      const int64_t other = index + (name == "nextitem" ? 1 : -1);
      return has_item(loop, other) ? *loop.accepted[other] : undefined(name);
    }
    if (name != "length" && name != "revindex" && name != "revindex0") {
      fail("\"loop.{:.80}\" is not supported", printable(name));
    }
    has_item(loop, INT64_MAX);
    const int64_t behind = name == "length" ? 0 : index + (name == "revindex" ? 0 : 1);
    return integer(std::ssize(loop.accepted) - behind);
  }

  JinjaValue variable(std::string_view name) {
    for (int64_t scope = scope_; scope >= 0; scope = scopes_[scope].parent) {
      if (const JinjaValue* found = space_.find(scopes_[scope].variables, name)) return *found;
    }
    return global(name);
  }

  JinjaValue evaluate(const Syntax& expression) {
    const DepthGuard guard = space_.deeper();
    const std::vector<Syntax>& parts = expression.parts;
    line_ = expression.line;
    switch (expression.form) {
      case Syntax::kAbsent:
        return undefined();
      case Syntax::kNone:
        return none();
      case Syntax::kBoolean:
        return boolean(expression.integer != 0);
      case Syntax::kInteger:
        return integer(expression.integer);
      case Syntax::kFloat:
        return real(expression.real);
      case Syntax::kString:
        return view(expression.text);
      case Syntax::kName:
        return variable(expression.text);
      case Syntax::kCapture:
        return capture(parts[0]);
      case Syntax::kConditional:
        return evaluate(parts[evaluate(parts[1]).is_true() ? 0 : 2]);
      case Syntax::kComparison:
        return boolean(holds(parts));
      case Syntax::kCall:
      case Syntax::kFilter:
      case Syntax::kTest:
        return call(expression);
      default:
        break;
    }
    if (expression.form == Syntax::kBinary &&
        (expression.text == "and" || expression.text == "or")) {
      const JinjaValue left = evaluate(parts[0]);
      return left.is_true() == (expression.text == "or") ? left : evaluate(parts[1]);
    }
    JinjaValues operands;
    operands.reserve(parts.size());
    for (const Syntax& part : parts) operands.push_back(evaluate(part));
    line_ = expression.line;
    return apply(expression, operands);
  }

  /// An expression that needs all of its operands.
  JinjaValue apply(const Syntax& expression, const JinjaValues& operands) {
    const std::string_view word = expression.text;
    switch (expression.form) {
      case Syntax::kList:
        return space_.collection(JinjaValue::kList, operands);
      case Syntax::kTuple:
        return space_.collection(JinjaValue::kTuple, operands);
      case Syntax::kDict:
        return space_.dict(operands);
      case Syntax::kAttribute:
        if (operands[0].type == JinjaValue::kLoop) return loop_attribute(operands[0], word);
        return attribute(space_, operands[0], word);
      case Syntax::kItem:
        if (operands[0].type == JinjaValue::kLoop)
          return loop_attribute(operands[0], operands[1].as_text());
        return item(space_, operands[0], operands[1]);
      case Syntax::kSlice:
        return slice(space_, operands[0], operands[1], operands[2], operands[3]);
      case Syntax::kBinary:
        return arithmetic(space_, word, operands[0], operands[1]);
      default:
        if (word == "not") return boolean(!operands[0].is_true());
        if (!operands[0].is_number())
          fail("cannot apply \"{}\" to {}", word, operands[0].description());
        return arithmetic(space_, "*", operands[0], integer(word == "-" ? -1 : 1));
    }
  }

  bool holds(const std::vector<Syntax>& chain) {
    JinjaValue left = evaluate(chain[0]);
    for (const Syntax& link : std::span(chain).subspan(1)) {
      const JinjaValue right = evaluate(link.parts[0]);
      if (!compare(space_, link.text, left, right)) return false;
      left = right;
    }
    return true;
  }

  CallArguments arguments_of(const Syntax& call) {
    CallArguments arguments;
    for (const Syntax& part : std::span(call.parts).subspan(1)) {
      if (part.form == Syntax::kKeyword) {
        arguments.named.emplace_back(part.text, evaluate(part.parts[0]));
      } else if (part.form != Syntax::kSpread) {
        arguments.positional.push_back(evaluate(part));
      } else if (part.text == "*") {
        for (const JinjaValue& one : iterate(space_, evaluate(part.parts[0]))) {
          space_.append(arguments.positional, one);
        }
      } else {
        for (const JinjaValue& pair : pairs_of(space_, evaluate(part.parts[0]))) {
          arguments.named.emplace_back(pair.first[0].as_text(), pair.first[1]);
        }
      }
    }
    return arguments;
  }

  JinjaValue call(const Syntax& expression) {
    const JinjaValue subject = evaluate(expression.parts[0]);
    CallArguments arguments = arguments_of(expression);
    line_ = expression.line;
    if (expression.form == Syntax::kFilter) {
      return apply_filter(space_, expression.text, subject, std::move(arguments));
    }
    if (expression.form == Syntax::kTest) {
      return boolean(apply_test(space_, expression.text, subject, std::move(arguments)));
    }
    if (subject.type == JinjaValue::kMacro) return call_macro(subject, arguments);
    if (subject.type != JinjaValue::kFunction) fail("cannot call {}", subject.description());
    const JinjaValue result = subject.count == 0
                                  ? call_global(space_, subject.text, arguments)
                                  : call_method(space_, *subject.first, subject.text, arguments);
    arguments.finish(subject.text);
    return result;
  }

  JinjaValue call_macro(const JinjaValue& macro, CallArguments& arguments) {
    const Syntax& definition = *macro.definition;
    return within(macro.integer, [&] {
      for (const Syntax& parameter : std::span(definition.parts).subspan(1)) {
        space_.spend(1 + arguments.named.size());
        std::optional<JinjaValue> value = arguments.take_if_given(parameter.text);
        if (!value) {
          const Syntax& fallback = parameter.parts[0];
          value = fallback.form == Syntax::kAbsent ? undefined(parameter.text) : evaluate(fallback);
        }
        space_.bind(scopes_[scope_].variables, parameter.text, *value);
      }
      arguments.finish(definition.text);
      return capture(definition.parts[0]);
    });
  }

  RenderSpace space_;
  std::vector<Scope> scopes_;
  int64_t scope_ = 0;
  int64_t kept_scopes_ = 1;
  std::vector<Loop*> loops_;
  int64_t loops_started_ = 0;
  RenderedChat chat_;
  int& line_;
};

}  // namespace

RenderedChat render(const Syntax& program, const Json& variables, int& line) {
  return TemplateEvaluator(line).run(program, variables);
}

}  // namespace pullback::data::jinja
