#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pullback/dtype.h"

struct ArrowArrayStream;

namespace pullback::data {

/// Reads a table by Arrow's C stream interface, a batch at a time, and spells its cells as JSON.
/// Categories become their values, dates and times ISO 8601, and structs and maps objects.
class ArrowRows {
 public:
  explicit ArrowRows(ArrowArrayStream& stream);
  ~ArrowRows();

  /// Appends the cells of the next row with commas between them, or returns false at the end.
  bool append_row(std::string& json);

  std::vector<std::string> names;
  /// For each column of numbers or truth values.
  std::vector<std::optional<DType>> dtypes;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pullback::data
