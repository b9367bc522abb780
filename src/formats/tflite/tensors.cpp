#include "formats/tflite/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "data/storage.h"
#include "formats/common/importer.h"
#include "pullback/ops/elementwise.h"

namespace pullback::tflite {
namespace {

DType checked_dtype(const TensorDef& tensor) {
  const std::optional<DType> dtype = tensor.dtype();
  if (!dtype) throw formats::Unsupported(type_name(tensor.type));
  return *dtype;
}

/// How many elements share a byte of the file. The first lies in the low bits.
size_t per_byte(DType dtype) {
  if (dtype == DType::kInt2) return 4;
  return dtype == DType::kInt4 || dtype == DType::kUInt4 ? 2 : 1;
}

/// The row-major position of each element that a sparse tensor stores.
std::vector<size_t> stored_positions(const TensorDef& tensor, const Sparsity& sparsity) {
  const auto require = [](bool sound) {
    if (!sound) fail("its sparse indices are damaged");
  };
  const size_t rank = tensor.shape.size();
  const size_t depth = rank + sparsity.block_map.size();
  std::vector<int> axes(depth);
  std::iota(axes.begin(), axes.end(), 0);
  require(sparsity.levels.size() == depth && depth <= 2 * rank &&
          std::ranges::is_permutation(sparsity.traversal_order, axes));
  const auto size = static_cast<size_t>(data::byte_count(DType::kInt8, tensor.shape));
  if (size == 0) return {};
  constexpr size_t kSparsest = 10'000;
  if (size / kSparsest > tensor.data.size()) {
    fail("it is sparse, with over {} elements for each byte that it stores", kSparsest);
  }

  // Of the tensor's axes, counted in blocks, and then of a block's.
  std::vector<size_t> lengths(tensor.shape.begin(), tensor.shape.end());
  std::vector<size_t> strides(rank, 1);
  for (size_t axis = rank; axis-- > 1;) strides[axis - 1] = strides[axis] * lengths[axis];
  for (const int blocked : sparsity.block_map) {
    const auto axis = static_cast<size_t>(blocked);
    const auto level = std::ranges::find(sparsity.traversal_order, std::ssize(lengths));
    const auto block = static_cast<size_t>(
        sparsity.levels[static_cast<size_t>(level - sparsity.traversal_order.begin())].size);
    require(axis < rank && block > 0 && lengths[axis] % block == 0);
    lengths.push_back(block);
    strides.push_back(strides[axis]);
    lengths[axis] /= block;
    strides[axis] *= block;
  }

  const size_t most = std::min(size, tensor.data.size() * per_byte(checked_dtype(tensor)));
  std::vector<size_t> positions{0};
  for (size_t i = 0; i < depth; ++i) {
    const Sparsity::Level& level = sparsity.levels[i];
    const auto axis = static_cast<size_t>(sparsity.traversal_order[i]);
    std::vector<size_t> children;
    if (level.dense) {
      // Each node ends in a stored element, or in a segment of the next sparse level.
      const auto next =
          std::ranges::find(std::span(sparsity.levels).subspan(i), false, &Sparsity::Level::dense);
      const bool last = std::to_address(next) == sparsity.levels.data() + depth;
      require(positions.size() * lengths[axis] <= (last ? most : next->segments.size()));
      for (const size_t parent : positions) {
        for (size_t k = 0; k < lengths[axis]; ++k) children.push_back(parent + k * strides[axis]);
      }
    } else {
      require(level.segments.size() > positions.size() && level.segments[0] == 0 &&
              std::ranges::is_sorted(level.segments) &&
              level.segments.back() <= std::ssize(level.indices));
      for (size_t p = 0; p < positions.size(); ++p) {
        for (int k = level.segments[p]; k < level.segments[p + 1]; ++k) {
          const auto index = static_cast<size_t>(level.indices[static_cast<size_t>(k)]);
          require(index < lengths[axis]);
          children.push_back(positions[p] + index * strides[axis]);
        }
      }
      require(children.size() <= size);
    }
    positions = std::move(children);
  }
  return positions;
}

/// A count, an offset for each string and one for the end, and then the text.
Array read_strings(std::string_view bytes, const Dims& shape) {
  const auto word = [&](size_t i) -> size_t {
    std::uint32_t value = 0;
    if (i >= bytes.size() / sizeof(value)) fail("its strings are cut short");
    std::memcpy(&value, bytes.data() + i * sizeof(value), sizeof(value));
    return value;
  };
  const auto count = static_cast<size_t>(data::byte_count(DType::kInt8, shape));
  if (count > 0 && word(0) != count) fail("it holds {} strings, not {}", word(0), count);
  std::vector<std::string> strings;
  for (size_t i = 1; i <= count; ++i) {
    if (word(i) > word(i + 1) || word(i + 1) > bytes.size()) fail("its strings are cut short");
    strings.emplace_back(bytes.substr(word(i), word(i + 1) - word(i)));
  }
  return Array::from_strings(std::move(strings), shape);
}

std::string encode_strings(const std::vector<std::string>& strings) {
  std::vector<std::uint32_t> header{static_cast<std::uint32_t>(strings.size())};
  header.push_back(static_cast<std::uint32_t>(sizeof(header[0]) * (strings.size() + 2)));
  for (const std::string& text : strings) {
    header.push_back(header.back() + static_cast<std::uint32_t>(text.size()));
  }
  std::string bytes(reinterpret_cast<const char*>(header.data()), header[1]);
  for (const std::string& text : strings) bytes += text;
  return bytes;
}

Array read_elements(const Model& model, std::string_view bytes, DType dtype, const Dims& shape) {
  const auto size = static_cast<size_t>(data::byte_count(dtype, shape));
  const size_t shared = per_byte(dtype);
  const size_t needed = (size + shared - 1) / shared;
  // Writers may pad a buffer.
  if (bytes.size() < needed) fail("it has {} bytes, but its shape needs {}", bytes.size(), needed);
  if (size == 0) return Array::zeros(dtype, shape);
  if (dtype == DType::kBool) {
    return clone(Array::borrow(bytes.data(), DType::kUInt8, shape, model.owner), dtype);
  }
  if (shared == 1) return Array::borrow(bytes.data(), dtype, shape, model.owner);
  Array values = Array::empty(dtype, shape);
  const size_t bits = 8 / shared;
  for (size_t i = 0; i < size; ++i) {
    const auto byte = static_cast<std::byte>(bytes[i / shared]);
    values.data[i] = (byte >> (i % shared * bits)) & (std::byte{0xFF} >> (8 - bits));
  }
  return values;
}

std::string packed(const std::string& elements, size_t shared) {
  std::string bytes((elements.size() + shared - 1) / shared, '\0');
  const size_t bits = 8 / shared;
  for (size_t i = 0; i < elements.size(); ++i) {
    const int low = elements[i] & (0xFF >> (8 - bits));
    bytes[i / shared] = static_cast<char>(bytes[i / shared] | low << (i % shared * bits));
  }
  return bytes;
}

}  // namespace

Array read_constant(const Model& model, const TensorDef& tensor) {
  const DType dtype = checked_dtype(tensor);
  if (dtype == DType::kString) return read_strings(tensor.data, tensor.shape);
  if (!tensor.sparsity) return read_elements(model, tensor.data, dtype, tensor.shape);
  const std::vector<size_t> positions = stored_positions(tensor, *tensor.sparsity);
  const Array stored = read_elements(model, tensor.data, dtype, {std::ssize(positions)});
  Array values = Array::zeros(dtype, tensor.shape);
  const size_t width = item_size(dtype);
  for (size_t i = 0; i < positions.size(); ++i) {
    std::memcpy(values.data + positions[i] * width, stored.data + i * width, width);
  }
  return values;
}

std::string encode_constant(const TensorDef& tensor, const Array& values) {
  const DType dtype = checked_dtype(tensor);
  if (values.shape != tensor.shape) {
    fail("the file has shape [{}] for {}", fmt::join(tensor.shape, ","), describe(values));
  }
  if (dtype == DType::kString) return encode_strings(values.to_strings());
  const Array dense = clone(values, dtype);
  std::string bytes(dense.as<const char>(), dense.byte_size());
  if (tensor.sparsity) {
    const size_t width = item_size(dtype);
    std::string stored;
    for (const size_t position : stored_positions(tensor, *tensor.sparsity)) {
      stored.append(dense.as<const char>() + position * width, width);
      bytes.replace(position * width, width, width, '\0');
    }
    // `within_pattern` hides the other elements of floats, but the graph reads those of integers.
    if (!is_float(dtype) && bytes.find_first_not_of('\0') != std::string::npos) {
      fail("it is sparse, and has no place for some of its new values");
    }
    bytes = std::move(stored);
  }
  return per_byte(dtype) == 1 ? bytes : packed(bytes, per_byte(dtype));
}

std::string slot_key(TensorId id) { return fmt::format("{}:{}", id.subgraph, id.index); }

std::optional<TensorId> parse_slot_key(std::string_view key) {
  TensorId id{};
  const char* end = key.data() + key.size();
  const char* colon = std::from_chars(key.data(), end, id.subgraph).ptr;
  if (colon != end) std::from_chars(colon + 1, end, id.index);
  return key == slot_key(id) ? std::optional(id) : std::nullopt;
}

Tensor stored_constant(ir::Module& module, const Model& model, TensorId id) {
  return ir::stored(module, read_constant(model, model.tensor(id)), slot_key(id));
}

Tensor within_pattern(const Tensor& stored, const TensorDef& tensor) {
  if (!tensor.sparsity || !is_float(stored.dtype())) return stored;
  const Array pattern = Array::zeros(DType::kBool, tensor.shape);
  for (const size_t position : stored_positions(tensor, *tensor.sparsity)) {
    pattern.as<bool>()[position] = true;
  }
  return stored * ir::wrap(clone(pattern, stored.dtype()));
}

}  // namespace pullback::tflite
