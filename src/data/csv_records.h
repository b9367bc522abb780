#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "data/records.h"

namespace pullback::data {

/// Splits text into records and cells by RFC 4180, with any separator and any line ends. Records
/// without any text are passed over.
class CsvRecords : public Records {
 public:
  /// `start` is what has been read from `input` so far.
  CsvRecords(std::string path, std::unique_ptr<TextInput> input, std::string start)
      : Records(std::move(path)), input_(std::move(input)), text_(std::move(start)) {}

  void restart() override;
  void stream() override { streaming_ = true; }
  bool next() override;
  [[nodiscard]] size_t position() const override { return position_; }

  /// A space stands for any run of them.
  char separator = ',';

 private:
  /// Reads a record, or returns false if that takes more of the file.
  bool parse();
  /// Reads the quoted cell at `at`, and returns what follows it: `at` itself if the quote is only
  /// text, and null if that takes more of the file.
  const char* parse_quoted(const char* at, int64_t& breaks);
  /// Whether `lines`, over which the next cell would reach, look like rows of their own.
  [[nodiscard]] bool are_rows(std::string_view lines) const;

  std::unique_ptr<TextInput> input_;
  std::string text_;
  size_t position_ = 0;
  bool ended_ = false;
  bool streaming_ = false;
  /// Whether the file has shown that its writer quotes cells, and so leaves no stray quote.
  bool quotes_cells_ = false;
  int64_t next_line_ = 1;
};

}  // namespace pullback::data
