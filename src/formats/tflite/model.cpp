#include "formats/tflite/model.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/storage.h"
#include "formats/tflite/op_codes.h"
#include "formats/tflite/slots.h"
#include "pullback/limits.h"
#include "tensor/fail.h"

namespace pullback::tflite {
namespace {

using std::int8_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

constexpr uint32_t kSchemaVersion = 3;

constexpr std::pair<int8_t, DType> kTypes[] = {
    {0, DType::kFloat32}, {1, DType::kFloat16},       {2, DType::kInt32},      {3, DType::kUInt8},
    {4, DType::kInt64},   {5, DType::kString},        {6, DType::kBool},       {7, DType::kInt16},
    {9, DType::kInt8},    {10, DType::kFloat64},      {12, DType::kUInt64},    {15, DType::kUInt32},
    {16, DType::kUInt16}, {17, DType::kInt4},         {18, DType::kBFloat16},  {19, DType::kInt2},
    {20, DType::kUInt4},  {21, DType::kFloat8E4M3FN}, {22, DType::kFloat8E5M2}};

size_t checked_index(int64_t index, size_t count, std::string_view what) {
  if (index < 0 || static_cast<size_t>(index) >= count) {
    fail("it names {} {}, but there are {}", what, index, count);
  }
  return static_cast<size_t>(index);
}

Dims read_shape(const FlatTable& in, int slot) {
  const std::vector<int> lengths = in.numbers<int>(slot);
  if (std::ssize(lengths) > limits().rank) {
    fail("it has {} axes, and the limit \"rank\" is {}", lengths.size(), limits().rank);
  }
  return std::vector<int64_t>(lengths.begin(), lengths.end());
}

std::vector<int> read_index_vector(const FlatTable& in, int type_slot) {
  const FlatTable holder = in.table(type_slot + 1);
  const auto widened = [](const auto& values) {
    return std::vector<int>(values.begin(), values.end());
  };
  switch (in.number<uint8_t>(type_slot)) {
    case 1:
      return holder.numbers<int>(0);
    case 2:
      return widened(holder.numbers<std::uint16_t>(0));
    case 3:
      return widened(holder.numbers<uint8_t>(0));
    default:
      return {};
  }
}

Sparsity read_sparsity(const FlatTable& in) {
  return {in.numbers<int>(0), in.numbers<int>(1), in.tables(2, [](const FlatTable& level) {
            return Sparsity::Level{level.number<int8_t>(0) == 0, level.number<int>(1),
                                   read_index_vector(level, 2), read_index_vector(level, 4)};
          })};
}

TensorQuantization read_quantization(const FlatTable& in, const Dims& shape) {
  namespace slot = slots::quantization;
  constexpr uint8_t kBlockwise = 2;
  TensorQuantization read{.scales = in.numbers<float>(slot::kScales),
                          .zero_points = in.numbers<int64_t>(slot::kZeroPoints),
                          .axis = in.number<int>(slot::kAxis)};
  const FlatTable details = in.table(slot::kDetails);
  if (in.number<uint8_t>(slot::kDetailsType) == kBlockwise && details.bytes(3).empty()) {
    read.blocks = {details.number<int>(0), details.number<int>(1), details.number<int>(2)};
  } else {
    read.unknown = details.present();
  }
  const size_t count = read.scales.size();
  if (count > 0 && read.zero_points.size() > 1 && read.zero_points.size() != count) {
    fail("it has {} scales and {} zero points", count, read.zero_points.size());
  }
  read.zero_points.resize(count, read.zero_points.empty() ? 0 : read.zero_points[0]);
  // Old converters gave a bias the axis of its filter.
  if (count <= 1 || shape.size() == 1) read.axis = 0;
  if (count > 1 &&
      shape[checked_index(read.axis, shape.size(), "axis")] != std::ssize(read.scales)) {
    fail("it has {} scales for axis {} of [{}]", count, read.axis, fmt::join(shape, ","));
  }
  return read;
}

class TfliteParser {
 public:
  explicit TfliteParser(Model& model) : model_(model) {}

  void parse() {
    namespace slot = slots::model;
    size_t allowance = 4 * model_.bytes.size();
    const FlatTable root = FlatTable::root(model_.bytes, &allowance);
    if (const auto version = root.number<uint32_t>(slot::kVersion); version != kSchemaVersion) {
      fail("its TFLite schema has version {}, and only {} can be read", version, kSchemaVersion);
    }
    model_.description = root.text(slot::kDescription);
    codes_ = root.tables(slot::kCodes, read_code);
    model_.buffers = root.tables(slot::kBuffers, [&](const FlatTable& in) {
      return contents(in, slots::buffer::kData, slots::buffer::kOffset);
    });
    for (const FlatTable& in : root.tables(slot::kSubgraphs)) add_subgraph(in);
    if (model_.subgraphs.empty()) fail("this TFLite file has no subgraph");
    for (const FlatTable& in : root.tables(slot::kSignatures)) add_signature(in);
    for (const FlatTable& in : root.tables(slot::kMetadata)) {
      const auto buffer = in.number<uint32_t>(slots::metadata::kBuffer);
      // LiteRT runs a file whose metadata has lost its buffer.
      if (buffer < model_.buffers.size())
        model_.metadata.push_back({in.text(slots::metadata::kName), buffer});
    }
  }

