#include "data/csv_records.h"

#include <algorithm>

#include "tensor/fail.h"

namespace pullback::data {
namespace {

constexpr size_t kNone = std::string_view::npos;

/// What is left is alike for the numbers or the numbered ids in a column.
std::string without_digits(std::string cell) {
  std::erase_if(cell, [](char c) { return (c >= '0' && c <= '9') || c == '.' || c == '-'; });
  return cell;
}

}  // namespace

void CsvRecords::restart() {
  position_ = 0;
  next_line_ = 1;
  quotes_cells_ = false;
}

bool CsvRecords::are_rows(std::string_view lines) const {
  std::string text(lines);
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::vector<std::string>> rows;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    if (end > start) rows.push_back(split(text.substr(start, end - start), separator));
  }
  const size_t width = rows[0].size();
  const size_t count = rows.size();
  std::erase_if(rows, [&](const auto& row) { return row.size() != width; });
  if (width < 2 || 4 * rows.size() < 3 * count) return false;
  if (separator == '\t') return true;
  // Text often has commas in it, so another column must also look alike from line to line.
  for (size_t i = 0; i < width; ++i) {
    const std::string& own = (i < cells_.size() ? rows.front() : rows.back())[i];
    const std::string pattern = without_digits(own);
    const auto is_alike = [&](const auto& row) {
      return !row[i].empty() && without_digits(row[i]) == pattern;
    };
    if (i != cells_.size() && std::ranges::count_if(rows, is_alike) > 1) return true;
  }
  return false;
}

const char* CsvRecords::parse_quoted(const char* at, int64_t& breaks) {
  const char* end = text_.data() + text_.size();
  const char* close = at + 1;
  for (;; close += 2) {
    close = std::find(close, end, '"');
    if (close >= end - 1 || close[1] != '"') break;
  }
  const char* after = close == end ? end : close + 1;
  while (after != end && *after == ' ' && separator != ' ') ++after;
  if (after == end && !ended_) return nullptr;
  const bool ends_cell = after == end || *after == separator || *after == '\n' || *after == '\r';
  if (close == end || !ends_cell) {
    if (separator == '\t') return at;  // Tabs need no quoting, so most writers do none.
    fail("{}:{}: {}", path(), next_line_ + breaks,
         close == end ? "a quote is never closed" : "text follows a closing quote");
  }
  const std::string_view cell(at + 1, close);
  const int64_t line_ends = count_line_ends(cell);
  if (line_ends > 0 && !quotes_cells_) {
    const char* stop = std::find_if(after, end, [](char c) { return c == '\n' || c == '\r'; });
    if (stop == end && !ended_) return nullptr;
    if (are_rows({text_.data() + position_, stop})) {
      if (separator == '\t') return at;
      fail(
          "{}:{}: a quote opens a cell that would swallow the rows up to line {}; remove it, or "
          "double it and put the cell in quotes",
          path(), next_line_ + breaks, next_line_ + breaks + line_ends);
    }
  }
  if (!quotes_cells_ && separator != '\t')
    quotes_cells_ = cell.find(separator) != kNone || cell.find('"') != kNone;
  breaks += line_ends;
  cells_.push_back({cell, CellType::kQuoted});
  return after;
}

bool CsvRecords::parse() {
  cells_.clear();
  const char* at = text_.data() + position_;
  const char* end = text_.data() + text_.size();
  const char between = separator;
  int64_t breaks = 0;
  for (;; ++at) {
    while (*at == ' ') ++at;
    const char* start = at;
    if (*at == '"' && (at = parse_quoted(at, breaks)) == nullptr) return false;
    if (at == start) {
      while (at != end && *at != between && *at != '\n' && *at != '\r') ++at;
      const char* last = at;
      while (last != start && last[-1] == ' ') --last;
      cells_.push_back({{start, last}, CellType::kBare});
    }
    if (at == end || *at != between) break;
    if (cells_.size() == kMostCells) {
      fail("{}:{}: the row has more than {} cells", path(), next_line_, kMostCells);
    }
  }
  if (end - at < 3 && !ended_) return false;
  // Python's csv module ends lines with two returns on Windows, unless it is told not to.
  const std::string_view rest(at, end);
  if (at != end) at += rest.starts_with("\r\r\n") ? 3 : rest.starts_with("\r\n") ? 2 : 1;
  position_ = at - text_.data();
  place_.line = next_line_;
  place_.spans_lines = breaks > 0;
  next_line_ += breaks + 1;
  return true;
}

bool CsvRecords::next() {
  place_ = {.line = place_.line};
  while (!ended_ || position_ < text_.size()) {
    if (!parse()) {
      if (streaming_) text_.erase(0, std::exchange(position_, 0));
      ended_ = !input_->read_more(text_, streaming_ ? next_line_ : 1);
    } else if (std::ranges::any_of(cells_, [](const Cell& c) { return !trim(c.text).empty(); })) {
      // DOS marked the end of a file so.
      if (cells_.size() > 1 || cells_[0].text != "\x1a") return true;
    } else {
      place_.skipped.add(place_.line);
      if (cells_.size() > 1 || cells_[0].type == CellType::kQuoted) place_.empty.add(place_.line);
    }
  }
  return false;
}

}  // namespace pullback::data
