#include "formats/onnx/export/custom_domain.h"

#include <algorithm>

#include "formats/onnx/export/exporters.h"
#include "graph/all_ops.h"

namespace pullback::onnx {
namespace {

struct DomainOp {
  const ir::Op& op;
  size_t operands;
};

constexpr DomainOp kCustomOps[] = {
    {ops::kBetainc, 3},
    {ops::kBitcast, 1},
    {ops::kCholesky, 1},
    {ops::kCofactors, 1},
    {ops::kConv, 2},
    {ops::kConvTranspose, 3},
    {ops::kConvWeightGrad, 3},
    {ops::kDecodeCharacters, 1},
    {ops::kDecodeImage, 1},
    {ops::kEig, 1},
    {ops::kEigh, 1},
    {ops::kEncodeCharacters, 2},
    {ops::kErfinv, 1},
    {ops::kGammaQuantile, 2},
    {ops::kIgamma, 2},
    {ops::kIgammac, 2},
    {ops::kLgamma, 1},
    {ops::kLu, 1},
    {ops::kMapKeys, 1},
    {ops::kMapNew, 2},
    {ops::kPinv, 1},
    {ops::kPolygamma, 2},
    {ops::kQr, 1},
    {ops::kRandomBinomial, 3},
    {ops::kRandomKey, 0},
    {ops::kRandomNormal, 2},
    {ops::kRandomPoisson, 2},
    {ops::kRandomUniform, 2},
    {ops::kSlogdet, 1},
    {ops::kSolve, 2},
    {ops::kSolveTriangular, 2},
    {ops::kStringCase, 1},
    {ops::kStringHash, 1},
    {ops::kStringReplace, 1},
    {ops::kStringTokens, 1},
    {ops::kSvd, 1},
    {ops::kZeta, 2},
};

const DomainOp* find_custom(std::string_view name) {
  const DomainOp* found = std::ranges::find_if(
      kCustomOps, [&](const DomainOp& entry) { return entry.op.name == name; });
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
