#pragma once

#include <optional>

#include "formats/common/importer.h"
#include "formats/onnx/proto.h"

// Between arrays and the ways in which ONNX stores them.
namespace pullback::onnx {

using formats::Unsupported;

/// The dtype for a value of `TensorProto.DataType`.
std::optional<DType> find_dtype(int64_t data_type);
/// The same, throwing `Unsupported`.
DType to_dtype(int64_t data_type);
int64_t to_data_type(DType dtype);

/// Whether this is one of the signed 8-bit floats, to which a cast may saturate.
inline bool is_float8(DType dtype) {
  return dtype >= DType::kFloat8E4M3FN && dtype <= DType::kFloat8E5M2FNUZ;
}

/// The bytes that a tensor takes as raw data.
size_t raw_size(DType dtype, const Dims& shape);
size_t raw_size(const TensorProto& tensor);

/// The elements, in place if the file has them as they lie in memory.
Array read_tensor(const ModelProto& model, const TensorProto& tensor);
/// The same for a sparse tensor, which becomes dense.
Array read_tensor(const ModelProto& model, const SparseProto& sparse);

/// Writes `array` as the raw data of a tensor of type `dtype`.
void write_raw(const Array& array, DType dtype, protobuf::ByteSink sink);

/// The field that holds `array` in a tensor of type `dtype`: raw data, or else the typed one.
protobuf::Builder data_field(const Array& array, DType dtype, bool raw);

/// The fields that describe a tensor, without its data.
protobuf::Builder tensor_header(std::string_view name, DType dtype, const Dims& shape);

/// A StringStringEntryProto.
protobuf::Builder entry(std::string_view key, std::string_view value);

/// The entries that say where a tensor's external data lies.
protobuf::Builder external_entries(std::string_view location, size_t offset, size_t length);

}  // namespace pullback::onnx
