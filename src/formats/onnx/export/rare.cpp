// Signals, boxes, random numbers and text.
#include "formats/onnx/export/forms.h"
#include "formats/onnx/node.h"

namespace pullback::onnx {
namespace {

/// DFT scales its inverse, and wants one batch axis.
Form fourier_form(const Export& e) {
  const Tensor& x = e.input();
  const Tensor length = size_of(x, -2);
  const Tensor rows = reshape(x, ops::joined({prod(ops::shape_part(x, 0, -2)), length, 2}));
  const Tensor result =
      reshape(e.emit({"DFT", e.node.attributes}, {rows, Tensor(), index(1)}, ir::type_of(rows)),
              shape_of(x));
  return e.integer("inverse") != 0 ? result * astype(length, x.dtype()) : result;
}

Form suppression_form(const Export& e) {
  const auto single = [&](size_t i) { return astype(e.input(i), DType::kFloat32); };
  return e.emit({"NonMaxSuppression"},
                {single(0), single(1), ravel(e.input(4)), ravel(single(2)), ravel(single(3))});
}

/// A runtime's own generator stands in for a fresh key. A key that is computed must give the same
/// numbers every time, which only our op does.
Form draw(const Export& e, std::string_view type) {
  const ir::Node& key = *e.node.inputs[0]->node;
  if (!key.is("random_key")) return own_form(e);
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

/// The plan that loads the file says anew where the key is in a run.
Form key_form(const Export& e) {
  if (e.inputs.empty()) return own_form(e);
  return outputs_of(add_node(e.module, *e.node.op, Tensors(), e.node.attributes));
}

Form text_cast_form(const Export& e) {
  return Operator{"Cast", {{"to", to_data_type(e.type().dtype)}}};
}

Form string_split_form(const Export& e) {
  const ir::Attributes cut{{"delimiter", e.node.attributes.get<std::string>("delimiter")}};
  const int64_t limit = e.integer("limit");
  return Operator{"StringSplit", limit < 0 ? cut : cut.with("maxsplit", limit)};
}

/// Of equal keys the last counts, so the earlier ones are left out.
Form find_keys_form(const Export& e) {
  const Tensor given = ir::wrap(e.node.attributes.get<Array>("keys"));
  if (given.size() == 0) return full(shape_of(e.input()), -1, DType::kInt64);
  DType dtype = DType::kString;
  if (given.dtype() != dtype) {
    dtype =
        is_float(given.dtype()) || is_float(e.input().dtype()) ? DType::kFloat64 : DType::kInt64;
  }
  const Tensor positions = (*e.node.op)({given}, e.node.attributes);
  const Tensor last = ravel(argwhere(equal(positions, arange(0, given.size()))));
  return e.emit({"LabelEncoder",
                 {{"keys_tensor", ir::array_of(astype(take(given, last), dtype))},
                  {"values_tensor", ir::array_of(last)},
                  {"default_tensor", Array::from_ints({-1})}},
                 kMlDomain},
                {astype(e.input(), dtype)});
}

const Exporters kOnFloats(Takes::kNumbers, {{"det", "Det"}, {"fourier", fourier_form}});

const Exporters kRare(
    Takes::kAll,
    {
        {"find_keys", find_keys_form},
        {"format_numbers", text_cast_form},
        {"non_max_suppression", suppression_form},
        {"parse_numbers", text_cast_form},
        {"random_key", key_form},
        {"random_normal", [](const Export& e) { return draw(e, "RandomNormalLike"); }},
        {"random_uniform", [](const Export& e) { return draw(e, "RandomUniformLike"); }},
        {"string_join", "StringConcat"},
        {"string_matches",
         [](const Export& e) -> Form {
           return Operator{"RegexFullMatch", e.node.attributes};
         }},
        {"string_split", string_split_form},
    });

}  // namespace
}  // namespace pullback::onnx
