#include "data/nd4j_arrays.h"

#include <algorithm>
#include <bit>

#include "data/arrays.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// A buffer begins with the way in which it was allocated, which shows the version too.
struct AllocationMode {
  std::string_view name;
  Nd4jVersion version;
};

constexpr AllocationMode kModes[] = {{"MIXED_DATA_TYPES", Nd4jVersion::kCurrent},
                                     {"LONG_SHAPE", Nd4jVersion::kLongShapes},
                                     {"JAVACPP", Nd4jVersion::kIntShapes},
                                     {"DIRECT", Nd4jVersion::kIntShapes},
                                     {"HEAP", Nd4jVersion::kIntShapes}};

struct Nd4jType {
  std::string_view name;
  DType dtype;
  int64_t bits;  ///< What stands for it among the flags of a shape.
};

constexpr int64_t kEmpty = 1 << 3;
constexpr int64_t kUnsigned = 1 << 23;
constexpr int64_t kTypeBits = ((1 << 23) - (1 << 11)) | kUnsigned;

constexpr Nd4jType kTypes[] = {{"BFLOAT16", DType::kBFloat16, 1 << 11},
                               {"HALF", DType::kFloat16, 1 << 12},
                               {"FLOAT", DType::kFloat32, 1 << 13},
                               {"DOUBLE", DType::kFloat64, 1 << 14},
                               {"BYTE", DType::kInt8, 1 << 15},
                               {"SHORT", DType::kInt16, 1 << 16},
                               {"INT", DType::kInt32, 1 << 17},
                               {"LONG", DType::kInt64, 1 << 18},
                               {"BOOL", DType::kBool, 1 << 19},
                               {"UBYTE", DType::kUInt8, 1 << 15 | kUnsigned},
                               {"UINT16", DType::kUInt16, 1 << 16 | kUnsigned},
                               {"UINT32", DType::kUInt32, 1 << 17 | kUnsigned},
                               {"UINT64", DType::kUInt64, 1 << 18 | kUnsigned}};

size_t length_width(Nd4jVersion version) { return version == Nd4jVersion::kIntShapes ? 4 : 8; }

/// Gives a header without a shape.
Nd4jHeader read_buffer_header(JavaReader& reader) {
  const auto* mode = std::ranges::find(kModes, reader.text(), &AllocationMode::name);
  if (mode == std::end(kModes)) fail("it is not an array in ND4J's binary form");
  const int64_t count = reader.integer(length_width(mode->version));
  const std::string name = reader.text();
  const auto* type = std::ranges::find(kTypes, name, &Nd4jType::name);
  if (type == std::end(kTypes))
    fail("its elements are of the unsupported type {}", name.substr(0, 20));
  if (count < 0) fail("it declares {} elements", count);
  return {mode->version, type->dtype, {}, {}, count};
}

const Nd4jType& type_for(DType dtype) {
  const auto* type = std::ranges::find(kTypes, dtype, &Nd4jType::dtype);
  if (type == std::end(kTypes)) fail("ND4J's binary form cannot hold {}", dtype_name(dtype));
  return *type;
}

std::string buffer_header(DType dtype, int64_t count, Nd4jVersion version) {
  if (version == Nd4jVersion::kIntShapes && count > INT32_MAX)
    fail("this version of ND4J cannot hold {} elements", count);
  return java_text(std::ranges::find(kModes, version, &AllocationMode::version)->name) +
         java_integer(count, length_width(version)) + java_text(type_for(dtype).name);
}

Dims row_major_strides(const Dims& shape) {
  Dims strides;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(product(shape.sub(axis + 1)));
  return strides;
}

void check_strides(Nd4jHeader& header) {
  int64_t room = header.count - 1;
  bool fits = product(header.shape) <= header.count;
  const Dims usual = row_major_strides(header.shape);
  for (size_t axis = 0; fits && axis < header.shape.size(); ++axis) {
    const int64_t steps = header.shape[axis] - 1;
    int64_t& stride = header.strides[axis];
    if (steps == 0) stride = usual[axis];  // ND4J writes anything there.
    fits = steps == 0 || (stride >= 0 && stride <= room / steps);
    if (fits) room -= steps * stride;
  }
  if (!fits) {
    fail("the shape {} with strides {} does not fit its {} elements", to_string(header.shape),
         list_text(header.strides), header.count);
  }
}

}  // namespace

size_t JavaReader::some(void* buffer, size_t size) {
  if (read_) return (*read_)(buffer, size);
  const size_t count = rest_.copy(static_cast<char*>(buffer), size);
  rest_.remove_prefix(count);
  return count;
}

void JavaReader::fill(void* buffer, size_t size) {
  if (some(buffer, size) != size) fail("it is truncated");
}

int64_t JavaReader::integer(size_t width) {
  std::uint8_t bytes[sizeof(int64_t)];
  fill(bytes, width);
  std::uint64_t value = bytes[0] >= 0x80 ? UINT64_MAX : 0;
  for (size_t i = 0; i < width; ++i) value = value << 8 | bytes[i];
  return static_cast<int64_t>(value);
}

