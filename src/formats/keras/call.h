#pragma once

#include "formats/common/importer.h"
#include "formats/keras/model.h"
#include "formats/layers/layers.h"
#include "ops/dropout.h"
#include "ops/rules.h"
#include "ops/shapes.h"

// What the importer of a Keras layer needs.
namespace pullback::keras {

using formats::Unsupported;
using layers::Activation;
using ops::joined;
using ops::shape_part;

class KerasTranslator;

/// A tensor with the mask that Keras carries along with it.
struct Masked {
  Tensor value;
  /// Bools for the leading axes of the value, which are false for padding. It may be undefined.
  Tensor mask = {};
};

/// A `CallWire` whose tensors have been computed.
struct LayerArgument {
  CallWire::Form form = CallWire::kConstant;
  Json constant = {};
  Masked tensor = {};
  std::vector<LayerArgument> items = {};

  static LayerArgument of(const std::vector<Masked>& tensors);

  [[nodiscard]] bool is_none() const { return form == CallWire::kConstant && constant.is_null(); }
  /// The items of a list, constant or not; or else the argument alone.
  [[nodiscard]] std::vector<LayerArgument> elements() const;
  /// All tensors inside.
  [[nodiscard]] std::vector<Masked> tensors() const;
};

struct LayerArguments {
  std::vector<LayerArgument> positional;
  std::vector<std::pair<std::string, LayerArgument>> named = {};
  /// What the model says for this call or for one around it, whether or not it is being trained.
  std::optional<bool> training = {};
  /// Whether a layer around this one is not trainable.
  bool is_frozen = false;
};

struct LayerOutputs {
  LayerOutputs(Tensor only) : values{{std::move(only)}} {}
  LayerOutputs(Masked only) : values{std::move(only)} {}
  LayerOutputs(const Tensors& all);
  LayerOutputs(std::vector<Masked> all) : values(std::move(all)) {}

  std::vector<Masked> values;
};

using Names = std::initializer_list<std::string_view>;

/// One call of a layer. Its settings and named arguments are tracked, unless they are None or
/// False. A getter looks among the arguments first, and takes None for missing.
class LayerCall : public formats::ForeignNode {
 public:
  static constexpr size_t kByName = SIZE_MAX;

  LayerCall(KerasTranslator& translator, const KerasLayer& layer, LayerArguments arguments);

  [[nodiscard]] KerasTranslator& translator() const { return translator_; }
  [[nodiscard]] const KerasLayer& layer() const { return layer_; }
  [[nodiscard]] const KerasVersion& version() const;
  [[nodiscard]] bool is_keras3() const { return version().major >= 3; }
  [[nodiscard]] bool is(std::string_view name) const { return layer_.class_name == name; }
  [[nodiscard]] const LayerArguments& arguments() const { return arguments_; }

  /// The float dtype that the layer computes in.
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// The tensors of the first argument as they came, with the masks that the call names.
  [[nodiscard]] const std::vector<Masked>& inputs() const { return inputs_; }
  [[nodiscard]] const Masked& given(size_t i = 0) const;
  /// An input, as `dtype` if it holds floats.
  [[nodiscard]] Tensor input(size_t i = 0) const { return autocast(given(i).value); }
  [[nodiscard]] Tensor autocast(const Tensor& x) const;
  /// An input as `dtype`.
  [[nodiscard]] Tensor floats(size_t i = 0) const { return astype(given(i).value, dtype_); }
  /// `x`, which must have `rank` axes.
  [[nodiscard]] static Tensor ranked(const Tensor& x, int64_t rank);

  /// A weight, as `dtype` if it holds floats; undefined if the settings leave it out.
  [[nodiscard]] Tensor weight(std::string_view name) const;
  /// The same for one that must be there, and have `rank` axes.
  [[nodiscard]] Tensor weight(std::string_view name, int64_t rank) const;

  /// The argument at `position`, or else the argument or setting with one of these names.
  [[nodiscard]] LayerArgument argument(Names names, size_t position = kByName) const;
  /// The same as a value of the graph, which must be given. A function's first operand is at 0,
  /// whatever it is called.
  [[nodiscard]] Tensor operand(Names names = {}, size_t position = 0) const;
  /// An argument as a value of the graph; undefined for None. A constant without a dtype of its own
  /// is int64 or `dtype`.
  [[nodiscard]] Tensor tensor(const LayerArgument& argument) const;

