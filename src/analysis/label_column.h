#pragma once

#include <string>
#include <vector>

#include "analysis/answer.h"
#include "data/table.h"

// Which columns of a table are the labels and the features, where no option or stored name says.
namespace pullback::analysis {

/// The input that takes its columns by their positions.
struct InputColumns {
  /// 0 if every input has its data already; `kUnknown` if any number of columns may do.
  int64_t width = 0;
  bool takes_text = false;
};

/// The output that the labels are for.
struct OutputColumns {
  /// The scores or values of one example; `kUnknown` for a head that is yet to be made.
  int64_t width = kUnknown;
  /// Whether the graph shows them to be scores of classes.
  bool classifies = false;
  std::vector<std::string> classes = {};
};

/// Those of the `free` columns that feed `input`. Ids, and columns of the wrong type, are left out
/// if exactly its width then remains. A list of numbers counts for each of them.
data::Columns feature_columns(const data::Table& table, const data::Columns& free,
                              const InputColumns& input);

/// The one of the `free` columns that is called "label", "target", "class" or "y", if any.
std::optional<size_t> usual_label_column(const data::Table& table, const data::Columns& free);

/// The labels among the `free` columns: the one with a usual name, or else what fits the model. If
/// that leaves a doubt it fails, naming the candidates.
Answer<data::Columns> label_columns(data::Table& table, const data::Columns& free,
                                    const InputColumns& input, const OutputColumns& output);

/// Fewer rows than this may be alike by chance.
inline constexpr int64_t kFewestConstantRows = 5;
[[noreturn]] void refuse_constant_labels(const data::Table& table, size_t column);

}  // namespace pullback::analysis
