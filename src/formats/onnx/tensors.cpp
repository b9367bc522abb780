#include "formats/onnx/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "formats/onnx/schema.h"
#include "tensor/budget.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

using protobuf::Builder;
using protobuf::Field;

struct ElementEncoding {
  int64_t data_type;
  DType dtype;
  /// Elements of fewer than 8 bits share bytes, the first in the lowest bits.
  size_t bits;
  /// Where the elements are when they are not raw.
  std::uint32_t typed_field;

  /// The same as `bits`, in a typed field. There no element straddles two entries.
  [[nodiscard]] size_t typed_bits() const { return bits == 6 ? 8 : bits; }
};

constexpr std::uint32_t kInt32Data = field::tensor::kInt32Data;

constexpr auto kEncodings = std::to_array<ElementEncoding>({
    {1, DType::kFloat32, 32, field::tensor::kFloatData},
    {2, DType::kUInt8, 8, kInt32Data},
    {3, DType::kInt8, 8, kInt32Data},
    {4, DType::kUInt16, 16, kInt32Data},
    {5, DType::kInt16, 16, kInt32Data},
    {6, DType::kInt32, 32, kInt32Data},
    {7, DType::kInt64, 64, field::tensor::kInt64Data},
    {8, DType::kString, 64, field::tensor::kStringData},
    {9, DType::kBool, 8, kInt32Data},
    {10, DType::kFloat16, 16, kInt32Data},
    {11, DType::kFloat64, 64, field::tensor::kDoubleData},
    {12, DType::kUInt32, 32, field::tensor::kUInt64Data},
    {13, DType::kUInt64, 64, field::tensor::kUInt64Data},
    {16, DType::kBFloat16, 16, kInt32Data},
    {17, DType::kFloat8E4M3FN, 8, kInt32Data},
    {18, DType::kFloat8E4M3FNUZ, 8, kInt32Data},
    {19, DType::kFloat8E5M2, 8, kInt32Data},
    {20, DType::kFloat8E5M2FNUZ, 8, kInt32Data},
    {21, DType::kUInt4, 4, kInt32Data},
    {22, DType::kInt4, 4, kInt32Data},
    {23, DType::kFloat4E2M1, 4, kInt32Data},
    {24, DType::kFloat8E8M0, 8, kInt32Data},
    {25, DType::kUInt2, 2, kInt32Data},
    {26, DType::kInt2, 2, kInt32Data},
    {27, DType::kFloat6E2M3, 6, kInt32Data},
    {28, DType::kFloat6E3M2, 6, kInt32Data},
});

const ElementEncoding& encoding_of(DType dtype) {
  for (const ElementEncoding& encoding : kEncodings) {
    if (encoding.dtype == dtype) return encoding;
  }
  fail("ONNX has no type {}", dtype_name(dtype));
}

int64_t element_count(const Dims& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;  // So that their bits can be counted.
  const bool negative = std::any_of(shape.begin(), shape.end(), [](int64_t n) { return n < 0; });
  if (negative || product(shape) > kMostElements) fail("{} is not a shape", list_text(shape));
  return product(shape);
}

size_t packed_size(const Dims& shape, size_t bits) {
  return (static_cast<size_t>(element_count(shape)) * bits + 7) / 8;
}

template <class T>
std::vector<T> repeated(const TensorProto& tensor, std::uint32_t number) {
  std::vector<T> values;
  for (const Field& field : tensor.encoded) {
    if (field.number() == number) field.append_to(values);
  }
  return values;
}

/// The low `width` bytes of each value.
template <class T>
std::string to_raw(const std::vector<T>& values, size_t width) {
  std::string raw(values.size() * width, '\0');
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&raw[i * width], &values[i], width);
  return raw;
}

/// The contents of a typed field, as raw data.
std::string typed_to_raw(const TensorProto& tensor, const ElementEncoding& encoding) {
  const size_t width = item_size(encoding.dtype);
  switch (encoding.typed_field) {
    case field::tensor::kFloatData:
      return to_raw(repeated<float>(tensor, encoding.typed_field), width);
    case field::tensor::kDoubleData:
      return to_raw(repeated<double>(tensor, encoding.typed_field), width);
    default:
      return to_raw(repeated<int64_t>(tensor, encoding.typed_field), width);
  }
}

