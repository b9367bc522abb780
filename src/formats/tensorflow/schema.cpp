#include "formats/tensorflow/schema.h"

#include <map>
#include <vector>

namespace pullback::tensorflow {
namespace {

/// Matches any name. The graph itself is read strictly, since a misspelt field would change its
/// meaning; of what surrounds it we need little.
constexpr FieldSpec kAnyOther{"*"};

const std::map<std::string_view, std::vector<FieldSpec>> kMessages = {
    {"GraphDef",
     {{"node", 1, "NodeDef"},
      {"library", 2, "FunctionDefLibrary"},
      {"versions", 4, "VersionDef"},
      {"version"},
      {"debug_info"}}},
    {"VersionDef", {{"producer", 1, "int"}, {"min_consumer"}, {"bad_consumers"}}},
    {"NodeDef",
     {{"name", 1, "string"},
      {"op", 2, "string"},
      {"input", 3, "string"},
      {"attr", 5, "AttrEntry"},
      {"device"},
      {"experimental_debug_info"},
      {"experimental_type"}}},
    {"AttrEntry", {{"key", 1, "string"}, {"value", 2, "AttrValue"}}},
    {"AttrValue",
     {{"list", 1, "ListValue"},
      {"s", 2, "string"},
      {"i", 3, "int"},
      {"f", 4, "float"},
      {"b", 5, "bool"},
      {"type", 6, "dtype"},
      {"shape", 7, "TensorShapeProto"},
      {"tensor", 8, "TensorProto"},
      {"placeholder", 9, "string"},
      {"func", 10, "NameAttrList"}}},
    {"ListValue",
     {{"s", 2, "string"},
      {"i", 3, "int"},
      {"f", 4, "float"},
      {"b", 5, "bool"},
      {"type", 6, "dtype"},
      {"shape", 7, "TensorShapeProto"},
      {"tensor", 8, "TensorProto"},
      {"func", 9, "NameAttrList"}}},
    {"NameAttrList", {{"name", 1, "string"}, {"attr"}}},
    {"TensorShapeProto", {{"dim", 2, "Dim"}, {"unknown_rank", 3, "bool"}}},
    {"Dim", {{"size", 1, "int"}, {"name"}}},
    {"TensorProto",
     {{"dtype", 1, "dtype"},
      {"tensor_shape", 2, "TensorShapeProto"},
      {"tensor_content", 4, "string"},
      {"float_val", 5, "float"},
      {"double_val", 6, "double"},
      {"int_val", 7, "int"},
      {"string_val", 8, "string"},
      {"int64_val", 10, "int"},
      {"bool_val", 11, "bool"},
      {"half_val", 13, "int"},
      {"uint32_val", 16, "int"},
      {"uint64_val", 17, "int"},
      {"version_number"},
      {"scomplex_val"},
      {"dcomplex_val"},
      {"resource_handle_val"},
      {"variant_val"},
      {"float8_val"}}},
    {"FunctionDefLibrary",
     {{"function", 1, "FunctionDef"}, {"gradient"}, {"registered_gradients"}}},
    {"FunctionDef",
     {{"signature", 1, "OpDef"},
      {"node_def", 3, "NodeDef"},
      {"ret", 4, "StringEntry"},
      {"control_ret", 6, "StringEntry"},
      {"attr"},
      {"arg_attr"},
      {"resource_arg_unique_id"}}},
    {"StringEntry", {{"key", 1, "string"}, {"value", 2, "string"}}},
    {"OpDef",
     {{"name", 1, "string"}, {"input_arg", 2, "ArgDef"}, {"output_arg", 3, "ArgDef"}, kAnyOther}},
    {"ArgDef", {{"name", 1, "string"}, kAnyOther}},
    {"SavedModel", {{"meta_graphs", 2, "MetaGraphDef"}, {"saved_model_schema_version"}}},
    {"MetaGraphDef",
     {{"meta_info_def", 1, "MetaInfoDef"},
      {"graph_def", 2, "GraphDef"},
      {"saver_def", 3, "SaverDef"},
      {"collection_def", 4, "CollectionEntry"},
      {"signature_def", 5, "SignatureEntry"},
      {"object_graph_def", 7, "SavedObjectGraph"},
      {"asset_file_def"}}},
    {"MetaInfoDef", {{"tags", 4, "string"}, {"tensorflow_version", 5, "string"}, kAnyOther}},
    {"SaverDef", {{"restore_op_name", 3, "string"}, kAnyOther}},
    {"CollectionEntry", {{"key", 1, "string"}, {"value", 2, "CollectionDef"}}},
    {"CollectionDef", {{"node_list", 1, "Strings"}, {"bytes_list", 2, "Strings"}, kAnyOther}},
    {"Strings", {{"value", 1, "string"}}},
    {"SignatureEntry", {{"key", 1, "string"}, {"value", 2, "SignatureDef"}}},
    {"SignatureDef", {{"inputs", 1, "TensorEntry"}, {"outputs", 2, "TensorEntry"}, kAnyOther}},
    {"TensorEntry", {{"key", 1, "string"}, {"value", 2, "TensorInfo"}}},
    {"TensorInfo", {{"name", 1, "string"}, kAnyOther}},
    {"SavedObjectGraph", {{"nodes", 1, "SavedObject"}, kAnyOther}},
    {"SavedObject",
     {{"children", 1, "ObjectReference"}, {"variable", 7, "SavedVariable"}, kAnyOther}},
    {"ObjectReference", {{"node_id", 1, "int"}, {"local_name", 2, "string"}}},
    {"SavedVariable", {{"trainable", 3, "bool"}, {"name", 6, "string"}, kAnyOther}},
};

}  // namespace

const FieldSpec* find_field(std::string_view message, std::string_view name) {
  for (const FieldSpec& field : kMessages.at(message)) {
    if (field.name == name || field.name == kAnyOther.name) return &field;
  }
  return nullptr;
}

}  // namespace pullback::tensorflow
