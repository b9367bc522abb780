#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/keras/config.h"

// A model's layers and how they are wired, whichever Keras wrote them.
namespace pullback::keras {

/// The Keras that wrote a file. The same settings may mean different things in each.
struct KerasVersion {
  int major = 0;
  int minor = 0;
  bool on_theano = false;
};

/// One output of one call of a layer, within a model.
struct LayerPort {
  size_t layer = 0;
  size_t call = 0;
  size_t output = 0;

  friend auto operator<=>(const LayerPort&, const LayerPort&) = default;
};

/// What a layer is called with: a constant, a tensor, or a structure that has tensors inside.
struct CallWire {
  enum Form : std::uint8_t {
    kConstant,
    kTensor,
    kList,   ///< Also a tuple, or the values of a dict in the order of their keys.
    kSlice,  ///< Of three items.
    kEllipsis,
  };

  Form form = kConstant;
  Json constant = {};
  LayerPort port = {};
  std::vector<CallWire> items = {};
};

/// Keras calls this a node.
struct LayerInvocation {
  std::vector<CallWire> positional;
  std::vector<std::pair<std::string, CallWire>> named;

  /// The tensors among the arguments, in Keras's order.
  [[nodiscard]] std::vector<LayerPort> ports() const;
};

struct LayerWeight {
  std::string name;  ///< Within its layer, as "kernel" or "query/bias".
  bool trainable = true;
  /// The part of its layer that holds it in a .keras file, as "cell".
  std::string part = {};
  /// Whether no importer reads it, so that it may be missing from a .keras file.
  bool is_unused = false;

  // Set by `bind_weights`.
  /// Its name in a graph. Each copy of a layer that several models share has that of the first.
  std::string key = {};
  /// The path of its dataset.
  std::string place = {};
};

struct KerasLayer {
  std::string class_name;
  std::string name;
  /// Its name after those of the layers and inner models around it, with slashes between.
  std::string path;
  /// In the words of Keras 2 or 3. A model's has no "layers".
  Json config;
  /// Whether it is a function of `keras.ops`, rather than a layer.
  bool is_function = false;
  /// Whether its class is not one of Keras's own, whatever it is called.
  bool is_custom = false;
  /// Why it cannot be computed, if that is known before it is called.
  std::string problem;
  /// Its own flag. The layers around it may freeze it too.
  bool trainable = true;
  /// What Keras has called it, if several models share it.
  std::string shared_id;

  std::vector<LayerWeight> weights;
  /// A model's layers, a wrapper's layer, or cells.
  std::vector<KerasLayer> children;
  /// The attribute that holds it in its parent, such as "layer" or "layers".
  std::string attribute;
  /// Its group in a .keras file, if it has one. Set by `bind_weights`.
  std::string group;

  // Within a model.
  std::vector<LayerInvocation> calls;
  /// What the JSON counts its calls from, in arguments and among the model's outputs.
  size_t first_call = 0;
  size_t first_output_call = 0;

  // Of a model. A Sequential one always begins with an InputLayer, which the file may lack.
  std::vector<LayerPort> inputs;
  std::vector<LayerPort> outputs;
  /// If the inputs or outputs are a dict, its keys.
  std::vector<std::string> input_keys;
  std::vector<std::string> output_keys;

  [[nodiscard]] bool is_model() const { return !outputs.empty(); }
  [[nodiscard]] bool is_input() const { return class_name == "InputLayer" && !is_custom; }
  /// A setting that is true or false.
  [[nodiscard]] bool has_flag(std::string_view key, bool otherwise = false) const;
};

/// Calls `visit` for `layer` and all layers in it.
template <class LayerType, class Visit>
void for_each_layer(LayerType& layer, const Visit& visit) {
  visit(layer);
  for (auto& child : layer.children) for_each_layer(child, visit);
}

/// Reads the object that has a model's "class_name" and "config". Fails unless that is a Sequential
/// or Functional model.
KerasLayer parse_model(const Json& entry, const KerasVersion& version);

/// The list of layers in the "config" of a model, which in old files is that list itself.
const Json::List& layer_entries(const Json& config);
/// A model's entry with another list of layers.
Json with_layers(Json entry, Json::List layers);
std::string entry_name(const Json& entry);

/// Sets the calls, inputs and outputs of a Functional model whose children have been read.
void read_wiring(KerasLayer& model, const Json& config, const KerasVersion& version);

/// The calls that a model's outputs need, each after those that it reads.
std::vector<LayerPort> calls_in_order(const KerasLayer& model);

/// Gives a layer of Keras 1 the class and the settings that it has in Keras 2.
void upgrade_from_keras1(KerasLayer& layer);

}  // namespace pullback::keras
