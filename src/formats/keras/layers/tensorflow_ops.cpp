// TensorFlow's ops among the layers of Keras 2: a TFOpLambda names a Python function, and a
// TensorFlowOpLayer holds a NodeDef, which the importers of TensorFlow's own files translate.
#include <algorithm>
#include <cctype>

#include "formats/keras/call.h"
#include "formats/tensorflow/standalone.h"
#include "formats/tensorflow/text_format.h"

namespace pullback::keras {
namespace {

LayerOutputs TFOpLambda(const LayerCall& call) {
  const std::string function = call.text("function");
  std::string_view name = function;
  // Where the two differ in more than the names of arguments, the old ones are refused as unread.
  constexpr std::string_view kOld = "compat.v1.";
  if (name.starts_with(kOld) && name != "compat.v1.where") name.remove_prefix(kOld.size());
  const auto* importer = Importers::find(name, kTensorFlowFunctions);
  if (importer == nullptr) throw Unsupported("tf." + function);
  return importer->import(call);
}

bool is_identifier(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  });
}

/// A string of the text format, from the base64 in which JSON holds bytes.
std::string quoted_bytes(std::string_view base64) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text = "\"";
  unsigned held = 0;
  int bits = 0;
  for (const char letter : base64.substr(0, base64.find('='))) {
    const size_t digit = kDigits.find(letter);
    if (digit == kDigits.npos) fail("an attribute is not base64");
    held = held << 6 | static_cast<unsigned>(digit);
    bits += 6;
    if (bits >= 8) text += fmt::format("\\{:03o}", held >> (bits -= 8) & 0xff);
  }
  return text + '"';
}

/// A field of a message in Protocol Buffers' text format, from their JSON.
std::string field_text(std::string_view name, const Json& value) {
  if (!is_identifier(name)) fail("an attribute has the field \"{}\"", name);
  std::string text;
  if (value.is_list()) {
    for (const Json& item : value.list()) text += field_text(name, item);
    return text;
  }
  if (value.is_object()) {
    for (const auto& [key, item] : value.members())
      text += field_text(key == "unknownRank" ? "unknown_rank" : key, item);
    return fmt::format("{} {{ {}}} ", name, text);
  }
  if (!value.is_text()) return fmt::format("{}: {} ", name, value.dump());
  const std::string& word = value.text();
  if (name == "s") return fmt::format("s: {} ", quoted_bytes(word));
  if (!is_identifier(std::string_view(word).substr(word.starts_with('-') ? 1 : 0)))
    fail("an attribute has the value \"{}\"", word);
  return fmt::format("{}: {} ", name, word);
}

LayerOutputs TensorFlowOpLayer(const LayerCall& call) {
  const Json node = call.setting("node_def");
  if (!node.is_object()) throw Unsupported("a NodeDef in binary");
  const Json constants = call.setting("constants");
  Tensors inputs;
  size_t taken = 0;
  while (inputs.size() < call.inputs().size() + constants.members().size()) {
    const Json& constant = constants[std::to_string(inputs.size())];
    if (constant.is_null()) {
      inputs.push_back(call.given(taken++).value);
    } else {
      const Tensor value = call.tensor({.constant = constant});
      inputs.push_back(value.dtype() == DType::kInt64 ? astype(value, DType::kInt32) : value);
    }
  }
  const std::string& op = node["op"].text();
  if (!is_identifier(op)) fail("it has the op \"{}\"", op);
  std::string text = fmt::format(R"(name: "{0}" op: "{0}" )", op);
  for (const auto& [name, value] : node["attr"].members()) {
    if (!is_identifier(name)) fail("it has an attribute \"{}\"", name);
    text += fmt::format("attr {{ key: \"{}\" {}}} ", name, field_text("value", value));
  }
  try {
    const std::string encoded = tensorflow::encode_fields(text, "NodeDef");
    return tensorflow::import_node_def(call.module(), encoded, inputs);
  } catch (const Unsupported& reason) {
    throw Unsupported(*reason.what() == 0 ? op : fmt::format("{}: {}", op, reason.what()));
  }
}

}  // namespace

void add_tensorflow_ops_importers(Importers& table) {
  table.add({
      {"SlicingOpLambda", TFOpLambda},
      {"TensorFlowOpLayer", TensorFlowOpLayer},
      {"TFOpLambda", TFOpLambda},
  });
}

}  // namespace pullback::keras