Array read_strings(const TensorProto& tensor) {
  std::vector<std::string> values;
  for (const Field& field : tensor.encoded) {
    if (field.number() == field::tensor::kStringData) values.emplace_back(field.bytes());
  }
  if (static_cast<int64_t>(values.size()) != element_count(tensor.shape)) {
    fail("{} strings do not fill the shape {}", values.size(), to_string(tensor.shape));
  }
  return Array::from_strings(std::move(values), tensor.shape);
}

/// Elements that lie `step` bits apart.
Array unpack(std::string_view raw, const ElementEncoding& encoding, size_t step,
             const Dims& shape) {
  const Array array = Array::empty(encoding.dtype, shape);
  const auto count = static_cast<size_t>(array.size());
  const unsigned mask = (1U << encoding.bits) - 1;
  for (size_t i = 0; i < count; ++i) {
    const size_t bit = i * step;
    const auto byte = [&](size_t at) { return unsigned{static_cast<std::uint8_t>(raw[at / 8])}; };
    const unsigned value = (byte(bit) | byte(bit + step - 1) << 8) >> bit % 8 & mask;
    array.as<std::uint8_t>()[i] = encoding.dtype == DType::kBool ? value != 0 : value;
  }
  return array;
}

std::string pack(const Array& array, size_t bits) {
  std::string raw(packed_size(array.shape, bits), '\0');
  const auto count = static_cast<size_t>(array.size());
  for (size_t i = 0; i < count; ++i) {
    const unsigned value = array.as<std::uint8_t>()[i] & ((1U << bits) - 1);
    const size_t first = i * bits / 8;
    const unsigned shifted = value << i * bits % 8;
    raw[first] = static_cast<char>(raw[first] | shifted);
    if (shifted > UINT8_MAX) raw[first + 1] = static_cast<char>(shifted >> 8);
  }
  return raw;
}

/// Raw data as a packed list of varints.
std::string raw_to_varints(std::string_view raw, const ElementEncoding& encoding) {
  const size_t width = item_size(encoding.dtype);
  const bool is_signed = is_signed_integer(encoding.dtype) && encoding.bits >= 8;
  const size_t spare_bits = 64 - 8 * width;
  std::vector<int64_t> values(raw.size() / width);
  for (size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&values[i], &raw[i * width], width);
    if (is_signed) values[i] = values[i] << spare_bits >> spare_bits;
  }
  return protobuf::pack(values);
}

}  // namespace

std::optional<DType> find_dtype(int64_t data_type) {
  for (const ElementEncoding& encoding : kEncodings) {
    if (encoding.data_type == data_type) return encoding.dtype;
  }
  return {};
}

DType to_dtype(int64_t data_type) {
  if (const std::optional<DType> dtype = find_dtype(data_type)) return *dtype;
  const bool is_complex = data_type == 14 || data_type == 15;
  throw Unsupported(is_complex ? "complex numbers" : fmt::format("element type {}", data_type));
}

int64_t to_data_type(DType dtype) { return encoding_of(dtype).data_type; }

size_t raw_size(DType dtype, const Dims& shape) {
  return packed_size(shape, encoding_of(dtype).bits);
}

size_t raw_size(const TensorProto& tensor) {
  return raw_size(to_dtype(tensor.data_type), tensor.shape);
}

Array read_tensor(const ModelProto& model, const TensorProto& tensor) {
  const ElementEncoding& encoding = encoding_of(to_dtype(tensor.data_type));
  if (encoding.dtype == DType::kString) return read_strings(tensor);
  const std::string typed = tensor.raw ? std::string() : typed_to_raw(tensor, encoding);
  const std::string_view raw = tensor.raw.value_or(typed);
  const size_t bits = tensor.raw ? encoding.bits : encoding.typed_bits();
  if (raw.size() != packed_size(tensor.shape, bits)) {
    fail("{}{} needs {} bytes, but the file has {}", short_name(encoding.dtype),
         to_string(tensor.shape), packed_size(tensor.shape, bits), raw.size());
  }
  if (encoding.bits < 8 || encoding.dtype == DType::kBool) {
    return unpack(raw, encoding, bits, tensor.shape);
  }
  // A tensor smaller than a page saves no memory by staying in the file, where it may be
  // misaligned.
  constexpr size_t kWorthMapping = 1024;
  if (!tensor.raw || raw.size() < kWorthMapping) {
    return Array::from(raw.data(), encoding.dtype, tensor.shape);
  }
  return Array::borrow(raw.data(), encoding.dtype, tensor.shape,
                       tensor.external ? tensor.external->file : model.file);
}

