#include "formats/samediff/flat_graph.h"

#include <algorithm>

#include "data/arrays.h"
#include "formats/common/flatbuffer.h"
#include "tensor/fail.h"

namespace pullback::samediff {
namespace {

using formats::FlatTable;

template <class T>
std::optional<T> read_if_present(const FlatTable& in, T (*read)(const FlatTable&)) {
  return in.present() ? std::optional(read(in)) : std::nullopt;
}

ValueId read_id(const FlatTable& in) { return {in.number<int32_t>(0), in.number<int32_t>(1)}; }

FlatArray read_array(const FlatTable& in) {
  return {in.numbers<int64_t>(0), in.text(1), in.number<int8_t>(2), in.number<int8_t>(3) != 0};
}

FlatVariable read_variable(const FlatTable& in) {
  FlatVariable variable{.id = read_id(in.table(0)),
                        .name = in.text(1),
                        .dtype = in.number<int8_t>(2),
                        .kind = static_cast<VariableKind>(in.number<int8_t>(6)),
                        .array = read_if_present(in.table(4), read_array),
                        .controls = in.texts(7)};
  if (in.has(3)) variable.shape = in.numbers<int64_t>(3);
  if (variable.kind < VariableKind::kTrainable || variable.kind > VariableKind::kPlaceholder) {
    fail("variable \"{}\" is a sequence or of an unknown kind, which is not supported",
         variable.name);
  }
  return variable;
}

Property read_property(const FlatTable& in) {
  Property property{in.text(0), in.numbers<double>(3), in.texts(6)};
  for (const int32_t number : in.numbers<int32_t>(1)) property.numbers.push_back(number);
  for (const uint8_t number : in.numbers<uint8_t>(5)) property.numbers.push_back(number);
  for (const int64_t number : in.numbers<int64_t>(2)) {
    property.numbers.push_back(static_cast<double>(number));
  }
  return property;
}

OpFamily family_of(std::int8_t op_type) {
  constexpr std::int8_t kCustom = 21;
  constexpr std::int8_t kLogic = 119;
  if (op_type == kCustom) return OpFamily::kCustom;
  return op_type == kLogic ? OpFamily::kLogic : OpFamily::kLegacy;
}

FlatNode read_node(const FlatTable& in) {
  FlatNode node{.id = in.number<int32_t>(0),
                .name = in.text(1),
                .op = in.text(16),
                .family = family_of(in.number<int8_t>(2)),
                .inputs = in.tables(6, read_id),
                .outputs = in.texts(15),
                .output_types = in.numbers<int8_t>(17),
                .controls = in.texts(19),
                .integers = in.numbers<int64_t>(9),
                .reals = in.numbers<double>(8),
                .flags = in.numbers<uint8_t>(10),
                .strings = in.texts(23),
                .dimensions = in.numbers<int32_t>(11),
                .scalar = read_if_present(in.table(18), read_array),
                .properties = in.tables(4, read_property)};
  if (!in.has(6)) {
    for (const int32_t producer : in.numbers<int32_t>(5)) node.inputs.emplace_back(producer, 0);
  }
  for (const std::string_view name : in.texts(20)) node.controls.push_back(name);
  if (node.op.empty()) fail("node \"{}\" does not name its op", node.name);
  return node;
}

/// Whether a node has the last of the slots that were added in 2021.
bool is_recent(const FlatTable& node) { return node.has(23); }

struct ShapeInfo {
  Dims shape;
  Dims strides;
};

ShapeInfo layout_of(const FlatArray& array) {
  const std::vector<int64_t>& numbers = array.layout;
  const int64_t rank = (std::ssize(numbers) - 4) / 2;
  if (numbers.size() < 4 || numbers[0] != rank) fail("its array has a damaged shape");
  const std::span<const int64_t> all(numbers);
  ShapeInfo layout{all.subspan(1, rank), all.subspan(1 + rank, rank)};
  if (std::ranges::any_of(layout.shape, [](int64_t length) { return length < 0; })) {
    fail("its array has the shape {}", list_text(layout.shape));
  }
  constexpr int64_t kSparseOrCompressed = 2 | 4;
  constexpr int64_t kEmpty = 8;
  const int64_t flags = numbers[1 + 2 * rank];
  if ((flags & kSparseOrCompressed) != 0) {
    fail("its array is sparse or compressed, which is not supported");
  }
  if ((flags & kEmpty) != 0 && !layout.shape.contains(0)) return {{0}, {1}};
  return layout;
}

/// The elements of `array` among those of its buffer, which `storage` holds as a vector.
Array elements_in(const Array& storage, const FlatArray& array) {
  ShapeInfo layout = layout_of(array);
  const int64_t count = product(layout.shape);
  if (count == 0) return Array::empty(storage.dtype, layout.shape);
  bool fits = count <= storage.size();
  int64_t last = 0;
  for (size_t axis = 0; fits && axis < layout.shape.size(); ++axis) {
    int64_t& stride = layout.strides[axis];
    if (layout.shape[axis] == 1) stride = 1;
    fits = stride > 0 && stride <= storage.size();
    if (fits) last += (layout.shape[axis] - 1) * stride;
  }
  if (!fits || last >= storage.size()) {
    fail("its array of shape {} does not fit its {} bytes", to_string(layout.shape),
         array.bytes.size());
  }
  return storage.view(layout.shape, layout.strides);
}

Array read_numbers(const FlatArray& array, DType dtype) {
  const auto count = static_cast<int64_t>(array.bytes.size() / item_size(dtype));
  if (dtype == DType::kBool) {
    return clone(Array::from(array.bytes.data(), DType::kUInt8, {count}), dtype);
  }
  const Array storage = Array::from(array.bytes.data(), dtype, {count});
  if (array.big_endian) data::swap_bytes(storage, item_size(storage.dtype));
  return storage;
}

/// The text follows one more offset than there are strings. They are little-endian, whatever the
/// array says; but in the oldest files their count comes first, and all of them are big-endian.
Array read_strings(const FlatArray& array) {
  const auto count = static_cast<size_t>(product(layout_of(array).shape));
  std::vector<std::string> strings;
  if (count == 0) return Array::from_strings(strings, {0});
  const size_t skipped = array.bytes.find_first_not_of('\0') < sizeof(int64_t) ? 1 : 0;
  const size_t words = skipped + count + 1;
  if (words > array.bytes.size() / sizeof(int64_t)) fail("its strings are cut short");
  const Array header =
      Array::from(array.bytes.data(), DType::kInt64, {static_cast<int64_t>(words)});
  if (skipped > 0) data::swap_bytes(header, sizeof(int64_t));
  const Dims offsets = header.to_ints().sub(skipped);
  const std::string_view text = array.bytes.substr(header.byte_size());
  if (offsets[0] < 0 || !std::ranges::is_sorted(offsets) || offsets.back() > std::ssize(text)) {
    fail("its strings are cut short");
  }
  for (size_t i = 0; i < count; ++i) {
    strings.emplace_back(text.substr(offsets[i], offsets[i + 1] - offsets[i]));
  }
  return Array::from_strings(std::move(strings), {static_cast<int64_t>(count)});
}

}  // namespace

DType to_dtype(std::int8_t code) {
  using enum DType;
  constexpr std::pair<std::int8_t, DType> kTypes[] = {
      {1, kBool},    {3, kFloat16}, {5, kFloat32},   {6, kFloat64}, {7, kInt8},
      {8, kInt16},   {9, kInt32},   {10, kInt64},    {11, kUInt8},  {12, kUInt16},
      {13, kUInt32}, {14, kUInt64}, {17, kBFloat16}, {50, kString}};
  for (const auto& [known, dtype] : kTypes) {
    if (known == code) return dtype;
  }
  fail("ND4J's data type number {} is not supported", static_cast<int>(code));
}

Array FlatArray::read() const {
  const DType type = to_dtype(dtype);
  return contiguous(
      elements_in(type == DType::kString ? read_strings(*this) : read_numbers(*this, type), *this));
}

std::string FlatArray::bytes_for(const Array& values) const {
  const DType type = to_dtype(dtype);
  if (type == DType::kString) fail("changed strings cannot be saved");
  const Array storage = read_numbers(*this, type);
  const Array elements = elements_in(storage, *this);
  if (values.shape != elements.shape) {
    fail("the file holds {}, and has no room for {}", describe(elements), describe(values));
  }
  copy(values, elements);
  if (big_endian) data::swap_bytes(storage, item_size(storage.dtype));
  return {storage.as<char>(), storage.byte_size()};
}

const Property* FlatNode::property(std::string_view wanted) const {
  const auto found = std::ranges::find(properties, wanted, &Property::name);
  if (found == properties.end() || (found->numbers.empty() && found->texts.empty())) return nullptr;
  return &*found;
}

// Only the root's list of fields comes before it. No protobuf message or text has such zeros.
bool is_model(std::string_view bytes) {
  using namespace std::string_view_literals;
  return bytes.size() >= 8 && bytes[0] >= 8 && bytes[0] % 4 == 0 &&
         bytes.substr(1).starts_with("\0\0\0"sv);
}

FlatGraph parse(std::string_view bytes) {
  if (bytes.size() >= INT32_MAX) fail("a SameDiff file cannot exceed 2 GiB");
  size_t allowance = 4 * bytes.size();
  const FlatTable in = FlatTable::root(bytes, &allowance);
  if (!in.has(1) || !in.has(2)) fail("this is a FlatBuffer, but not a SameDiff graph");
  // Since beta4 the list of placeholders is written even if it is empty.
  if (!in.has(5)) {
    fail(
        "this SameDiff file has the layout of ND4J 1.0.0-beta3 and earlier, which is not "
        "supported. Build and save the graph again with 1.0.0-beta4 or later");
  }
  FlatGraph graph{.variables = in.tables(1, read_variable),
                  .nodes = in.tables(2, read_node),
                  .losses = in.texts(6),
                  .training_config = in.text(7),
                  .updater_states = in.bytes(8, sizeof(std::uint32_t))};
  // Recent versions write a placeholder that was given no shape as they do a scalar.
  if (!graph.nodes.empty() && in.tables(2, is_recent).front()) {
    for (FlatVariable& variable : graph.variables) {
      if (variable.shape == Dims()) variable.shape.reset();
    }
  }
  return graph;
}

}  // namespace pullback::samediff
