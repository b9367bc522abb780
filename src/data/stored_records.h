#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/records.h"

namespace pullback::data {

/// Records that are written once and can be read again and again. Beyond half a megabyte they lie
/// in a temporary file. Only cells with text take room, so sparse rows stay small.
class StoredRecords : public Records {
 public:
  using Records::Records;

  /// All of the records of `source`, from its start.
  static std::unique_ptr<StoredRecords> copy_of(Records& source);

  /// Adds a cell to the record that is being written.
  void add_cell(size_t column, CellType type, std::string_view text);
  void end_record(const RecordPlace& place, size_t size);
  /// Follows the last record. With `pads`, each is read with as many cells as the widest has.
  void finish(bool pads);
  /// From now on, the cells that were added to column `i` are read in `columns[i]`, of `count`.
  void move_columns(std::vector<size_t> columns, size_t count);

  void restart() override;
  bool next() override;
  [[nodiscard]] size_t position() const override { return position_; }

 private:
  /// The next `size` bytes, which last until the next call.
  const char* take(size_t size);

  RowWriter writer_;
  std::string record_;
  size_t length_ = 0;
  size_t widest_ = 0;
  bool pads_ = false;
  /// Empty if no column has moved.
  std::vector<size_t> moved_;

  RowReader bytes_;
  Array block_;
  size_t block_start_ = 0;
  size_t position_ = 0;
  /// The cells of the current record that have text.
  std::vector<size_t> filled_;
};

}  // namespace pullback::data
