#include "formats/onnx/model_editor.h"

#include <numeric>

#include "formats/onnx/export/messages.h"
#include "formats/onnx/model_writer.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

using protobuf::Builder;
using protobuf::Field;
using protobuf::Message;

/// Before this version of the format, each initialiser had to be an input too.
constexpr int64_t kIrWithPlainInitializers = 4;

Dims data_fields() {
  using namespace field::tensor;
  return {kFloatData, kInt32Data, kStringData, kInt64Data, kRawData, kDoubleData, kUInt64Data};
}

}  // namespace

void ModelEditor::set_data(const StoredProto& place, const Array& value) {
  std::visit([&](const auto* old) { replace_data(*old, value); }, place);
}

void ModelEditor::rename(std::string_view occurrence, std::string name) {
  edits_[occurrence.data()].text = std::move(name);
}

void ModelEditor::remove(const Message& message) {
  edit_of(message).removed = true;
  removed_[message.bytes().data()] = message.bytes().data() + message.bytes().size();
}

void ModelEditor::insert_before(const Message& message, Builder fields) {
  edit_of(message).before.append(std::move(fields));
}

void ModelEditor::append_to_graph(Builder fields) {
  edit_of(model_.graph->encoded).fields.append(std::move(fields));
}

void ModelEditor::add_initializer(std::string name, Array value, const TensorProto* like) {
  const DType dtype = like != nullptr ? to_dtype(like->data_type) : value.dtype;
  initializers_.push_back(
      {std::move(name), std::move(value), dtype, like != nullptr && like->external});
}

void ModelEditor::add_opset(std::string_view domain, int64_t version) {
  edit_of(Message(model_.file->bytes()))
      .fields.message(field::model::kOpsetImport, opset_proto(domain, version));
}

std::string ModelEditor::unused_name(const std::string& stem) {
  std::string name = stem;
  for (int number = 1; !names().insert(name).second; ++number)
    name = fmt::format("{}_{}", stem, number);
  return name;
}

void ModelEditor::reserve_name(std::string name) { names().insert(std::move(name)); }

std::set<std::string>& ModelEditor::names() {
  if (!names_.empty()) return names_;
  const auto add = [&](const Message& owner, std::string_view name) {
    if (!is_removed(owner)) names_.emplace(name);
  };
  for (const TensorProto& tensor : model_.tensors) add(tensor.encoded, tensor.name);
  for (const GraphProto& graph : model_.graphs) {
    for (const ValueInfo& input : graph.inputs) add(input.encoded, input.name);
    for (const NodeProto& node : graph.nodes) {
      add(node.encoded, node.name);
      for (const std::string_view name : node.outputs) add(node.encoded, name);
    }
  }
  return names_;
}

bool ModelEditor::is_removed(const Message& message) const {
  const auto after = removed_.upper_bound(message.bytes().data());
  return after != removed_.begin() && message.bytes().data() < std::prev(after)->second;
}

void ModelEditor::replace(const Message& message, Dims numbers, Builder fields) {
  Edit& edit = edit_of(message);
  edit.replaced = std::move(numbers);
  edit.fields = std::move(fields);
}

void ModelEditor::replace_data(const TensorProto& tensor, const Array& value) {
  if (tensor.external) {
    external_values_[&tensor] = value;
    return;
  }
  replace(tensor.encoded, data_fields(),
          data_field(value, to_dtype(tensor.data_type), tensor.raw.has_value()));
}

/// Training fills in the zeros, so every element gets an index.
void ModelEditor::replace_data(const SparseProto& sparse, const Array& value) {
  const Array indices = Array::empty(DType::kInt64, {value.size()});
  std::iota(indices.as<int64_t>(), indices.as<int64_t>() + value.size(), 0);
  const auto fill = [&](const TensorProto& part, const Array& elements, DType dtype) {
    using namespace field::tensor;
    external_values_[&part] = Array();
    replace(part.encoded, join(data_fields(), {kDims, kDataType, kExternalData, kDataLocation}),
            Builder()
                .integer(kDims, value.size())
                .integer(kDataType, to_data_type(dtype))
                .append(data_field(elements, dtype, true)));
  };
  fill(*sparse.values, value, to_dtype(sparse.values->data_type));
  fill(*sparse.indices, indices, indices.dtype);
}

