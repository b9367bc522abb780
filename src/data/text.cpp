#include "data/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>

#include "data/option_names.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool is_ascii(std::string_view text) {
  unsigned char bits = 0;
#pragma omp simd reduction(| : bits)
  for (const char c : text) bits |= static_cast<unsigned char>(c);
  return bits < 0x80;
}

/// How many bytes at the start of `text` are whole characters of UTF-8.
size_t valid_length(std::string_view text) {
  size_t length = is_ascii(text) ? text.size() : 0;
  while (length < text.size()) {
    utf8proc_int32_t point = 0;
    const std::string_view rest = text.substr(length);
    const utf8proc_ssize_t size = utf8proc_iterate(bytes_of(rest), std::ssize(rest), &point);
    if (size < 0) break;
    length += size;
  }
  return length;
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

bool is_utf8(std::string_view text) { return valid_length(text) == text.size(); }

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

std::string composed(std::string_view text) {
  if (is_ascii(text)) return std::string(text);
  if (!is_utf8(text)) fail("\"{}\" is not UTF-8", printable(text));
  return normalize(text, 0);
}

int64_t count_line_ends(std::string_view text) {
  int64_t count = std::ranges::count(text, '\n');
  for (size_t at = 0; (at = text.find('\r', at)) != std::string_view::npos;) {
    const std::string_view rest = text.substr(++at);
    count += rest.starts_with('\n') || rest.starts_with("\r\n") ? 0 : 1;
  }
  return count;
}

TextInput::TextInput(InputFile& input) : input_(input) {
  if (!input.encoding.empty()) located(input.path(), [&] { decoder_.emplace(input.encoding); });
}

bool TextInput::read_more(std::string& text, int64_t first_line) {
  const size_t before = text.size();
  // Growing with the text keeps the cost of a very long line linear.
  const size_t wanted = std::max<size_t>(1 << 18, before);
  const size_t kept = undecoded_.size();
  const bool is_start = bytes_read_ == 0;
  size_t count = 0;
  located(input_.path(), [&] {
    MemoryBudget::require_room(before + 2 * wanted);
    undecoded_.resize(kept + wanted);
    count = input_.read(undecoded_.data() + kept, wanted);
    undecoded_.resize(kept + count);
    bytes_read_ += static_cast<int64_t>(count);
    if (!input_.plain()) require_within(Limit::kUnpacked, bytes_read_);
  });
  if (decoder_) {
    decoder_->decode(undecoded_, text);
  } else {
    text.append(undecoded_, 0, valid_length(undecoded_));
    undecoded_.erase(0, text.size() - before);
  }
  if (is_start && text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  const size_t nul = text.find('\0');
  // The bytes of a character may lie on both sides of a read.
  constexpr size_t kLongestCharacter = 4;
  if (nul == std::string::npos && undecoded_.size() <= (count == wanted ? kLongestCharacter : 0))
    return count > 0;
  fail("{}:{}: the text {}; name its encoding with {}, such as cp1252 or utf-16", input_.path(),
       first_line + count_line_ends(std::string_view(text).substr(0, nul)),
       nul != std::string::npos ? "has a NUL character"
                                : "is not " + (decoder_ ? input_.encoding : "UTF-8"),
       option("encoding"));
}

std::vector<std::string> read_lines(const std::string& path, const std::string& encoding) {
  InputFile input(path);
  input.encoding = encoding;
  std::string text;
  for (TextInput reader(input); reader.read_more(text, 1);) {
  }
  text = composed(text);
  const auto is_character = [](std::string_view line) { return code_points(line).size() == 1; };
  std::vector<std::string> lines;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", at), text.size());
    const std::string_view line = std::string_view(text).substr(at, end - at);
    if (is_character(line) || !trim(line).empty())
      lines.emplace_back(is_character(line) ? line : trim(line));
    at = end + 1;
  }
  // In an alphabet, the space has a line too.
  if (2 * std::ranges::count_if(lines, is_character) <= std::ssize(lines) + 1)
    std::erase_if(lines, [](const std::string& line) { return trim(line).empty(); });
  return lines;
}

}  // namespace pullback::data
