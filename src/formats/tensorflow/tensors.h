#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/common/importer.h"
#include "formats/common/protobuf.h"
#include "tensor/array.h"

// TensorFlow's dtypes, shapes and tensors.
namespace pullback::tensorflow {

using formats::Unsupported;

/// The `DataType` of a handle to a variable.
inline constexpr int64_t kResourceType = 20;

/// Whether a `DataType` is one of complex numbers.
bool is_complex(int64_t data_type);

/// Our dtype for a `DataType`. Throws `Unsupported` if there is none.
DType to_dtype(int64_t data_type);

/// The `DataType` with a name such as "DT_FLOAT".
std::optional<int64_t> data_type_named(std::string_view name);

/// The name of the `DataType` for one of our dtypes.
std::string_view data_type_name(DType dtype);

/// A `TensorShapeProto`; nothing if its rank is unknown.
std::optional<Dims> read_shape(const protobuf::Message& proto);
/// The same, for one that must be wholly known.
Dims read_known_shape(const protobuf::Message& proto);
protobuf::Builder encode_shape(const Dims& shape);

/// A view of row-major elements as files store them, in memory that `owner` keeps alive.
Array view_bytes(std::string_view bytes, DType dtype, const Dims& shape,
                 std::shared_ptr<const void> owner);
/// The bytes of a row-major array of numbers.
std::string_view bytes_of(const Array& array);

/// A `TensorProto`, which is used in place where it can be.
Array read_tensor(const protobuf::Message& proto, const std::shared_ptr<const void>& owner);

/// A `TensorProto` to take the place of `old`, with its dtype and the elements of `value`.
protobuf::Builder encode_tensor(const protobuf::Message& old, const Array& value);
/// The same in the text format, braces included.
std::string print_tensor(const protobuf::Message& old, const Array& value);
/// A `TensorProto` with the dtype of `value`.
std::string print_tensor(const Array& value);
/// A string in the text format, quotes included.
std::string print_string(std::string_view bytes);

}  // namespace pullback::tensorflow
