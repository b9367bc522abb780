#pragma once

#include "formats/common/flat_draft.h"
#include "formats/tflite/archive.h"
#include "formats/tflite/model.h"
#include "tensor/array.h"

namespace pullback::tflite {

using formats::FlatDraft;

struct NewTensor {
  std::string name;
  DType dtype;
  Dims shape;  ///< With -1 for an axis that is open.
  TensorQuantization quantization = {};
  Array values = {};  ///< Of a constant.
};

struct NewOperator {
  std::string_view name;  ///< Of a builtin op.
  std::vector<int> inputs;
  int output;
  int options_type = 0;
  FlatDraft options = {};
  int version = 1;
};

/// Writes a file again with some changes, and with everything else that it had.
class TfliteEditor {
 public:
  /// New tensors and operators go into `subgraph`.
  TfliteEditor(const Model& model, size_t subgraph);

  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] size_t subgraph() const { return subgraph_; }

  /// Gives constants one buffer with these bytes, which no other tensor shares.
  void set_constants(const std::vector<TensorId>& ids, std::string bytes);
  void set_quantization(TensorId id, const std::vector<float>& scales,
                        const std::vector<int64_t>& zero_points);

  [[nodiscard]] std::string_view metadata(std::string_view name) const;
  /// Empty bytes remove the entry.
  void set_metadata(std::string_view name, std::string bytes);

  /// Returns its index.
  int add_tensor(const NewTensor& tensor);
  void rename_tensor(int tensor, std::string_view name);
  /// Adds operators before all others, or after them.
  void add_operators(std::vector<NewOperator> operators, bool first);
  /// Lets `tensor` be the input or the output that `old` was, in the signatures too.
  void replace_port(bool is_input, int old, int tensor);
  /// Makes `tensor` the only output, and drops what it does not need. That renumbers the tensors.
  void keep_only(int tensor, std::string_view name_in_signatures);

  /// The bytes of the file. The editor is then spent.
  [[nodiscard]] std::string finish();

  /// The files that follow the model, if an archive does.
  std::optional<ArchiveMembers> files;

 private:
  FlatDraft& subgraph_table(size_t index);
  FlatDraft& tensor_table(TensorId id);
  std::vector<FlatDraft*> signature_tables();
  /// Lets `holders` name a buffer with `bytes`: the one that they have, if it is theirs alone.
  void set_buffer(const std::vector<FlatDraft*>& holders, int slot, std::string bytes);
  void release_buffer(size_t buffer);
  std::uint32_t code_for(std::string_view name, int version);
  void drop_tensors(const std::vector<bool>& needed);

  const Model& model_;
  size_t subgraph_;
  FlatDraft root_;
  /// For each buffer, the tensors and the entries of metadata that name it.
  std::vector<size_t> users_;
  /// The new bytes of buffers that lie after the FlatBuffer.
  std::map<size_t, std::string> outside_;
  std::map<std::string, std::string, std::less<>> metadata_;
};

}  // namespace pullback::tflite
