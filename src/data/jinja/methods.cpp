#include "data/jinja/methods.h"

#include <algorithm>

#include "data/jinja/characters.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"

namespace pullback::data::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

size_t find_last(RenderSpace& space, std::string_view text, std::string_view part) {
  if (part.empty()) return text.size();
  size_t at = text.size();
  while (at > 0 && (at = text.rfind(part[0], at - 1)) != kNowhere) {
    space.scan(part);
    if (text.substr(at).starts_with(part)) {
      space.scan(text.substr(at));
      return at;
    }
  }
  space.scan(text);
  return kNowhere;
}

/// `characters` is none for spaces.
std::string_view strip(RenderSpace& space, std::string_view text, const JinjaValue& characters,
                       bool left, bool right) {
  const auto goes = [&](std::string_view character) {
    space.scan(characters.text);
    return characters.type == JinjaValue::kNone ? is_space(character)
                                                : characters.as_text().find(character) != kNowhere;
  };
  while (left && !text.empty() && goes(first_character(text))) {
    text.remove_prefix(first_character(text).size());
  }
  while (right && !text.empty() && goes(last_character(text))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

/// A negative `cuts` means any number.
JinjaValues split_at(RenderSpace& space, std::string_view text, std::string_view separator,
                     int64_t cuts, bool from_right = false) {
  if (separator.empty()) fail("the separator is empty");
  JinjaValues parts;
  for (; cuts != 0; cuts -= cuts > 0 ? 1 : 0) {
    const size_t at = (from_right ? find_last : find_text)(space, text, separator);
    if (at == kNowhere) break;
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + separator.size());
    space.append(parts, view(from_right ? after : before));
    text = from_right ? before : after;
  }
  parts.push_back(view(text));
  if (from_right) std::ranges::reverse(parts);
  return parts;
}

JinjaValues split_words(RenderSpace& space, std::string_view text, int64_t cuts) {
  space.spend(text.size() / 8);
  JinjaValues words;
  while (!(text = without_leading_spaces(text)).empty()) {
    size_t end = std::ssize(words) == cuts ? text.size() : 0;
    while (end < text.size() && !is_space(first_character(text.substr(end)))) {
      end += first_character(text.substr(end)).size();
    }
    space.append(words, view(text.substr(0, end)));
    text.remove_prefix(end);
  }
  return words;
}

JinjaValues split_lines(RenderSpace& space, std::string_view text) {
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  space.spend(text.size() / 8);
  JinjaValues lines;
  for (size_t at = 0; !text.empty();) {
    const std::string_view character = first_character(text.substr(at));
    if (!character.empty() && kLineEnds.find(code_point(character)) == kNowhere) {
      at += character.size();
      continue;
    }
    space.append(lines, view(text.substr(0, at)));
    text.remove_prefix(at + (text.substr(at).starts_with("\r\n") ? 2 : character.size()));
    at = 0;
  }
  return lines;
}

JinjaValue split(RenderSpace& space, std::string_view text, std::string_view name,
                 CallArguments& arguments) {
  const JinjaValue separator = arguments.take("sep", none());
  const int64_t cuts = arguments.take("maxsplit", integer(-1)).as_integer();
  if (separator.type != JinjaValue::kNone) {
    return space.collection(JinjaValue::kList,
                            split_at(space, text, separator.as_text(), cuts, name == "rsplit"));
  }
  if (name == "rsplit" && cuts >= 0) fail("\"rsplit\" at spaces does not support \"maxsplit\"");
  return space.collection(JinjaValue::kList, split_words(space, text, cuts));
}

JinjaValue partition(RenderSpace& space, std::string_view text, const JinjaValue& separator,
                     bool from_right) {
  JinjaValues parts = split_at(space, text, separator.as_text(), 1, from_right);
  if (parts.size() == 2) {
    parts.insert(parts.begin() + 1, separator);
  } else {
    parts.insert(from_right ? parts.begin() : parts.end(), 2, view(""));
  }
  return space.collection(JinjaValue::kTuple, parts);
}

JinjaValue recase(RenderSpace& space, std::string_view text, std::string_view name) {
  space.spend(text.size() / 4);
  if (name == "upper") return space.string(upper_case(text));
  if (name == "lower") return space.string(lower_case(text));
  std::string result;
  for (bool starts = true; !text.empty();) {
    space.spend();
    const std::string_view character = first_character(text);
    const std::string upper = upper_case(character);
    const std::string lower = lower_case(character);
    result += starts ? upper : lower;
    starts = name == "title" && upper == lower;
    text.remove_prefix(character.size());
  }
  return space.string(result);
}

bool has_affix(RenderSpace& space, std::string_view text, const JinjaValue& affixes,
               bool at_start) {
  const auto all = affixes.type == JinjaValue::kTuple ? affixes.items() : std::span(&affixes, 1);
  return std::ranges::any_of(all, [&](const JinjaValue& affix) {
    space.scan(affix.as_text());
    return at_start ? text.starts_with(affix.text) : text.ends_with(affix.text);
  });
}

std::optional<JinjaValue> string_method(RenderSpace& space, std::string_view text,
                                        std::string_view name, CallArguments& arguments) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return view(
        strip(space, text, arguments.take("chars", none()), name[0] != 'r', name[0] != 'l'));
  }
  if (name == "startswith" || name == "endswith") {
    return boolean(has_affix(space, text, arguments.take("affix"), name == "startswith"));
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const JinjaValue affix = view(arguments.take("affix").as_text());
    const bool at_start = name == "removeprefix";
    const size_t cut = has_affix(space, text, affix, at_start) ? affix.text.size() : 0;
    return view(text.substr(at_start ? cut : 0, text.size() - cut));
  }
  if (name == "split" || name == "rsplit") return split(space, text, name, arguments);
  if (name == "splitlines") return space.collection(JinjaValue::kList, split_lines(space, text));
  if (name == "partition" || name == "rpartition") {
    return partition(space, text, arguments.take("sep"), name[0] == 'r');
  }
  if (name == "replace") {
    const std::string_view old = arguments.take("old").as_text();
    const std::string_view replacement = arguments.take("new").as_text();
    const int64_t count = arguments.take("count", integer(-1)).as_integer();
    return join(space, split_at(space, text, old, count), replacement);
  }
  if (name == "count") {
    return integer(std::ssize(split_at(space, text, arguments.take("sub").as_text(), -1)) - 1);
  }
  if (name == "find" || name == "rfind" || name == "index" || name == "rindex") {
    const std::string_view part = arguments.take("sub").as_text();
    const size_t at = (name[0] == 'r' ? find_last : find_text)(space, text, part);
    if (at == kNowhere && name.ends_with("index")) fail("the substring was not found");
    return integer(at == kNowhere ? -1 : length(space, view(text.substr(0, at))));
  }
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title") {
    return recase(space, text, name);
  }
  if (name == "join") return join(space, iterate(space, arguments.take("iterable")), text);
  if (name == "format") return format_braces(space, text, arguments.rest());
  return std::nullopt;
}

