#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/arrow_rows.h"
#include "data/records.h"
#include "pullback/arrays.h"

// Tables in memory. They are spelled as JSON Lines, so that they are read as files are.
namespace pullback::data {

/// Writes a list of cells for each row, a part at a time.
class FrameText {
 public:
  /// The columns of `stream`, which may be null, and then `columns`.
  FrameText(ArrowArrayStream* stream, const NamedArrays& columns);

  /// Appends some more to `text`, or returns false at the end.
  bool read_more(std::string& text);

  std::vector<std::string> names;
  std::vector<std::optional<DType>> dtypes;

 private:
  bool append_row(std::string& text);

  std::optional<ArrowRows> stream_;
  std::vector<Array> columns_;
  /// The cells of `columns_`, for the block of rows that `row_` lies in.
  std::vector<std::vector<std::string>> block_;
  int64_t row_ = 0;
  bool ended_ = false;
};

std::unique_ptr<Records> frame_records(const std::string& path, ArrowArrayStream* stream,
                                       const NamedArrays& columns);

}  // namespace pullback::data