  /// Throws `Unsupported` if the graph computes it.
  [[nodiscard]] Json setting(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return !argument({name}).is_none(); }
  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const;
  [[nodiscard]] int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  [[nodiscard]] double number(std::string_view name, std::optional<double> otherwise = {}) const;
  [[nodiscard]] std::string text(std::string_view name, std::string_view otherwise = {}) const;
  /// A number or a list; empty if it is missing.
  [[nodiscard]] Shape integers(std::string_view name) const;
  /// One for each of `count` axes, from a list or from one for all.
  [[nodiscard]] Shape per_axis(std::string_view name, size_t count,
                               std::optional<int64_t> otherwise = {}) const;
  /// The position of a string among `options`, of which the first is the default.
  [[nodiscard]] size_t choice(std::string_view name, Names options) const;
  /// Fails if a setting is given and is not the `length` that a weight has.
  void expect(std::string_view name, int64_t length) const;

  /// The 1, 2 or 3 in a name such as "Conv2D".
  [[nodiscard]] size_t spatial_rank() const;
  [[nodiscard]] bool has_channels_first() const;
  /// From the layer's "data_format" to that of our ops, and back.
  [[nodiscard]] Tensor to_image(const Tensor& x) const;
  [[nodiscard]] Tensor from_image(const Tensor& image) const;

  /// The function that a setting names. It is empty for the one called `usual`.
  [[nodiscard]] Activation activation(std::string_view name, std::string_view usual) const;
  /// `x` through the setting "activation".
  [[nodiscard]] Tensor activated(const Tensor& x) const;
  /// `x` with the noise that training adds, as far as this call is ever trained.
  [[nodiscard]] Tensor with_dropout(const Tensor& x, double rate,
                                    ops::NoiseKind kind = ops::NoiseKind::kDropout,
                                    const Shape& shared_axes = {}) const;

  /// Arguments for a layer inside this one.
  [[nodiscard]] LayerArguments passing(std::vector<LayerArgument> positional) const;
  [[nodiscard]] std::vector<Masked> call_child(size_t i, LayerArguments arguments) const;

 private:
  KerasTranslator& translator_;
  const KerasLayer& layer_;
  LayerArguments arguments_;
  std::vector<Masked> inputs_;
  DType dtype_ = DType::kFloat32;
};

/// The name of a layer's dtype policy, such as "float32" or "mixed_float16"; empty if it has none.
std::string policy_of(const KerasLayer& layer);

/// Keras's function of this name, with its default settings. It is empty if there is none.
Activation activation_named(std::string_view name, const KerasVersion& version);

using LayerWeights = std::vector<LayerWeight>;

/// `weights`, and then a "bias" unless the layer's "use_bias" is false.
LayerWeights with_bias(const KerasLayer& layer, LayerWeights weights);
LayerWeights kernel_and_bias(const KerasLayer& layer, const KerasVersion& version);

/// An `OpImporter` with what only Keras needs.
struct LayerImporter {
  std::string_view name;
  LayerOutputs (*import)(const LayerCall&);
  /// The layer's own weights, in the order in which it makes them.
  LayerWeights (*weights)(const KerasLayer&, const KerasVersion&) = nullptr;
  const ir::Op* op = nullptr;
};

enum class MaskRule : std::uint8_t {
  kOwn,   ///< The outputs have only the masks that the importer gives them.
  kKept,  ///< The first output has the mask of the first input.
  kKeptByKeras3,
};

/// The domains of the functions of `keras.ops`, and of those that a TFOpLambda may stand for.
inline constexpr std::string_view kKerasFunctions = "ops";
inline constexpr std::string_view kTensorFlowFunctions = "tf";

using Importers = formats::ImporterTable<LayerImporter, MaskRule>;
void add_importers(Importers& table);

/// Adds one function under its names in `keras.ops` and in TensorFlow, with spaces between them.
void add_function(Importers& table, std::string_view keras, std::string_view tensorflow,
                  LayerOutputs (*import)(const LayerCall&));

}  // namespace pullback::keras
