// Strings and lookups of keys.
#include "formats/onnx/export/exporters.h"
#include "formats/onnx/node.h"
#include "graph/all_ops.h"

namespace pullback::onnx {
namespace {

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

}  // namespace

void add_text_exporters(ExporterTable& table) {
  table.add(Takes::kAll, {
                             {ops::kFindKeys, find_keys_form},
                             {ops::kFormatNumbers, text_cast_form},
                             {ops::kParseNumbers, text_cast_form},
                             {ops::kStringJoin, "StringConcat"},
                             {ops::kStringMatches,
                              [](const Export& e) -> Form {
                                return Operator{"RegexFullMatch", e.node.attributes};
                              }},
                             {ops::kStringSplit, string_split_form},
                         });
}

}  // namespace pullback::onnx
