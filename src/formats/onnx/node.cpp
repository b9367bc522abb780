#include "formats/onnx/node.h"

#include <algorithm>

#include "formats/onnx/graph_importer.h"

namespace pullback::onnx {
namespace {

std::string_view type_name(AttributeType type) {
  using enum AttributeType;
  constexpr std::pair<AttributeType, std::string_view> kNames[] = {{kFloat, "a float"},
                                                                   {kInt, "an integer"},
                                                                   {kString, "a string"},
                                                                   {kGraph, "a graph"},
                                                                   {kFloats, "a list of floats"},
                                                                   {kInts, "a list of integers"},
                                                                   {kStrings, "a list of strings"}};
  for (const auto& [known, name] : kNames) {
    if (known == type) return name;
  }
  return "a type";
}

template <class T>
Dims length_of(const std::vector<T>& values) {
  return {static_cast<int64_t>(values.size())};
}

}  // namespace

Array read_attribute(const ModelProto& model, const AttributeProto& attribute) {
  switch (attribute.type) {
    case AttributeType::kFloat:
      return Array::from(&attribute.number, DType::kFloat32, {});
    case AttributeType::kInt:
      return Array::from(&attribute.integer, DType::kInt64, {});
    case AttributeType::kString:
      return Array::from_strings({std::string(attribute.text)}, {});
    case AttributeType::kFloats:
      return Array::from(attribute.numbers.data(), DType::kFloat32, length_of(attribute.numbers));
    case AttributeType::kInts:
      return Array::from_ints(attribute.integers);
    case AttributeType::kStrings:
      return Array::from_strings({attribute.texts.begin(), attribute.texts.end()},
                                 length_of(attribute.texts));
    case AttributeType::kTensor:
      return read_tensor(model, *attribute.tensor);
    case AttributeType::kSparseTensor:
      return read_tensor(model, *attribute.sparse);
    default:
      fail("attribute \"{}\" is not a tensor", attribute.name);
  }
}

OnnxNode::OnnxNode(GraphImporter& scope, const NodeProto& proto, int64_t opset, Tensors inputs,
                   std::vector<BoundAttribute> attributes)
    : ForeignNode(scope.import().module),
      scope_(scope),
      proto_(proto),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)) {
  for (const BoundAttribute& attribute : attributes_) {
    if (!track(attribute.name))
      throw Unsupported(fmt::format("attribute \"{}\" twice", attribute.name));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].defined()) track("input", i);
  }
  ignore("consumed_inputs");  // A hint about memory, from before opset 6.
}

Tensor OnnxNode::optional_input(size_t i) const {
  ignore("input", i);
  return i < inputs_.size() ? inputs_[i] : Tensor();
}

Tensor OnnxNode::input(size_t i) const {
  if (!has_input(i)) fail("input {} is missing", i);
  return inputs_[i];
}

Tensors OnnxNode::inputs(size_t first) const {
  Tensors rest;
  for (size_t i = first; i < inputs_.size(); ++i) rest.push_back(input(i));
  return rest;
}

Tensor OnnxNode::scalar_input(size_t i) const { return ops::as_scalar(input(i)); }

Tensor OnnxNode::input_or_ints(size_t i, std::string_view name, bool required) const {
  if (has(name)) return Tensor::from(integers(name));
  return required ? input(i) : optional_input(i);
}

bool OnnxNode::wants(size_t i) const { return i < output_count() && !proto_.outputs[i].empty(); }

const AttributeProto* OnnxNode::find(std::string_view name) const {
  ignore(name);
  const auto found = std::ranges::find(attributes_, name, &BoundAttribute::name);
  return found == attributes_.end() ? nullptr : found->value;
}

const AttributeProto* OnnxNode::find(std::string_view name, AttributeType type,
                                     bool required) const {
  const AttributeProto* attribute = find(name);
  if (attribute == nullptr && required) fail("attribute \"{}\" is missing", name);
  if (attribute == nullptr || type == AttributeType::kUndefined) return attribute;
  // The oldest files declare no types, so an empty list has nothing that tells its own.
  const bool is_empty_list = attribute->type == AttributeType::kUndefined &&
                             type >= AttributeType::kFloats && type <= AttributeType::kStrings;
  if (attribute->type != type && !is_empty_list) {
    fail("attribute \"{}\" must be {}", name, type_name(type));
  }
  return attribute;
}

