#include "formats/tflite/node.h"

#include <algorithm>

#include "formats/tflite/translator.h"

namespace pullback::tflite {
namespace {

const LiteImporters::Registered* importer_for(const OperatorDef& definition) {
  const LiteImporters::Registered* found = LiteImporters::find(definition.name);
  const bool fits =
      found != nullptr && (found->options == LiteFamily::kCustom) == definition.is_custom;
  return fits ? found : nullptr;
}

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(words.back().size() + 1, text.size()));
  }
  return words;
}

/// These choose among ways to compute on integers, and mean nothing to floats.
bool concerns_integers(std::string_view option) {
  return option == "quantized_bias_type" || option == "asymmetric_quantize_inputs" ||
         option == "pot_scale_int16";
}

}  // namespace

LiteNode::LiteNode(LiteTranslator& translator, size_t subgraph, const OperatorDef& definition,
                   Tensors inputs)
    : ForeignNode(translator.module()),
      translator_(translator),
      subgraph_(subgraph),
      definition_(definition),
      inputs_(std::move(inputs)),
      importer_(importer_for(definition)) {
  if (importer_ == nullptr || definition.is_custom) return;
  option_names_ = words_of(importer_->slots);
  for (int slot = 0; slot < definition.options.slot_count(); ++slot) {
    if (!definition.options.has(slot)) continue;
    if (slot >= std::ssize(option_names_)) {
      track("option", slot);
      break;
    }
    if (!concerns_integers(option_names_[slot])) track(option_names_[slot]);
  }
}

Tensors LiteNode::import() const {
  if (importer_ == nullptr) throw Unsupported("");
  const bool on_complex = std::ranges::any_of(definition_.inputs, [&](int index) {
    return index != kNoTensor && is_complex(model().tensor({subgraph_, index}));
  });
  if (on_complex && importer_->options == LiteFamily::kLinear) return import_parts();
  if (on_complex && importer_->options != LiteFamily::kComplex)
    throw Unsupported("complex numbers");
  Tensors outputs = importer_->import(*this).values;
  refuse_unread();
  return outputs;
}

Tensors LiteNode::import_parts() const {
  const auto import_part = [&](int64_t part) {
    LiteNode node = *this;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (has_input(i) && is_complex(input_def(i))) node.inputs_[i] = take(input(i), part, -1);
    }
    Tensors outputs = importer_->import(node).values;
    node.refuse_unread();
    return outputs;
  };
  Tensors outputs = import_part(0);
  const Tensors imaginary = import_part(1);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (is_complex(output_def(i))) outputs[i] = stack({outputs[i], imaginary[i]}, -1);
  }
  return outputs;
}

LiteNode LiteNode::with_inputs(Tensors inputs) const {
  return {translator_, subgraph_, definition_, std::move(inputs)};
}

const Model& LiteNode::model() const { return translator_.model(); }

bool LiteNode::has_input(size_t i) const { return i < inputs_.size() && inputs_[i].defined(); }

Tensor LiteNode::input(size_t i) const {
  if (!has_input(i)) fail("it lacks input {}", i);
  return inputs_[i];
}

Tensor LiteNode::input(size_t i, size_t rank) const {
  Tensor x = input(i);
  if (!x.has_rank()) return ops::ensure_shape(x, Dims(rank, kUnknown));
  if (x.rank() != static_cast<int64_t>(rank)) {
    fail("input {} must have {} axes, but is {}", i, rank, to_string(ir::type_of(x)));
  }
  return x;
}

Tensor LiteNode::optional_input(size_t i) const { return has_input(i) ? inputs_[i] : Tensor(); }

Tensors LiteNode::inputs(size_t first) const {
  Tensors values;
  for (size_t i = first; i < inputs_.size(); ++i) values.push_back(input(i));
  return values;
}

Tensor LiteNode::indices(size_t i) const {
  if (!is_integer(input(i).dtype())) {
    fail("input {} must hold integers, but is {}", i, to_string(ir::type_of(input(i))));
  }
  return astype(input(i), DType::kInt64);
}

int64_t LiteNode::known_integer(size_t i) const {
  const std::optional<Dims> known = ir::known_ints(input(i));
  if (!known) throw Unsupported(fmt::format("input {} computed during the run", i));
  if (known->size() != 1) fail("input {} must be one integer, not {}", i, known->size());
  return (*known)[0];
}

const TensorDef& LiteNode::input_def(size_t i) const {
  if (i >= definition_.inputs.size() || definition_.inputs[i] == kNoTensor) {
    fail("it lacks input {}", i);
  }
  return model().tensor({subgraph_, definition_.inputs[i]});
}

const TensorDef& LiteNode::output_def(size_t i) const {
  if (i >= definition_.outputs.size() || definition_.outputs[i] == kNoTensor) {
    fail("it lacks output {}", i);
  }
  return model().tensor({subgraph_, definition_.outputs[i]});
}

DType LiteNode::output_dtype(size_t i) const {
  const std::optional<DType> dtype = output_def(i).dtype();
  if (!dtype) throw Unsupported(type_name(output_def(i).type));
  return *dtype;
}

int LiteNode::read_slot(std::string_view name) const {
  const auto found = std::ranges::find(option_names_, name);
  if (found == option_names_.end()) fail("{} has no option \"{}\"", definition_.name, name);
  ignore(name);
  return static_cast<int>(found - option_names_.begin());
}

Shape LiteNode::integers(std::string_view name) const {
  const std::vector<std::int32_t> narrow = list<std::int32_t>(name);
  return {narrow.begin(), narrow.end()};
}

std::string_view LiteNode::text(std::string_view name) const {
  return definition_.options.text(read_slot(name));
}

int LiteNode::choice(std::string_view name, int count) const {
  const int value = option<std::uint8_t>(name);
  if (value >= count) throw Unsupported(fmt::format("{}={}", name, value));
  return value;
}

Tensors LiteNode::as_tensorflow(const std::vector<tensorflow::NamedAttribute>& attributes) const {
  return as_tensorflow(inputs(), attributes);
}

Tensors LiteNode::as_tensorflow(const Tensors& inputs,
                                const std::vector<tensorflow::NamedAttribute>& attributes) const {
  return tensorflow::import_op(module(), importer_->tensorflow, inputs, attributes);
}

tensorflow::NamedAttribute LiteNode::attribute(std::string_view name) const {
  return {name, Shape{integer(name)}};
}

bool is_complex(const TensorDef& tensor) {
  return tensor.type == TensorType::kComplex64 || tensor.type == TensorType::kComplex128;
}

LiteImporter same_as(std::string_view name, std::string_view tensorflow, const ir::Op* op) {
  return {.name = name,
          .import = [](const LiteNode& node) -> OpOutputs { return node.as_tensorflow(); },
          .op = op,
          .tensorflow = tensorflow};
}

}  // namespace pullback::tflite
