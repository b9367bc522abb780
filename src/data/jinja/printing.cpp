#include "data/jinja/printing.h"

#include <charconv>
#include <cmath>

#include "data/jinja/builtins.h"
#include "data/jinja/characters.h"
#include "data/jinja/operators.h"
#include "data/text.h"
#include "tensor/function_ref.h"

namespace pullback::data::jinja {
namespace {

std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

/// Appends `text`, with `escaped(character)` in place of each character for which that is not
/// empty.
void append_escaped(RenderSpace& space, std::string& out, std::string_view text,
                    FunctionRef<std::string(std::string_view)> escaped) {
  space.spend(text.size() / 8);
  size_t written = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view character = first_character(text.substr(at));
    if (const std::string other = escaped(character); !other.empty()) {
      space.append(out, text.substr(written, at - written));
      space.append(out, other);
      written = at + character.size();
    }
    at += character.size();
  }
  space.append(out, text.substr(written));
}

/// The escape of a backslash, a quote or a control character, if it is among `characters`.
std::string short_escape(char character, std::string_view characters) {
  if (characters.find(character) == std::string_view::npos) return {};
  return {'\\', "\\'\"nrtbf"[std::string_view("\\'\"\n\r\t\b\f").find(character)]};
}

void append_repr(RenderSpace& space, std::string& out, const JinjaValue& object) {
  const DepthGuard guard = space.deeper();
  if (object.type == JinjaValue::kString) {
    const auto has = [&](char c) { return object.text.find(c) != std::string_view::npos; };
    const bool uses_double = has('\'') && !has('"');
    space.append(out, uses_double ? "\"" : "'");
    append_escaped(space, out, object.text, [&](std::string_view character) {
      std::string brief = short_escape(character[0], uses_double ? "\\\n\r\t" : "\\\n\r\t'");
      if (!brief.empty() || is_printable(character)) return brief;
      const uint32_t point = code_point(character);
      if (point < 0x100) return fmt::format("\\x{:02x}", point);
      return point < 0x10000 ? fmt::format("\\u{:04x}", point) : fmt::format("\\U{:08x}", point);
    });
    space.append(out, uses_double ? "\"" : "'");
  } else if (object.is_sequence() || object.type == JinjaValue::kDict) {
    const bool is_dict = object.type == JinjaValue::kDict;
    const std::string_view brackets = is_dict                            ? "{}"
                                      : object.type == JinjaValue::kList ? "[]"
                                                                         : "()";
    space.append(out, brackets.substr(0, 1));
    for (size_t i = 0; i < object.count; ++i) {
      if (i > 0) space.append(out, is_dict && i % 2 == 1 ? ": " : ", ");
      append_repr(space, out, object.first[i]);
    }
    if (object.type == JinjaValue::kTuple && object.count == 1) space.append(out, ",");
    space.append(out, brackets.substr(1));
  } else {
    space.append(out, object.type == JinjaValue::kUndefined ? "Undefined" : to_text(space, object));
  }
}

struct JsonPrinter {
  RenderSpace& space;
  bool only_ascii = false;
  bool sorts_keys = false;
  std::optional<std::string_view> indent;
  std::string_view comma = ", ";
  std::string_view colon = ": ";
  std::string out;

  void write(const JinjaValue& object, int level) {
    const DepthGuard guard = space.deeper();
    if (object.type == JinjaValue::kString) return write_string(object.text);
    const bool is_dict = object.type == JinjaValue::kDict;
    if (!is_dict && !object.is_sequence()) return space.append(out, scalar(object));
    space.spend(object.count);
    const JinjaValues items =
        is_dict ? members_of(object) : JinjaValues(object.items().begin(), object.items().end());
    space.append(out, is_dict ? "{" : "[");
    for (const JinjaValue& one : items) {
      if (&one != items.data()) space.append(out, comma);
      break_line(level + 1);
      if (is_dict) {
        write_string(one.first->type == JinjaValue::kString ? one.first->text : scalar(*one.first));
        space.append(out, colon);
      }
      write(is_dict ? one.first[1] : one, level + 1);
    }
    if (!items.empty()) break_line(level);
    space.append(out, is_dict ? "}" : "]");
  }

  JinjaValues members_of(const JinjaValue& dict) {
    if (!sorts_keys) return pairs_of(space, dict);
    CallArguments by_case;
    by_case.positional = {boolean(true)};
    const JinjaValue sorted = apply_filter(space, "dictsort", dict, by_case);
    return {sorted.items().begin(), sorted.items().end()};
  }

  std::string_view scalar(const JinjaValue& object) {
    if (object.type == JinjaValue::kNone) return "null";
    if (object.type == JinjaValue::kBoolean) return object.is_true() ? "true" : "false";
    if (!object.is_number()) fail("cannot write {} as JSON", object.description());
    if (std::isnan(object.real)) return "NaN";
    if (std::isinf(object.real)) return object.real < 0 ? "-Infinity" : "Infinity";
    return to_text(space, object);
  }

