#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/tensorflow/standalone.h"

namespace pullback::tflite {

/// The options of a custom op, which are a FlexBuffer: a map, or a vector whose entries have no
/// names. Entries that nobody asks for are ignored, as the ops' own kernels ignore them.
class CustomOptions {
 public:
  explicit CustomOptions(std::string_view bytes);
  // The entries point into the object.
  CustomOptions(const CustomOptions&) = delete;
  CustomOptions& operator=(const CustomOptions&) = delete;

  [[nodiscard]] const std::vector<tensorflow::NamedAttribute>& entries() const { return entries_; }

  // A getter without a default fails if the entry is missing.
  [[nodiscard]] double number(std::string_view name, std::optional<double> otherwise = {}) const;
  [[nodiscard]] int64_t integer(std::string_view name, std::optional<int> otherwise = {}) const;
  [[nodiscard]] Shape integers(std::string_view name) const;

 private:
  std::string bytes_;
  std::vector<tensorflow::NamedAttribute> entries_;
};

}  // namespace pullback::tflite
