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
  /// Reads the start of the file, so that an error in its encoding comes before any other.
  explicit Records(InputFile& input) : path_(input.path()), input_(input) {
    ended_ = !input_.read_more(text_, 1);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

  /// Goes back to the start. A space as the separator stands for any run of them.
  void restart(char separator);
  /// Frees text once it has been read, so the file can no longer be read from the start again.
  void stream() { streaming_ = true; }

  /// Moves to the next record that has any text in it.
  bool next();
  /// The line on which the record starts.
  [[nodiscard]] int64_t line() const { return line_; }
  /// The first line that `next` passed over though it has cells, as `,,` and `""` do; or 0.
  [[nodiscard]] int64_t empty_line() const { return empty_line_; }
  /// The first line that it passed over of any kind; or 0.
  [[nodiscard]] int64_t skipped_line() const { return skipped_line_; }
  /// Whether a cell of the record has a line end in it.
  [[nodiscard]] bool spans_lines() const { return next_line_ > line_ + 1; }
  /// How many bytes of text are held in memory and have been parsed.
  [[nodiscard]] size_t position() const { return position_; }

  [[nodiscard]] size_t size() const { return cells_.size(); }
  /// A cell without its outer quotes, and otherwise as it is in the file. Those beyond the end of
  /// the record are empty.
  [[nodiscard]] std::string_view raw(size_t i) const {
    return i < cells_.size() ? cells_[i].text : std::string_view();
  }
  /// A cell with its doubled quotes made single.
  [[nodiscard]] std::string verbatim(size_t i) const;
  /// A cell in the form in which names are compared: trimmed, and with composed accents.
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
  /// Whether `lines`, over which the next cell would reach, look like rows of their own.
  [[nodiscard]] bool are_rows(std::string_view lines) const;

  std::string path_;
  TextInput input_;
  std::string text_;
  size_t position_ = 0;
  bool ended_ = false;
  bool streaming_ = false;
  /// Whether the file has shown that its writer quotes cells, and so leaves no stray quote.
  bool quotes_cells_ = false;
  char separator_ = ',';
  int64_t empty_line_ = 0;
  int64_t skipped_line_ = 0;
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

/// `text` as a cell of a CSV file. It gets an apostrophe where a spreadsheet would run it as a
/// formula, but a mere sign, as in "+" or "+49 30 1234", stays as it is.
std::string csv_cell(std::string_view text);

}  // namespace pullback::data
