#include <algorithm>
#include <charconv>
#include <cmath>
#include <list>

#include "data/jinja/builtins.h"
#include "data/jinja/characters.h"
#include "data/jinja/methods.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/text.h"

namespace pullback::data::jinja {
namespace {

/// One use of a filter.
struct FilterCall {
  RenderSpace& space;
  std::string_view name;
  const JinjaValue& operand;
  CallArguments& arguments;

  [[nodiscard]] JinjaValue text() const { return view(to_text(space, operand)); }
  [[nodiscard]] bool flag(std::string_view parameter) const {
    return arguments.take(parameter, none()).is_true();
  }
  [[nodiscard]] JinjaValues items() const {
    const std::span<const JinjaValue> all = iterate(space, operand);
    space.spend(all.size());
    return {all.begin(), all.end()};
  }
};

JinjaValue method(RenderSpace& space, const JinjaValue& text, std::string_view name,
                  JinjaValues values = {}) {
  CallArguments arguments;
  arguments.positional = std::move(values);
  return call_method(space, text, name, arguments);
}

/// Follows a `path` such as "function.name" or 0. None leads to `object` itself.
JinjaValue follow(RenderSpace& space, JinjaValue object, const JinjaValue& path) {
  if (path.type == JinjaValue::kNone) return object;
  if (path.type != JinjaValue::kString) return item(space, object, path);
  for (const JinjaValue& part : iterate(space, method(space, path, "split", {view(".")}))) {
    int64_t index = 0;
    const auto [end, error] = std::from_chars(part.text.begin(), part.text.end(), index);
    object =
        item(space, object, error == std::errc() && end == part.text.end() ? integer(index) : part);
  }
  return object;
}

/// Items with the keys by which they are ordered or told apart.
using KeyedItems = std::vector<std::pair<JinjaValue, JinjaValue>>;

KeyedItems with_keys(RenderSpace& space, const JinjaValues& items, bool heeds_case,
                     const JinjaValue& path) {
  KeyedItems keyed;
  for (const JinjaValue& one : items) {
    const JinjaValue key = follow(space, one, path);
    const bool folds = key.type == JinjaValue::kString && !heeds_case;
    keyed.emplace_back(folds ? method(space, key, "lower") : key, one);
  }
  return keyed;
}

/// Takes the parameters `case_sensitive` and `attribute`.
KeyedItems with_keys(const FilterCall& call) {
  const bool heeds_case = call.flag("case_sensitive");
  return with_keys(call.space, call.items(), heeds_case, call.arguments.take("attribute", none()));
}

JinjaValue sorted(RenderSpace& space, const KeyedItems& keyed, bool descends) {
  // A merge sort stays in bounds even where NaN spoils the order.
  std::list<KeyedItems::value_type> order(keyed.begin(), keyed.end());
  order.sort([&](const auto& a, const auto& b) {
    return !equal(space, a.first, b.first) &&
           compare(space, descends ? ">" : "<", a.first, b.first);
  });
  JinjaValues items;
  for (const auto& entry : order) items.push_back(entry.second);
  return space.collection(JinjaValue::kList, items);
}

JinjaValue sort(const FilterCall& call) {
  const bool descends = call.flag("reverse");
  return sorted(call.space, with_keys(call), descends);
}

JinjaValue sort_dict(const FilterCall& call) {
  const bool heeds_case = call.flag("case_sensitive");
  const JinjaValue by =
      integer(call.arguments.take("by", view("key")).as_text() == "value" ? 1 : 0);
  const JinjaValues pairs = pairs_of(call.space, call.operand);
  return sorted(call.space, with_keys(call.space, pairs, heeds_case, by), call.flag("reverse"));
}

JinjaValue extreme(const FilterCall& call) {
  const JinjaValue all = sorted(call.space, with_keys(call), call.name == "max");
  return item(call.space, all, integer(0));
}

JinjaValue unique(const FilterCall& call) {
  JinjaValues keys;
  JinjaValues items;
  for (const auto& entry : with_keys(call)) {
    const auto repeats = [&](const JinjaValue& key) { return equal(call.space, key, entry.first); };
    if (std::ranges::any_of(keys, repeats)) continue;
    keys.push_back(entry.first);
    items.push_back(entry.second);
  }
  return call.space.collection(JinjaValue::kGenerator, items);
}

/// Each item gets a copy of the arguments.
CallArguments copy_of(RenderSpace& space, const CallArguments& arguments) {
  space.spend(arguments.positional.size() + arguments.named.size());
  return arguments;
}

JinjaValue select(const FilterCall& call) {
  const JinjaValue path = call.name.ends_with("attr") ? call.arguments.take("attribute") : none();
  const std::optional<JinjaValue> test = call.arguments.take_if_given("test");
  const CallArguments rest = call.arguments.rest();
  JinjaValues items = call.operand.is_true() ? call.items() : JinjaValues();
  std::erase_if(items, [&](const JinjaValue& one) {
    const JinjaValue value = follow(call.space, one, path);
    const bool passes =
        test ? apply_test(call.space, test->as_text(), value, copy_of(call.space, rest))
             : value.is_true();
    return passes != call.name.starts_with("select");
  });
  return call.space.collection(JinjaValue::kGenerator, items);
}

JinjaValue map(const FilterCall& call) {
  JinjaValues items = call.operand.is_true() ? call.items() : JinjaValues();
  if (call.arguments.positional.empty()) {
    const JinjaValue path = call.arguments.take("attribute");
    const JinjaValue fallback = call.arguments.take("default", none());
    for (JinjaValue& one : items) {
      one = follow(call.space, one, path);
      if (one.type == JinjaValue::kUndefined && fallback.type != JinjaValue::kNone) one = fallback;
    }
  } else {
    const std::string_view filter = call.arguments.take("filter").as_text();
    const CallArguments rest = call.arguments.rest();
    for (JinjaValue& one : items)
      one = apply_filter(call.space, filter, one, copy_of(call.space, rest));
  }
  return call.space.collection(JinjaValue::kGenerator, items);
}

/// Takes the parameter `attribute`.
JinjaValues attributes(const FilterCall& call) {
  const JinjaValue path = call.arguments.take("attribute", none());
  JinjaValues items = call.items();
  for (JinjaValue& one : items) one = follow(call.space, one, path);
  return items;
}

JinjaValue join_items(const FilterCall& call) {
  const std::string_view separator = to_text(call.space, call.arguments.take("d", view("")));
  return join(call.space, attributes(call), separator);
}

JinjaValue sum(const FilterCall& call) {
  const JinjaValues items = attributes(call);
  JinjaValue total = call.arguments.take("start", integer(0));
  for (const JinjaValue& one : items) total = arithmetic(call.space, "+", total, one);
  return total;
}

JinjaValue first(const FilterCall& call) {
  const std::span<const JinjaValue> items = iterate(call.space, call.operand);
  if (items.empty()) return undefined();
  if (call.operand.type == JinjaValue::kGenerator) {
    call.space.position_of(call.operand) -= items.size() - 1;
  }
  return items.front();
}

JinjaValue last(const FilterCall& call) {
  const std::span<const JinjaValue> items = iterate(call.space, call.operand);
  return items.empty() ? undefined() : items.back();
}

JinjaValue reverse(const FilterCall& call) {
  JinjaValues items = call.items();
  std::ranges::reverse(items);
  if (call.operand.type == JinjaValue::kString) return join(call.space, items, "");
  const bool was_generator = call.operand.type == JinjaValue::kGenerator;
  return call.space.collection(was_generator ? JinjaValue::kList : JinjaValue::kGenerator, items);
}

JinjaValue pairs(const FilterCall& call) {
  const bool is_missing = call.operand.type == JinjaValue::kUndefined;
  return call.space.collection(JinjaValue::kGenerator,
                               is_missing ? JinjaValues() : pairs_of(call.space, call.operand));
}

JinjaValue fall_back(const FilterCall& call) {
  const JinjaValue fallback = call.arguments.take("default_value", view(""));
  const bool is_missing =
      call.flag("boolean") ? !call.operand.is_true() : call.operand.type == JinjaValue::kUndefined;
  return is_missing ? fallback : call.operand;
}

JinjaValue to_number(const FilterCall& call) {
  const bool wants_integer = call.name == "int";
  const JinjaValue fallback = call.arguments.take("default", wants_integer ? integer(0) : real(0));
  JinjaValue number = call.operand;
  if (number.type == JinjaValue::kString) {
    call.space.spend(number.text.size() / 8);
    std::string_view text = without_leading_spaces(without_trailing_spaces(number.text));
    if (text.starts_with('+')) text.remove_prefix(1);
    const auto reads = [&](auto& value) {
      const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
      return error == std::errc() && end == text.end();
    };
    if (int64_t whole = 0; reads(whole)) {
      number = integer(whole);
    } else if (double value = 0; reads(value)) {
      number = real(value);
    }
  }
  if (!number.is_number() && number.type != JinjaValue::kUndefined) return fallback;
  const double value = number.as_number();
  if (!wants_integer) return real(value);
  if (number.is_whole()) return integer(number.integer);
  if (!std::isfinite(value)) return fallback;
  if (std::abs(value) >= 0x1p63) fail("the integer does not fit in 64 bits");
  return integer(static_cast<int64_t>(value));
}

JinjaValue absolute(const FilterCall& call) {
  return arithmetic(call.space, "*", call.operand, integer(call.operand.as_number() < 0 ? -1 : 1));
}

JinjaValue replace(const FilterCall& call) {
  const JinjaValue old = view(to_text(call.space, call.arguments.take("old")));
  const JinjaValue replacement = view(to_text(call.space, call.arguments.take("new")));
  const JinjaValue count = call.arguments.take("count", integer(-1));
  return method(call.space, call.text(), "replace", {old, replacement, count});
}

/// Unlike the method, this starts a word only after a space, a hyphen or an opening bracket.
JinjaValue title(const FilterCall& call) {
  std::string text;
  bool starts = true;
  for (const JinjaValue& character : iterate(call.space, call.text())) {
    text += starts ? upper_case(character.text) : lower_case(character.text);
    starts = is_space(character.text) || character.text.find_first_of("-({[<") == 0;
  }
  return call.space.string(text);
}

JinjaValue indent(const FilterCall& call) {
  JinjaValue margin = call.arguments.take("width", integer(4));
  if (margin.type != JinjaValue::kString) margin = arithmetic(call.space, "*", view(" "), margin);
  const bool indents_first = call.flag("first");
  const bool indents_blank = call.flag("blank");
  const JinjaValue ended = arithmetic(call.space, "+", call.operand, view("\n"));
  const JinjaValue lines = method(call.space, ended, "splitlines");
  std::string text;
  for (const JinjaValue& line : lines.items()) {
    const bool is_first = &line == lines.first;
    if (!is_first) call.space.append(text, "\n");
    if (is_first ? indents_first : indents_blank || !line.text.empty()) {
      call.space.append(text, margin.as_text());
    }
    call.space.append(text, line.text);
  }
  return call.space.string(text);
}

JinjaValue to_string(const FilterCall& call) {
  JinjaValue text = call.text();
  text.is_markup = call.operand.is_markup || call.name == "safe";
  return text;
}

JinjaValue as_method(const FilterCall& call) {
  return call_method(call.space, call.text(), call.name == "trim" ? "strip" : call.name,
                     call.arguments);
}

JinjaValue count(const FilterCall& call) { return integer(length(call.space, call.operand)); }
JinjaValue list(const FilterCall& call) {
  return call.space.collection(JinjaValue::kList, call.items());
}
JinjaValue html(const FilterCall& call) { return escape(call.space, call.operand); }
JinjaValue json(const FilterCall& call) {
  return to_json(call.space, call.operand, call.arguments);
}

JinjaValue format(const FilterCall& call) {
  const JinjaValues values = std::exchange(call.arguments.positional, {});
  return format_percent(call.space, call.text().text,
                        call.space.collection(JinjaValue::kTuple, values));
}

constexpr std::pair<std::string_view, JinjaValue (*)(const FilterCall&)> kFilters[] = {
    {"abs", absolute},
    {"capitalize", as_method},
    {"count", count},
    {"d", fall_back},
    {"default", fall_back},
    {"dictsort", sort_dict},
    {"e", html},
    {"escape", html},
    {"first", first},
    {"float", to_number},
    {"format", format},
    {"indent", indent},
    {"int", to_number},
    {"items", pairs},
    {"join", join_items},
    {"last", last},
    {"length", count},
    {"list", list},
    {"lower", as_method},
    {"map", map},
    {"max", extreme},
    {"min", extreme},
    {"reject", select},
    {"rejectattr", select},
    {"replace", replace},
    {"reverse", reverse},
    {"safe", to_string},
    {"select", select},
    {"selectattr", select},
    {"sort", sort},
    {"string", to_string},
    {"sum", sum},
    {"title", title},
    {"tojson", json},
    {"trim", as_method},
    {"unique", unique},
    {"upper", as_method},
};

}  // namespace

JinjaValue apply_filter(RenderSpace& space, std::string_view name, const JinjaValue& operand,
                        CallArguments arguments) {
  const DepthGuard guard = space.deeper();
  for (const auto& [known, filter] : kFilters) {
    if (known != name) continue;
    const JinjaValue result = filter({space, name, operand, arguments});
    arguments.finish(name);
    return result;
  }
  fail("the filter \"{:.80}\" is not supported", printable(name));
}

}  // namespace pullback::data::jinja
