#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/storage.h"
#include "platform/decoder.h"

// Text in UTF-8, and files of it.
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

/// With each letter and its accents as one character, which macOS keeps apart. Fails unless `text`
/// is UTF-8.
std::string composed(std::string_view text);

/// The line ends in `text`, of any system.
int64_t count_line_ends(std::string_view text);

/// A text file as UTF-8, without a byte-order mark.
class TextInput {
 public:
  explicit TextInput(InputFile& input);

  /// Appends some more to `text`, or returns false at the end. An error counts lines from
  /// `first_line`, on which `text` starts.
  bool read_more(std::string& text, int64_t first_line);

 private:
  InputFile& input_;
  std::optional<platform::Decoder> decoder_;
  std::string undecoded_;
  int64_t bytes_read_ = 0;
};

/// The lines of a text file that are not blank, trimmed. An empty `encoding` means UTF-8.
std::vector<std::string> read_lines(const std::string& path, const std::string& encoding = {});

}  // namespace pullback::data