  void write_string(std::string_view text) {
    space.append(out, "\"");
    append_escaped(space, out, text, [&](std::string_view character) {
      std::string brief = short_escape(character[0], "\\\"\n\r\t\b\f");
      const uint32_t point = code_point(character);
      if (!brief.empty() || (point >= ' ' && (point < 0x7f || !only_ascii))) return brief;
      if (point < 0x10000) return fmt::format("\\u{:04x}", point);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (point >> 10), 0xdc00 + (point & 0x3ff));
    });
    space.append(out, "\"");
  }

  void break_line(int level) {
    if (!indent) return;
    space.append(out, "\n");
    for (int i = 0; i < level; ++i) space.append(out, *indent);
  }
};

}  // namespace

std::string_view to_text(RenderSpace& space, const JinjaValue& object) {
  if (object.type == JinjaValue::kString) return object.text;
  if (object.type == JinjaValue::kUndefined) return "";
  if (object.type == JinjaValue::kNone) return "None";
  if (object.type == JinjaValue::kBoolean) return object.is_true() ? "True" : "False";
  if (object.type == JinjaValue::kInteger) return space.string(std::to_string(object.integer)).text;
  if (object.type == JinjaValue::kFloat) return space.string(float_text(object.real)).text;
  if (!object.is_sequence() && object.type != JinjaValue::kDict) {
    fail("cannot write {} as text", object.description());
  }
  std::string text;
  append_repr(space, text, object);
  return space.string(text).text;
}

JinjaValue join(RenderSpace& space, std::span<const JinjaValue> items, std::string_view separator) {
  std::string text;
  for (const JinjaValue& one : items) {
    if (&one != items.data()) space.append(text, separator);
    space.append(text, to_text(space, one));
  }
  return space.string(text);
}

JinjaValue escape(RenderSpace& space, const JinjaValue& object) {
  if (object.is_markup) return object;
  std::string text;
  append_escaped(space, text, to_text(space, object), [](std::string_view character) {
    constexpr const char* kEntities[] = {"", "&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    return std::string(kEntities[std::string_view("&<>'\"").find(character[0]) + 1]);
  });
  JinjaValue result = space.string(text);
  result.is_markup = true;
  return result;
}

JinjaValue to_json(RenderSpace& space, const JinjaValue& object, CallArguments& arguments) {
  JsonPrinter printer{space};
  printer.only_ascii = arguments.take("ensure_ascii", none()).is_true();
  if (const JinjaValue indent = arguments.take("indent", none());
      indent.type != JinjaValue::kNone) {
    printer.indent =
        (indent.is_whole() ? arithmetic(space, "*", view(" "), indent) : indent).as_text();
    printer.comma = ",";
  }
  if (const JinjaValue both = arguments.take("separators", none());
      both.type != JinjaValue::kNone) {
    printer.comma = item(space, both, integer(0)).as_text();
    printer.colon = item(space, both, integer(1)).as_text();
  }
  printer.sorts_keys = arguments.take("sort_keys", none()).is_true();
  printer.write(object, 0);
  return space.string(printer.out);
}

JinjaValue format_percent(RenderSpace& space, std::string_view pattern, const JinjaValue& values) {
  std::span<const JinjaValue> left =
      values.type == JinjaValue::kTuple ? values.items() : std::span(&values, 1);
  std::string text;
  for (size_t at = 0; (at = pattern.find('%')) != std::string_view::npos;) {
    space.append(text, pattern.substr(0, at));
    const std::string_view field = pattern.substr(at, 2);
    pattern.remove_prefix(at + field.size());
    if (field == "%%") {
      space.append(text, "%");
      continue;
    }
    if (field != "%s" && field != "%d")
      fail("the format \"{}\" is not supported", printable(field));
    if (left.empty()) fail("the format has more fields than values");
    space.append(text, to_text(space, field == "%s" ? left[0] : integer(left[0].as_integer())));
    left = left.subspan(1);
  }
  if (!left.empty()) fail("the format has more values than fields");
  space.append(text, pattern);
  return space.string(text);
}

JinjaValue format_braces(RenderSpace& space, std::string_view pattern,
                         const CallArguments& arguments) {
  std::string text;
  for (size_t at = 0, next = 0; (at = pattern.find_first_of("{}")) != std::string_view::npos;) {
    space.append(text, pattern.substr(0, at));
    pattern.remove_prefix(at);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      space.append(text, pattern.substr(0, 1));
      pattern.remove_prefix(2);
      continue;
    }
    const size_t end = pattern.find('}');
    if (end == 0 || end == std::string_view::npos) fail("the format has a brace without its pair");
    const std::string_view field = pattern.substr(1, end - 1);
    space.scan(field);
    size_t index = field.empty() ? next++ : SIZE_MAX;
    const bool is_index = std::from_chars(field.begin(), field.end(), index).ptr == field.end();
    const JinjaValue* value = is_index && index < arguments.positional.size()
                                  ? &arguments.positional[index]
                                  : space.find(arguments.named, field);
    if (value == nullptr) {
      fail("the field \"{{{:.40}}}\" has no value, or is not supported", printable(field));
    }
    space.append(text, to_text(space, *value));
    pattern.remove_prefix(end + 1);
  }
  space.append(text, pattern);
  return space.string(text);
}

}  // namespace pullback::data::jinja
