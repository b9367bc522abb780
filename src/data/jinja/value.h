#pragma once

#include <deque>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/jinja/limits.h"

namespace pullback::data::jinja {

struct Syntax;

/// A value of Python's. It owns nothing: its text and items lie in a `RenderSpace`, in the template
/// or in the variables. So no cycle can leak, and no destructor recurses.
struct JinjaValue {
  enum Type {
    kUndefined,  // `text` is the name that was not found
    kNone,
    kBoolean,
    kInteger,
    kFloat,
    kString,
    kList,
    kTuple,
    kDict,       // the items are keys and values in turn
    kGenerator,  // `integer` numbers its position in the space
    kNamespace,  // `integer` numbers its attributes in the space
    kLoop,       // `integer` numbers the loop
    kMacro,      // `integer` numbers the scope of its definition
    kFunction,   // `text` is its name; a method's one item is its object
  };

  Type type = kUndefined;
  /// A string from the filter `safe`. What is added to it is escaped for HTML.
  bool is_markup = false;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;
  const JinjaValue* first = nullptr;
  size_t count = 0;
  const Syntax* definition = nullptr;

  [[nodiscard]] std::span<const JinjaValue> items() const { return {first, count}; }
  [[nodiscard]] bool is_whole() const { return type == kBoolean || type == kInteger; }
  [[nodiscard]] bool is_number() const { return is_whole() || type == kFloat; }
  [[nodiscard]] bool is_sequence() const { return type == kList || type == kTuple; }
  [[nodiscard]] bool is_true() const;

  /// These fail for another type.
  [[nodiscard]] int64_t as_integer() const;
  [[nodiscard]] double as_number() const;
  [[nodiscard]] std::string_view as_text() const;

  /// Such as "a list", or the name of what is undefined.
  [[nodiscard]] std::string description() const;
};

using JinjaValues = std::vector<JinjaValue>;
using Bindings = std::vector<std::pair<std::string_view, JinjaValue>>;

inline JinjaValue undefined(std::string_view name = {}) { return {.text = name}; }
inline JinjaValue none() { return {.type = JinjaValue::kNone}; }
inline JinjaValue boolean(bool value) {
  return {.type = JinjaValue::kBoolean, .integer = value ? 1 : 0};
}
inline JinjaValue integer(int64_t value) {
  return {.type = JinjaValue::kInteger, .integer = value};
}
inline JinjaValue real(double value) { return {.type = JinjaValue::kFloat, .real = value}; }
/// `text` must last as long as the space.
inline JinjaValue view(std::string_view text) {
  return {.type = JinjaValue::kString, .text = text};
}

/// The memory of one rendering, and the count of its work against the limits.
class RenderSpace {
 public:
  void spend(size_t steps = 1);
  /// Counts a pass over `text`.
  void scan(std::string_view text) { spend(1 + text.size() / 64); }
  /// Counts memory that is about to be taken.
  void reserve(size_t bytes);
  void append(std::string& text, std::string_view more);
  void append(JinjaValues& items, const JinjaValue& item);

  /// These copy their argument.
  JinjaValue string(std::string_view text);
  JinjaValue collection(JinjaValue::Type type, std::span<const JinjaValue> items);
  /// From keys and values in turn. A repeated key keeps its first place and its last value.
  JinjaValue dict(std::span<const JinjaValue> entries);
  JinjaValue new_namespace(Bindings attributes);

  Bindings& attributes_of(const JinjaValue& space) { return namespaces_[space.integer]; }
  /// How many of a generator's items have been read.
  size_t& position_of(const JinjaValue& generator) { return positions_[generator.integer]; }
  const JinjaValue* find(const Bindings& bindings, std::string_view name);
  void bind(Bindings& bindings, std::string_view name, const JinjaValue& value);

  [[nodiscard]] DepthGuard deeper() {
    spend();
    return {depth_, kMostDepth};
  }

 private:
  std::pmr::monotonic_buffer_resource memory_;
  std::deque<Bindings> namespaces_;
  std::vector<size_t> positions_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
  int depth_ = 0;
};

/// The arguments of a call. A function takes its parameters in order, each by position or by name.
class CallArguments {
 public:
  JinjaValues positional;
  Bindings named;

  std::optional<JinjaValue> take_if_given(std::string_view name);
  JinjaValue take(std::string_view name);
  JinjaValue take(std::string_view name, const JinjaValue& fallback);
  /// Takes all that is left, to pass it on.
  CallArguments rest();
  /// Fails if any was not taken.
  void finish(std::string_view function) const;

 private:
  size_t taken_ = 0;
};

}  // namespace pullback::data::jinja