Array read_tensor(const ModelProto& model, const SparseProto& sparse) {
  const Array values = read_tensor(model, *sparse.values);
  const Array indices = read_tensor(model, *sparse.indices);
  // An index is either a position in row-major order or a row of coordinates.
  const Dims bounds = indices.rank() == 1 ? Dims{element_count(sparse.shape)} : sparse.shape;
  if (indices.dtype != DType::kInt64 || values.dtype == DType::kString ||
      indices.size() != values.size() * static_cast<int64_t>(bounds.size())) {
    fail("{} are not the indices of {}", describe(indices), describe(values));
  }
  const int64_t count = element_count(sparse.shape);
  const size_t width = item_size(values.dtype);
  require_within(Limit::kUnpacked, count * static_cast<int64_t>(width));
  const Array flat = Array::zeros(values.dtype, {count});
  const std::byte* next = indices.data;
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t bound : bounds) {
      int64_t index = 0;
      std::memcpy(&index, std::exchange(next, next + sizeof(index)), sizeof(index));
      if (index < 0 || index >= bound) fail("sparse index {} is not below {}", index, bound);
      position = position * bound + index;
    }
    std::memcpy(flat.data + position * width, values.data + i * width, width);
  }
  return flat.reshaped(sparse.shape);
}

void write_raw(const Array& array, DType dtype, protobuf::ByteSink sink) {
  const Array plain = array.dtype == dtype ? contiguous(array) : clone(array, dtype);
  if (const size_t bits = encoding_of(dtype).bits; bits < 8) {
    sink(pack(plain, bits));
  } else {
    sink({plain.as<const char>(), plain.byte_size()});
  }
}

Builder data_field(const Array& array, DType dtype, bool raw) {
  const ElementEncoding& encoding = encoding_of(dtype);
  Builder fields;
  if (dtype == DType::kString) {
    for (const std::string& text : array.to_strings()) fields.bytes(encoding.typed_field, text);
  } else if (raw || dtype == DType::kFloat32 || dtype == DType::kFloat64) {
    // A packed list of floats is the same bytes as raw data.
    fields.deferred(raw ? std::uint32_t{field::tensor::kRawData} : encoding.typed_field,
                    raw_size(dtype, array.shape),
                    [array, dtype](protobuf::ByteSink sink) { write_raw(array, dtype, sink); });
  } else if (encoding.typed_bits() != encoding.bits) {
    const std::string codes = pack(clone(array, dtype), encoding.typed_bits());
    fields.bytes(encoding.typed_field, raw_to_varints(codes, encoding));
  } else {
    write_raw(array, dtype, [&](std::string_view bytes) {
      fields.bytes(encoding.typed_field, raw_to_varints(bytes, encoding));
    });
  }
  return fields;
}

Builder tensor_header(std::string_view name, DType dtype, const Dims& shape) {
  Builder fields;
  for (const int64_t length : shape) fields.integer(field::tensor::kDims, length);
  fields.integer(field::tensor::kDataType, to_data_type(dtype));
  if (!name.empty()) fields.bytes(field::tensor::kName, name);
  return fields;
}

Builder entry(std::string_view key, std::string_view value) {
  return Builder().bytes(field::entry::kKey, key).bytes(field::entry::kValue, value);
}

Builder external_entries(std::string_view location, size_t offset, size_t length) {
  return Builder()
      .message(field::tensor::kExternalData, entry("location", location))
      .message(field::tensor::kExternalData, entry("offset", std::to_string(offset)))
      .message(field::tensor::kExternalData, entry("length", std::to_string(length)));
}

}  // namespace pullback::onnx
