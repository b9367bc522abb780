#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/storage.h"

// Text in UTF-8, and the ways in which people save it.
namespace pullback::data {

/// Without the spaces at either end, no-break ones too.
std::string_view trim(std::string_view text);
/// The trimmed parts between separators.
std::vector<std::string> split(std::string_view text, char separator);
/// A form that is the same for texts that differ only in case or in how accents are composed.
std::string fold_case(std::string_view text);
/// `"a", "b", "c"`, cut short after a dozen.
std::string quoted_list(const std::vector<std::string>& names);
/// `text` with escapes for what could steer a terminal: control characters other than tabs and line
/// feeds, and bytes that are not UTF-8. JSON keeps its meaning.
std::string printable(std::string_view text);

bool is_utf8(std::string_view text);
/// Bytes that are not UTF-8 are skipped.
std::u32string code_points(std::string_view text);
void append_utf8(std::string& text, char32_t point);

/// `text` as composed UTF-8. If it is not UTF-8, it is taken for Windows-1252.
std::string to_utf8(std::string_view text);

/// Whether a file starts with a byte-order mark of UTF-16.
bool is_utf16(std::string_view start);

/// A text file's bytes without a byte-order mark, and as UTF-8 if they were UTF-16.
class TextInput {
 public:
  explicit TextInput(InputFile& input);

  /// Appends some more to `text`, or returns false at the end.
  bool read_more(std::string& text);

 private:
  InputFile& input_;
  const char* encoding_ = nullptr;
  std::string undecoded_;
  int64_t bytes_read_ = 0;
};

/// The lines of a text file that are not blank, trimmed.
std::vector<std::string> read_lines(const std::string& path);

}  // namespace pullback::data