double JavaReader::real() { return std::bit_cast<double>(integer(sizeof(double))); }

std::string JavaReader::text() {
  std::string text(integer(2) & 0xffff, '\0');
  fill(text.data(), text.size());
  return text;
}

Array JavaReader::array(DType dtype, const Dims& shape) {
  const int64_t size = byte_count(dtype, shape);
  if (!read_ && size > std::ssize(rest_)) check_length(std::ssize(rest_), size);
  Array array = Array::empty(dtype == DType::kBool ? DType::kUInt8 : dtype, shape);
  fill(array.data, size);
  swap_bytes(array, item_size(dtype));
  return dtype == DType::kBool ? clone(array, dtype) : array;
}

std::string java_integer(int64_t value, size_t width) {
  std::string bytes;
  while (width-- > 0) bytes += static_cast<char>(value >> (8 * width));
  return bytes;
}

std::string java_real(double value) {
  return java_integer(std::bit_cast<int64_t>(value), sizeof(value));
}

std::string java_text(std::string_view text) {
  return java_integer(std::ssize(text), 2).append(text);
}

std::string java_elements(const Array& array) {
  const Array flat = clone(array);
  swap_bytes(flat, item_size(flat.dtype));
  return {flat.as<char>(), flat.byte_size()};
}

bool starts_like_nd4j(std::string_view start) {
  return std::ranges::any_of(
      kModes, [&](const AllocationMode& mode) { return start.starts_with(java_text(mode.name)); });
}

Nd4jHeader read_nd4j_header(JavaReader& reader) {
  // The rank, the lengths, the strides, flags, a stride for all elements, and the order.
  const Nd4jHeader info = read_buffer_header(reader);
  require_within(Limit::kRank, info.count / 2 - 2);
  if (info.count < 4 || (info.dtype != DType::kInt32 && info.dtype != DType::kInt64))
    fail("its shape is damaged");
  const Dims numbers = reader.array(info.dtype, {info.count}).to_ints();
  const int64_t rank = numbers[0];
  if (rank < 0 || rank > (info.count - 4) / 2) fail("its shape is damaged");
  const Dims shape = numbers.sub(1, 1 + rank);
  if (std::ranges::any_of(shape, [](int64_t length) { return length < 0; }))
    fail("it has the shape {}", list_text(shape));
  const int64_t flags = info.version == Nd4jVersion::kCurrent ? numbers[1 + 2 * rank] : 0;
  if (product(shape) == 0 || (flags & kEmpty) != 0) {
    const auto* type = std::ranges::find(kTypes, flags & kTypeBits, &Nd4jType::bits);
    const Dims lengths = product(shape) == 0 ? shape : Dims{0};
    return {info.version, type != std::end(kTypes) ? type->dtype : DType::kFloat32, lengths,
            row_major_strides(lengths), 0};
  }
  Nd4jHeader header = read_buffer_header(reader);
  header.shape = shape;
  header.strides = numbers.sub(1 + rank, 1 + 2 * rank);
  check_strides(header);
  return header;
}

Array read_nd4j_array(JavaReader& reader) {
  const Nd4jHeader header = read_nd4j_header(reader);
  return reader.array(header.dtype, {header.count}).view(header.shape, header.strides);
}

RowReader read_nd4j(InputFile& input) {
  const auto read = [&](void* buffer, size_t size) { return input.read(buffer, size); };
  JavaReader reader(read);
  const Nd4jHeader header = read_nd4j_header(reader);
  if (header.count == 0) return RowReader(Array::empty(header.dtype, header.shape));
  const auto swapped = [&](void* buffer, size_t size) {
    const size_t count = input.read(buffer, size);
    const size_t width = item_size(header.dtype);
    auto* bytes = static_cast<char*>(buffer);
    for (size_t at = 0; at + width <= count; at += width)
      std::reverse(bytes + at, bytes + at + width);
    return count;
  };
  RowWriter writer;
  writer.append_all(swapped, byte_count(header.dtype, {header.count}));
  if (header.count == product(header.shape) && header.strides == row_major_strides(header.shape))
    return writer.finish(header.dtype, header.shape);
  const Array elements = writer.finish(header.dtype, {header.count}).all();
  return RowReader(elements.view(header.shape, header.strides));
}

std::string nd4j_header(DType dtype, const Dims& shape, Nd4jVersion version) {
  const int64_t count = product(shape);
  const int64_t flags =
      version == Nd4jVersion::kCurrent ? type_for(dtype).bits | (count == 0 ? kEmpty : 0) : 0;
  const Dims numbers =
      join(join({std::ssize(shape)}, join(shape, row_major_strides(shape))), {flags, 1, 'c'});
  const DType index = version == Nd4jVersion::kIntShapes ? DType::kInt32 : DType::kInt64;
  return buffer_header(index, std::ssize(numbers), version) +
         java_elements(clone(Array::from_ints(numbers), index)) +
         buffer_header(dtype, count, version);
}

std::string nd4j_bytes(const Array& array, Nd4jVersion version) {
  return nd4j_header(array.dtype, array.shape, version) + java_elements(array);
}

}  // namespace pullback::data
