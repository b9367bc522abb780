#include "data/tokenizer/aligned_text.h"

#include "data/text.h"
#include "data/tokenizer/characters.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// The longest of Unicode's own expansions is 11 times.
constexpr size_t kMostGrowth = 32;
constexpr size_t kSpareBytes = 256;

}  // namespace

AlignedText::AlignedText(std::string_view source, ByteRange part)
    : text_(part.of(source)), limit_(kMostGrowth * text_.size() + kSpareBytes) {
  origins_.resize(text_.size());
  for (size_t i = 0; i < text_.size(); ++i)
    origins_[i] = continues_character(text_[i]) ? origins_[i - 1] : part.begin + i;
}

AlignedText AlignedText::slice(ByteRange part) const {
  AlignedText result = blank();
  result.append(*this, part);
  return result;
}

void AlignedText::append(std::string_view text, std::uint32_t origin) {
  text_ += text;
  origins_.resize(text_.size(), origin);
  check_growth();
}

void AlignedText::append(char32_t c, std::uint32_t origin) {
  if (c < 0x80) {
    text_ += static_cast<char>(c);
  } else {
    append_utf8(text_, c);
  }
  while (origins_.size() < text_.size()) origins_.push_back(origin);
  check_growth();
}

void AlignedText::append(const AlignedText& other, ByteRange part) {
  text_ += part.of(other.text_);
  origins_.insert(origins_.end(), other.origins_.data() + part.begin,
                  other.origins_.data() + part.end);
  check_growth();
}

void AlignedText::append_as_bytes(const AlignedText& other, ByteRange part) {
  for (size_t at = part.begin; at < part.end; ++at)
    append(character_for_byte(other.text_[at]), other.origin(at));
}

void AlignedText::check_growth() const {
  if (text_.size() > limit_)
    fail("the tokeniser makes a text more than {} times as long", kMostGrowth);
}

}  // namespace pullback::data