std::optional<JinjaValue> dict_method(RenderSpace& space, const JinjaValue& dict,
                                      std::string_view name, CallArguments& arguments) {
  if (name == "get") {
    const JinjaValue* found = lookup(space, dict, arguments.take("key"));
    const JinjaValue fallback = arguments.take("default", none());
    return found != nullptr ? *found : fallback;
  }
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  JinjaValues items = pairs_of(space, dict);
  if (name != "items") {
    for (JinjaValue& pair : items) pair = pair.first[name == "keys" ? 0 : 1];
  }
  return space.collection(JinjaValue::kList, items);
}

JinjaValue sequence_method(RenderSpace& space, std::span<const JinjaValue> items,
                           std::string_view name, CallArguments& arguments) {
  const JinjaValue wanted = arguments.take("value");
  const auto matches = [&](const JinjaValue& one) { return equal(space, one, wanted); };
  if (name == "count") return integer(std::ranges::count_if(items, matches));
  const auto found = std::ranges::find_if(items, matches);
  if (found == items.end()) fail("the value is not in the list");
  return integer(found - items.begin());
}

}  // namespace

bool has_method(const JinjaValue& object, std::string_view name) {
  constexpr std::string_view kOfStrings[] = {
      "capitalize", "casefold",     "center",       "count",   "encode",    "endswith",
      "expandtabs", "find",         "format",       "index",   "isalnum",   "isalpha",
      "isascii",    "isdecimal",    "isdigit",      "islower", "isnumeric", "isspace",
      "istitle",    "isupper",      "join",         "ljust",   "lower",     "lstrip",
      "partition",  "removeprefix", "removesuffix", "replace", "rfind",     "rindex",
      "rjust",      "rpartition",   "rsplit",       "rstrip",  "split",     "splitlines",
      "startswith", "strip",        "swapcase",     "title",   "translate", "upper",
      "zfill"};
  if (object.type == JinjaValue::kString) return std::ranges::count(kOfStrings, name) > 0;
  if (object.is_sequence()) return name == "index" || name == "count" || name == "copy";
  return object.type == JinjaValue::kDict &&
         (name == "get" || name == "items" || name == "keys" || name == "values" || name == "copy");
}

JinjaValue call_method(RenderSpace& space, const JinjaValue& object, std::string_view name,
                       CallArguments& arguments) {
  if (name == "copy") return object;
  if (object.is_sequence()) return sequence_method(space, object.items(), name, arguments);
  const std::optional<JinjaValue> result = object.type == JinjaValue::kString
                                               ? string_method(space, object.text, name, arguments)
                                               : dict_method(space, object, name, arguments);
  if (!result) fail("the method \"{}\" is not supported", name);
  return *result;
}

size_t find_text(RenderSpace& space, std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  size_t at = text.find(part[0]);
  for (; at != kNowhere; at = text.find(part[0], at + 1)) {
    space.scan(part);
    if (text.substr(at).starts_with(part)) break;
  }
  space.scan(text.substr(0, at));
  return at;
}

}  // namespace pullback::data::jinja
