#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensorflow/tensors.h"

// The parts of TensorFlow's protobuf messages that we read. All text points into the file.
namespace pullback::tensorflow {

/// An `AttrValue`. A single value is a list of one.
struct AttrValue {
  std::vector<std::string_view> strings;
  std::vector<int64_t> integers;  ///< Bools too.
  std::vector<float> floats;
  std::vector<int64_t> data_types;
  std::vector<protobuf::Message> shapes;
  std::vector<protobuf::Message> tensors;
  std::vector<std::string_view> functions;

  /// How many values it has, of all kinds.
  [[nodiscard]] size_t size() const {
    return strings.size() + integers.size() + floats.size() + data_types.size() + shapes.size() +
           tensors.size() + functions.size();
  }
};

struct NodeDef {
  std::string_view name;
  std::string_view op;
  std::vector<std::string_view> inputs;
  std::vector<std::pair<std::string_view, protobuf::Message>> attributes;
  protobuf::Message message;

  /// Empty if the node has no such attribute.
  [[nodiscard]] AttrValue attribute(std::string_view key) const;
};

/// An input of a node: "node", "node:1", "^node", or in a function "node:argument:1".
struct Edge {
  explicit Edge(std::string_view text);

  std::string_view node;
  std::string_view argument;
  size_t index = 0;
  bool is_control = false;
};

struct FunctionDef {
  std::string_view name;
  /// The first `argument_count` stand for the arguments.
  std::vector<NodeDef> nodes;
  size_t argument_count = 0;
  std::vector<std::string_view> result_names;
  std::vector<std::string_view> results;
  /// The nodes that run whether or not a result needs them.
  std::vector<std::string_view> effects;
};

struct GraphDef {
  std::vector<NodeDef> nodes;
  std::map<std::string_view, FunctionDef> functions;
  int64_t producer = 0;
  protobuf::Message message;
};

struct SignatureDef {
  /// Tensor names by key. That of a sparse or ragged tensor is empty.
  std::map<std::string_view, std::string_view> inputs;
  std::map<std::string_view, std::string_view> outputs;
};

/// One of the Python objects that TensorFlow 2 saved. Both are set only for a variable.
struct SavedObject {
  std::string_view name;
  bool trainable = false;
};

struct MetaGraphDef {
  GraphDef graph;
  std::string_view version;
  std::string_view restore_op;
  /// The tensor names of the trainable variables, if the file lists its variables.
  std::optional<std::vector<std::string_view>> trainable;
  std::map<std::string_view, SignatureDef> signatures;
  std::vector<SavedObject> objects;
};

/// Which message a file holds.
enum class Container : std::uint8_t { kGraph, kMetaGraph, kSavedModel };

/// The container that binary `bytes` begin like, if any. The rest may be damaged.
std::optional<Container> recognize_binary(std::string_view bytes);

NodeDef read_node(const protobuf::Message& message);

/// The graph in a file; of a SavedModel's several, the one for serving.
MetaGraphDef read_container(Container container, const protobuf::Message& message);

/// For each object of a checkpoint's `TrackableObjectGraph`, the key of its value, if it has one.
std::vector<std::string_view> read_checkpoint_keys(const protobuf::Message& message);

}  // namespace pullback::tensorflow
