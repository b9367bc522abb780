#include "formats/onnx/proto.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

namespace fs = std::filesystem;
using protobuf::Field;
using protobuf::Message;

std::string_view domain_of(const Field& field) {
  return field.bytes() == "ai.onnx" ? std::string_view() : field.bytes();
}

void parse_opset(const Message& message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (const Field& field : message) {
    if (field.number() == field::opset::kDomain) domain = domain_of(field);
    if (field.number() == field::opset::kVersion) version = field.integer();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

ValueInfo parse_value_info(const Message& message) {
  ValueInfo info{.encoded = message};
  for (const Field& field : message) {
    if (field.number() == field::value_info::kName) info.name = field.bytes();
    if (field.number() == field::value_info::kType) info.type = field.message();
  }
  return info;
}

size_t parse_size(std::string_view text) {
  size_t value = 0;
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) {
    fail("\"{}\" is not an offset or length of external data", text);
  }
  return value;
}

void parse_external_entry(const Message& message, External& external) {
  const auto [key, value] = parse_entry(message);
  if (key == "location") external.location = value;
  if (key == "offset") external.offset = parse_size(value);
  if (key == "length") external.length = parse_size(value);
}

Dims parse_shape(const Message& message) {
  Dims shape;
  for (const Field& dim : message) {
    if (dim.number() != field::shape::kDim) continue;
    int64_t length = kUnknown;
    for (const Field& field : dim.message()) {
      if (field.number() == field::shape::kValue) length = std::max(field.integer(), kUnknown);
    }
    shape.push_back(length);
  }
  return shape;
}

std::optional<ir::Type> parse_tensor_type(const Message& message) {
  std::optional<DType> dtype;
  std::optional<Dims> shape;
  for (const Field& field : message) {
    if (field.number() == field::type::kElement) dtype = find_dtype(field.integer());
    if (field.number() == field::type::kShape) shape = parse_shape(field.message());
  }
  if (!dtype) return {};
  return ir::Type{*dtype, shape};
}

std::optional<ir::Type> parse_inner_type(const Message& message, std::uint32_t number) {
  for (const Field& field : message) {
    if (field.number() == number) return parse_type(field.message());
  }
  return {};
}

class Parser {
 public:
  explicit Parser(ModelProto& model) : model_(model) {}

  void parse() {
    for (const Field& field : Message(model_.file->bytes())) {
      switch (field.number()) {
        case field::model::kIrVersion:
          model_.ir_version = field.integer();
          // Opsets came with version 3. Older files have the first.
          if (field.integer() == 1 || field.integer() == 2) model_.opsets.emplace("", 1);
          break;
        case field::model::kProducerName:
          model_.producer = field.bytes();
          break;
        case field::model::kProducerVersion:
          model_.producer_version = field.bytes();
          break;
        case field::model::kGraph:
          if (model_.graph != nullptr) fail("the file holds more than one graph");
          model_.graph = graph(field.message());
          break;
        case field::model::kOpsetImport:
          parse_opset(field.message(), model_.opsets);
          break;
        case field::model::kMetadata:
          model_.metadata.insert(parse_entry(field.message()));
          break;
        case field::model::kTrainingInfo:
          training_info(field.message());
          break;
        case field::model::kFunctions:
          model_.functions.push_back(function(field.message()));
          break;
        default:
          break;
      }
    }
  }

 private:
  /// These graphs never run, but their external data must travel with a saved model.
  void training_info(const Message& message) {
    for (const Field& field : message) {
      if (field.number() <= field::training_info::kAlgorithm) graph(field.message());
    }
  }

  const TensorProto* tensor(const Message& message) {
    TensorProto& tensor = model_.tensors.emplace_back(TensorProto{.encoded = message});
    std::vector<int64_t> shape;
    External external;
    bool is_external = false;
    for (const Field& field : message) {
      switch (field.number()) {
        case field::tensor::kDims:
          field.append_to(shape);
          break;
        case field::tensor::kDataType:
          tensor.data_type = field.integer();
          break;
        case field::tensor::kSegment:
          fail("tensors that are split into segments are not supported");
        case field::tensor::kName:
          tensor.name = field.bytes();
          break;
        case field::tensor::kRawData:
          tensor.raw = field.bytes();
          break;
        case field::tensor::kExternalData:
          parse_external_entry(field.message(), external);
          break;
        case field::tensor::kDataLocation:
          is_external = field.flag();
          break;
        default:
          break;
      }
    }
    tensor.shape = shape;
    if (is_external) tensor.external = external;
    return &tensor;
  }

  const SparseProto* sparse(const Message& message) {
    SparseProto& sparse = model_.sparse_tensors.emplace_back(SparseProto{.encoded = message});
    std::vector<int64_t> shape;
    for (const Field& field : message) {
      if (field.number() == field::sparse::kValues) sparse.values = tensor(field.message());
      if (field.number() == field::sparse::kIndices) sparse.indices = tensor(field.message());
      if (field.number() == field::sparse::kDims) field.append_to(shape);
    }
    if (sparse.values == nullptr || sparse.indices == nullptr) {
      fail("a sparse tensor lacks its values or its indices");
    }
    sparse.shape = shape;
    return &sparse;
  }

  /// Reads one of the fields that hold an attribute's value, and tells its type.
  AttributeType attribute_value(const Field& field, AttributeProto& attribute) {
    switch (field.number()) {
      case field::attribute::kFloat:
        attribute.number = field.float32();
        return AttributeType::kFloat;
      case field::attribute::kInt:
        attribute.integer = field.integer();
        return AttributeType::kInt;
      case field::attribute::kString:
        attribute.text = field.bytes();
        return AttributeType::kString;
      case field::attribute::kTensor:
        attribute.tensor = tensor(field.message());
        return AttributeType::kTensor;
      case field::attribute::kGraph:
        attribute.graph = graph(field.message());
        return AttributeType::kGraph;
      case field::attribute::kFloats:
        field.append_to(attribute.numbers);
        return AttributeType::kFloats;
      case field::attribute::kInts:
        field.append_to(attribute.integers);
        return AttributeType::kInts;
      case field::attribute::kStrings:
        attribute.texts.push_back(field.bytes());
        return AttributeType::kStrings;
      case field::attribute::kTypeProto:
        attribute.type_proto = field.message();
        return AttributeType::kTypeProto;
      case field::attribute::kSparseTensor:
        attribute.sparse = sparse(field.message());
        return AttributeType::kSparseTensor;
      case field::attribute::kTensors:  // No op reads these two, but they may have external data.
        tensor(field.message());
        return attribute.type;
      case field::attribute::kGraphs:
        graph(field.message());
        return attribute.type;
      default:
        return attribute.type;
    }
  }

  AttributeProto attribute(const Message& message) {
    AttributeProto attribute{.encoded = message};
    int64_t declared = 0;
    for (const Field& field : message) {
      if (field.number() == field::attribute::kName) attribute.name = field.bytes();
      if (field.number() == field::attribute::kReference) attribute.reference = field.bytes();
      if (field.number() == field::attribute::kType) declared = field.integer();
      attribute.type = attribute_value(field, attribute);
    }
    // The oldest files declare no type; others leave out a value that is zero or empty.
    if (declared != 0) attribute.type = static_cast<AttributeType>(declared);
    const bool is_hollow = (attribute.type == AttributeType::kTensor && !attribute.tensor) ||
                           (attribute.type == AttributeType::kSparseTensor && !attribute.sparse) ||
                           (attribute.type == AttributeType::kGraph && !attribute.graph);
    if (is_hollow && attribute.reference.empty()) {
      fail("attribute \"{}\" has no value", attribute.name);
    }
    return attribute;
  }

  NodeProto node(const Message& message) {
    NodeProto node{.encoded = message};
    for (const Field& field : message) {
      switch (field.number()) {
        case field::node::kInput:
          node.inputs.push_back(field.bytes());
          break;
        case field::node::kOutput:
          node.outputs.push_back(field.bytes());
          break;
        case field::node::kName:
          node.name = field.bytes();
          break;
        case field::node::kOpType:
          node.op = field.bytes();
          break;
        case field::node::kAttribute:
          node.attributes.push_back(attribute(field.message()));
          break;
        case field::node::kDomain:
          node.domain = domain_of(field);
          break;
        case field::node::kOverload:
          node.overload = field.bytes();
          break;
        default:
          break;
      }
    }
    if (node.op.empty()) fail("node \"{}\" names no op", node.name);
    return node;
  }

  const GraphProto* graph(const Message& message) {
    GraphProto& graph = model_.graphs.emplace_back(GraphProto{.encoded = message});
    for (const Field& field : message) {
      switch (field.number()) {
        case field::graph::kNode:
          graph.nodes.push_back(node(field.message()));
          break;
        case field::graph::kInitializer:
          graph.initializers.push_back(tensor(field.message()));
          break;
        case field::graph::kSparseInitializer:
          graph.sparse_initializers.push_back(sparse(field.message()));
          break;
        case field::graph::kInput:
          graph.inputs.push_back(parse_value_info(field.message()));
          break;
        case field::graph::kOutput:
          graph.outputs.push_back(parse_value_info(field.message()));
          break;
        case field::graph::kValueInfo:
          graph.values.push_back(parse_value_info(field.message()));
          break;
        default:
          break;
      }
    }
    return &graph;
  }

  FunctionProto function(const Message& message) {
    FunctionProto function;
    for (const Field& field : message) {
      switch (field.number()) {
        case field::function::kName:
          function.name = field.bytes();
          break;
        case field::function::kDomain:
          function.domain = domain_of(field);
          break;
        case field::function::kOverload:
          function.overload = field.bytes();
          break;
        case field::function::kInput:
          function.body.inputs.push_back({field.bytes()});
          break;
        case field::function::kOutput:
          function.body.outputs.push_back({field.bytes()});
          break;
        case field::function::kNode:
          function.body.nodes.push_back(node(field.message()));
          break;
        case field::function::kValueInfo:
          function.body.values.push_back(parse_value_info(field.message()));
          break;
        case field::function::kOpsetImport:
          parse_opset(field.message(), function.opsets);
          break;
        case field::function::kAttributeDefault:
          function.defaults.push_back(attribute(field.message()));
          if (!function.defaults.back().reference.empty()) {
            fail("the default of attribute \"{}\" has no value", function.defaults.back().name);
          }
          break;
        default:
          break;
      }
    }
    return function;
  }

  ModelProto& model_;
};

fs::path external_path(const fs::path& model, const fs::path& location) {
  if (location.empty()) fail("its external data has no location");
  if (location.is_absolute()) {
    fail("its external data \"{}\" lies outside the model's folder", location.string());
  }
  return platform::companion(model, model.parent_path() / location);
}

void map_external_data(ModelProto& model) {
  std::map<fs::path, std::shared_ptr<const platform::MappedFile>> files;
  for (TensorProto& tensor : model.tensors) {
    if (!tensor.external) continue;
    External& external = *tensor.external;
    try {
      std::shared_ptr<const platform::MappedFile>& file =
          files[fs::path(external.location).lexically_normal()];
      if (!file)
        file = platform::MappedFile::open(external_path(model.path, external.location),
                                          model.file->in_place());
      const size_t available = file->bytes().size();
      const size_t length = external.length ? *external.length : raw_size(tensor);
      if (external.offset > available || length > available - external.offset) {
        fail("its external data runs past the end of \"{}\", which is truncated",
             external.location);
      }
      external.file = file;
      tensor.raw = file->bytes().substr(external.offset, length);
    } catch (const Error& error) {
      fail("tensor \"{}\": {}", tensor.name, error.what());
    }
  }
}

}  // namespace

