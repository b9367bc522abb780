// TensorFlow's own ops, which a converter writes as custom ones if TFLite has no builtin for them.
#include "formats/tflite/custom_options.h"
#include "formats/tflite/node.h"
#include "formats/tflite/translator.h"

namespace pullback::tflite {

std::string flex_node_def(const LiteNode& node) {
  const CustomOptions options(node.definition().custom_options);
  const auto* encoded = options.entries().size() == 2
                            ? std::get_if<std::string_view>(&options.entries()[1].value)
                            : nullptr;
  if (encoded == nullptr) fail("its options hold no node of TensorFlow");
  return std::string(*encoded);
}

/// With "select TF ops", the name begins with "Flex", and the options are the op's name and its
/// `NodeDef`. With "allow custom ops", the name is the op's own, and the options its attributes.
Tensors import_tensorflow_op(const LiteNode& node) {
  const OperatorDef& op = node.definition();
  if (op.name.starts_with("Flex")) {
    const Tensors inputs = node.inputs();
    for (const Tensor& input : inputs) {
      if (node.translator().resource(input) != nullptr) throw Unsupported("on a resource");
    }
    return tensorflow::import_node_def(node.module(), flex_node_def(node), inputs);
  }
  try {
    const CustomOptions options(op.custom_options);
    Tensors outputs =
        tensorflow::import_op(node.module(), op.name, node.inputs(), options.entries());
    bool fits = outputs.size() == op.outputs.size();
    for (size_t i = 0; fits && i < outputs.size(); ++i) {
      fits =
          ir::compatible(ir::type_of(outputs[i]).shape, declared_type(node.output_def(i)).shape) &&
          outputs[i].kind() == Kind::kArray && outputs[i].dtype() == node.output_dtype(i);
    }
    if (fits) return outputs;
  } catch (const Error&) {
    // Anybody may define a custom op, so one that does not fit TensorFlow's is not damaged.
  }
  throw Unsupported("");
}

}  // namespace pullback::tflite
