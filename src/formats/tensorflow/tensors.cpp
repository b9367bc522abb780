#include "formats/tensorflow/tensors.h"

#include <algorithm>
#include <array>

#include "pullback/tensor.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

using protobuf::Builder;
using protobuf::Field;
using protobuf::Message;

struct DataType {
  std::string_view name;
  std::optional<DType> ours = {};
};

/// By number. The type of a reference to one is 100 more.
constexpr auto kDataTypes = std::to_array<DataType>({
    {"DT_INVALID"},
    {"DT_FLOAT", DType::kFloat32},
    {"DT_DOUBLE", DType::kFloat64},
    {"DT_INT32", DType::kInt32},
    {"DT_UINT8", DType::kUInt8},
    {"DT_INT16", DType::kInt16},
    {"DT_INT8", DType::kInt8},
    {"DT_STRING", DType::kString},
    {"DT_COMPLEX64"},
    {"DT_INT64", DType::kInt64},
    {"DT_BOOL", DType::kBool},
    {"DT_QINT8"},
    {"DT_QUINT8"},
    {"DT_QINT32"},
    {"DT_BFLOAT16", DType::kBFloat16},
    {"DT_QINT16"},
    {"DT_QUINT16"},
    {"DT_UINT16", DType::kUInt16},
    {"DT_COMPLEX128"},
    {"DT_HALF", DType::kFloat16},
    {"DT_RESOURCE"},
    {"DT_VARIANT"},
    {"DT_UINT32", DType::kUInt32},
    {"DT_UINT64", DType::kUInt64},
    {"DT_FLOAT8_E5M2"},
    {"DT_FLOAT8_E4M3FN"},
    {"DT_FLOAT8_E4M3FNUZ"},
    {"DT_FLOAT8_E4M3B11FNUZ"},
    {"DT_FLOAT8_E5M2FNUZ"},
    {"DT_INT4"},
    {"DT_UINT4"},
    {"DT_INT2"},
    {"DT_UINT2"},
    {"DT_FLOAT4_E2M1FN"},
});
constexpr int64_t kReferenceOffset = 100;

enum TensorField : std::uint8_t {
  kDType = 1,
  kShape = 2,
  kContent = 4,
  kFloats = 5,
  kDoubles = 6,
  kInts = 7,
  kStrings = 8,
  kInt64s = 10,
  kBools = 11,
  kHalves = 13,
  kUInt32s = 16,
  kUInt64s = 17,
};

/// The field of a `TensorProto` that lists elements of this dtype.
TensorField list_field(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return kFloats;
    case DType::kFloat64:
      return kDoubles;
    case DType::kFloat16:
    case DType::kBFloat16:
      return kHalves;
    case DType::kString:
      return kStrings;
    case DType::kBool:
      return kBools;
    case DType::kInt64:
      return kInt64s;
    case DType::kUInt32:
      return kUInt32s;
    case DType::kUInt64:
      return kUInt64s;
    default:
      return kInts;
  }
}

template <class T>
Array read_numbers(const Message& proto, TensorField number) {
  std::vector<T> values;
  for (const Field& field : proto) {
    if (field.number() == number) field.append_to(values);
  }
  return Array::from(values.data(), dtype_of<T>(), {static_cast<int64_t>(values.size())});
}

/// The elements that are listed one by one, as a vector.
Array read_listed(const Message& proto, DType dtype) {
  const TensorField number = list_field(dtype);
  if (number == kFloats) return read_numbers<float>(proto, number);
  if (number == kDoubles) return read_numbers<double>(proto, number);
  if (number == kStrings) {
    std::vector<std::string> values;
    for (const Field& field : proto) {
      if (field.number() == number) values.emplace_back(field.bytes());
    }
    const Dims shape{static_cast<int64_t>(values.size())};
    return Array::from_strings(std::move(values), shape);
  }
  // Halves are listed by their bits.
  const DType integers = number == kHalves ? DType::kUInt16 : dtype;
  Array listed = clone(read_numbers<int64_t>(proto, number), integers);
  listed.dtype = dtype;
  return listed;
}

/// A list that is too short goes on with its last element, and an empty one means zeros.
Array fill(const Array& listed, const Dims& shape) {
  const int64_t count = listed.size();
  const int64_t size = product(shape);
  if (count > size) fail("a tensor of shape {} lists {} elements", to_string(shape), count);
  if (count == size) return listed.reshaped(shape);
  if (count == 0) return Array::zeros(listed.dtype, {}).broadcast(shape);
  const Array last = listed.at(0, count - 1);
  if (count == 1) return last.broadcast(shape);
  require_within(Limit::kUnpacked, size * static_cast<int64_t>(item_size(listed.dtype)));
  const Array whole = Array::empty(listed.dtype, {size});
  copy(listed, whole.narrowed(0, 0, count));
  copy(last, whole.narrowed(0, count, size - count));
  if (whole.dtype == DType::kString) own_strings(whole);
  return whole.reshaped(shape);
}

int64_t data_type_of(const Message& tensor) {
  int64_t data_type = 0;
  for (const Field& field : tensor) {
    if (field.number() == kDType) data_type = field.integer();
  }
  return data_type;
}

}  // namespace

