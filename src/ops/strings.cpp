#include "ops/strings.h"

#include "graph/all_ops.h"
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

Pieces as_pieces(const Tensors& results) { return {results[0], results[1]}; }

}  // namespace

const Op kStringJoin(text_op("string_join", {}, broadcast_type));
const Op kStringCase(text_op("string_case", {{"upper", kInt}, {"ascii", kInt}}, first_type));
const Op kStringReplace(text_op("string_replace",
                                {{"pattern", kString}, {"rewrite", kString}, {"every", kInt}},
                                first_type));
const Op kStringHash(text_op("string_hash", {{"key", kInts}}, [](const Inference& in) {
  const size_t words = in.attributes.get<Dims>("key").size();
  if (words != 0 && words != 2) fail("a hash's key has 2 words, not {}", words);
  return each_to<DType::kUInt64>(in);
}));
const Op kStringMatches(text_op("string_matches", {{"pattern", kString}}, each_to<DType::kBool>));
const Op kStringSplit(text_op("string_split", {{"delimiter", kString}, {"limit", kInt}},
                              pieces_types));
const Op kStringTokens(text_op("string_tokens",
                               {{"pattern", kString}, {"between", kInt}, {"shortest", kInt}},
                               pieces_types));

const Op kDecodeCharacters(text_op("decode_characters", {}, [](const Inference& in) {
  Types types = pieces_types(in);
  types[0].dtype = DType::kInt32;
  return types;
}));

const Op kEncodeCharacters(text_op(
    "encode_characters", {},
    [](const Inference& in) -> Types {
      if (in.array(0).dtype != DType::kInt32 || in.array(1).dtype != DType::kInt64) {
        fail("cannot make strings of {} with the counts {}", to_string(in.type(0)),
             to_string(in.type(1)));
      }
      return {{DType::kString, in.shape(1)}};
    },
    kIntegers));

const Op kFormatNumbers(text_op("format_numbers", {}, each_to<DType::kString>, kOrdered));

const Op kParseNumbers(text_op("parse_numbers", {{"dtype", kDType}},
                               [](const Inference& in) -> Types {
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

Tensor string_join(const Tensor& a, const Tensor& b) { return kStringJoin({a, b}); }
Tensor string_hash(const Tensor& x, const Dims& key) { return kStringHash({x}, {{"key", key}}); }

Tensor string_case(const Tensor& x, bool upper, bool ascii) {
  return kStringCase({x}, {{"upper", upper}, {"ascii", ascii}});
}

Tensor string_replace(const Tensor& x, const std::string& pattern, const std::string& rewrite,
                      bool every) {
  return kStringReplace({x}, {{"pattern", pattern}, {"rewrite", rewrite}, {"every", every}});
}

Tensor string_matches(const Tensor& x, const std::string& pattern) {
  return kStringMatches({x}, {{"pattern", pattern}});
}

Pieces string_split(const Tensor& x, const std::string& delimiter, int64_t limit) {
  return as_pieces(kStringSplit.apply({x}, {{"delimiter", delimiter}, {"limit", limit}}));
}

Pieces string_tokens(const Tensor& x, const std::string& pattern, bool between, int64_t shortest) {
  return as_pieces(kStringTokens.apply(
      {x}, {{"pattern", pattern}, {"between", between}, {"shortest", shortest}}));
}

Pieces decode_characters(const Tensor& x) { return as_pieces(kDecodeCharacters.apply({x})); }

Tensor encode_characters(const Tensor& codes, const Tensor& counts) {
  return kEncodeCharacters({codes, counts});
}

Tensor format_numbers(const Tensor& x) { return kFormatNumbers({x}); }
Tensor parse_numbers(const Tensor& x, DType dtype) {
  return kParseNumbers({x}, {{"dtype", dtype}});
}
Tensor find_keys(const Tensor& x, const Array& keys) { return kFindKeys({x}, {{"keys", keys}}); }

}  // namespace pullback::ops
