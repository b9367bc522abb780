#include "data/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "data/jinja/characters.h"
#include "data/jinja/methods.h"
#include "data/jinja/printing.h"

namespace pullback::data::jinja {
namespace {

std::partial_ordering order(RenderSpace& space, const JinjaValue& a, const JinjaValue& b) {
  const DepthGuard guard = space.deeper();
  if (a.is_whole() && b.is_whole()) return a.integer <=> b.integer;
  if (a.is_number() && b.is_number()) return a.as_number() <=> b.as_number();
  if (a.type == JinjaValue::kString && b.type == JinjaValue::kString) {
    space.scan(a.text);
    return a.text <=> b.text;
  }
  if (a.type != b.type || !a.is_sequence()) {
    fail("cannot order {} and {}", a.description(), b.description());
  }
  for (size_t i = 0; i < std::min(a.count, b.count); ++i) {
    if (!equal(space, a.first[i], b.first[i])) return order(space, a.first[i], b.first[i]);
  }
  return a.count <=> b.count;
}

bool contains(RenderSpace& space, const JinjaValue& whole, const JinjaValue& part) {
  if (whole.type == JinjaValue::kString) {
    return find_text(space, whole.text, part.as_text()) != std::string_view::npos;
  }
  if (whole.type == JinjaValue::kDict) return lookup(space, whole, part) != nullptr;
  return std::ranges::any_of(iterate(space, whole),
                             [&](const JinjaValue& one) { return equal(space, one, part); });
}

/// Python's integers have no bounds. These fail where 64 bits do not hold the result.
int64_t integer_arithmetic(std::string_view sign, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  if (sign == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (sign == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (sign == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (sign == "**") {
    // Only -1, 0 and 1 have a 64th power that fits.
    result = 1;
    for (int64_t i = std::min(b, 64 + b % 2); i > 0; --i)
      result = integer_arithmetic("*", result, a);
  } else if (b == -1) {
    result = sign == "%" ? 0 : integer_arithmetic("-", 0, a);
  } else {
    const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
    result = sign == "%" ? a % b + (rounds_up ? b : 0) : a / b - (rounds_up ? 1 : 0);
  }
  if (overflows) fail("the integer does not fit in 64 bits");
  return result;
}

JinjaValue number_arithmetic(std::string_view sign, const JinjaValue& a, const JinjaValue& b) {
  const double x = a.as_number();
  const double y = b.as_number();
  if (y == 0 && (sign[0] == '/' || sign == "%")) fail("division by zero");
  if (a.is_whole() && b.is_whole() && sign != "/" && !(sign == "**" && y < 0)) {
    return integer(integer_arithmetic(sign, a.integer, b.integer));
  }
  if (sign == "+") return real(x + y);
  if (sign == "-") return real(x - y);
  if (sign == "*") return real(x * y);
  if (sign == "/") return real(x / y);
  if (sign == "**") return real(std::pow(x, y));
  double rest = std::fmod(x, y);
  if (rest != 0 && (rest < 0) != (y < 0)) rest += y;
  return real(sign == "%" ? std::copysign(rest, y) : std::round((x - rest) / y));
}

JinjaValue joined(RenderSpace& space, std::string_view a, std::string_view b) {
  return space.string(std::string(a).append(b));
}

JinjaValue repeated(RenderSpace& space, const JinjaValue& object, int64_t times) {
  std::string text;
  JinjaValues items;
  for (int64_t i = 0; i < times; ++i) {
    space.append(text, object.text);
    for (const JinjaValue& one : object.items()) space.append(items, one);
  }
  return object.is_sequence() ? space.collection(object.type, items) : space.string(text);
}

/// The bytes of the first `count` characters.
size_t offset_of(std::string_view text, int64_t count) {
  size_t offset = 0;
  for (; count > 0; --count) offset += first_character(text.substr(offset)).size();
  return offset;
}

}  // namespace

bool equal(RenderSpace& space, const JinjaValue& a, const JinjaValue& b) {
  const DepthGuard guard = space.deeper();
  if (a.is_number() && b.is_number()) return std::is_eq(order(space, a, b));
  if (a.type != b.type || a.count != b.count) return false;
  if (a.type == JinjaValue::kUndefined) return true;
  if (a.type == JinjaValue::kDict) {
    for (size_t i = 0; i < a.count; i += 2) {
      const JinjaValue* other = lookup(space, b, a.first[i]);
      if (other == nullptr || !equal(space, a.first[i + 1], *other)) return false;
    }
    return true;
  }
  if (a.text.size() == b.text.size()) space.scan(a.text);
  return a.text == b.text && a.integer == b.integer && a.definition == b.definition &&
         std::ranges::equal(a.items(), b.items(), [&](const JinjaValue& x, const JinjaValue& y) {
           return equal(space, x, y);
         });
}

bool compare(RenderSpace& space, std::string_view relation, const JinjaValue& a,
             const JinjaValue& b) {
  if (relation == "==" || relation == "!=") return equal(space, a, b) == (relation == "==");
  if (relation.ends_with("in")) return contains(space, b, a) == (relation == "in");
  const std::partial_ordering result = order(space, a, b);
  if (std::is_eq(result)) return relation.ends_with('=');
  return relation.starts_with('<') ? std::is_lt(result) : std::is_gt(result);
}

JinjaValue arithmetic(RenderSpace& space, std::string_view sign, const JinjaValue& a,
                      const JinjaValue& b) {
  if (sign == "~") return joined(space, to_text(space, a), to_text(space, b));
  if (a.is_number() && b.is_number()) return number_arithmetic(sign, a, b);
  const auto is_repeatable = [](const JinjaValue& x) {
    return x.type == JinjaValue::kString || x.is_sequence();
  };
  if (sign == "+" && a.type == JinjaValue::kString && b.type == JinjaValue::kString) {
    if (!a.is_markup && !b.is_markup) return joined(space, a.text, b.text);
    JinjaValue sum = joined(space, escape(space, a).text, escape(space, b).text);
    sum.is_markup = true;
    return sum;
  }
  if (sign == "+" && a.is_sequence() && a.type == b.type) {
    JinjaValues items(a.items().begin(), a.items().end());
    items.insert(items.end(), b.items().begin(), b.items().end());
    return space.collection(a.type, items);
  }
  if (sign == "*" && is_repeatable(a) && b.is_whole()) return repeated(space, a, b.integer);
  if (sign == "*" && is_repeatable(b) && a.is_whole()) return repeated(space, b, a.integer);
  if (sign == "%" && a.type == JinjaValue::kString) return format_percent(space, a.text, b);
  fail("cannot apply \"{}\" to {} and {}", sign, a.description(), b.description());
}

const JinjaValue* lookup(RenderSpace& space, const JinjaValue& dict, const JinjaValue& key) {
  for (size_t i = 0; i < dict.count; i += 2) {
    if (equal(space, dict.first[i], key)) return &dict.first[i + 1];
  }
  return nullptr;
}

JinjaValue attribute(RenderSpace& space, const JinjaValue& object, std::string_view name) {
  if (object.type == JinjaValue::kUndefined) {
    fail("cannot read \"{:.80}\" of {}", name, object.description());
  }
  if (has_method(object, name)) {
    JinjaValue method = space.collection(JinjaValue::kFunction, {&object, 1});
    method.text = name;
    return method;
  }
  const JinjaValue* found = nullptr;
  if (object.type == JinjaValue::kDict) found = lookup(space, object, view(name));
  if (object.type == JinjaValue::kNamespace) found = space.find(space.attributes_of(object), name);
  return found != nullptr ? *found : undefined(name);
}

JinjaValue item(RenderSpace& space, const JinjaValue& object, const JinjaValue& key) {
  if (object.type == JinjaValue::kDict) {
    if (const JinjaValue* found = lookup(space, object, key)) return *found;
  }
  if (key.type == JinjaValue::kString) return attribute(space, object, key.text);
  if (object.type == JinjaValue::kUndefined)
    fail("cannot read an item of {}", object.description());
  if (!key.is_whole() || !(object.is_sequence() || object.type == JinjaValue::kString)) {
    return undefined();
  }
  const int64_t size = length(space, object);
  const int64_t index = key.integer + (key.integer < 0 ? size : 0);
  if (index < 0 || index >= size) return undefined();
  if (object.is_sequence()) return object.first[index];
  return view(first_character(object.text.substr(offset_of(object.text, index))));
}

JinjaValue slice(RenderSpace& space, const JinjaValue& object, const JinjaValue& start,
                 const JinjaValue& stop, const JinjaValue& step) {
  if (!object.is_sequence() && object.type != JinjaValue::kString) {
    fail("cannot slice {}", object.description());
  }
  const int64_t size = length(space, object);
  const int64_t stride =
      step.type == JinjaValue::kNone ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) fail("the step of a slice is zero");
  const int64_t low = stride < 0 ? -1 : 0;
  const int64_t high = low + size;
  const auto bound = [&](const JinjaValue& given, int64_t fallback) {
    if (given.type == JinjaValue::kNone) return fallback;
    const int64_t index = given.as_integer();
    return std::clamp(index + (index < 0 ? size : 0), low, high);
  };
  const int64_t from = bound(start, stride < 0 ? high : low);
  const int64_t to = bound(stop, stride < 0 ? low : high);
  if (stride == 1) {
    const int64_t count = std::max<int64_t>(to - from, 0);
    if (object.is_sequence()) {
      return {
          .type = object.type, .first = object.first + from, .count = static_cast<size_t>(count)};
    }
    const std::string_view rest = object.text.substr(offset_of(object.text, from));
    return view(rest.substr(0, offset_of(rest, count)));
  }
  const std::span<const JinjaValue> all = iterate(space, object);
  JinjaValues chosen;
  for (int64_t i = from; stride < 0 ? i > to : i < to; i += stride) chosen.push_back(all[i]);
  return object.is_sequence() ? space.collection(object.type, chosen) : join(space, chosen, "");
}

int64_t length(RenderSpace& space, const JinjaValue& object) {
  if (object.type == JinjaValue::kString) {
    space.scan(object.text);
    return std::ranges::count_if(object.text, [](char byte) { return (byte & 0xc0) != 0x80; });
  }
  if (object.type == JinjaValue::kDict) return std::ssize(object.items()) / 2;
  if (!object.is_sequence() && object.type != JinjaValue::kUndefined) {
    fail("{} has no length", object.description());
  }
  return std::ssize(object.items());
}

std::span<const JinjaValue> iterate(RenderSpace& space, const JinjaValue& object) {
  if (object.is_sequence() || object.type == JinjaValue::kUndefined) return object.items();
  if (object.type == JinjaValue::kGenerator) {
    return object.items().subspan(std::exchange(space.position_of(object), object.count));
  }
  JinjaValues items;
  if (object.type == JinjaValue::kDict) {
    for (size_t i = 0; i < object.count; i += 2) items.push_back(object.first[i]);
  } else if (object.type == JinjaValue::kString) {
    for (std::string_view rest = object.text; !rest.empty();) {
      space.append(items, view(first_character(rest)));
      rest.remove_prefix(items.back().text.size());
    }
  } else {
    fail("cannot loop over {}", object.description());
  }
  return space.collection(JinjaValue::kList, items).items();
}

JinjaValues pairs_of(RenderSpace& space, const JinjaValue& dict) {
  if (dict.type != JinjaValue::kDict) fail("expected a dict, but found {}", dict.description());
  JinjaValues pairs;
  for (size_t i = 0; i < dict.count; i += 2) {
    space.append(pairs, {.type = JinjaValue::kTuple, .first = dict.first + i, .count = 2});
  }
  return pairs;
}

}  // namespace pullback::data::jinja
