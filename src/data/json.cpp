#include "data/json.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// A repeated key keeps its first place and its last value, as in Python.
void merge_repeated_keys(Json::Members& members) {
  if (members.size() < 2) return;
  std::map<std::string_view, size_t> places;
  size_t kept = 0;
  for (auto& member : members) {
    if (const auto known = places.find(member.first); known != places.end()) {
      members[known->second].second = std::move(member.second);
      continue;
    }
    if (&member != &members[kept]) members[kept] = std::move(member);
    places.emplace(members[kept].first, kept);
    ++kept;
  }
  members.resize(kept);
}

/// Takes the parser's events. The parser's own trees either sort the members of an object, or take
/// quadratic time to keep their order.
class JsonBuilder {
 public:
  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return add(value > INT64_MAX ? Json(static_cast<double>(value)) : Json(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& text) { return add(text); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }
  bool key(std::string& text) {
    open_.back().members.emplace_back(text, Json());
    return true;
  }
  bool end_array() { return add(close().items); }
  bool end_object() {
    Json::Members members = close().members;
    merge_repeated_keys(members);
    return add(std::move(members));
  }
  static bool parse_error(size_t /*position*/, const std::string& /*token*/,
                          const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail("bad JSON: {}", message.substr(message.find(' ') + 1, 120));
  }

  Json result() { return std::move(open_[0].items[0]); }

 private:
  struct Container {
    Json::List items;
    Json::Members members;
  };

  bool add(Json value) {
    Container& parent = open_.back();
    (parent.members.empty() ? parent.items.emplace_back() : parent.members.back().second) =
        std::move(value);
    return true;
  }
  bool open() {
    constexpr size_t kDeepest = 64;
    if (open_.size() > kDeepest) fail("the JSON is nested more than {} deep", kDeepest);
    open_.emplace_back();
    return true;
  }
  Container close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  /// The first one receives the whole value.
  std::vector<Container> open_{1};
};

std::string quote(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(std::int64_t value) : value_(value) {}
Json::Json(double value) : value_(value) {}
Json::Json(std::string value) : value_(std::move(value)) {}
Json::Json(List values) : value_(std::move(values)) {}
Json::Json(Members members) : value_(std::move(members)) {}
Json::Json(const Json&) = default;
Json::Json(Json&&) noexcept = default;
Json& Json::operator=(const Json&) = default;
Json& Json::operator=(Json&&) noexcept = default;
Json::~Json() = default;

Json Json::parse(std::string_view text) {
  JsonBuilder builder;
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return builder.result();
}

std::string Json::dump() const {
  if (const auto* value = std::get_if<bool>(&value_)) return *value ? "true" : "false";
  if (const auto* value = std::get_if<std::int64_t>(&value_)) return std::to_string(*value);
  if (const auto* value = std::get_if<std::string>(&value_)) return quote(*value);
  if (const auto* value = std::get_if<double>(&value_); value != nullptr && std::isfinite(*value)) {
    return fmt::format("{}", *value);
  }
  std::string inner;
  const auto add = [&](const std::string& part) { inner += (inner.empty() ? "" : ", ") + part; };
  if (const auto* values = std::get_if<List>(&value_)) {
    for (const Json& value : *values) add(value.dump());
    return '[' + inner + ']';
  }
  if (!std::holds_alternative<Members>(value_)) return "null";
  for (const auto& [key, value] : members()) add(quote(key) + ": " + value.dump());
  return '{' + inner + '}';
}

template <class T>
const T& Json::as(std::string_view what) const {
  const T* value = std::get_if<T>(&value_);
  if (value == nullptr) fail("expected {} in the JSON, but found {}", what, dump().substr(0, 40));
  return *value;
}

bool Json::flag() const { return as<bool>("true or false"); }
std::int64_t Json::integer() const { return as<std::int64_t>("an integer"); }
const std::string& Json::text() const { return as<std::string>("a string"); }

double Json::number() const {
  const auto* whole = std::get_if<std::int64_t>(&value_);
  return whole != nullptr ? static_cast<double>(*whole) : as<double>("a number");
}

const Json::List& Json::list() const {
  static const List kNone;
  return is_null() ? kNone : as<List>("a list");
}

const Json::Members& Json::members() const {
  static const Members kNone;
  return is_null() ? kNone : as<Members>("an object");
}

std::vector<std::int64_t> Json::integers() const {
  std::vector<std::int64_t> values;
  for (const Json& value : list()) values.push_back(value.integer());
  return values;
}

std::vector<double> Json::numbers() const {
  std::vector<double> values;
  for (const Json& value : list()) values.push_back(value.number());
  return values;
}

std::vector<std::string> Json::texts() const {
  std::vector<std::string> values;
  for (const Json& value : list()) values.push_back(value.text());
  return values;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json kNull;
  for (const auto& member : members()) {
    if (member.first == key) return member.second;
  }
  return kNull;
}

void Json::set(std::string_view key, Json value) {
  if (is_null()) value_ = Members();
  auto& all = const_cast<Members&>(members());
  for (auto& member : all) {
    if (member.first != key) continue;
    member.second = std::move(value);
    return;
  }
  all.emplace_back(key, std::move(value));
}

}  // namespace pullback::data
