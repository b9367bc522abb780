#include "data/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "platform/system.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

std::string normalize(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(bytes_of(text), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE | options));
  const std::unique_ptr<void, decltype(&std::free)> owner(result, std::free);
  return size < 0 ? std::string(text) : std::string(reinterpret_cast<char*>(result), size);
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpaces[] = {" ", "\t", "\r", "\n", "\xc2\xa0", "\xe2\x80\xaf"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

std::string fold_case(std::string_view text) { return normalize(text, UTF8PROC_CASEFOLD); }

std::string quoted_list(const std::vector<std::string>& names) {
  constexpr size_t kMost = 12;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMost); ++i) {
    text += fmt::format("{}\"{}\"", i == 0 ? "" : ", ", names[i]);
  }
  return names.size() > kMost ? fmt::format("{} and {} more", text, names.size() - kMost) : text;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes_of(text), std::ssize(text), &point);
    if (length < 0) {
      result += fmt::format("\\x{:02x}", bytes_of(text)[0]);
    } else if (utf8proc_category(point) == UTF8PROC_CATEGORY_CC && point != '\n' && point != '\t') {
      result += fmt::format("\\u{:04x}", point);
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  }
  return result;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(bytes_of(text), std::ssize(text), &point);
    if (size < 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::u32string code_points(std::string_view text) {
  std::u32string points;
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(bytes_of(text), std::ssize(text), &point);
    if (size > 0) points += static_cast<char32_t>(point);
    text.remove_prefix(std::max<utf8proc_ssize_t>(size, 1));
  }
  return points;
}

void append_utf8(std::string& text, char32_t point) {
  utf8proc_uint8_t bytes[4];
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(point), bytes);
  text.append(reinterpret_cast<char*>(bytes), size);
}

std::string to_utf8(std::string_view text) {
  if (is_ascii(text)) return std::string(text);
  if (is_utf8(text)) return normalize(text, 0);
  std::string bytes(text);
  std::string result;
  platform::transcode("WINDOWS-1252", bytes, result);
  return result;
}

bool is_utf16(std::string_view start) {
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
}

TextInput::TextInput(InputFile& input) : input_(input) {
  const std::string_view start = input.start();
  if (is_utf16(start)) encoding_ = start[0] == '\xff' ? "UTF-16LE" : "UTF-16BE";
  char mark[3];
  input.read(mark, encoding_ != nullptr ? 2 : start.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

bool TextInput::read_more(std::string& text) {
  // Growing with the text keeps the cost of a very long line linear.
  const size_t wanted = std::max<size_t>(1 << 18, text.size());
  std::string& bytes = encoding_ == nullptr ? text : undecoded_;
  const size_t before = bytes.size();
  MemoryBudget::require_room(text.size() + wanted);
  bytes.resize(before + wanted);
  const size_t count = input_.read(bytes.data() + before, wanted);
  bytes_read_ += static_cast<int64_t>(count);
  if (!input_.plain()) require_within(Limit::kUnpacked, bytes_read_);
  bytes.resize(before + count);
  if (encoding_ != nullptr) platform::transcode(encoding_, undecoded_, text);
  if (count == 0 && !undecoded_.empty()) fail("it is truncated within a character");
  return count > 0;
}

std::vector<std::string> read_lines(const std::string& path) {
  InputFile input(path);
  std::string text;
  located(path, [&] {
    for (TextInput reader(input); reader.read_more(text);) {
    }
    text = to_utf8(text);
  });
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> lines = split(text, '\n');
  std::erase(lines, "");
  return lines;
}

}  // namespace pullback::data
