#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensor/array.h"

// The parts of a page that needs no other file and runs no script. Any text given stays text.
namespace pullback::tasks::html {

std::string escaped(std::string_view text);
std::string row_of(const std::vector<std::string>& cells, std::string_view tag = "td");
/// A table of `rows` under a heading. `style` is "words", "matrix" or empty for numbers.
std::string section(std::string_view title, std::string_view style, const std::string& rows);
/// Shows u8[height, width, 3].
std::string image(const Array& pixels);
std::string page(std::string_view title, const std::string& body);

using Points = std::vector<std::pair<double, double>>;

struct Line {
  std::string name;
  Points points;
};

/// Each line has the colour that `legend` shows for its position. The axes start at or below 0.
std::string chart(const std::vector<Line>& lines, std::string_view across, std::string_view up,
                  int width);
std::string legend(const std::vector<Line>& lines);
inline constexpr size_t kMostLines = 10;

}  // namespace pullback::tasks::html
