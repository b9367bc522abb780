#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "formats/common/model_file.h"
#include "formats/onnx/proto.h"

namespace pullback::onnx {

class ModelWriter;

/// Where a file keeps a stored value. An attribute is a Constant's number or list.
using StoredProto = std::variant<const TensorProto*, const SparseProto*, const AttributeProto*>;

/// Changes to a parsed model. Saving applies them, and streams every other byte as it was read.
/// A part of the model is known by its address, so each argument must be a view of the file.
class ModelEditor {
 public:
  explicit ModelEditor(const ModelProto& model) : model_(model) {}

  [[nodiscard]] const ModelProto& model() const { return model_; }

  /// Gives a stored value new elements, which are converted to the file's dtype.
  void set_data(const StoredProto& place, const Array& value);
  /// Changes one occurrence of a name, such as `node.inputs[1]`. The last call counts.
  void rename(std::string_view occurrence, std::string name);
  /// Leaves a message out, with any changes inside it.
  void remove(const protobuf::Message& message);
  /// Whether a message, or one around it, is left out.
  [[nodiscard]] bool is_removed(const protobuf::Message& message) const;
  /// Puts `fields` in front of the field that holds `message`, even if that is removed.
  void insert_before(const protobuf::Message& message, protobuf::Builder fields);
  /// Adds fields at the end of the main graph.
  void append_to_graph(protobuf::Builder fields);
  /// Adds an initialiser to the main graph. With `like`, it has that tensor's dtype, and is
  /// external if that is.
  void add_initializer(std::string name, Array value, const TensorProto* like = nullptr);
  void add_opset(std::string_view domain, int64_t version);

  /// A name like `stem` that is not reserved or given out, and that no value or node has, apart
  /// from those that were removed before the first call.
  std::string unused_name(const std::string& stem);
  void reserve_name(std::string name);

  /// Writes the model and its external data, once. An entry of `metadata` replaces the file's, and
  /// an empty one removes it.
  formats::Notes save(const formats::Destination& to, const formats::Metadata& metadata);

 private:
  /// What happens to one field of the file.
  struct Edit {
    protobuf::Builder before;
    bool removed = false;
    std::optional<std::string> text;
    /// For a message: `fields` take the place of those with these numbers, or else come last.
    Dims replaced;
    protobuf::Builder fields;
  };

  struct Initializer {
    std::string name;
    Array value;
    DType dtype;
    bool external;
  };

  Edit& edit_of(const protobuf::Message& message) { return edits_[message.bytes().data()]; }
  void replace(const protobuf::Message& message, Dims numbers, protobuf::Builder fields);
  void replace_data(const TensorProto& tensor, const Array& value);
  void replace_data(const SparseProto& sparse, const Array& value);
  void replace_data(const AttributeProto& attribute, const Array& value);
  protobuf::Builder edited(const protobuf::Message& message);
  bool add_edited(const protobuf::Field& field, protobuf::Builder& out);
  void write_tensors(ModelWriter& writer);
  std::set<std::string>& names();

  const ModelProto& model_;
  /// By the address of the field's old contents.
  std::map<const char*, Edit> edits_;
  /// From the start of each removed message to its end.
  std::map<const char*, const char*> removed_;
  /// Undefined for a tensor that moves into the model.
  std::map<const TensorProto*, Array> external_values_;
  std::vector<Initializer> initializers_;
  std::set<std::string> names_;
};

}  // namespace pullback::onnx
