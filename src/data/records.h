#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/text.h"

// The lexical side of a table: cells, and the numbers in them.
namespace pullback::data {

/// Splits text into records and cells by RFC 4180, with any separator and any line ends.
class Records {
 public:
  explicit Records(InputFile& input) : path_(input.path()), input_(input) {}

  [[nodiscard]] const std::string& path() const { return path_; }

  /// Goes back to the start. A space as the separator stands for any run of them.
  void restart(char separator);
  /// Frees text once it has been read, so the file can no longer be read from the start again.
  void stream() { streaming_ = true; }

  /// Moves to the next record that has any text in it.
  bool next();
  /// The line on which the record starts.
  [[nodiscard]] int64_t line() const { return line_; }
  [[nodiscard]] size_t size() const { return cells_.size(); }
  /// A cell without its outer quotes, and otherwise as it is in the file.
  [[nodiscard]] std::string_view raw(size_t i) const { return cells_[i].text; }
  /// A cell trimmed, unescaped and as UTF-8.
  [[nodiscard]] std::string text(size_t i) const;

 private:
  struct Cell {
    std::string_view text;
    bool quoted;
  };

  /// Reads a record, or returns false if that takes more of the file.
  bool parse();
  /// Reads the quoted cell at `at`, and returns what follows it: `at` itself if the quote is only
  /// text, and null if that takes more of the file.
  const char* parse_quoted(const char* at, int64_t& breaks);

  std::string path_;
  TextInput input_;
  std::string text_;
  size_t position_ = 0;
  bool ended_ = false;
  bool streaming_ = false;
  char separator_ = ',';
  int64_t line_ = 0;
  int64_t next_line_ = 1;
  std::vector<Cell> cells_;
};

/// A number as a person or a spreadsheet wrote it.
struct Numeral {
  double value = 0;
  /// The decimal mark that it shows the writer to use, or 0.
  char mark = 0;
  /// Whether that mark might instead group thousands, as in "1,234".
  bool doubtful = false;
  /// The number itself, if it is written as an integer of 54 to 64 bits, which `value` may round.
  std::optional<long double> long_integer = {};
};

/// Reads a finite number, or "true" or "false". `decimal` is the decimal mark, or 0 if unknown.
std::optional<Numeral> parse_numeral(std::string_view text, char decimal = 0);

/// `text` as a cell of a CSV file, in which a spreadsheet will not take it for a formula.
std::string csv_cell(std::string_view text);

}  // namespace pullback::data
