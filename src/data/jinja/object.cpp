#include "data/jinja/object.h"

#include <algorithm>

#include "data/jinja/operators.h"
#include "data/text.h"

namespace pullback::data::jinja {

bool Object::is_true() const {
  if (type == kUndefined || type == kNone) return false;
  if (is_number()) return as_number() != 0;
  if (type == kString) return !text.empty();
  return count > 0 || !(is_sequence() || type == kDict);
}

int64_t Object::as_integer() const {
  if (!is_whole()) fail("expected an integer, but found {}", description());
  return integer;
}

double Object::as_number() const {
  if (!is_number()) fail("expected a number, but found {}", description());
  return type == kFloat ? real : static_cast<double>(integer);
}

std::string_view Object::as_text() const {
  if (type != kString) fail("expected a string, but found {}", description());
  return text;
}

std::string Object::description() const {
  constexpr const char* kNames[] = {
      "an undefined value", "none",   "a boolean", "an integer", "a float",
      "a string",           "a list", "a tuple",   "a dict",     "a generator",
      "a namespace",        "a loop", "a macro",   "a function"};
  if (type != kUndefined || text.empty()) return kNames[type];
  return fmt::format("the undefined \"{}\"", printable(text.substr(0, 80)));
}

void Workspace::spend(size_t steps) {
  steps_ += steps;
  if (steps_ > kMostSteps) fail("rendering takes more than the limit of {} steps", kMostSteps);
}

void Workspace::reserve(size_t bytes) {
  if (bytes > kMostBytes - bytes_) {
    fail("rendering makes more than the limit of {} MiB", kMostBytes >> 20);
  }
  bytes_ += bytes;
}

void Workspace::append(std::string& text, std::string_view more) {
  spend();
  reserve(more.size());
  text += more;
}

void Workspace::append(Objects& items, const Object& item) {
  reserve(sizeof(Object));
  items.push_back(item);
}

Object Workspace::string(std::string_view text) {
  reserve(text.size());
  auto* copy = static_cast<char*>(memory_.allocate(text.size() + 1, 1));
  std::ranges::copy(text, copy);
  return view({copy, text.size()});
}

Object Workspace::collection(Object::Type type, std::span<const Object> items) {
  reserve(items.size_bytes() + sizeof(Object));
  auto* copy = static_cast<Object*>(memory_.allocate(items.size_bytes() + 1, alignof(Object)));
  std::uninitialized_copy(items.begin(), items.end(), copy);
  Object result{.type = type, .first = copy, .count = items.size()};
  if (type == Object::kGenerator) {
    result.integer = std::ssize(positions_);
    positions_.push_back(0);
  }
  return result;
}

Object Workspace::dict(std::span<const Object> entries) {
  Objects distinct;
  for (size_t i = 0; i < entries.size(); i += 2) {
    const Object so_far{.type = Object::kDict, .first = distinct.data(), .count = distinct.size()};
    if (const Object* value = lookup(*this, so_far, entries[i])) {
      distinct[value - distinct.data()] = entries[i + 1];
    } else {
      distinct.insert(distinct.end(), {entries[i], entries[i + 1]});
    }
  }
  return collection(Object::kDict, distinct);
}

Object Workspace::new_namespace(Bindings attributes) {
  reserve((attributes.size() + 1) * sizeof(Bindings::value_type));
  namespaces_.push_back(std::move(attributes));
  return {.type = Object::kNamespace, .integer = std::ssize(namespaces_) - 1};
}

const Object* Workspace::find(const Bindings& bindings, std::string_view name) {
  spend(bindings.size() * (8 + name.size()) / 128);
  const auto found = std::ranges::find(bindings, name, &Bindings::value_type::first);
  return found == bindings.end() ? nullptr : &found->second;
}

void Workspace::bind(Bindings& bindings, std::string_view name, const Object& value) {
  if (const Object* known = find(bindings, name)) {
    *const_cast<Object*>(known) = value;
  } else {
    bindings.emplace_back(name, value);
  }
}

std::optional<Object> CallArguments::take_if_given(std::string_view name) {
  if (taken_ < positional.size()) return positional[taken_++];
  const auto found = std::ranges::find(named, name, &Bindings::value_type::first);
  if (found == named.end()) return std::nullopt;
  const Object value = found->second;
  named.erase(found);
  return value;
}

Object CallArguments::take(std::string_view name) {
  const std::optional<Object> value = take_if_given(name);
  if (!value) fail("the argument \"{}\" is missing", name);
  return *value;
}

Object CallArguments::take(std::string_view name, const Object& fallback) {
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
