#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace pullback::data {

/// A JSON value. It keeps the parser's header, which is slow to compile, in one file. Reading a
/// value as the wrong type fails.
class Json {
 public:
  using List = std::vector<Json>;
  using Members = std::vector<std::pair<std::string, Json>>;

  Json();
  Json(bool value);
  Json(std::int64_t value);
  Json(double value);
  Json(std::string value);
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  Json(List values);
  Json(Members members);

  template <class T>
  requires std::is_integral_v<T> Json(T value) : Json(static_cast<std::int64_t>(value)) {}
  template <class T>
  Json(const std::vector<T>& values) : Json(List(values.begin(), values.end())) {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  Json(const Json&);
  Json(Json&&) noexcept;
  Json& operator=(const Json&);
  Json& operator=(Json&&) noexcept;
  ~Json();

  static Json object(Members members = {}) { return {std::move(members)}; }
  static Json parse(std::string_view text);
  /// On one line. NaN and infinities, which JSON lacks, become null.
  [[nodiscard]] std::string dump() const;

  [[nodiscard]] bool is_null() const { return value_.index() == 0; }
  [[nodiscard]] bool is_flag() const { return std::holds_alternative<bool>(value_); }
  [[nodiscard]] bool is_integer() const { return std::holds_alternative<std::int64_t>(value_); }
  [[nodiscard]] bool is_text() const { return std::holds_alternative<std::string>(value_); }
  [[nodiscard]] bool is_list() const { return std::holds_alternative<List>(value_); }
  [[nodiscard]] bool is_object() const { return std::holds_alternative<Members>(value_); }
  [[nodiscard]] bool flag() const;
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& text() const;
  /// For null, these return an empty result.
  [[nodiscard]] const List& list() const;
  [[nodiscard]] const Members& members() const;
  [[nodiscard]] std::vector<std::int64_t> integers() const;
  [[nodiscard]] std::vector<double> numbers() const;
  [[nodiscard]] std::vector<std::string> texts() const;

  /// A member, or null.
  const Json& operator[](std::string_view key) const;
  /// Adds or replaces a member.
  void set(std::string_view key, Json value);

 private:
  template <class T>
  const T& as(std::string_view what) const;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Members> value_;
};

}  // namespace pullback::data
