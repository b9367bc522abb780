#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/type.h"

namespace pullback::ir {

/// The base of an attribute that is a structure, such as a slot or a fused program. Two are equal
/// only if they are the same object.
struct Object {
  virtual ~Object() = default;
};

using Attribute =
    std::variant<int64_t, double, std::string, Dims, DType, Array, Types, std::shared_ptr<Object>>;

/// In the order of `Attribute`'s alternatives. A flag or an enum is a `kInt`.
enum class AttributeKind : std::uint8_t {
  kInt,
  kFloat,
  kString,
  kInts,
  kDType,
  kArray,
  kTypes,
  kObject,
};

/// The settings of a node, by name. Names are string literals. Copies share their entries.
class Attributes {
 public:
  struct Entry {
    std::string_view name;
    Attribute value;
  };

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  template <class T>
  [[nodiscard]] const T& get(std::string_view name) const {
    return std::get<T>(at(name));
  }
  [[nodiscard]] int64_t integer(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const { return integer(name) != 0; }

  template <class T>
  [[nodiscard]] T& object(std::string_view name) const {
    return static_cast<T&>(*get<std::shared_ptr<Object>>(name));
  }

  /// A copy with one entry added or replaced.
  [[nodiscard]] Attributes with(std::string_view name, Attribute value) const;
  [[nodiscard]] std::span<const Entry> entries() const {
    return entries_ ? *entries_ : std::span<const Entry>();
  }

  /// Appends bytes that are equal exactly when the attributes are.
  void append_key(std::string& key) const;

 private:
  [[nodiscard]] const Attribute& at(std::string_view name) const;

  std::shared_ptr<const std::vector<Entry>> entries_;
};

}  // namespace pullback::ir
