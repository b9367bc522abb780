#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "data/numbers.h"
#include "data/table.h"

namespace pullback::dataset {

/// Collects the cells of some columns as one array, a row at a time.
class CellWriter {
 public:
  enum Kind : std::uint8_t {
    kNumbers,
    /// Labels in one column of numbers. They become `kNames` if some are classes such as "3+".
    kCodes,
    /// For one column of text, positions in `names`.
    kNames,
    kStrings
  };

  CellWriter(Kind how, data::Columns columns) : kind(how), columns_(std::move(columns)) {}
  /// Strings. One that differs from a single category only in case or spaces is taken for that.
  CellWriter(data::Columns columns, std::set<std::string> categories);

  void read(data::Table& table);
  /// Makes `rows`.
  void finish(const data::Table& table, int64_t count);
  /// Writes classes that are numbers as the table does.
  void respell(std::vector<std::string>& classes) const;

  Kind kind;
  data::RowReader rows;
  std::vector<std::string> names;

 private:
  /// A cell that is no number, among `kCodes`.
  struct Oddity {
    int64_t first_line;
    bool repeated = false;
  };

  void read_name(const std::string& cell);
  void read_code(data::Table& table);
  void read_string(data::Table& table, size_t column);

  data::Columns columns_;
  data::NumberWriter numbers_;
  data::RowWriter indices_;
  std::unordered_map<std::string, int64_t> positions_;
  std::map<double, std::string> spellings_;
  std::map<std::string, Oddity> oddities_;
  std::set<std::string> categories_;
  std::unordered_multimap<std::string, std::string> by_folded_case_;
  size_t string_bytes_ = 0;
  bool noted_respelled_ = false;
  bool noted_unknown_ = false;
};

}  // namespace pullback::dataset
