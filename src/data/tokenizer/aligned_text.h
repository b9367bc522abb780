#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pullback::data {

/// The bytes of a text from `begin` up to `end`.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  [[nodiscard]] bool empty() const { return begin == end; }
  [[nodiscard]] std::string_view of(std::string_view text) const {
    return text.substr(begin, end - begin);
  }
};

/// Valid UTF-8 that knows, for each of its bytes, the character of the source that it came from.
class AlignedText {
 public:
  /// A part of `source` as it is.
  AlignedText(std::string_view source, ByteRange part);

  /// An empty text to write a changed copy into. Growing far beyond the source fails, since a few
  /// replacements in a row could otherwise fill the memory.
  [[nodiscard]] AlignedText blank() const { return AlignedText(limit_); }
  [[nodiscard]] AlignedText slice(ByteRange part) const;

  void append(std::string_view text, std::uint32_t origin);
  void append(char32_t c, std::uint32_t origin);
  void append(const AlignedText& other, ByteRange part);
  /// Appends the character that stands for each byte in a byte-level vocabulary.
  void append_as_bytes(const AlignedText& other, ByteRange part);

  [[nodiscard]] std::string_view text() const { return text_; }
  [[nodiscard]] size_t size() const { return text_.size(); }
  /// The byte of the source at which the character starts.
  [[nodiscard]] std::uint32_t origin(size_t at) const { return origins_[at]; }

 private:
  explicit AlignedText(size_t limit) : limit_(limit) {}

  void check_growth() const;

  std::string text_;
  std::vector<std::uint32_t> origins_;
  size_t limit_;
};

}  // namespace pullback::data
