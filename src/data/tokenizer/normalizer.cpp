#include "data/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>

#include "data/tokenizer/characters.h"
#include "data/tokenizer/description.h"
#include "data/tokenizer/pattern.h"

namespace pullback::data {
namespace {

/// `write` appends what each character becomes.
template <class Write>
TextNormalizer each_character(Write write) {
  return [write](const AlignedText& text) {
    AlignedText result = text.blank();
    for_each_character(text.text(),
                       [&](char32_t c, size_t at) { write(c, text.origin(at), result); });
    return result;
  };
}

TextNormalizer without(bool (*is_unwanted)(char32_t)) {
  return each_character([=](char32_t c, std::uint32_t origin, AlignedText& result) {
    if (c < 0x80 || !is_unwanted(c)) result.append(c, origin);
  });
}

TextNormalizer lowercase() {
  return each_character([](char32_t c, std::uint32_t origin, AlignedText& result) {
    // The only letter that becomes two.
    if (c == U'\u0130') return result.append("i\u0307", origin);
    result.append(static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(c))),
                  origin);
  });
}

struct AlignedCharacter {
  utf8proc_int32_t point;
  std::uint32_t origin;
  int combining_class;
};

std::vector<AlignedCharacter> decomposed(const AlignedText& text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<AlignedCharacter> result;
  for_each_character(text.text(), [&](char32_t c, size_t at) {
    utf8proc_int32_t parts[32];
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(c), parts,
                                                           std::size(parts), options, nullptr);
    for (utf8proc_ssize_t i = 0; i < count; ++i)
      result.push_back(
          {parts[i], text.origin(at), utf8proc_get_property(parts[i])->combining_class});
  });
  const auto combining_class = &AlignedCharacter::combining_class;
  for (auto marks = result.begin(); marks != result.end();) {
    const auto end = std::ranges::find(marks, result.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == result.end() ? end : end + 1;
  }
  return result;
}

/// utf8proc composes whole texts, but would not tell where each result came from.
std::vector<AlignedCharacter> recomposed(const std::vector<AlignedCharacter>& parts) {
  constexpr utf8proc_int32_t kFirstMark = 0x300;
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::vector<AlignedCharacter> result;
  size_t starter = SIZE_MAX;
  for (const AlignedCharacter& part : parts) {
    if (starter != SIZE_MAX && part.point >= kFirstMark &&
        (starter + 1 == result.size() || result.back().combining_class < part.combining_class)) {
      utf8proc_int32_t pair[] = {result[starter].point, part.point};
      if (utf8proc_normalize_utf32(pair, 2, kOptions) == 1 && pair[0] != result[starter].point) {
        result[starter].point = pair[0];
        continue;
      }
    }
    if (part.combining_class == 0) starter = result.size();
    result.push_back(part);
  }
  return result;
}

/// `form` is NFC, NFD, NFKC or NFKD.
TextNormalizer normal_form(std::string_view form) {
  return [compatibility = form[2] == 'K', composes = form.back() == 'C'](const AlignedText& text) {
    if (std::ranges::all_of(text.text(), [](char byte) { return (byte & 0x80) == 0; })) return text;
    std::vector<AlignedCharacter> parts = decomposed(text, compatibility);
    if (composes) parts = recomposed(parts);
    AlignedText result = text.blank();
    for (const AlignedCharacter& part : parts)
      result.append(static_cast<char32_t>(part.point), part.origin);
    return result;
  };
}

TextNormalizer strip(bool left, bool right) {
  return [=](const AlignedText& text) {
    ByteRange kept = {left ? text.size() : 0, right ? 0 : text.size()};
    for_each_character(text.text(), [&](char32_t c, size_t at) {
      if (is_whitespace(c)) return;
      kept = {std::min(kept.begin, at), std::max(kept.end, at + character_size(text.text()[at]))};
    });
    return kept.begin < kept.end ? text.slice(kept) : text.blank();
  };
}

TextNormalizer replace(TextPattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](const AlignedText& text) {
    AlignedText result = text.blank();
    size_t done = 0;
    for (const ByteRange match : pattern(text.text())) {
      result.append(text, {done, match.begin});
      result.append(content, text.origin(std::max<size_t>(match.end, 1) - 1));
      done = match.end;
    }
    result.append(text, {done, text.size()});
    return result;
  };
}

TextNormalizer prepend(std::string prefix) {
  return [prefix = std::move(prefix)](const AlignedText& text) {
    AlignedText result = text.blank();
    if (text.size() > 0) result.append(prefix, text.origin(0));
    result.append(text, {0, text.size()});
    return result;
  };
}

AlignedText as_bytes(const AlignedText& text) {
  AlignedText result = text.blank();
  result.append_as_bytes(text, {0, text.size()});
  return result;
}

/// SentencePiece's cleaning for machine translation.
TextNormalizer nmt() {
  return each_character([](char32_t c, std::uint32_t origin, AlignedText& result) {
    constexpr std::u32string_view kSpaces =
        U"\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd";
    if (kSpaces.find(c) != kSpaces.npos) return result.append(U' ', origin);
    if (c == 0 || (c >= ' ' && c != 0x7f && c != 0x8f && c != 0x9f)) result.append(c, origin);
  });
}

void add_bert_steps(const Json& bert, std::vector<TextNormalizer>& steps) {
  const bool cleans = flag_or(bert["clean_text"], true);
  const bool isolates = flag_or(bert["handle_chinese_chars"], true);
  const bool lowercases = flag_or(bert["lowercase"], true);
  steps.push_back(each_character([=](char32_t c, std::uint32_t origin, AlignedText& result) {
    if (cleans && (c == 0xfffd || is_control(c))) return;
    const bool alone = isolates && is_ideograph(c);
    if (alone) result.append(U' ', origin);
    result.append(cleans && is_whitespace(c) ? U' ' : c, origin);
    if (alone) result.append(U' ', origin);
  }));
  if (flag_or(bert["strip_accents"], lowercases))
    steps.insert(steps.end(), {normal_form("NFD"), without(is_nonspacing_mark)});
  if (lowercases) steps.push_back(lowercase());
}

TextNormalizer read_step(const Json& step) {
  const std::string type = text_or(step["type"]);
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") return normal_form(type);
  if (type == "Lowercase") return lowercase();
  if (type == "StripAccents") return without(is_mark);
  if (type == "Strip") return strip(step["strip_left"].flag(), step["strip_right"].flag());
  if (type == "Replace") return replace(read_pattern(step["pattern"]), step["content"].text());
  if (type == "Prepend") return prepend(step["prepend"].text());
  if (type == "Precompiled") return precompiled_normalizer(text_or(step["precompiled_charsmap"]));
  if (type == "ByteLevel") return as_bytes;
  if (type == "Nmt") return nmt();
  refuse_step(step, "normaliser");
}

}  // namespace

TextNormalizer read_normalizer(const Json& description) {
  std::vector<TextNormalizer> steps;
  for (const Json* step : steps_of(description, "normalizers")) {
    if (text_or((*step)["type"]) == "BertNormalizer") {
      add_bert_steps(*step, steps);
    } else {
      steps.push_back(read_step(*step));
    }
  }
  return [steps = std::move(steps)](AlignedText text) {
    for (const TextNormalizer& step : steps) text = step(text);
    return text;
  };
}

}  // namespace pullback::data
