#include "formats/tensorflow/messages.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "tensor/fail.h"

namespace pullback::tensorflow {
namespace {

using protobuf::Field;
using protobuf::Message;

/// The last occurrence of a field that holds a message or a string; empty if there is none.
Message part(const Message& message, std::uint32_t number) {
  Message found;
  for (const Field& field : message) {
    if (field.number() == number) found = field.message();
  }
  return found;
}

std::string_view text(const Message& message, std::uint32_t number) {
  return part(message, number).bytes();
}

int64_t integer(const Message& message, std::uint32_t number) {
  int64_t found = 0;
  for (const Field& field : message) {
    if (field.number() == number) found = field.integer();
  }
  return found;
}

/// Every occurrence of a field that holds messages or strings.
std::vector<Message> parts(const Message& message, std::uint32_t number) {
  std::vector<Message> found;
  for (const Field& field : message) {
    if (field.number() == number) found.push_back(field.message());
  }
  return found;
}

/// The entries of a map with string keys.
std::map<std::string_view, Message> entries(const Message& message, std::uint32_t number) {
  std::map<std::string_view, Message> found;
  for (const Message& entry : parts(message, number)) found[text(entry, 1)] = part(entry, 2);
  return found;
}

/// `AttrValue` and its `ListValue` number their fields alike, but for functions.
void read_values(const Message& message, std::uint32_t function_field, AttrValue& value) {
  for (const Field& field : message) {
    const std::uint32_t number = field.number();
    if (number == 2) value.strings.push_back(field.bytes());
    if (number == 3 || number == 5) field.append_to(value.integers);
    if (number == 4) field.append_to(value.floats);
    if (number == 6) field.append_to(value.data_types);
    if (number == 7) value.shapes.push_back(field.message());
    if (number == 8) value.tensors.push_back(field.message());
    if (number == function_field) value.functions.push_back(text(field.message(), 1));
  }
}

/// The name of a node or a function, which is copied for each of its outputs or nodes.
std::string_view read_name(const Message& message) {
  constexpr size_t kLongest = 4096;
  const std::string_view name = text(message, 1);
  if (name.size() > kLongest) {
    fail("the name \"{}...\" has more than {} bytes", name.substr(0, 40), kLongest);
  }
  return name;
}

FunctionDef read_function(const Message& message) {
  const Message signature = part(message, 1);
  FunctionDef function{read_name(signature)};
  for (const Message& argument : parts(signature, 2)) {
    function.nodes.push_back({text(argument, 1), "_Arg"});
  }
  function.argument_count = function.nodes.size();
  for (const Message& node : parts(message, 3)) function.nodes.push_back(read_node(node));
  auto returned = entries(message, 4);
  for (const Message& result : parts(signature, 3)) {
    function.result_names.push_back(text(result, 1));
    function.results.push_back(returned[text(result, 1)].bytes());
  }
  for (const auto& entry : entries(message, 6)) function.effects.push_back(entry.second.bytes());
  return function;
}

GraphDef read_graph(const Message& message) {
  GraphDef graph{.message = message};
  for (const Message& node : parts(message, 1)) graph.nodes.push_back(read_node(node));
  for (const Message& library : parts(message, 2)) {
    for (const Message& proto : parts(library, 1)) {
      FunctionDef function = read_function(proto);
      const std::string_view name = function.name;
      graph.functions[name] = std::move(function);
    }
  }
  graph.producer = integer(part(message, 4), 1);
  return graph;
}

SignatureDef read_signature(const Message& message) {
  SignatureDef signature;
  for (const auto& [key, info] : entries(message, 1)) signature.inputs[key] = text(info, 1);
  for (const auto& [key, info] : entries(message, 2)) signature.outputs[key] = text(info, 1);
  return signature;
}

/// A collection holds `VariableDef`s, or in the oldest files only names.
std::vector<std::string_view> read_variable_names(const Message& collection) {
  std::vector<std::string_view> names;
  for (const Message& name : parts(part(collection, 1), 1)) names.push_back(name.bytes());
  for (const Message& variable : parts(part(collection, 2), 1)) names.push_back(text(variable, 1));
  return names;
}

std::vector<std::string_view> read_tags(const Message& meta_graph) {
  std::vector<std::string_view> tags;
  for (const Message& tag : parts(part(meta_graph, 1), 4)) tags.push_back(tag.bytes());
  return tags;
}

/// Freezing a Keras layer leaves the flags of its variables alone. It shows only in the lists of
/// variables that the layer and the model keep.
void freeze_unlisted(const std::vector<Message>& encoded, std::vector<SavedObject>& objects) {
  const auto children = [&](size_t id) {
    std::map<std::string_view, size_t> by_name;
    for (const Message& child : parts(encoded[id], 1)) {
      const auto child_id = static_cast<size_t>(integer(child, 1));
      if (child_id < encoded.size()) by_name[text(child, 2)] = child_id;
    }
    return by_name;
  };
  std::set<size_t> seen;
  for (size_t id = 0; id < encoded.size(); ++id) {
    const auto lists = children(id);
    const auto all = lists.find("variables");
    const auto trainable = lists.find("trainable_variables");
    if (all == lists.end() || trainable == lists.end() || !seen.insert(all->second).second ||
        !seen.insert(trainable->second).second) {
      continue;
    }
    std::set<size_t> listed;
    for (const auto& entry : children(trainable->second)) listed.insert(entry.second);
    for (const auto& entry : children(all->second))
      objects[entry.second].trainable &= listed.contains(entry.second);
  }
}

MetaGraphDef read_meta_graph(const Message& message) {
  MetaGraphDef meta{.graph = read_graph(part(message, 2)),
                    .version = text(part(message, 1), 5),
                    .restore_op = text(part(message, 3), 3)};
  auto collections = entries(message, 4);
  if (collections.contains("variables") || collections.contains("trainable_variables")) {
    meta.trainable = read_variable_names(collections["trainable_variables"]);
  }
  for (const auto& [key, signature] : entries(message, 5)) {
    // The initialiser and the training step are stored as signatures, but have no tensors.
    if (!key.starts_with("__saved_model_")) meta.signatures[key] = read_signature(signature);
  }
  for (const Message& object : parts(part(message, 7), 1)) {
    const Message variable = part(object, 7);
    meta.objects.push_back({text(variable, 6), integer(variable, 3) != 0});
  }
  freeze_unlisted(parts(part(message, 7), 1), meta.objects);
  return meta;
}

/// What follows the key and the length of a field that begins `bytes` with `key`.
std::optional<std::string_view> inside(std::string_view bytes, char key) {
  if (!bytes.starts_with(key)) return std::nullopt;
  size_t end = 1;
  while (end < bytes.size() && (bytes[end] & 0x80) != 0) ++end;
  return bytes.substr(std::min(end + 1, bytes.size()));
}

}  // namespace

Edge::Edge(std::string_view text) : node(text), is_control(text.starts_with('^')) {
  if (is_control) node.remove_prefix(1);
  const size_t first = node.find(':');
  if (first == std::string_view::npos) return;
  const size_t last = node.rfind(':');
  if (first < last) argument = node.substr(first + 1, last - first - 1);
  const char* end = node.data() + node.size();
  const auto parsed = std::from_chars(node.data() + last + 1, end, index);
  if (parsed.ec != std::errc() || parsed.ptr != end || index > UINT16_MAX) {
    fail("\"{}\" does not name an output", text);
  }
  node = node.substr(0, first);
}

std::optional<Container> recognize_binary(std::string_view bytes) {
  constexpr char kFirstField = 0x0A;
  constexpr char kSecondField = 0x12;
  // The schema's version, 1, and a MetaGraph. An ONNX model has a later version here.
  if (bytes.starts_with("\x08\x01\x12")) return Container::kSavedModel;
  const std::optional<std::string_view> first = inside(bytes, kFirstField);
  if (!first) return std::nullopt;
  // A node begins with its name and its op; a MetaGraph's header with a list of ops or its tags.
  try {
    auto field = Message(*first).begin();
    if ((*field).number() == 1 && (*field).wire() == protobuf::Wire::kBytes) {
      const auto op = inside(first->substr((*field).encoded().size()), kSecondField);
      if (op && !op->empty() && !op->starts_with(kFirstField)) return Container::kGraph;
    }
    for (const Field& top : Message(bytes)) {
      if (top.number() == 2 && inside(top.bytes(), kFirstField)) return Container::kMetaGraph;
    }
  } catch (const Error&) {
    const auto ops = inside(*first, kSecondField);
    if (ops && ops->starts_with(kFirstField)) return Container::kMetaGraph;
  }
  return std::nullopt;
}

AttrValue NodeDef::attribute(std::string_view key) const {
  Message found;
  for (const auto& attribute : attributes) {
    if (attribute.first == key) found = attribute.second;
  }
  if (!text(found, 9).empty()) throw Unsupported("attributes that are parameters of a function");
  AttrValue value;
  read_values(found, 10, value);
  read_values(part(found, 1), 9, value);
  return value;
}

NodeDef read_node(const Message& message) {
  NodeDef node{.name = read_name(message), .op = text(message, 2), .message = message};
  for (const Message& input : parts(message, 3)) node.inputs.push_back(input.bytes());
  for (const Message& entry : parts(message, 5)) {
    node.attributes.emplace_back(text(entry, 1), part(entry, 2));
  }
  if (node.name.empty()) fail("a node has no name");
  if (node.op.empty()) fail("node \"{}\" has no op", node.name);
  return node;
}

MetaGraphDef read_container(Container container, const Message& message) {
  if (container == Container::kGraph) return {read_graph(message)};
  if (container == Container::kMetaGraph) return read_meta_graph(message);
  const std::vector<Message> graphs = parts(message, 2);
  if (graphs.empty()) fail("the SavedModel holds no graph");
  const auto serving = std::ranges::find(graphs, std::vector<std::string_view>{"serve"}, read_tags);
  return read_meta_graph(serving == graphs.end() ? graphs[0] : *serving);
}

std::vector<std::string_view> read_checkpoint_keys(const Message& message) {
  std::vector<std::string_view> keys;
  for (const Message& object : parts(message, 1)) {
    keys.emplace_back();
    for (const Message& attribute : parts(object, 2)) {
      if (text(attribute, 1) == "VARIABLE_VALUE") keys.back() = text(attribute, 3);
    }
  }
  return keys;
}

}  // namespace pullback::tensorflow
