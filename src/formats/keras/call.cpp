#include "formats/keras/call.h"

#include <algorithm>

#include "formats/keras/translator.h"
#include "pullback/graph.h"
#include "pullback/ops/random.h"

namespace pullback::keras {
namespace {

/// Settings of how a layer starts out, trains or is executed, and those that are read elsewhere.
bool never_matters(std::string_view name, const Json& value) {
  constexpr std::string_view kEndings[] = {"initializer", "regularizer", "constraint", "_init"};
  constexpr std::string_view kNames[] = {"name",
                                         "trainable",
                                         "dtype",
                                         "batch_input_shape",
                                         "input_dtype",
                                         "input_dim",
                                         "seed",
                                         "input_length",
                                         "autocast",
                                         "shared_object_id",
                                         "lora_rank",
                                         "lora_alpha",
                                         "use_cudnn",
                                         "unroll",
                                         "training",
                                         "input_shape",
                                         "mask",
                                         "synchronized",
                                         "flash_attention",
                                         "force_generator",
                                         "rng_type",
                                         "dynamic",
                                         "unit_forget_bias",
                                         "use_bias"};
  return value.is_null() || (value.is_flag() && !value.flag()) ||
         std::ranges::count(kNames, name) > 0 ||
         std::ranges::any_of(kEndings, [&](std::string_view end) { return name.ends_with(end); });
}

/// A mixed policy keeps its weights in float32. So does all that lies between a model's ends here,
/// which is as fast on a processor and needs no scaling of the loss.
std::optional<DType> float_dtype_of(std::string_view policy) {
  if (const size_t at = policy.find("_from_"); at != policy.npos) policy.remove_prefix(at + 6);
  if (policy.starts_with("mixed_")) return DType::kFloat32;
  if (policy.starts_with("float") || policy == "bfloat16") return dtype_named(policy);
  return std::nullopt;
}

}  // namespace

std::string policy_of(const KerasLayer& layer) {
  const Json& given = layer.config["dtype"];
  if (given.is_text()) return given.text();
  const Json& config = member(given, "config");
  if (member(config, "mode").is_text() && config["source_name"].is_text())
    return config["mode"].text() + "_from_" + config["source_name"].text();
  const Json& name = member(config, has_class(given, "DTypePolicyMap") ? "default_policy" : "name");
  return name.is_text() ? name.text() : "";
}

LayerWeights with_bias(const KerasLayer& layer, LayerWeights weights) {
  if (layer.has_flag("use_bias", true)) weights.push_back({"bias", true, weights[0].part});
  return weights;
}

LayerWeights kernel_and_bias(const KerasLayer& layer, const KerasVersion& /*version*/) {
  return with_bias(layer, {{"kernel"}});
}

LayerArgument LayerArgument::of(const std::vector<Masked>& tensors) {
  LayerArgument list{.form = CallWire::kList};
  for (const Masked& each : tensors)
    list.items.push_back({.form = CallWire::kTensor, .tensor = each});
  return list;
}

std::vector<LayerArgument> LayerArgument::elements() const {
  if (form == CallWire::kList) return items;
  if (form != CallWire::kConstant || !constant.is_list()) return {*this};
  std::vector<LayerArgument> all;
  for (const Json& item : constant.list()) all.push_back({.constant = item});
  return all;
}

std::vector<Masked> LayerArgument::tensors() const {
  if (form == CallWire::kTensor) return {tensor};
  std::vector<Masked> all;
  for (const LayerArgument& item : items) {
    for (Masked& each : item.tensors()) all.push_back(std::move(each));
  }
  return all;
}

LayerOutputs::LayerOutputs(const Tensors& all) {
  for (const Tensor& each : all) values.push_back({each});
}

LayerCall::LayerCall(KerasTranslator& translator, const KerasLayer& layer, LayerArguments arguments)
    : ForeignNode(translator.module()),
      translator_(translator),
      layer_(layer),
      arguments_(std::move(arguments)) {
  for (const auto& [name, value] : layer.config.members()) {
    if (!never_matters(name, value)) track(name);
  }
  for (const auto& [name, value] : arguments_.named) {
    if (!never_matters(name, value.form == CallWire::kConstant ? value.constant : Json(true)))
      track(name);
  }
  inputs_ = argument({"inputs", "sequences", "query", "x", "data"}, 0).tensors();
  // A layer that is given a list has a list of masks, in which any may be None.
  const std::vector<LayerArgument> masks = argument({"mask"}).elements();
  for (size_t i = 0; i < std::min(masks.size(), inputs_.size()); ++i) {
    if (masks[i].form == CallWire::kTensor)
      inputs_[i].mask = astype(masks[i].tensor.value, DType::kBool);
  }
  const auto floats = std::ranges::find_if(
      inputs_, [](const Masked& input) { return is_float(input.value.dtype()); });
  const bool follows_input =
      layer.is_function || layer.class_name.ends_with("OpLambda") || is("TensorFlowOpLayer");
  dtype_ = float_dtype_of(follows_input ? "" : policy_of(layer))
               .value_or(floats != inputs_.end() ? floats->value.dtype() : DType::kFloat32);

  // Keras 3 used to write a layer's default for this as if the user had given it.
  const LayerArgument training = argument({"training"});
  if (training.constant.is_flag() && (training.constant.flag() || !is_keras3() || layer.is_model()))
    arguments_.training = training.constant.flag();
  arguments_.is_frozen |= !layer.trainable;
}

const KerasVersion& LayerCall::version() const { return translator_.version(); }

const Masked& LayerCall::given(size_t i) const {
  if (i >= inputs_.size()) fail("it has only {} inputs", inputs_.size());
  return inputs_[i];
}

Tensor LayerCall::autocast(const Tensor& x) const {
  return is_float(x.dtype()) ? astype(x, dtype_) : x;
}

Tensor LayerCall::ranked(const Tensor& x, int64_t rank) {
  if (!x.has_rank()) return ops::ensure_shape(x, Dims(rank, kUnknown));
  if (x.rank() != rank) fail("{} must have {} axes", to_string(ir::type_of(x)), rank);
  return x;
}

Tensor LayerCall::weight(std::string_view name) const {
  const auto found = std::ranges::find(layer_.weights, name, &LayerWeight::name);
  if (found == layer_.weights.end()) return {};
  return autocast(translator_.variable(*found, arguments_.is_frozen));
}

Tensor LayerCall::weight(std::string_view name, int64_t rank) const {
  const Tensor found = weight(name);
  if (!found.defined()) fail("it has no {}", name);
  if (found.rank() != rank)
    fail("its {} must have {} axes, but is {}", name, rank, to_string(ir::type_of(found)));
  return found;
}

LayerArgument LayerCall::argument(Names names, size_t position) const {
  ignore(names);
  if (position < arguments_.positional.size()) return arguments_.positional[position];
  for (const auto& [name, value] : arguments_.named) {
    if (std::ranges::count(names, name) > 0 && !value.is_none()) return value;
  }
  for (const std::string_view name : names) {
    const Json& value = layer_.config[name];
    if (!value.is_null()) return {.constant = has_class(value, "__tuple__") ? plain(value) : value};
  }
  return {};
}

Tensor LayerCall::operand(Names names, size_t position) const {
  const Tensor found = tensor(argument(names, position));
  if (!found.defined()) fail("it lacks {}", names.size() > 0 ? *names.begin() : "an operand");
  return found;
}

Tensor LayerCall::tensor(const LayerArgument& argument) const {
  if (argument.form == CallWire::kTensor) return argument.tensor.value;
  if (argument.is_none()) return {};
  if (argument.form == CallWire::kConstant) {
    const Array values = array_of(argument.constant);
    const bool adapts = values.dtype == DType::kFloat64 && !argument.constant.is_object();
    return ir::literal(module(), adapts ? clone(values, dtype_) : values);
  }
  const std::vector<Masked> computed = argument.tensors();
  if (argument.form != CallWire::kList) fail("a slice stands where a tensor should");
  Tensors parts;
  for (const LayerArgument& item : argument.items) {
    if (item.is_none()) fail("None stands where a number should");
    parts.push_back(tensor(item));
  }
  if (parts.empty()) fail("a list is empty");
  const DType common = computed.empty() ? parts[0].dtype() : computed[0].value.dtype();
  for (Tensor& part : parts) part = astype(part, common);
  return stack(parts);
}

Json LayerCall::setting(std::string_view name) const {
  const LayerArgument found = argument({name});
  if (found.form != CallWire::kConstant)
    throw Unsupported(fmt::format("{} computed during the run", name));
  return plain(found.constant);
}

bool LayerCall::flag(std::string_view name, bool otherwise) const {
  return number(name, otherwise ? 1 : 0) != 0;
}

int64_t LayerCall::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return per_axis(name, 1, otherwise)[0];
}

