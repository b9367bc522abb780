#include "formats/tflite/custom_options.h"

// Otherwise the header needs a locale from the library, to parse strings that we never pass to it.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include <algorithm>
#include <cmath>

#include "tensor/fail.h"

namespace pullback::tflite {
namespace {

using AttributeValue = decltype(tensorflow::NamedAttribute::value);

/// Integers, unless one of the numbers is a float.
template <class Vector>
AttributeValue numbers_of(const Vector& vector) {
  Shape integers;
  std::vector<float> floats;
  bool is_whole = true;
  for (size_t i = 0; i < vector.size(); ++i) {
    const flexbuffers::Reference element = vector[i];
    if (!element.IsNumeric() && !element.IsBool()) return Shape();
    is_whole = is_whole && !element.IsFloat();
    if (is_whole) integers.push_back(element.AsInt64());
    floats.push_back(element.AsFloat());
  }
  return is_whole ? AttributeValue(integers) : AttributeValue(floats);
}

AttributeValue value_of(const flexbuffers::Reference& value) {
  if (value.IsString()) return std::string_view(value.AsString().c_str(), value.AsString().size());
  if (value.IsTypedVector()) return numbers_of(value.AsTypedVector());
  if (value.IsFixedTypedVector()) return numbers_of(value.AsFixedTypedVector());
  if (value.IsUntypedVector()) return numbers_of(value.AsVector());
  return numbers_of(std::vector{value});
}

}  // namespace

// The copy is aligned, and ends in a zero byte, which the library's verifier does not ask of keys.
CustomOptions::CustomOptions(std::string_view bytes) : bytes_(bytes) {
  constexpr size_t kMostBytes = 1 << 24;
  constexpr size_t kMostEntries = 64;
  if (bytes_.empty()) return;
  const auto* data = reinterpret_cast<const std::uint8_t*>(bytes_.data());
  if (bytes_.size() > kMostBytes || !flexbuffers::VerifyBuffer(data, bytes_.size())) {
    fail("its options are damaged");
  }
  const flexbuffers::Reference root = flexbuffers::GetRoot(data, bytes_.size());
  const flexbuffers::Vector values = root.AsVector();
  if (values.size() > kMostEntries) fail("it has {} options", values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    entries_.push_back({root.IsMap() ? root.AsMap().Keys()[i].AsKey() : "", value_of(values[i])});
  }
}

double CustomOptions::number(std::string_view name, std::optional<double> otherwise) const {
  const auto found = std::ranges::find(entries_, name, &tensorflow::NamedAttribute::name);
  if (found == entries_.end()) {
    if (!otherwise) fail("it lacks the option \"{}\"", name);
    return *otherwise;
  }
  const auto* floats = std::get_if<std::vector<float>>(&found->value);
  if (floats != nullptr && floats->size() == 1) return floats->front();
  const Shape whole = integers(name);
  if (whole.size() != 1) fail("its option \"{}\" must be one number", name);
  return static_cast<double>(whole[0]);
}

int64_t CustomOptions::integer(std::string_view name, std::optional<int> otherwise) const {
  const double value = number(name, otherwise);
  if (!(std::abs(value) <= INT32_MAX)) fail("its option \"{}\" cannot be {}", name, value);
  return static_cast<int64_t>(value);
}

Shape CustomOptions::integers(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &tensorflow::NamedAttribute::name);
  const Shape* values = found == entries_.end() ? nullptr : std::get_if<Shape>(&found->value);
  if (values == nullptr) fail("it needs integers for the option \"{}\"", name);
  return *values;
}

}  // namespace pullback::tflite
