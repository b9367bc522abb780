#include "formats/onnx/source.h"

#include <numeric>

#include "formats/onnx/model_writer.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

using protobuf::Builder;
using protobuf::Field;
using protobuf::Message;

/// New contents for messages of the file, by the address of their old ones.
using Edits = std::map<const char*, Builder>;

/// Adds `field` to `out` if edits lie in it. Only the messages around an edit are encoded anew.
bool add_edited(const Field& field, Edits& edits, Builder& out) {
  if (field.wire() != protobuf::Wire::kBytes) return false;
  const std::string_view bytes = field.bytes();
  const auto edit = edits.lower_bound(bytes.data());
  if (edit == edits.end() || edit->first >= bytes.data() + bytes.size()) return false;
  const auto inner = [&](const Field& part, Builder& parts) {
    return add_edited(part, edits, parts);
  };
  out.message(field.number(), edit->first == bytes.data()
                                  ? std::move(edit->second)
                                  : protobuf::rewrite(field.message(), inner));
  return true;
}

/// `message` with `fields` in the place of those that have one of `numbers`.
Builder replace(const Message& message, const Dims& numbers, Builder fields) {
  Builder result = protobuf::rewrite(message, [&](const Field& field, Builder& out) {
    if (!numbers.contains(field.number())) return false;
    out.append(std::exchange(fields, {}));
    return true;
  });
  result.append(std::move(fields));
  return result;
}

Builder with_data(const TensorProto& tensor, const Array& value) {
  using namespace field::tensor;
  return replace(
      tensor.encoded,
      {kFloatData, kInt32Data, kStringData, kInt64Data, kRawData, kDoubleData, kUInt64Data},
      data_field(value, to_dtype(tensor.data_type), tensor.raw.has_value()));
}

/// Training fills in the zeros, so every element gets an index.
Builder with_data(const SparseProto& sparse, const Array& value) {
  const Dims count = {value.size()};
  const DType dtype = to_dtype(sparse.values->data_type);
  const Array indices = Array::empty(DType::kInt64, count);
  std::iota(indices.as<int64_t>(), indices.as<int64_t>() + value.size(), 0);
  Builder fields;
  fields.message(
      field::sparse::kValues,
      tensor_header(sparse.values->name, dtype, count).append(data_field(value, dtype, true)));
  fields.message(field::sparse::kIndices, tensor_header(sparse.indices->name, indices.dtype, count)
                                              .append(data_field(indices, indices.dtype, true)));
  return replace(sparse.encoded, {field::sparse::kValues, field::sparse::kIndices},
                 std::move(fields));
}

Builder with_data(const AttributeProto& attribute, const Array& value) {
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
  return replace(attribute.encoded, {number}, std::move(fields));
}

/// One writing of a model, with its external data.
class OnnxSaver {
 public:
  OnnxSaver(const ModelProto& model, const formats::Destination& to) : model_(model), writer_(to) {}

  void change(const StoredProto& place, const Array& value) {
    const auto* const* tensor = std::get_if<const TensorProto*>(&place);
    if (tensor != nullptr && (*tensor)->external) {
      changed_.emplace(*tensor, value);
      return;
    }
    std::visit([&](const auto* old) { edit(old->encoded, with_data(*old, value)); }, place);
  }

  formats::Notes save(const formats::Metadata& metadata) {
    write_external_data();
    Builder model =
        protobuf::rewrite(Message(model_.file->bytes()), [&](const Field& field, Builder& out) {
          if (field.number() != field::model::kMetadata) return add_edited(field, edits_, out);
          return metadata.contains(std::string(parse_entry(field.message()).first));
        });
    for (const auto& item : metadata)
      model.message(field::model::kMetadata, entry(item.first, item.second));
    return writer_.commit(model);
  }

 private:
  void edit(const Message& old, Builder fields) { edits_[old.bytes().data()] = std::move(fields); }

  void write_external_data() {
    std::vector<std::pair<const TensorProto*, size_t>> offsets;
    for (const TensorProto& tensor : model_.tensors) {
      if (!tensor.external) continue;
      const auto changed = changed_.find(&tensor);
      offsets.emplace_back(&tensor, writer_.append([&](protobuf::ByteSink sink) {
        if (changed == changed_.end()) return sink(*tensor.raw);
        write_raw(changed->second, to_dtype(tensor.data_type), sink);
      }));
    }
    const std::string location = writer_.finish_data();
    for (const auto& [tensor, offset] : offsets) {
      // All entries are written anew, since a checksum among them would no longer hold.
      edit(tensor->encoded, replace(tensor->encoded, {field::tensor::kExternalData},
                                    external_entries(location, offset, tensor->raw->size())));
    }
  }

  const ModelProto& model_;
  ModelWriter writer_;
  Edits edits_;
  std::map<const TensorProto*, Array> changed_;  ///< Of the external tensors.
};

class OnnxFile final : public formats::ModelFile {
 public:
  OnnxFile(std::shared_ptr<const ModelProto> model, std::map<std::string, StoredProto> places)
      : ModelFile(model->file, formats::Metadata(model->metadata.begin(), model->metadata.end())),
        model_(std::move(model)),
        places_(std::move(places)) {
    for (const std::filesystem::path& file : external_files(*model_)) add_file(file);
  }

  [[nodiscard]] std::string description() const override {
    std::string text = "ONNX";
    if (const auto opset = model_->opsets.find(""); opset != model_->opsets.end()) {
      text += fmt::format(", opset {}", opset->second);
    }
    if (model_->producer.empty()) return text;
    text += fmt::format(", from {}", model_->producer);
    if (!model_->producer_version.empty()) text += fmt::format(" {}", model_->producer_version);
    return text;
  }

  [[nodiscard]] bool suits(const std::filesystem::path& path) const override {
    return ends_in(path, ".onnx");
  }

  formats::Notes save(const formats::Destination& to, const formats::Weights& changed,
                      const formats::Metadata& added) const override {
    OnnxSaver saver(*model_, to);
    for (const auto& [key, value] : changed) {
      const auto place = places_.find(key);
      if (place == places_.end()) {
        fail("{}: \"{}\" is not a weight of the file that was loaded", to.path.string(), key);
      }
      saver.change(place->second, value);
    }
    return saver.save(added);
  }

 private:
  std::shared_ptr<const ModelProto> model_;
  std::map<std::string, StoredProto> places_;
};

}  // namespace

std::shared_ptr<const formats::ModelFile> make_source(std::shared_ptr<const ModelProto> model,
                                                      std::map<std::string, StoredProto> places) {
  return std::make_shared<OnnxFile>(std::move(model), std::move(places));
}

}  // namespace pullback::onnx
