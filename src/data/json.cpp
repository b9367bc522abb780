#include "data/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "tensor/fail.h"

namespace pullback::data {
namespace {

Json convert(const nlohmann::json& value, int depth) {
  constexpr int kDeepest = 64;
  if (depth > kDeepest) fail("the JSON is nested more than {} deep", kDeepest);
  if (value.is_array()) {
    Json::List list;
    for (const nlohmann::json& element : value) list.push_back(convert(element, depth + 1));
    return list;
  }
  if (value.is_object()) {
    Json::Members members;
    for (const auto& member : value.get_ref<const nlohmann::json::object_t&>()) {
      members.emplace_back(member.first, convert(member.second, depth + 1));
    }
    return members;
  }
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>();
  const bool is_too_large = value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX;
  if (value.is_number_integer() && !is_too_large) return value.get<std::int64_t>();
  return value.is_number() ? Json(value.get<double>()) : Json();
}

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
  try {
    return convert(nlohmann::json::parse(text.data(), text.data() + text.size()), 0);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail("bad JSON: {}", message.substr(message.find(' ') + 1, 120));
  }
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
