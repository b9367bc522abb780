// Random numbers.
#include "formats/onnx/export/exporters.h"
#include "graph/all_ops.h"

namespace pullback::onnx {
namespace {

/// A runtime's own generator stands in for a fresh key. A key that is computed must give the same
/// numbers every time, which only our op does.
Form draw(const Export& e, std::string_view type) {
  const ir::Node& key = *e.node.inputs[0]->node;
  if (!key.is(ops::kRandomKey)) return custom_form(e);
  const auto numbers = [&](DType dtype, int64_t stream) {
    ir::Attributes attributes;
    if (key.attributes.flag("seeded")) {
      // The attribute is an f32, and draws with one seed would be equal.
      const auto seed = static_cast<std::uint64_t>(key.attributes.integer("seed"));
      attributes = {{"seed", static_cast<double>((seed * 7919 + 2 * key.id + stream) % 0xffffff)}};
    }
    return e.emit({type, attributes}, {zeros(e.input(1), dtype)}, {dtype, e.type().shape});
  };
  if (is_float(e.type().dtype)) return numbers(e.type().dtype, 0);
  const auto half = [&](int64_t stream) {
    return astype(numbers(DType::kFloat64, stream) * 0x1p32, DType::kInt64);
  };
  return astype(half(0) * (int64_t{1} << 32) + half(1), e.type().dtype);
}

/// The key's operands give its position in a run, which the loading plan computes again.
Form key_form(const Export& e) {
  if (e.inputs.empty()) return custom_form(e);
  return outputs_of(add_node(e.module, *e.node.op, Tensors(), e.node.attributes));
}

}  // namespace

void add_random_exporters(ExporterTable& table) {
  table.add(Takes::kAll,
            {
                {ops::kRandomKey, key_form},
                {ops::kRandomNormal, [](const Export& e) { return draw(e, "RandomNormalLike"); }},
                {ops::kRandomUniform, [](const Export& e) { return draw(e, "RandomUniformLike"); }},
            });
}

}  // namespace pullback::onnx