bool is_complex(int64_t data_type) {
  return data_type == data_type_named("DT_COMPLEX64") ||
         data_type == data_type_named("DT_COMPLEX128");
}

DType to_dtype(int64_t data_type) {
  const int64_t plain = data_type > kReferenceOffset ? data_type - kReferenceOffset : data_type;
  if (plain <= 0) fail("{} is not a dtype", data_type);
  if (plain >= std::ssize(kDataTypes)) throw Unsupported(fmt::format("dtype number {}", data_type));
  if (!kDataTypes[plain].ours) throw Unsupported(std::string(kDataTypes[plain].name));
  return *kDataTypes[plain].ours;
}

std::optional<int64_t> data_type_named(std::string_view name) {
  constexpr std::string_view kSuffix = "_REF";
  const bool reference = name.ends_with(kSuffix);
  if (reference) name.remove_suffix(kSuffix.size());
  const auto* found = std::ranges::find(kDataTypes, name, &DataType::name);
  if (found == kDataTypes.end()) return std::nullopt;
  return found - kDataTypes.begin() + (reference ? kReferenceOffset : 0);
}

std::optional<Dims> read_shape(const Message& proto) {
  constexpr size_t kMostAxes = 254;
  Dims shape;
  for (const Field& field : proto) {
    if (field.number() == 3 && field.flag()) return std::nullopt;
    if (field.number() != 2) continue;
    int64_t length = 0;
    for (const Field& part : field.message()) {
      if (part.number() == 1) length = part.integer();
    }
    if (length < kUnknown) fail("an axis has the length {}", length);
    if (shape.size() == kMostAxes) fail("a shape has more than {} axes", kMostAxes);
    shape.push_back(length);
  }
  return shape;
}

Dims read_known_shape(const Message& proto) {
  const std::optional<Dims> shape = read_shape(proto);
  if (!shape || shape->contains(kUnknown)) fail("a stored tensor has an unknown shape");
  return *shape;
}

Builder encode_shape(const Dims& shape) {
  Builder proto;
  for (const int64_t length : shape) proto.message(2, Builder().integer(1, length));
  return proto;
}

Array view_bytes(std::string_view bytes, DType dtype, const Dims& shape,
                 std::shared_ptr<const void> owner) {
  const size_t width = item_size(dtype);
  if (dtype == DType::kString) throw Unsupported("strings packed into tensor_content");
  if (bytes.size() % width != 0 || bytes.size() / width != static_cast<size_t>(product(shape))) {
    fail("a {} tensor of shape {} has {} bytes", dtype_name(dtype), to_string(shape), bytes.size());
  }
  if (dtype != DType::kBool) return Array::borrow(bytes.data(), dtype, shape, std::move(owner));
  // In the file, any byte but zero is true.
  return clone(Array::borrow(bytes.data(), DType::kUInt8, shape, std::move(owner)), dtype);
}

std::string_view bytes_of(const Array& array) {
  if (array.dtype == DType::kString) fail("strings that have changed cannot be saved");
  return {array.as<const char>(), array.byte_size()};
}

Array read_tensor(const Message& proto, const std::shared_ptr<const void>& owner) {
  const DType dtype = to_dtype(data_type_of(proto));
  Dims shape;
  std::string_view content;
  for (const Field& field : proto) {
    if (field.number() == kShape) shape = read_known_shape(field.message());
    if (field.number() == kContent) content = field.bytes();
  }
  if (!content.empty()) return view_bytes(content, dtype, shape, owner);
  return product(shape) == 0 ? Array::zeros(dtype, shape) : fill(read_listed(proto, dtype), shape);
}

Builder encode_tensor(const Message& old, const Array& value) {
  const int64_t data_type = data_type_of(old);
  const DType dtype = to_dtype(data_type);
  Builder proto;
  proto.integer(kDType, data_type).message(kShape, encode_shape(value.shape));
  proto.deferred(kContent, static_cast<size_t>(value.size()) * item_size(dtype),
                 [value, dtype](protobuf::ByteSink sink) { sink(bytes_of(clone(value, dtype))); });
  return proto;
}

std::string_view data_type_name(DType dtype) {
  return std::ranges::find(kDataTypes, std::optional(dtype), &DataType::ours)->name;
}

std::string print_tensor(const Message& old, const Array& value) {
  return print_tensor(clone(value, to_dtype(data_type_of(old))));
}

std::string print_tensor(const Array& value) {
  std::string text = fmt::format("{{ dtype: {} tensor_shape {{ ", data_type_name(value.dtype));
  for (const int64_t length : value.shape) text += fmt::format("dim {{ size: {} }} ", length);
  return text + "} tensor_content: " + print_string(bytes_of(clone(value, value.dtype))) + " }";
}

std::string print_string(std::string_view bytes) {
  std::string text = "\"";
  for (const char byte : bytes) {
    if (byte >= ' ' && byte <= '~') {
      if (byte == '"' || byte == '\\') text += '\\';
      text += byte;
      continue;
    }
    text += '\\';
    for (const int shift : {6, 3, 0}) {
      text += static_cast<char>('0' + (static_cast<unsigned char>(byte) >> shift & 7));
    }
  }
  return text + '"';
}

}  // namespace pullback::tensorflow