std::shared_ptr<const ModelProto> parse_model(std::shared_ptr<const platform::MappedFile> file) {
  auto model = std::make_shared<ModelProto>();
  model->path = fs::absolute(file->path());
  model->file = std::move(file);
  Parser(*model).parse();
  if (model->graph == nullptr) fail("the model has no graph, as in a truncated file");
  if (model->opsets.empty()) fail("the model names no opset, as in a truncated file");
  map_external_data(*model);
  return model;
}

std::vector<fs::path> external_files(const ModelProto& model) {
  std::set<fs::path> files;
  for (const TensorProto& tensor : model.tensors) {
    if (tensor.external) files.insert(tensor.external->file->path());
  }
  return {files.begin(), files.end()};
}

void for_each_read(const NodeProto& node, FunctionRef<void(std::string_view)> visit) {
  for (const std::string_view name : node.inputs) visit(name);
  for (const AttributeProto& attribute : node.attributes) {
    if (node.op == "Gradient" && attribute.name == "y") visit(attribute.text);
    if (attribute.graph == nullptr) continue;
    const GraphProto& graph = *attribute.graph;
    std::set<std::string_view> own;
    for (const ValueInfo& input : graph.inputs) own.insert(input.name);
    for (const TensorProto* tensor : graph.initializers) own.insert(tensor->name);
    for (const NodeProto& inner : graph.nodes)
      own.insert(inner.outputs.begin(), inner.outputs.end());
    const auto visit_free = [&](std::string_view name) {
      if (!own.contains(name)) visit(name);
    };
    for (const NodeProto& inner : graph.nodes) for_each_read(inner, visit_free);
    for (const ValueInfo& output : graph.outputs) visit_free(output.name);
  }
}

std::pair<std::string_view, std::string_view> parse_entry(const Message& entry) {
  std::string_view key;
  std::string_view value;
  for (const Field& field : entry) {
    if (field.number() == field::entry::kKey) key = field.bytes();
    if (field.number() == field::entry::kValue) value = field.bytes();
  }
  return {key, value};
}

std::optional<ir::Type> parse_type(const Message& type) {
  for (const Field& field : type) {
    if (field.number() == field::type::kTensor) return parse_tensor_type(field.message());
    const bool is_map = field.number() == field::type::kMap;
    if (is_map || field.number() == field::type::kSequence) {
      const std::optional<ir::Type> element = parse_inner_type(
          field.message(), is_map ? field::type::kMapValue : field::type::kElement);
      if (!element || element->kind != Kind::kArray || element->optional) return {};
      // A list's type binds what is inserted later too, which a sequence's does not.
      return ir::Type::list(element->dtype, is_map ? std::optional(Dims()) : std::nullopt);
    }
    if (field.number() == field::type::kOptional) {
      std::optional<ir::Type> element = parse_inner_type(field.message(), field::type::kElement);
      if (element) element->optional = true;
      return element;
    }
  }
  return {};
}

}  // namespace pullback::onnx
