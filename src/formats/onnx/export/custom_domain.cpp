#include "formats/onnx/export/custom_domain.h"

#include <algorithm>

#include "formats/onnx/export/exporters.h"

namespace pullback::onnx {
namespace {

struct DomainOp {
  std::string_view name;
  size_t operands;
};

constexpr DomainOp kCustomOps[] = {
    {"betainc", 3},
    {"bitcast", 1},
    {"cholesky", 1},
    {"cofactors", 1},
    {"conv", 2},
    {"conv_transpose", 3},
    {"conv_weight_grad", 3},
    {"decode_characters", 1},
    {"decode_image", 1},
    {"eig", 1},
    {"eigh", 1},
    {"encode_characters", 2},
    {"erfinv", 1},
    {"gamma_quantile", 2},
    {"igamma", 2},
    {"igammac", 2},
    {"lgamma", 1},
    {"lu", 1},
    {"map_keys", 1},
    {"map_new", 2},
    {"pinv", 1},
    {"polygamma", 2},
    {"qr", 1},
    {"random_binomial", 3},
    {"random_key", 0},
    {"random_normal", 2},
    {"random_poisson", 2},
    {"random_uniform", 2},
    {"slogdet", 1},
    {"solve", 2},
    {"solve_triangular", 2},
    {"string_case", 1},
    {"string_hash", 1},
    {"string_replace", 1},
    {"string_tokens", 1},
    {"svd", 1},
    {"zeta", 2},
};

const DomainOp* find_custom(std::string_view name) {
  const DomainOp* found = std::ranges::find(kCustomOps, name, &DomainOp::name);
  return found != std::end(kCustomOps) ? found : nullptr;
}

ir::Attribute read_custom(const OnnxNode& node, const ir::AttributeSpec& spec) {
  switch (spec.kind) {
    case ir::AttributeKind::kFloat:
      return node.tensor(spec.name).item<double>();
    case ir::AttributeKind::kString:
      return node.text(spec.name);
    case ir::AttributeKind::kInts:
      return Dims(node.integers(spec.name));
    case ir::AttributeKind::kDType:
      return node.dtype(spec.name);
    default:
      return node.integer(spec.name);
  }
}

OpOutputs import_custom(const OnnxNode& node) {
  if (node.opset() > kCustomVersion) throw Unsupported(fmt::format("version {}", node.opset()));
  const ir::Op& op = ir::op_named(node.op());
  const Tensors inputs = node.inputs();
  const size_t count = find_custom(op.name)->operands;
  if (inputs.size() != count) fail("it takes {} inputs, not {}", count, inputs.size());
  ir::Attributes attributes;
  for (const ir::AttributeSpec& spec : op.attributes) {
    if (spec.name == "padding" &&
        node.count(spec.name, {}, 0) > static_cast<int64_t>(Padding::kSameLower)) {
      throw Unsupported(fmt::format("padding={}", node.integer(spec.name)));
    }
    attributes = attributes.with(spec.name, read_custom(node, spec));
  }
  return outputs_of(add_node(node.module(), op, inputs, attributes));
}

}  // namespace

const OnnxImporter* find_custom_importer(std::string_view name) {
  static constexpr OnnxImporter kImporter{.name = kCustomDomain, .import = import_custom};
  return find_custom(name) != nullptr ? &kImporter : nullptr;
}

Form custom_form(const Export& e) {
  if (find_custom(e.node.op->name) == nullptr) fail("it has no exporter");
  ir::Attributes attributes = e.node.attributes;
  for (const ir::Attributes::Entry& entry : e.node.attributes.entries()) {
    if (const auto* number = std::get_if<double>(&entry.value)) {
      attributes = attributes.with(entry.name, Array::scalar(*number, DType::kFloat64));
    }
  }
  return Operator{e.node.op->name, attributes, kCustomDomain};
}

}  // namespace pullback::onnx
