#include "formats/onnx/source.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "data/atomic_file.h"
#include "data/companion.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"
#include "tensor/fail.h"

namespace pullback::onnx {
namespace {

namespace fs = std::filesystem;
using protobuf::Builder;
using protobuf::Field;
using protobuf::Message;

/// New contents for messages of the file, by the address of their old ones.
using Edits = std::map<const char*, Builder>;

using Metadata = std::map<std::string, std::string, std::less<>>;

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

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

/// One writing of a model, with its external data.
class Saver {
 public:
  Saver(const ModelProto& model, fs::path path) : model_(model), path_(std::move(path)) {}

  void change(const Place& place, const Array& value) {
    const auto* const* tensor = std::get_if<const TensorProto*>(&place);
    if (tensor != nullptr && (*tensor)->external) {
      changed_.emplace(*tensor, value);
      return;
    }
    std::visit([&](const auto* old) { edit(old->encoded, with_data(*old, value)); }, place);
  }

  void save(const Metadata& metadata) {
    data::AtomicFile file(path_);
    write_external_data();
    Builder model =
        protobuf::rewrite(Message(model_.file->bytes()), [&](const Field& field, Builder& out) {
          if (field.number() != field::model::kMetadata) return add_edited(field, edits_, out);
          return metadata.contains(parse_entry(field.message()).first);
        });
    for (const auto& item : metadata)
      model.message(field::model::kMetadata, entry(item.first, item.second));
    model.write([&](std::string_view bytes) { file.write(bytes); });
    file.finish();
    for (data::AtomicFile& data : data_files_) data.finish();
    for (data::AtomicFile& data : data_files_) data.commit();
    file.commit();
  }

 private:
  using TensorProtos = std::vector<const TensorProto*>;

  void edit(const Message& old, Builder fields) { edits_[old.bytes().data()] = std::move(fields); }

  /// A model that replaces its source keeps its data files. One that goes elsewhere gets a file
  /// named after it, so that it takes over neither the source's data nor another model's.
  void write_external_data() {
    std::map<std::string, TensorProtos> by_file;
    for (const TensorProto& tensor : model_.tensors) {
      if (tensor.external) by_file[tensor.external->file->path()].push_back(&tensor);
    }
    if (by_file.empty()) return;
    const auto is_source_data = [&](const fs::path& path) {
      return std::any_of(by_file.begin(), by_file.end(),
                         [&](const auto& entry) { return same_file(path, entry.first); });
    };
    if (is_source_data(path_)) fail("{}: this file holds the model's weights", path_.string());
    const fs::path folder = fs::absolute(path_).parent_path();
    if (same_file(folder, model_.path.parent_path()) && same_file(path_, model_.path)) {
      for (auto& entry : by_file) patch(entry.first, entry.second);
      return;
    }
    std::string location = path_.filename().string() + ".data";
    while (is_source_data(folder / location)) location += ".data";
    data::AtomicFile& file = data_files_.emplace_back(data::companion(path_, folder / location));
    for (const auto& entry : by_file) {
      for (const TensorProto* tensor : entry.second) append(file, location, *tensor);
    }
  }

  /// Copies a data file with every offset kept: other models may read it too.
  void patch(const std::string& path, TensorProtos& tensors) {
    std::stable_sort(tensors.begin(), tensors.end(), [](const auto* a, const auto* b) {
      return a->external->offset < b->external->offset;
    });
    const std::string_view old = tensors.front()->external->file->bytes();
    data::AtomicFile& file = data_files_.emplace_back(path);
    TensorProtos overlapping;
    for (const TensorProto* tensor : tensors) {
      const External& external = *tensor->external;
      if (external.offset < file.size()) {
        overlapping.push_back(tensor);
        continue;
      }
      file.write(old.substr(file.size(), external.offset - file.size()));
      write(file, external.location, *tensor);
    }
    file.write(old.substr(file.size()));
    for (const TensorProto* tensor : overlapping) append(file, tensor->external->location, *tensor);
  }

  void append(data::AtomicFile& file, std::string_view location, const TensorProto& tensor) {
    file.write(std::string(-file.size() % kAlignment, '\0'));
    write(file, location, tensor);
  }

  void write(data::AtomicFile& file, std::string_view location, const TensorProto& tensor) {
    const size_t offset = file.size();
    const auto changed = changed_.find(&tensor);
    if (changed == changed_.end()) {
      file.write(*tensor.raw);
      if (location == tensor.external->location && offset == tensor.external->offset) return;
    } else {
      write_raw(changed->second, to_dtype(tensor.data_type),
                [&](std::string_view bytes) { file.write(bytes); });
    }
    // The entries are written anew, since a checksum among them would no longer hold.
    edit(tensor.encoded, replace(tensor.encoded, {field::tensor::kExternalData},
                                 external_entries(location, offset, tensor.raw->size())));
  }

  const ModelProto& model_;
  fs::path path_;
  Edits edits_;
  std::map<const TensorProto*, Array> changed_;  ///< Of the external tensors.
  std::deque<data::AtomicFile> data_files_;
};

class OnnxSource final : public ir::Source {
 public:
  OnnxSource(std::shared_ptr<const ModelProto> model, std::map<std::string, Place> places)
      : model_(std::move(model)), places_(std::move(places)) {}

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

  void save(const std::string& path, const std::map<std::string, Array>& changed) const override {
    Saver saver(*model_, path);
    for (const auto& entry : changed) {
      const auto place = places_.find(entry.first);
      if (place == places_.end()) {
        fail("{}: \"{}\" is not a weight of the file that was loaded", path, entry.first);
      }
      saver.change(place->second, entry.second);
    }
    saver.save(added_);
  }

  [[nodiscard]] std::string metadata(const std::string& key) const override {
    if (const auto added = added_.find(key); added != added_.end()) return added->second;
    const auto loaded = model_->metadata.find(key);
    return loaded == model_->metadata.end() ? "" : std::string(loaded->second);
  }

  [[nodiscard]] std::shared_ptr<const Source> with_metadata(
      const std::string& key, const std::string& text) const override {
    auto source = std::make_shared<OnnxSource>(*this);
    source->added_[key] = text;
    return source;
  }

  [[nodiscard]] std::map<std::string, std::string> all_metadata() const {
    std::map<std::string, std::string> entries(added_.begin(), added_.end());
    for (const auto& item : model_->metadata) entries.emplace(item.first, item.second);
    return entries;
  }

 private:
  std::shared_ptr<const ModelProto> model_;
  std::map<std::string, Place> places_;
  Metadata added_;
};

}  // namespace

std::shared_ptr<const ir::Source> make_source(std::shared_ptr<const ModelProto> model,
                                              std::map<std::string, Place> places) {
  return std::make_shared<OnnxSource>(std::move(model), std::move(places));
}

std::map<std::string, std::string> metadata_of(const ir::Source* source) {
  const auto* file = dynamic_cast<const OnnxSource*>(source);
  return file != nullptr ? file->all_metadata() : std::map<std::string, std::string>();
}

}  // namespace pullback::onnx
