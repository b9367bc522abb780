#pragma once

#include <optional>
#include <string>

#include "data/json.h"
#include "pullback/tensor.h"

namespace pullback::dl4j {

using data::Json;

/// A layer, a vertex, a preprocessor, an activation or a loss, as Jackson wrote it. Since
/// 1.0.0-beta that is {"@class": "org...DenseLayer", ...}, and before it was {"dense": {...}}.
/// The JSON must outlast it.
///
/// As in DL4J, a field that is missing or null has its default, and an unknown one is skipped.
class JavaObject {
 public:
  JavaObject();
  /// Undefined if `json` is null.
  explicit JavaObject(const Json& json);

  [[nodiscard]] bool defined() const { return !json_->is_null(); }
  /// Such as "DenseLayer". A class that is not DL4J's own has its package too.
  [[nodiscard]] const std::string& type() const { return type_; }
  /// `type()` in lower case and without `prefix`, which the old form of some classes lacks.
  [[nodiscard]] std::string type_without(std::string_view prefix) const;
  [[nodiscard]] bool has_old_form() const { return fields_ != json_; }
  [[nodiscard]] const Json& json() const { return *json_; }
  [[nodiscard]] const Json::Members& fields() const { return fields_->members(); }

  /// Jackson derives a key from a getter, and lowers some of its letters, so case does not count.
  const Json& operator[](std::string_view key) const;
  [[nodiscard]] bool has(std::string_view key) const { return !(*this)[key].is_null(); }
  /// These fail if the field is missing and has no default.
  [[nodiscard]] JavaObject object(std::string_view key) const;
  [[nodiscard]] double number(std::string_view key, std::optional<double> otherwise = {}) const;
  [[nodiscard]] std::string text(std::string_view key, const char* otherwise = nullptr) const;
  [[nodiscard]] bool flag(std::string_view key, bool otherwise) const;
  /// An int of Java's that is `least` or more.
  [[nodiscard]] int64_t length(std::string_view key, int64_t least = 1) const;
  /// The first `count` of a list of them; or one number, or else `otherwise`, that many times.
  [[nodiscard]] Shape lengths(std::string_view key, size_t count, int64_t least = 1,
                              std::optional<int64_t> otherwise = {}) const;

  /// The layer that a wrapper holds, or the forward one of two; undefined for any other object.
  [[nodiscard]] JavaObject wrapped() const;
  /// The layer within all wrappers.
  [[nodiscard]] JavaObject innermost() const;

 private:
  [[nodiscard]] const Json& required(std::string_view key) const;

  const Json* json_;
  const Json* fields_;
  std::string type_;
};

/// An object of a class such as "org.nd4j.linalg.activations.impl.ActivationSoftmax".
Json make_object(std::string_view java_class, Json::Members fields, bool old_form);

}  // namespace pullback::dl4j