int64_t OnnxNode::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  const AttributeProto* attribute = find(name, AttributeType::kInt, !otherwise);
  return attribute != nullptr ? attribute->integer : otherwise.value_or(0);
}

int64_t OnnxNode::count(std::string_view name, std::optional<int64_t> otherwise,
                        int64_t least) const {
  const int64_t value = integer(name, otherwise);
  if (value < least || value > INT32_MAX) fail("attribute \"{}\" cannot be {}", name, value);
  return value;
}

bool OnnxNode::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double OnnxNode::number(std::string_view name, std::optional<double> otherwise) const {
  const AttributeProto* attribute = find(name, AttributeType::kFloat, !otherwise);
  return attribute != nullptr ? attribute->number : otherwise.value_or(0);
}

std::string OnnxNode::text(std::string_view name, std::optional<std::string_view> otherwise) const {
  const AttributeProto* attribute = find(name, AttributeType::kString, !otherwise);
  return std::string(attribute != nullptr ? attribute->text : otherwise.value_or(""));
}

DType OnnxNode::dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (otherwise && integer(name, 0) == 0) return *otherwise;
  return to_dtype(integer(name));
}

size_t OnnxNode::choice(std::string_view name,
                        std::initializer_list<std::string_view> options) const {
  return position_of(name, text(name, *options.begin()), options);
}

Shape OnnxNode::integers(std::string_view name) const {
  const AttributeProto* attribute = find(name, AttributeType::kInts, false);
  return attribute != nullptr ? attribute->integers : Shape();
}

std::vector<float> OnnxNode::numbers(std::string_view name) const {
  const AttributeProto* attribute = find(name, AttributeType::kFloats, false);
  return attribute != nullptr ? attribute->numbers : std::vector<float>();
}

std::vector<std::string> OnnxNode::texts(std::string_view name) const {
  const AttributeProto* attribute = find(name, AttributeType::kStrings, false);
  if (attribute == nullptr) return {};
  return {attribute->texts.begin(), attribute->texts.end()};
}

Tensor OnnxNode::tensor(std::string_view name) const {
  const AttributeProto& attribute = *find(name, AttributeType::kUndefined, true);
  const Array array = read_attribute(scope_.import().model, attribute);
  return ir::wrap(array.aligned() ? array : Array::from(array.data, array.dtype, array.shape));
}

Tensor OnnxNode::one_of(std::initializer_list<std::string_view> names) const {
  Tensor found;
  for (const std::string_view name : names) {
    // Some writers set the others too, to empty lists.
    if (has(name) && (!found.defined() || found.size() == 0)) found = tensor(name);
  }
  return found.defined() ? found : tensor(*names.begin());
}

Tensor OnnxNode::stored(std::string_view name) const {
  const AttributeProto* attribute = find(name, AttributeType::kUndefined, true);
  StoredProto place = attribute;
  if (attribute->type == AttributeType::kTensor) place = attribute->tensor;
  if (attribute->type == AttributeType::kSparseTensor) place = attribute->sparse;
  if (!wants(0)) fail("it has no output");
  const std::string_view output = proto_.outputs.front();
  return scope_.import().stored(
      place, proto_.op == "Constant" ? std::string(output) : fmt::format("{}.{}", output, name));
}

ir::Type OnnxNode::type(std::string_view name) const {
  const auto type = parse_type(find(name, AttributeType::kTypeProto, true)->type_proto);
  if (!type) throw Unsupported(fmt::format("the type in attribute \"{}\"", name));
  return *type;
}

const GraphProto& OnnxNode::graph(std::string_view name) const {
  return *find(name, AttributeType::kGraph, true)->graph;
}

Tensors OnnxNode::call(const GraphProto& graph, const Tensors& arguments) const {
  return scope_.call(graph, arguments);
}

Tensor OnnxNode::lookup(std::string_view name) const { return scope_.lookup(name); }

}  // namespace pullback::onnx