double LayerCall::number(std::string_view name, std::optional<double> otherwise) const {
  if (has(name)) return number_of(setting(name));
  if (!otherwise) fail("it lacks the setting \"{}\"", name);
  return *otherwise;
}

std::string LayerCall::text(std::string_view name, std::string_view otherwise) const {
  const Json value = setting(name);
  if (value.is_object()) throw Unsupported(fmt::format("a custom {}", name));
  return value.is_null() ? std::string(otherwise) : value.text();
}

Shape LayerCall::integers(std::string_view name) const {
  return has(name) ? lengths_of(setting(name)).to_vector() : Shape();
}

Shape LayerCall::per_axis(std::string_view name, size_t count,
                          std::optional<int64_t> otherwise) const {
  if (!has(name) && !otherwise) fail("it lacks the setting \"{}\"", name);
  Shape values = has(name) ? integers(name) : Shape{*otherwise};
  if (values.size() == 1) values.resize(count, Shape(values)[0]);
  if (values.size() != count) fail("its {} has {} entries, not {}", name, values.size(), count);
  return values;
}

size_t LayerCall::choice(std::string_view name, Names options) const {
  return position_of(name, text(name, *options.begin()), options);
}

void LayerCall::expect(std::string_view name, int64_t length) const {
  const int64_t said = integer(name, length);
  if (said != length) fail("its {} is {}, but its weights have {}", name, said, length);
}

