#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "dataset/builder.h"

// Choosing and fitting the scaling of a table's columns.
namespace pullback::dataset {

/// Whether `DataOptions::scale` asks for a scaling that follows from the data's own statistics.
inline bool is_fitted(std::string_view kind) { return kind == "standard" || kind == "minmax"; }

/// For data that is not trained on: fails if `kind` would need statistics that the model lacks.
void refuse_fitting(const ir::Module& module, const std::string& kind);

/// The statistics of some columns, over the rows that were added.
class ColumnStatistics {
 public:
  struct Column {
    int64_t count = 0;  ///< Of the cells that are not NaN.
    double mean = 0;
    double squares = 0;  ///< The sum of the squared differences from the mean.
    double least = INFINITY;
    double most = -INFINITY;
  };

  explicit ColumnStatistics(size_t width) : columns_(width) {}

  /// Adds rows whose elements run through the columns again and again.
  void add(const Array& rows);

  [[nodiscard]] const std::vector<Column>& columns() const { return columns_; }
  [[nodiscard]] static double deviation(const Column& column);
  [[nodiscard]] bool are_integers() const { return integers_; }
  /// For "standard" or "minmax". A model may be published, so this keeps no row's exact value,
  /// unless `exact` asks for the statistics as they are.
  [[nodiscard]] ColumnScaling scaling(std::string_view kind, bool exact = false) const;

 private:
  std::vector<Column> columns_;
  bool integers_ = true;
};

/// `scaling` for these features, but with those of one-hot columns left at 0 and 1.
ColumnScaling without_one_hot(ColumnScaling scaling, const std::vector<std::string>& features,
                              const data::Json& preprocessing);

/// The columns of a table that feed one input, or if `input` is null, that are numeric labels.
struct TableColumns {
  const ir::Value* input;
  std::vector<std::string> names;
  data::RowReader rows;
};

/// The scaling that the options or the model ask for, by column; null for none. It is noted, and
/// added to the preprocessing of the builder's examples.
data::Json choose_scaling(DatasetBuilder& builder, const data::Table& table,
                          const std::vector<TableColumns>& groups);

/// The statistics of the columns in some examples.
struct TableStatistics {
  explicit TableStatistics(const Dataset& data);

  /// By the names of the float inputs that columns feed.
  std::map<std::string, ColumnStatistics> inputs;
  /// For each objective. Labels that are no table's columns count as one column.
  std::vector<ColumnStatistics> labels;
};

/// `data` with these inputs scaled, and each objective's labels. A checkpoint knows the scaling by
/// its `description`.
Dataset scaled(const Dataset& data, const std::map<std::string, ColumnScaling>& inputs,
               const std::vector<ColumnScaling>& labels, const std::string& description);

/// The name of one of a graph's outputs, which gets one if it has none. Empty for any other value.
std::string output_name(ir::Module& module, const ir::Value* value);

}  // namespace pullback::dataset
