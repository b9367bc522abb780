#include "data/tokenizer/pattern.h"

#ifdef PULLBACK_WITH_LIBPCRE2_8
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#endif

#include <algorithm>
#include <array>
#include <memory>

#include "data/json.h"
#include "data/tokenizer/characters.h"
#include "tensor/fail.h"

namespace pullback::data {

#ifdef PULLBACK_WITH_LIBPCRE2_8
namespace {

/// What PCRE2 would read otherwise than Oniguruma does is spelled out, or refused.
std::string in_pcre2_syntax(std::string_view expression) {
  constexpr std::string_view kWord = R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24b6}-\x{24e9})";
  // PCRE2's own \s takes the Mongolian vowel separator for a space.
  constexpr bool kHasProperties = PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40;
  std::string result;
  int depth = 0;
  for (std::string_view rest = expression; !rest.empty();) {
    const auto take = [&](size_t count, std::string_view written) {
      result += written;
      rest.remove_prefix(std::min(count, rest.size()));
    };
    const auto keep = [&](size_t count) { take(count, rest.substr(0, count)); };
    const auto refuse = [&](std::string_view construct) {
      if (rest.starts_with(construct))
        fail("its pattern {} has {}, which is not supported there", expression, construct);
    };
    refuse("\\h");
    refuse("\\H");
    for (const char* construct : depth > 0 ? std::array{"&&", "[^"} : std::array{"}+", "(?m"})
      refuse(construct);
    if (kHasProperties && (rest.starts_with("\\s") || rest.starts_with("\\S"))) {
      take(2, rest[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
    } else if (rest.starts_with("\\w")) {
      take(2, depth > 0 ? std::string(kWord) : fmt::format("[{}]", kWord));
    } else if (rest.starts_with("\\W") && depth == 0) {
      take(2, fmt::format("[^{}]", kWord));
    } else if (rest.starts_with("\\u") && rest.size() >= 6) {
      take(6, fmt::format("\\x{{{}}}", rest.substr(2, 4)));
    } else if (rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{")) {
      keep(std::min(rest.find('}'), rest.size()) + 1);
    } else if (rest[0] == '\\') {
      keep(2);
    } else if (depth > 0 && rest.starts_with("[:") && rest.find(":]") != rest.npos) {
      keep(rest.find(":]") + 2);
    } else if (rest[0] == '[') {
      // A class inside a class adds its members.
      take(1, depth++ == 0 ? "[" : "");
    } else if (rest[0] == ']' && depth > 0) {
      take(1, --depth == 0 ? "]" : "");
    } else {
      keep(1);
    }
  }
  return result;
}

std::string pcre2_message(int code) {
  PCRE2_UCHAR message[160] = {};
  pcre2_get_error_message(code, message, sizeof(message));
  return reinterpret_cast<const char*>(message);
}

std::vector<ByteRange> regex_matches(const pcre2_code* code, std::string_view text) {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !limits) throw std::bad_alloc();
  // Enough to backtrack over the whole text a few times, but not for a pattern that explodes.
  pcre2_set_match_limit(limits.get(), std::min<size_t>(100'000 + 16 * text.size(), UINT32_MAX));
  std::vector<ByteRange> matches;
  for (size_t at = 0; at < text.size();) {
    const auto search = [&](std::uint32_t options) {
      return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                         PCRE2_NO_UTF_CHECK | options, match.get(), limits.get());
    };
    int status = search(0);
    // The interpreter backtracks on the heap, which has more room.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) fail("the tokeniser's pattern cannot be matched: {}", pcre2_message(status));
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
    const ByteRange range = {found[0], found[1]};
    if (!range.empty() || matches.empty() || matches.back().end != range.end)
      matches.push_back(range);
    at = range.end;
    if (range.empty() && at < text.size()) at += character_size(text[at]);
  }
  return matches;
}

}  // namespace

TextPattern regex_pattern(const std::string& expression) {
  const std::string spelled = in_pcre2_syntax(expression);
  int error = 0;
  PCRE2_SIZE place = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(spelled.c_str()), spelled.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                    &place, nullptr),
      pcre2_code_free);
  if (!code) fail("its pattern {} cannot be read: {}", expression, pcre2_message(error));
  // Where this fails, the pattern is interpreted.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return [code](std::string_view text) { return regex_matches(code.get(), text); };
}
#else
TextPattern regex_pattern(const std::string& /*expression*/) {
  fail("it splits text by a regular expression, and Pullback was built without libpcre2-dev");
}
#endif

TextPattern character_pattern(std::function<bool(char32_t)> test) {
  return [test = std::move(test)](std::string_view text) {
    std::vector<ByteRange> matches;
    for_each_character(text, [&](char32_t c, size_t at) {
      if (test(c)) matches.push_back({at, at + character_size(text[at])});
    });
    return matches;
  };
}

TextPattern literal_pattern(std::string literal) {
  if (literal.empty()) fail("one of its patterns is empty");
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<ByteRange> matches;
    for (size_t at = 0; (at = text.find(literal, at)) != text.npos; at += literal.size())
      matches.push_back({at, at + literal.size()});
    return matches;
  };
}

TextPattern read_pattern(const Json& description) {
  const Json& expression = description["Regex"];
  return expression.is_null() ? literal_pattern(description["String"].text())
                              : regex_pattern(expression.text());
}

}  // namespace pullback::data
