#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/text.h"

// The lexical side of a table: cells, and the numbers in them.
namespace pullback::data {

/// This bounds memory: an empty cell takes one byte in a file, but dozens once it is parsed.
inline constexpr size_t kMostCells = 1 << 22;

enum class CellType : std::uint8_t {
  /// A CSV file's cells, which have no types of their own.
  kBare,
  kQuoted,
  /// A string, or the JSON text of a list or an object.
  kText,
  /// A number or a truth value, as JSON spells it.
  kNumber
};

/// Where a record lies in its file.
struct RecordPlace {
  /// Lines that lie between the record and the one before.
  struct Gap {
    void add(int64_t line) { first = count++ == 0 ? line : first; }

    int64_t first = 0;
    int64_t count = 0;
  };

  /// The line on which it starts.
  int64_t line = 0;
  /// The lines without text that have cells, as `,,` and `""` do; and those of any kind.
  Gap empty = {};
  Gap skipped = {};
  /// Whether a cell in quotes has a line end in it.
  bool spans_lines = false;
};

/// A table's rows of cells, one at a time, whatever kind of file they come from.
class Records {
 public:
  explicit Records(std::string path) : path_(std::move(path)) {}
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;
  virtual ~Records() = default;

  [[nodiscard]] const std::string& path() const { return path_; }

  /// Goes back to the start.
  virtual void restart() = 0;
  /// Says that `restart` will not be called again, so that what has been read may be freed.
  virtual void stream() {}
  virtual bool next() = 0;
  [[nodiscard]] const RecordPlace& place() const { return place_; }
  /// How many bytes have been read since the start. Only before `stream`.
  [[nodiscard]] virtual size_t position() const = 0;

  [[nodiscard]] size_t size() const { return cells_.size(); }
  /// A cell without its outer quotes, and otherwise as it is in the file. Those that are null or
  /// beyond the end of the record are empty.
  [[nodiscard]] std::string_view raw(size_t i) const {
    return i < cells_.size() ? cells_[i].text : std::string_view();
  }
  [[nodiscard]] CellType type(size_t i) const {
    return i < cells_.size() ? cells_[i].type : CellType::kBare;
  }
  /// A cell with its doubled quotes made single.
  [[nodiscard]] std::string verbatim(size_t i) const;
  /// A cell in the form in which names are compared: trimmed, and with composed accents.
  [[nodiscard]] std::string text(size_t i) const;

  /// The names of the columns, if the file keeps them apart from its rows.
  std::optional<std::vector<std::string>> names;
  /// Whether the file has no lines, so that a record's line is its position from 0.
  bool counts_rows = false;
  /// For a table in memory: the type of each column that holds numbers.
  std::vector<std::optional<DType>> dtypes;
  /// What was skipped or assumed in opening the file.
  std::vector<std::string> notes;

 protected:
  struct Cell {
    std::string_view text;
    CellType type = CellType::kBare;
  };

  std::vector<Cell> cells_;
  RecordPlace place_;

 private:
  std::string path_;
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
