#include "formats/onnx/node.h"

#include <map>

#include "formats/onnx/export/own.h"
#include "formats/onnx/frame.h"
#include "formats/onnx/onnx.h"

namespace pullback::onnx {
namespace {

using Table = std::map<std::pair<std::string_view, std::string_view>, Importers::Entry>;

Table& table() {
  static Table entries;
  return entries;
}

std::string_view type_name(AttributeType type) {
  switch (type) {
    case AttributeType::kFloat:
      return "a float";
    case AttributeType::kInt:
      return "an integer";
    case AttributeType::kString:
      return "a string";
    case AttributeType::kFloats:
      return "a list of floats";
    case AttributeType::kInts:
      return "a list of integers";
    case AttributeType::kStrings:
      return "a list of strings";
    case AttributeType::kGraph:
      return "a graph";
    default:
      return "a type";
  }
}

template <class T>
Dims length_of(const std::vector<T>& values) {
  return {static_cast<int64_t>(values.size())};
}

}  // namespace

Importers::Importers(std::string_view domain, std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) table().emplace(std::pair(domain, entry.name), entry);
}

Importer find_importer(std::string_view domain, std::string_view name) {
  if (domain == kOwnDomain) return find_own_importer(name);
  const auto entry = table().find({domain, name});
  return entry == table().end() ? nullptr : entry->second.import;
}

std::vector<ForeignOp> importable_ops() {
  std::vector<ForeignOp> ops;
  for (const auto& entry : table()) {
    ops.push_back({entry.first.first, entry.second.name, entry.second.op});
  }
  return ops;
}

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

Node::Node(Frame& frame, const NodeProto& proto, int64_t opset, Tensors inputs,
           std::vector<Attribute> attributes)
    : frame_(frame),
      proto_(proto),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      inputs_read_(inputs_.size()),
      attributes_read_(attributes_.size()) {
  ignore("consumed_inputs");  // A hint about memory, from before opset 6.
}

ir::Module& Node::module() const { return frame_.import().module; }

Tensor Node::optional_input(size_t i) const {
  if (i >= inputs_.size()) return {};
  inputs_read_[i] = true;
  return inputs_[i];
}

Tensor Node::input(size_t i) const {
  if (!has_input(i)) fail("input {} is missing", i);
  return inputs_[i];
}

Tensors Node::inputs(size_t first) const {
  Tensors rest;
  for (size_t i = first; i < inputs_.size(); ++i) rest.push_back(input(i));
  return rest;
}

Tensor Node::scalar_input(size_t i) const { return ops::as_scalar(input(i)); }

Tensor Node::input_or_ints(size_t i, std::string_view name, bool required) const {
  if (has(name)) return Tensor::from(integers(name));
  return required ? input(i) : optional_input(i);
}

bool Node::wants(size_t i) const { return i < output_count() && !proto_.outputs[i].empty(); }

const AttributeProto* Node::find(std::string_view name) const {
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (attributes_[i].name != name) continue;
    attributes_read_[i] = true;
    return attributes_[i].value;
  }
  return nullptr;
}

const AttributeProto* Node::find(std::string_view name, AttributeType type, bool required) const {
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

int64_t Node::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  const AttributeProto* attribute = find(name, AttributeType::kInt, !otherwise);
  return attribute != nullptr ? attribute->integer : otherwise.value_or(0);
}

int64_t Node::count(std::string_view name, std::optional<int64_t> otherwise, int64_t least) const {
  const int64_t value = integer(name, otherwise);
  if (value < least || value > INT32_MAX) fail("attribute \"{}\" cannot be {}", name, value);
  return value;
}

bool Node::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double Node::number(std::string_view name, std::optional<double> otherwise) const {
  const AttributeProto* attribute = find(name, AttributeType::kFloat, !otherwise);
  return attribute != nullptr ? attribute->number : otherwise.value_or(0);
}

std::string Node::text(std::string_view name, std::optional<std::string_view> otherwise) const {
  const AttributeProto* attribute = find(name, AttributeType::kString, !otherwise);
  return std::string(attribute != nullptr ? attribute->text : otherwise.value_or(""));
}

DType Node::dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (otherwise && integer(name, 0) == 0) return *otherwise;
  return to_dtype(integer(name));
}

size_t Node::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  const std::string value = text(name, *options.begin());
  for (size_t i = 0; i < options.size(); ++i) {
    if (options.begin()[i] == value) return i;
  }
  throw Unsupported(fmt::format("{}=\"{}\"", name, value));
}

Shape Node::integers(std::string_view name) const {
  const AttributeProto* attribute = find(name, AttributeType::kInts, false);
  return attribute != nullptr ? attribute->integers : Shape();
}

std::vector<float> Node::numbers(std::string_view name) const {
  const AttributeProto* attribute = find(name, AttributeType::kFloats, false);
  return attribute != nullptr ? attribute->numbers : std::vector<float>();
}

std::vector<std::string> Node::texts(std::string_view name) const {
  const AttributeProto* attribute = find(name, AttributeType::kStrings, false);
  if (attribute == nullptr) return {};
  return {attribute->texts.begin(), attribute->texts.end()};
}

Tensor Node::tensor(std::string_view name) const {
  const AttributeProto& attribute = *find(name, AttributeType::kUndefined, true);
  const Array array = read_attribute(frame_.import().model, attribute);
  return ir::wrap(array.aligned() ? array : Array::from(array.data, array.dtype, array.shape));
}

Tensor Node::one_of(std::initializer_list<std::string_view> names) const {
  Tensor found;
  for (const std::string_view name : names) {
    // Some writers set the others too, to empty lists.
    if (has(name) && (!found.defined() || found.size() == 0)) found = tensor(name);
  }
  return found.defined() ? found : tensor(*names.begin());
}

Tensor Node::stored(std::string_view name) const {
  const AttributeProto* attribute = find(name, AttributeType::kUndefined, true);
  Place place = attribute;
  if (attribute->type == AttributeType::kTensor) place = attribute->tensor;
  if (attribute->type == AttributeType::kSparseTensor) place = attribute->sparse;
  if (!wants(0)) fail("it has no output");
  const std::string_view output = proto_.outputs.front();
  return frame_.import().stored(
      place, proto_.op == "Constant" ? std::string(output) : fmt::format("{}.{}", output, name));
}

ir::Type Node::type(std::string_view name) const {
  const auto type = parse_type(find(name, AttributeType::kTypeProto, true)->type_proto);
  if (!type) throw Unsupported(fmt::format("the type in attribute \"{}\"", name));
  return *type;
}

const GraphProto& Node::graph(std::string_view name) const {
  return *find(name, AttributeType::kGraph, true)->graph;
}

Tensor Node::literal(const Operand& data) const {
  return ir::wrap(ir::import_value(module(), ir::as_tensor(data, DType::kInt64)));
}

Tensors Node::call(const GraphProto& graph, const Tensors& arguments) const {
  return frame_.call(graph, arguments);
}

Tensor Node::lookup(std::string_view name) const { return frame_.lookup(name); }

void Node::refuse_unread() const {
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (!attributes_read_[i])
      throw Unsupported(fmt::format("attribute \"{}\"", attributes_[i].name));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_read_[i] && inputs_[i].defined()) throw Unsupported(fmt::format("input {}", i));
  }
}

}  // namespace pullback::onnx
