#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "data/numbers.h"
#include "dataset/cell_writer.h"
#include "dataset/column_roles.h"

namespace pullback::dataset {

/// What becomes of a cell without a value.
enum class Missing : std::uint8_t { kRefuse, kMean, kDrop };

/// By the options, or else as the model remembers.
Missing missing_rule(const DatasetBuilder& builder);

/// Turns the cells of the columns that feed one input into its data, a row at a time.
class FeatureWriter {
 public:
  FeatureWriter(const DatasetBuilder& builder, const data::Table& table, const ColumnRoles& roles,
                const ColumnRoles::Feature& feature);

  /// Whether any of the current row's cells has no value.
  [[nodiscard]] bool lacks_a_value(const data::Table& table) const;
  /// Adds the current row's cells, up to the first with a value. One counts as missing only if the
  /// row would be read all the same.
  void count_cells(const data::Table& table, CellCounts& counts) const;
  /// A row that is no example only keeps its place, so nothing is said of its categories.
  void read(data::Table& table, bool is_example);
  /// For a row that is left out. Its numbers still count towards the table's totals.
  void skip(data::Table& table) const;
  /// Makes `rows`, with the gaps filled.
  void finish(DatasetBuilder& builder, const data::Table& table);

  data::RowReader rows;
  /// Of each feature in the training data, if there is a rule for missing values.
  std::vector<double> means;
  /// The columns that say yes or no.
  std::set<size_t> yes_no;

 private:
  void read_number(data::Table& table, size_t column);
  void find_means(DatasetBuilder& builder, const data::Table& table);
  void fill_gaps();

  const ColumnRoles::Feature& feature_;
  Missing missing_;
  /// Whether a gap is read as NaN, either to be filled later or for the model to fill.
  bool takes_gaps_;
  std::map<size_t, OneHotEncoder> encoders_;
  data::NumberWriter numbers_;
  std::vector<data::Numeral> list_;
  int64_t count_ = 0;
  int64_t gaps_ = 0;
};

}  // namespace pullback::dataset