void ModelEditor::replace_data(const AttributeProto& attribute, const Array& value) {
  Builder fields;
  std::uint32_t number = 0;
  if (is_float(value.dtype)) {
    number = value.rank() == 0 ? field::attribute::kFloat : field::attribute::kFloats;
    const Array floats = clone(value, DType::kFloat32);
    for (int64_t i = 0; i < floats.size(); ++i) fields.float32(number, floats.as<float>()[i]);
  } else if (value.dtype == DType::kString) {
    number = value.rank() == 0 ? field::attribute::kString : field::attribute::kStrings;
    for (const std::string& text : value.to_strings()) fields.bytes(number, text);
  } else {
    number = value.rank() == 0 ? field::attribute::kInt : field::attribute::kInts;
    for (const int64_t element : value.to_ints()) fields.integer(number, element);
  }
  replace(attribute.encoded, {number}, std::move(fields));
}

Builder ModelEditor::edited(const Message& message) {
  Edit& edit = edit_of(message);
  Builder result = protobuf::rewrite(message, [&](const Field& field, Builder& out) {
    if (!edit.replaced.contains(field.number())) return add_edited(field, out);
    out.append(std::exchange(edit.fields, {}));
    return true;
  });
  result.append(std::move(edit.fields));
  return result;
}

/// Adds `field` to `out` if edits lie in it. Only the messages around an edit are encoded anew.
bool ModelEditor::add_edited(const Field& field, Builder& out) {
  if (field.wire() != protobuf::Wire::kBytes) return false;
  const std::string_view bytes = field.bytes();
  const auto first = edits_.lower_bound(bytes.data());
  if (first == edits_.end() || first->first >= bytes.data() + bytes.size()) return false;
  Edit& edit = edits_[bytes.data()];
  out.append(std::move(edit.before));
  if (edit.text) {
    out.bytes(field.number(), *edit.text);
  } else if (!edit.removed) {
    out.message(field.number(), edited(field.message()));
  }
  return true;
}

void ModelEditor::write_tensors(ModelWriter& writer) {
  std::vector<std::pair<const TensorProto*, size_t>> offsets;
  for (const TensorProto& tensor : model_.tensors) {
    if (!tensor.external || is_removed(tensor.encoded)) continue;
    const auto changed = external_values_.find(&tensor);
    if (changed != external_values_.end() && !changed->second.defined()) continue;
    offsets.emplace_back(&tensor, writer.append([&](protobuf::ByteSink sink) {
      if (changed == external_values_.end()) return sink(*tensor.raw);
      write_raw(changed->second, to_dtype(tensor.data_type), sink);
    }));
  }
  std::map<const Initializer*, size_t> new_offsets;
  for (const Initializer& added : initializers_) {
    if (!added.external) continue;
    new_offsets[&added] =
        writer.append([&](protobuf::ByteSink sink) { write_raw(added.value, added.dtype, sink); });
  }
  const std::string location = writer.finish_data();
  for (const auto& [tensor, offset] : offsets) {
    // All entries are written anew, since a checksum among them would no longer hold.
    replace(tensor->encoded, {field::tensor::kExternalData},
            external_entries(location, offset, tensor->raw->size()));
  }
  for (const Initializer& added : initializers_) {
    const Dims& shape = added.value.shape;
    Builder fields;
    fields.message(field::graph::kInitializer,
                   added.external ? external_tensor_proto(added.name, added.dtype, shape, location,
                                                          new_offsets[&added])
                                  : tensor_header(added.name, added.dtype, shape)
                                        .append(data_field(added.value, added.dtype, true)));
    if (model_.ir_version < kIrWithPlainInitializers)
      fields.message(field::graph::kInput, value_info(added.name, {added.dtype, shape}));
    append_to_graph(std::move(fields));
  }
}

formats::Notes ModelEditor::save(const formats::Destination& to,
                                 const formats::Metadata& metadata) {
  ModelWriter writer(to);
  write_tensors(writer);
  const Message whole(model_.file->bytes());
  for (const Field& field : whole) {
    if (field.number() == field::model::kMetadata &&
        metadata.contains(std::string(parse_entry(field.message()).first))) {
      remove(field.message());
    }
  }
  for (const auto& [key, text] : metadata) {
    if (!text.empty()) edit_of(whole).fields.message(field::model::kMetadata, entry(key, text));
  }
  return writer.commit(edited(whole));
}

}  // namespace pullback::onnx
