#include "data/jinja/value.h"

#include <algorithm>

#include "data/jinja/operators.h"
#include "data/text.h"

namespace pullback::data::jinja {

bool JinjaValue::is_true() const {
  if (type == kUndefined || type == kNone) return false;
  if (is_number()) return as_number() != 0;
  if (type == kString) return !text.empty();
  return count > 0 || !(is_sequence() || type == kDict);
}

int64_t JinjaValue::as_integer() const {
  if (!is_whole()) fail("expected an integer, but found {}", description());
  return integer;
}

double JinjaValue::as_number() const {
  if (!is_number()) fail("expected a number, but found {}", description());
  return type == kFloat ? real : static_cast<double>(integer);
}

std::string_view JinjaValue::as_text() const {
  if (type != kString) fail("expected a string, but found {}", description());
  return text;
}

std::string JinjaValue::description() const {
  constexpr const char* kNames[] = {
      "an undefined value", "none",   "a boolean", "an integer", "a float",
      "a string",           "a list", "a tuple",   "a dict",     "a generator",
      "a namespace",        "a loop", "a macro",   "a function"};
  if (type != kUndefined || text.empty()) return kNames[type];
  return fmt::format("the undefined \"{}\"", printable(text.substr(0, 80)));
}

void RenderSpace::spend(size_t steps) {
  steps_ += steps;
  if (steps_ > kMostSteps) fail("rendering takes more than the limit of {} steps", kMostSteps);
}

void RenderSpace::reserve(size_t bytes) {
  if (bytes > kMostBytes - bytes_) {
    fail("rendering makes more than the limit of {} MiB", kMostBytes >> 20);
  }
  bytes_ += bytes;
}

void RenderSpace::append(std::string& text, std::string_view more) {
  spend();
  reserve(more.size());
  text += more;
}

void RenderSpace::append(JinjaValues& items, const JinjaValue& item) {
  reserve(sizeof(JinjaValue));
  items.push_back(item);
}

JinjaValue RenderSpace::string(std::string_view text) {
  reserve(text.size());
  auto* copy = static_cast<char*>(memory_.allocate(text.size() + 1, 1));
  std::ranges::copy(text, copy);
  return view({copy, text.size()});
}

JinjaValue RenderSpace::collection(JinjaValue::Type type, std::span<const JinjaValue> items) {
  reserve(items.size_bytes() + sizeof(JinjaValue));
  auto* copy =
      static_cast<JinjaValue*>(memory_.allocate(items.size_bytes() + 1, alignof(JinjaValue)));
  std::uninitialized_copy(items.begin(), items.end(), copy);
  JinjaValue result{.type = type, .first = copy, .count = items.size()};
  if (type == JinjaValue::kGenerator) {
    result.integer = std::ssize(positions_);
    positions_.push_back(0);
  }
  return result;
}

JinjaValue RenderSpace::dict(std::span<const JinjaValue> entries) {
  JinjaValues distinct;
  for (size_t i = 0; i < entries.size(); i += 2) {
    const JinjaValue so_far{
        .type = JinjaValue::kDict, .first = distinct.data(), .count = distinct.size()};
    if (const JinjaValue* value = lookup(*this, so_far, entries[i])) {
      distinct[value - distinct.data()] = entries[i + 1];
    } else {
      distinct.insert(distinct.end(), {entries[i], entries[i + 1]});
    }
  }
  return collection(JinjaValue::kDict, distinct);
}

JinjaValue RenderSpace::new_namespace(Bindings attributes) {
  reserve((attributes.size() + 1) * sizeof(Bindings::value_type));
  namespaces_.push_back(std::move(attributes));
  return {.type = JinjaValue::kNamespace, .integer = std::ssize(namespaces_) - 1};
}

const JinjaValue* RenderSpace::find(const Bindings& bindings, std::string_view name) {
  spend(bindings.size() * (8 + name.size()) / 128);
  const auto found = std::ranges::find(bindings, name, &Bindings::value_type::first);
  return found == bindings.end() ? nullptr : &found->second;
}

void RenderSpace::bind(Bindings& bindings, std::string_view name, const JinjaValue& value) {
  if (const JinjaValue* known = find(bindings, name)) {
    *const_cast<JinjaValue*>(known) = value;
  } else {
    bindings.emplace_back(name, value);
  }
}

std::optional<JinjaValue> CallArguments::take_if_given(std::string_view name) {
  if (taken_ < positional.size()) return positional[taken_++];
  const auto found = std::ranges::find(named, name, &Bindings::value_type::first);
  if (found == named.end()) return std::nullopt;
  const JinjaValue value = found->second;
  named.erase(found);
  return value;
}

JinjaValue CallArguments::take(std::string_view name) {
  const std::optional<JinjaValue> value = take_if_given(name);
  if (!value) fail("the argument \"{}\" is missing", name);
  return *value;
}

JinjaValue CallArguments::take(std::string_view name, const JinjaValue& fallback) {
  return take_if_given(name).value_or(fallback);
}

CallArguments CallArguments::rest() {
  CallArguments left;
  left.positional.assign(positional.begin() + static_cast<int64_t>(taken_), positional.end());
  left.named = std::exchange(named, {});
  taken_ = positional.size();
  return left;
}

void CallArguments::finish(std::string_view function) const {
  if (taken_ < positional.size()) {
    fail("\"{}\" takes {} arguments here, not {}", function, taken_, positional.size());
  }
  if (!named.empty()) {
    fail("\"{}\" does not support the argument \"{}\"", function, printable(named[0].first));
  }
}

}  // namespace pullback::data::jinja