size_t LayerCall::spatial_rank() const {
  const size_t at = layer_.class_name.find_first_of("123");
  if (at != std::string::npos) return layer_.class_name[at] - '0';
  const int64_t rank = given().value.rank();
  if (rank < 3) fail("{} is no image", to_string(ir::type_of(given().value)));
  return rank - 2;
}

bool LayerCall::has_channels_first() const {
  return choice("data_format", {"channels_last", "channels_first", "NHWC", "NCHW", "NWC", "NCW",
                                "NDHWC", "NCDHW"}) %
             2 ==
         1;
}

Tensor LayerCall::to_image(const Tensor& x) const {
  const Tensor checked = ranked(x, static_cast<int64_t>(spatial_rank()) + 2);
  return has_channels_first() ? checked : layers::channels_first(checked);
}

Tensor LayerCall::from_image(const Tensor& image) const {
  return has_channels_first() ? image : layers::channels_last(image);
}

Activation LayerCall::activation(std::string_view name, std::string_view usual) const {
  const Json value = setting(name);
  if (value.is_object() && value["config"].is_object()) {
    // A layer, such as LeakyReLU(0.1), may stand for a function.
    const auto inner =
        std::make_shared<KerasLayer>(KerasLayer{.class_name = value["class_name"].text(),
                                                .name = entry_name(value),
                                                .path = layer_.path + "/activation",
                                                .config = value["config"]});
    if (has_class(value, "__lambda__")) inner->name = "lambda";
    constexpr std::string_view kWeightless[] = {"Activation", "ELU",     "LeakyReLU",
                                                "ReLU",       "Softmax", "ThresholdedReLU"};
    inner->is_custom = std::ranges::count(kWeightless, inner->class_name) == 0;
    return [this, inner](const Tensor& x) {
      const LayerArguments given = passing({LayerArgument::of({{x}})});
      return translator_.call_or_throw(*inner, given).at(0).value;
    };
  }
  const std::string function =
      value.is_null() ? std::string(usual) : (value.is_object() ? value["config"] : value).text();
  if (const auto* supplied = translator_.custom_object(function)) {
    return [supplied](const Tensor& x) {
      const Tensors results = (*supplied)({x});
      if (results.size() != 1) fail("an activation gave {} results", results.size());
      return results[0];
    };
  }
  if (function == usual) return {};
  const Json& module = member(value, "module");
  const bool is_own = !module.is_text() || module.text().starts_with("keras.") ||
                      module.text().starts_with("tensorflow.");
  Activation found = is_own ? activation_named(function, version()) : Activation();
  if (!found) throw Unsupported(fmt::format("the activation \"{}\"{}", function, kSupplyIt));
  return found;
}

Tensor LayerCall::activated(const Tensor& x) const {
  const Activation function = activation("activation", "linear");
  return function ? function(x) : x;
}

Tensor LayerCall::with_dropout(const Tensor& x, double rate, ops::NoiseKind kind,
                               const Shape& shared_axes) const {
  if (!(rate >= 0) || (rate > 1 && kind != ops::NoiseKind::kGaussianNoise))
    fail("its rate cannot be {}", rate);
  if (rate == 0 || !is_float(x.dtype()) || arguments_.training == false) return x;
  if (!arguments_.training) return ops::idle_dropout(x, rate, kind, shared_axes);
  const random::Generator generator(ir::wrap(module().shared_from_this()));
  return ops::active_dropout(generator, x, rate, kind, shared_axes);
}

LayerArguments LayerCall::passing(std::vector<LayerArgument> positional) const {
  return {.positional = std::move(positional),
          .training = arguments_.training,
          .is_frozen = arguments_.is_frozen};
}

std::vector<Masked> LayerCall::call_child(size_t i, LayerArguments arguments) const {
  return translator_.call_or_throw(layer_.children.at(i), std::move(arguments));
}

}  // namespace pullback::keras
