#include "ops/strings.h"

#include "ops/rules.h"

namespace pullback::ops {
namespace {

template <DType kResult>
Types each_to(const Inference& in) {
  in.common_dtype();
  return {{kResult, broadcast_shape(in)}};
}

Types pieces_types(const Inference& in) {
  Type pieces = first_type(in)[0];
  if (pieces.shape) pieces.shape->push_back(kUnknown);
  return {pieces, {DType::kInt64, in.shape(0)}};
}

OpSpec text_op(std::string_view name, std::vector<ir::AttributeSpec> attributes,
               Types (*infer)(const Inference&), ir::DTypes dtypes = kStrings) {
  return {.name = name,
          .attributes = std::move(attributes),
          .dtypes = dtypes,
          .flags = kStopsGradient,
          .infer = infer};
}

const Op kJoin(text_op("string_join", {}, broadcast_type));
const Op kCase(text_op("string_case", {{"upper", kInt}}, first_type));
const Op kMatches(text_op("string_matches", {{"pattern", kString}}, each_to<DType::kBool>));
const Op kSplit(text_op("string_split", {{"delimiter", kString}, {"limit", kInt}}, pieces_types));
const Op kTokens(text_op("string_tokens",
                         {{"pattern", kString}, {"between", kInt}, {"shortest", kInt}},
                         pieces_types));
const Op kFormat(text_op("format_numbers", {}, each_to<DType::kString>, kOrdered));

const Op kParse(text_op("parse_numbers", {{"dtype", kDType}}, [](const Inference& in) -> Types {
  in.common_dtype();
  return {{in.attributes.get<DType>("dtype"), in.shape(0)}};
}));

const Op kFindKeys(text_op(
    "find_keys", {{"keys", kArray}},
    [](const Inference& in) -> Types {
      const auto& keys = in.attributes.get<Array>("keys");
      if ((keys.dtype == DType::kString) != (in.array(0).dtype == DType::kString)) {
        fail("cannot look for {} among the keys {}", to_string(in.type(0)), describe(keys));
      }
      return {{DType::kInt64, in.shape(0)}};
    },
    kAnyDType));

Pieces as_pieces(const Tensors& results) { return {results[0], results[1]}; }

}  // namespace

Tensor string_join(const Tensor& a, const Tensor& b) { return kJoin({a, b}); }
Tensor string_case(const Tensor& x, bool upper) { return kCase({x}, {{"upper", upper}}); }

Tensor string_matches(const Tensor& x, const std::string& pattern) {
  return kMatches({x}, {{"pattern", pattern}});
}

Pieces string_split(const Tensor& x, const std::string& delimiter, int64_t limit) {
  return as_pieces(kSplit.apply({x}, {{"delimiter", delimiter}, {"limit", limit}}));
}

Pieces string_tokens(const Tensor& x, const std::string& pattern, bool between, int64_t shortest) {
  return as_pieces(
      kTokens.apply({x}, {{"pattern", pattern}, {"between", between}, {"shortest", shortest}}));
}

Tensor format_numbers(const Tensor& x) { return kFormat({x}); }
Tensor parse_numbers(const Tensor& x, DType dtype) { return kParse({x}, {{"dtype", dtype}}); }
Tensor find_keys(const Tensor& x, const Array& keys) { return kFindKeys({x}, {{"keys", keys}}); }

}  // namespace pullback::ops
