#include "data/jinja/builtins.h"

#include <algorithm>
#include <ctime>

#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/text.h"

namespace pullback::data::jinja {
namespace {

std::optional<bool> test_type(std::string_view name, const JinjaValue& object) {
  constexpr std::pair<std::string_view, JinjaValue::Type> kTypes[] = {
      {"undefined", JinjaValue::kUndefined}, {"none", JinjaValue::kNone},
      {"boolean", JinjaValue::kBoolean},     {"integer", JinjaValue::kInteger},
      {"float", JinjaValue::kFloat},         {"string", JinjaValue::kString},
      {"mapping", JinjaValue::kDict},
  };
  const JinjaValue::Type type = object.type;
  for (const auto& [known, wanted] : kTypes) {
    if (name == known) return type == wanted;
  }
  // What is undefined has a length, items and a call in Jinja, even though the last two fail.
  const bool has_items = object.is_sequence() || type == JinjaValue::kString ||
                         type == JinjaValue::kDict || type == JinjaValue::kUndefined;
  if (name == "sequence") return has_items;
  if (name == "iterable")
    return has_items || type == JinjaValue::kGenerator || type == JinjaValue::kLoop;
  if (name == "callable") return type == JinjaValue::kUndefined || type >= JinjaValue::kLoop;
  if (name == "defined") return type != JinjaValue::kUndefined;
  if (name == "number") return object.is_number();
  if (name == "true") return type == JinjaValue::kBoolean && object.is_true();
  if (name == "false") return type == JinjaValue::kBoolean && !object.is_true();
  return std::nullopt;
}

bool run_test(RenderSpace& space, std::string_view name, const JinjaValue& object,
              CallArguments& arguments) {
  constexpr std::pair<std::string_view, std::string_view> kRelations[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"},
  };
  if (const std::optional<bool> result = test_type(name, object)) return *result;
  for (const auto& [word, relation] : kRelations) {
    if (name != word && name != relation) continue;
    return compare(space, relation, object, arguments.take("other"));
  }
  if (name == "even" || name == "odd" || name == "divisibleby") {
    const JinjaValue divisor = name == "divisibleby" ? arguments.take("num") : integer(2);
    return arithmetic(space, "%", object, divisor).as_number() == (name == "odd" ? 1 : 0);
  }
  if (name == "sameas") {
    const JinjaValue other = arguments.take("other");
    return object.type == other.type && object.type != JinjaValue::kUndefined &&
           object.first == other.first && equal(space, object, other);
  }
  fail("the test \"{:.80}\" is not supported", printable(name));
}

JinjaValue range(RenderSpace& space, CallArguments& arguments) {
  int64_t start = arguments.positional.size() > 1 ? arguments.take("start").as_integer() : 0;
  const int64_t stop = arguments.take("stop").as_integer();
  const int64_t step = arguments.take("step", integer(1)).as_integer();
  if (step == 0) fail("the step of a range is zero");
  // Jinja's sandbox has the same limit.
  constexpr size_t kLongest = 100'000;
  JinjaValues items;
  while (step > 0 ? start < stop : start > stop) {
    if (items.size() == kLongest) fail("the range is longer than the limit of {}", kLongest);
    items.push_back(integer(start));
    if (__builtin_add_overflow(start, step, &start)) break;
  }
  return space.collection(JinjaValue::kList, items);
}

JinjaValue dict(RenderSpace& space, CallArguments& arguments) {
  JinjaValues entries;
  if (!arguments.positional.empty()) {
    const JinjaValue source = arguments.take("source");
    if (source.type == JinjaValue::kDict) {
      entries.assign(source.items().begin(), source.items().end());
    } else {
      for (const JinjaValue& pair : iterate(space, source)) {
        if (!pair.is_sequence() || pair.count != 2) fail("a dict is made of pairs");
        entries.insert(entries.end(), {pair.first[0], pair.first[1]});
      }
    }
  }
  for (const auto& [name, value] : std::exchange(arguments.named, {})) {
    entries.insert(entries.end(), {view(name), value});
  }
  return space.dict(entries);
}

JinjaValue time_now(RenderSpace& space, const std::string& pattern) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  char text[1024];
  space.spend(sizeof(text) + pattern.size());
  const size_t size = std::strftime(text, sizeof(text), pattern.c_str(), &local);
  if ((size == 0 && !pattern.empty()) || !is_utf8({text, size})) {
    fail("cannot write the time in this format");
  }
  return space.string({text, size});
}

}  // namespace

bool apply_test(RenderSpace& space, std::string_view name, const JinjaValue& operand,
                CallArguments arguments) {
  const bool result = run_test(space, name, operand, arguments);
  arguments.finish(name);
  return result;
}

JinjaValue global(std::string_view name) {
  constexpr std::string_view kNames[] = {"range",        "dict",   "namespace", "raise_exception",
                                         "strftime_now", "cycler", "joiner",    "lipsum"};
  if (std::ranges::count(kNames, name) == 0) return undefined(name);
  return {.type = JinjaValue::kFunction, .text = name};
}

JinjaValue call_global(RenderSpace& space, std::string_view name, CallArguments& arguments) {
  if (name == "range") return range(space, arguments);
  if (name == "dict") return dict(space, arguments);
  if (name == "namespace") {
    Bindings attributes;
    for (const JinjaValue& pair : pairs_of(space, dict(space, arguments))) {
      attributes.emplace_back(pair.first[0].as_text(), pair.first[1]);
    }
    return space.new_namespace(std::move(attributes));
  }
  if (name == "strftime_now")
    return time_now(space, std::string(arguments.take("format").as_text()));
  if (name == "raise_exception") {
    fail("{}", printable(to_text(space, arguments.take("message")).substr(0, 1000)));
  }
  fail("the function \"{}\" is not supported", name);
}

}  // namespace pullback::data::jinja
