#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pullback::data {

/// The items of a cell that holds a list of strings or numbers: in JSON, or as Python and NumPy
/// print one, which is what pandas writes into a CSV file. Nothing for any other cell.
std::optional<std::vector<std::string>> parse_list_cell(std::string_view cell);

/// The parts of a text between spaces, tabs and line ends.
std::vector<std::string> split_at_spaces(std::string_view text);

}  // namespace pullback::data