 private:
  static OperatorDef read_code(const FlatTable& in) {
    namespace slot = slots::code;
    // Codes once had one byte, and writers still fill in either field or both.
    const std::string_view name = builtin_name(
        std::max<int>(in.number<int8_t>(slot::kShortBuiltin), in.number<int>(slot::kBuiltin)));
    const bool is_custom = name == "CUSTOM";
    return {.name = is_custom && !in.text(slot::kCustom).empty() ? in.text(slot::kCustom) : name,
            .is_custom = is_custom,
            .version = in.number<int>(slot::kVersion, 1)};
  }

  /// A vector of bytes, or the part of the file that an offset and a size name in its place.
  [[nodiscard]] std::string_view contents(const FlatTable& in, int slot, int offset_slot) const {
    const auto offset = in.number<uint64_t>(offset_slot);
    const auto size = in.number<uint64_t>(offset_slot + 1);
    if (offset <= 1) return in.bytes(slot);  // 1 is the converter's placeholder.
    if (offset > model_.bytes.size() || size > model_.bytes.size() - offset) {
      fail("the file is cut short: it has {} bytes, and names {} at {}", model_.bytes.size(), size,
           offset);
    }
    return model_.bytes.substr(offset, size);
  }

  void add_subgraph(const FlatTable& in) {
    namespace slot = slots::subgraph;
    const std::string place = fmt::format("subgraph {}", model_.subgraphs.size());
    SubgraphDef& subgraph = model_.subgraphs.emplace_back();
    subgraph.name = in.text(slot::kName);
    const std::vector<FlatTable> tensors = in.tables(slot::kTensors);
    tensor_count_ = tensors.size();
    for (const FlatTable& tensor : tensors) {
      data::located(fmt::format("tensor {} of {}", subgraph.tensors.size(), place),
                    [&] { subgraph.tensors.push_back(read_tensor(tensor)); });
    }
    for (const FlatTable& op : in.tables(slot::kOperators)) {
      data::located(fmt::format("operator {} of {}", subgraph.operators.size(), place),
                    [&] { subgraph.operators.push_back(read_operator(op)); });
    }
    data::located(place, [&] {
      subgraph.inputs = read_tensors(in, slot::kInputs, false);
      subgraph.outputs = read_tensors(in, slot::kOutputs, false);
    });
  }

  [[nodiscard]] TensorDef read_tensor(const FlatTable& in) const {
    namespace slot = slots::tensor;
    TensorDef tensor{.name = in.text(slot::kName),
                     .type = in.number<TensorType>(slot::kType),
                     .shape = read_shape(in, slot::kShape),
                     .signature = read_shape(in, slot::kSignature),
                     .is_variable = in.number<bool>(slot::kIsVariable),
                     .buffer = in.number<uint32_t>(slot::kBuffer)};
    tensor.has_rank = in.number<bool>(slot::kHasRank) || !tensor.shape.empty();
    if (tensor.signature.size() != tensor.shape.size()) tensor.signature = tensor.shape;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const bool open = tensor.signature[axis] < 0 || tensor.shape[axis] < 0;
      tensor.signature[axis] = open ? -1 : tensor.shape[axis];
      if (tensor.shape[axis] < 0) tensor.shape[axis] = 1;
    }
    if (in.number<uint32_t>(slot::kExternalBuffer) != 0) {
      fail("its values lie in another file, which is not supported");
    }
    if (tensor.buffer != 0) {
      tensor.data = model_.buffers[checked_index(static_cast<int64_t>(tensor.buffer),
                                                 model_.buffers.size(), "buffer")];
    }
    tensor.quantization = read_quantization(in.table(slot::kQuantization), tensor.shape);
    if (const auto& blocks = tensor.quantization.blocks) {
      check_tensor(blocks->scales, false);
      check_tensor(blocks->zero_points, true);
      if (blocks->size <= 0) fail("its blocks have {} elements", blocks->size);
    }
    if (in.has(slot::kSparsity)) tensor.sparsity = read_sparsity(in.table(slot::kSparsity));
    return tensor;
  }

  [[nodiscard]] OperatorDef read_operator(const FlatTable& in) const {
    namespace slot = slots::op;
    OperatorDef op = codes_[checked_index(in.number<uint32_t>(slot::kCode), codes_.size(), "op")];
    op.inputs = read_tensors(in, slot::kInputs, true);
    op.outputs = read_tensors(in, slot::kOutputs, true);
    op.intermediates = read_tensors(in, slot::kIntermediates, true);
    op.custom_options = contents(in, slot::kCustomOptions, slot::kCustomOffset);
    if (const int second = in.number<uint8_t>(slot::kSecondOptionsType); second != 0) {
      op.options = in.table(slot::kSecondOptions).unmetered();
      op.options_type = kSecondOptions + second;
    } else if (const int first = in.number<uint8_t>(slot::kOptionsType); first != 0) {
      op.options = in.table(slot::kOptions).unmetered();
      op.options_type = first;
    }
    if (!op.options.present()) op.options_type = 0;
    return op;
  }

