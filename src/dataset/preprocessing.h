#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/json.h"
#include "dataset/label_kind.h"
#include "graph/module.h"

// The preprocessing of a model's training data, which is stored with it for later data.
namespace pullback::dataset {

/// (x - offset) / scale, with one of each for each column; empty for none.
struct ColumnScaling {
  std::vector<double> offsets;
  std::vector<double> scales;

  [[nodiscard]] bool empty() const { return offsets.empty(); }
  /// Both give new arrays of f64.
  [[nodiscard]] Array apply(const Array& rows) const;
  [[nodiscard]] Array undo(const Array& rows) const;
};

/// A number for each column, in the dtype of `value` and shaped like one of its examples.
Tensor by_column(const ir::Value* value, const std::vector<double>& numbers);

/// Scalings by the names of values. An input is scaled on its way in, and an output's scaling is
/// undone on its way out.
struct ModelScaling {
  [[nodiscard]] bool empty() const { return inputs.empty() && outputs.empty(); }

  std::map<std::string, ColumnScaling> inputs = {};
  std::map<std::string, ColumnScaling> outputs = {};
  /// Whether it is folded into the first and last layers' weights, rather than into nodes.
  bool in_weights = false;
};

/// The scaling that a model does itself, so that it takes and gives the data's own units.
ModelScaling folded_scaling(const ir::Module& module);
void store_folded_scaling(ir::Module& module, const ModelScaling& scaling);

/// Whether a loss depends only on the differences between outputs and labels. Only for such a loss
/// are targets scaled.
bool measures_differences(std::string_view loss);

/// What is known of one objective's labels.
struct LabelInfo {
  std::string output;  ///< The name of the value that they are for, if the user gave it.
  std::vector<std::string> columns;
  std::vector<std::string> classes;
  ColumnScaling scaling;
  Dims row_shape;
  bool whole = true;  ///< Whether all are integers.
  /// Whether each row is 0 or more and adds up to 1.
  bool distributions = true;
  double least = 0;
  double most = 0;
  /// The labels of the examples that hold `least` and `most`, each with its place in the data.
  std::vector<std::pair<std::string, Array>> extremes;
  LabelKind kind = LabelKind::kPlain;
  /// What else it takes to measure or show labels of that kind. It is stored with the model.
  data::Json details = {};
};

/// A save writes it into the model's file.
void store_preprocessing(ir::Module& module, const data::Json& preprocessing);

/// What `store_preprocessing` stored with a graph or its file; null if nothing. It fails, naming
/// the file, for another version of the format, and for columns, labels or scaling that make no
/// sense.
data::Json stored_preprocessing(const ir::Module& module);

/// What the labels of each objective were, as far as `remembered` says.
std::vector<LabelInfo> stored_labels(const data::Json& remembered);

/// The value that these labels are for; null if the graph no longer has it.
const ir::Value* output_for(ir::Module& module, const LabelInfo& info);

/// Fails unless `table` gives each of its columns a finite offset, and a finite scale other than 0.
void check_scaling(const data::Json& table);

/// The scaling that such a table gives to these columns.
ColumnScaling scaling_of(const data::Json& table, const std::vector<std::string>& columns);

}  // namespace pullback::dataset
