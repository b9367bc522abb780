#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/common/protobuf.h"
#include "graph/type.h"
#include "platform/mapped_file.h"

// An ONNX file as plain structures, whose text and tensors are views of the mapped file.
namespace pullback::onnx {

using ValueNames = std::vector<std::string_view>;

/// The version of each domain. The default one is "".
using Opsets = std::map<std::string_view, int64_t>;

/// Where a tensor lies in a file beside the model.
struct External {
  std::string_view location;
  size_t offset = 0;
  std::optional<size_t> length;
  std::shared_ptr<const platform::MappedFile> file;
};

struct TensorProto {
  protobuf::Message encoded;
  std::string_view name;
  Dims shape;
  int64_t data_type = 0;
  /// The elements, in the model or in an external file. Absent if they are in a typed field.
  std::optional<std::string_view> raw;
  std::optional<External> external;
};

struct SparseProto {
  protobuf::Message encoded;
  const TensorProto* values = nullptr;
  const TensorProto* indices = nullptr;
  Dims shape;
};

struct GraphProto;

/// The values of `AttributeProto.AttributeType`.
enum class AttributeType : std::uint8_t {
  kUndefined = 0,
  kFloat = 1,
  kInt = 2,
  kString = 3,
  kTensor = 4,
  kGraph = 5,
  kFloats = 6,
  kInts = 7,
  kStrings = 8,
  kSparseTensor = 11,
  kTypeProto = 13,
};

struct AttributeProto {
  protobuf::Message encoded;
  std::string_view name;
  AttributeType type = AttributeType::kUndefined;
  /// In a function: the caller's attribute that this one stands for.
  std::string_view reference;
  int64_t integer = 0;
  float number = 0;
  std::string_view text;
  std::vector<int64_t> integers;
  std::vector<float> numbers;
  ValueNames texts;
  const TensorProto* tensor = nullptr;
  const SparseProto* sparse = nullptr;
  const GraphProto* graph = nullptr;
  protobuf::Message type_proto;
};

struct NodeProto {
  protobuf::Message encoded;
  std::string_view name;
  std::string_view op;
  std::string_view domain;
  std::string_view overload;
  ValueNames inputs;
  ValueNames outputs;
  std::vector<AttributeProto> attributes;
};

/// A name with its type, which is parsed only if it is needed.
struct ValueInfo {
  std::string_view name;
  protobuf::Message type;
  protobuf::Message encoded;  ///< Empty for the inputs and outputs of a function.
};

struct GraphProto {
  protobuf::Message encoded;
  std::vector<NodeProto> nodes;
  std::vector<const TensorProto*> initializers;
  std::vector<const SparseProto*> sparse_initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> values;
};

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::shared_ptr<const platform::MappedFile> file;
  /// Absolute, so that it outlasts a change of directory.
  std::filesystem::path path;
  int64_t ir_version = 0;
  std::string_view producer;
  std::string_view producer_version;
  Opsets opsets;
  std::map<std::string_view, std::string_view> metadata;
  const GraphProto* graph = nullptr;
  std::vector<FunctionProto> functions;

  // Every message of these kinds, however deep it lies.
  std::deque<GraphProto> graphs;
  std::deque<TensorProto> tensors;
  std::deque<SparseProto> sparse_tensors;
};

/// Parses a model and maps its external data.
std::shared_ptr<const ModelProto> parse_model(std::shared_ptr<const platform::MappedFile> file);

/// The files that hold a model's external data.
std::vector<std::filesystem::path> external_files(const ModelProto& model);

/// Visits the names that a node reads, those that its subgraphs take from outside included.
void for_each_read(const NodeProto& node, FunctionRef<void(std::string_view)> visit);

/// The key and the value of a StringStringEntryProto.
std::pair<std::string_view, std::string_view> parse_entry(const protobuf::Message& entry);

/// What a TypeProto says, or nothing if it is empty or is a type that we lack.
std::optional<ir::Type> parse_type(const protobuf::Message& type);

}  // namespace pullback::onnx
