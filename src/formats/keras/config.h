#pragma once

#include <optional>

#include "data/json.h"
#include "tensor/array.h"

// The JSON in which Keras describes a model. It is Python's: it may hold NaN and Infinity, and 1.0
// is not 1.
namespace pullback::keras {

using data::Json;

Json parse_config(std::string_view text);
std::string dump_config(const Json& config);

/// The value itself, where Keras has wrapped a tuple, an array, a shape or bytes in an object.
const Json& plain(const Json& value);

/// A member of `value`; null if that is no object.
const Json& member(const Json& value, std::string_view key);
/// Whether `value` is an object of this "class_name".
bool has_class(const Json& value, std::string_view name);
Json without(const Json& object, std::string_view key);

/// A number, which need not be finite.
double number_of(const Json& value);

/// A number or a list of them. Null entries become `kUnknown`.
Dims lengths_of(const Json& value);

/// A number, a string or nested lists of them. Unless Keras has noted its dtype, it is bool, int64,
/// float64 or string.
Array array_of(const Json& value);
/// The nested lists that hold `values`, as floats.
Json lists_of(const Array& values);

/// The dtype that Keras or TensorFlow calls so. Throws `Unsupported`.
DType dtype_named(std::string_view name);

}  // namespace pullback::keras
