#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "data/records.h"
#include "tensor/function_ref.h"

// Tables in JSON. `Json` would not do: it holds a whole file, rounds long numbers, and refuses the
// NaN that Python writes.
namespace pullback::data {

/// Appends some more to a text that starts on the given line, or returns false at the end.
using MoreText = FunctionRef<bool(std::string& text, int64_t first_line)>;

/// Whether a text file holds JSON, by its name or by how it starts.
bool is_json(const std::string& path, std::string_view start);

/// Reads JSON Lines, or one JSON list of records. Records are objects, whose keys name the columns
/// in the order in which they first appear, or else lists of cells, as a sheet's rows are. A cell
/// that is a list or an object becomes its JSON text.
std::unique_ptr<Records> read_json_records(const std::string& path, std::string start,
                                           MoreText more);

/// The same for a table that a program has turned into JSON Lines: a list of the columns' names,
/// and then a list of cells for each row.
std::unique_ptr<Records> read_named_json_rows(const std::string& path, std::string start,
                                              MoreText more);

/// Appends `text`, which is UTF-8, as a JSON string.
void append_json_string(std::string& json, std::string_view text);

}  // namespace pullback::data