  void add_signature(const FlatTable& in) {
    namespace slot = slots::signature;
    LiteSignature& signature = model_.signatures.emplace_back();
    signature.key = in.text(slot::kKey);
    data::located(fmt::format("signature \"{}\"", signature.key), [&] {
      signature.subgraph =
          checked_index(in.number<uint32_t>(slot::kSubgraph), model_.subgraphs.size(), "subgraph");
      tensor_count_ = model_.subgraphs[signature.subgraph].tensors.size();
      const auto read_port = [&](const FlatTable& port) {
        const int tensor = port.number<int>(slots::port::kTensor);
        check_tensor(tensor, false);
        return LiteSignature::Port{port.text(slots::port::kName), tensor};
      };
      signature.inputs = in.tables(slot::kInputs, read_port);
      signature.outputs = in.tables(slot::kOutputs, read_port);
    });
  }

  [[nodiscard]] std::vector<int> read_tensors(const FlatTable& in, int slot, bool optional) const {
    std::vector<int> indices = in.numbers<int>(slot);
    for (const int index : indices) check_tensor(index, optional);
    return indices;
  }

  void check_tensor(int index, bool optional) const {
    if (index != kNoTensor || !optional) checked_index(index, tensor_count_, "tensor");
  }

  Model& model_;
  std::vector<OperatorDef> codes_;
  size_t tensor_count_ = 0;  ///< Of the subgraph that is being read.
};

/// A port for each of `tensors`, with its name among `named` if it has one.
std::vector<LiteSignature::Port> ports_for(const SubgraphDef& subgraph,
                                           const std::vector<int>& tensors,
                                           const std::vector<LiteSignature::Port>& named) {
  // One tensor may be several outputs.
  std::multimap<int, std::string_view> names;
  for (const auto& [name, tensor] : named) names.emplace(tensor, name);
  std::vector<LiteSignature::Port> ports;
  for (const int tensor : tensors) {
    ports.push_back({subgraph.tensors[static_cast<size_t>(tensor)].name, tensor});
    const auto found = names.lower_bound(tensor);
    if (found != names.end() && found->first == tensor)
      ports.back().name = names.extract(found).mapped();
  }
  return ports;
}

}  // namespace

std::optional<DType> dtype_for(TensorType type) {
  for (const auto& [code, dtype] : kTypes) {
    if (TensorType{code} == type) return dtype;
  }
  return std::nullopt;
}

std::optional<TensorType> type_for(DType dtype) {
  for (const auto& [code, known] : kTypes) {
    if (known == dtype) return TensorType{code};
  }
  return std::nullopt;
}

std::string type_name(TensorType type) {
  if (const std::optional<DType> dtype = dtype_for(type)) return std::string(dtype_name(*dtype));
  switch (type) {
    case TensorType::kComplex64:
      return "complex64";
    case TensorType::kComplex128:
      return "complex128";
    case TensorType::kResource:
      return "resource";
    case TensorType::kVariant:
      return "variant";
  }
  return fmt::format("type {}", static_cast<int>(type));
}

std::string_view Model::metadata_named(std::string_view name) const {
  const auto found = std::ranges::find(metadata, name, &MetadataDef::name);
  return found == metadata.end() ? std::string_view() : buffers[found->buffer];
}

bool is_model(std::string_view bytes) { return bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3"; }

Model parse_model(std::string_view bytes, std::shared_ptr<const void> owner) {
  Model model{.bytes = bytes, .owner = std::move(owner)};
  TfliteParser(model).parse();
  return model;
}

LiteSignature choose_signature(const Model& model, std::string_view key) {
  const std::vector<LiteSignature>& all = model.signatures;
  auto found = std::ranges::find(all, key.empty() ? "serving_default" : key, &LiteSignature::key);
  if (found == all.end() && !key.empty()) {
    std::vector<std::string_view> keys;
    for (const LiteSignature& signature : all) keys.push_back(signature.key);
    if (keys.empty()) fail("this TFLite model has no signatures to choose from");
    fail("there is no signature \"{}\"; there are: {}", key, fmt::join(keys, ", "));
  }
  if (found == all.end()) found = std::ranges::find(all, 0U, &LiteSignature::subgraph);
  LiteSignature chosen = found == all.end() ? LiteSignature() : *found;
  const SubgraphDef& subgraph = model.subgraphs[chosen.subgraph];
  chosen.inputs = ports_for(subgraph, subgraph.inputs, chosen.inputs);
  chosen.outputs = ports_for(subgraph, subgraph.outputs, chosen.outputs);
  return chosen;
}

}  // namespace pullback::tflite
