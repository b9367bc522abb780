#include <farmhash.h>
#include <re2/re2.h>
#include <utf8proc.h>
#if __has_include(<highwayhash/sip_hash.h>)
#include <highwayhash/sip_hash.h>
#endif

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "backends/cpu/kernels.h"
#include "tensor/budget.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using Texts = std::vector<std::string>;

void join_kernel(Call& call) {
  Texts texts = call.input(0).broadcast(call.shape()).to_strings();
  const Texts endings = call.input(1).broadcast(call.shape()).to_strings();
  for (size_t i = 0; i < texts.size(); ++i) texts[i] += endings[i];
  call.outputs[0] = Array::from_strings(std::move(texts), call.shape());
}

/// Removes the first character of `text` and returns it.
utf8proc_int32_t take_character(std::string_view& text) {
  utf8proc_int32_t character = 0;
  const auto width = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                      std::ssize(text), &character);
  if (width < 1) fail("the text is not valid UTF-8");
  text.remove_prefix(width);
  return character;
}

void append_character(std::string& text, utf8proc_int32_t character) {
  if (!utf8proc_codepoint_valid(character)) fail("{} is not a character's code point", character);
  utf8proc_uint8_t bytes[4];
  text.append(bytes, bytes + utf8proc_encode_char(character, bytes));
}

void change_each(Call& call, FunctionRef<void(std::string&)> change) {
  Texts texts = call.input().to_strings();
  for (std::string& text : texts) change(text);
  call.outputs[0] = Array::from_strings(std::move(texts), call.shape());
}

void case_kernel(Call& call) {
  const auto change = call.attributes.flag("upper") ? utf8proc_toupper : utf8proc_tolower;
  const auto by_bytes = [&](std::string& text) {
    for (char& byte : text) {
      if (static_cast<unsigned char>(byte) < 0x80) byte = static_cast<char>(change(byte));
    }
  };
  if (call.attributes.flag("ascii")) return change_each(call, by_bytes);
  change_each(call, [&](std::string& text) {
    std::string changed;
    for (std::string_view rest = text; !rest.empty();) {
      append_character(changed, change(take_character(rest)));
    }
    text = std::move(changed);
  });
}

void decode_kernel(Call& call) {
  std::vector<std::vector<std::int32_t>> rows;
  int64_t widest = 0;
  auto* counts = call.allocate(1).as<int64_t>();
  for (const std::string& text : call.input().to_strings()) {
    std::vector<std::int32_t>& row = rows.emplace_back();
    for (std::string_view rest = text; !rest.empty();) row.push_back(take_character(rest));
    widest = std::max(widest, *counts++ = std::ssize(row));
  }
  const Array codes = Array::zeros(DType::kInt32, join(call.input().shape, {widest}));
  for (size_t i = 0; i < rows.size(); ++i) {
    std::ranges::copy(rows[i], codes.as<std::int32_t>() + i * widest);
  }
  call.outputs[0] = codes;
}

void encode_kernel(Call& call) {
  const Array codes = clone(call.input(0));
  std::span<const std::int32_t> rest(codes.as<std::int32_t>(), codes.size());
  Texts texts;
  for (const int64_t count : call.input(1).to_ints()) {
    if (count < 0 || count > std::ssize(rest)) fail("the counts do not fit {}", describe(codes));
    std::string& text = texts.emplace_back();
    for (const std::int32_t code : rest.first(count)) append_character(text, code);
    rest = rest.subspan(count);
  }
  call.outputs[0] = Array::from_strings(std::move(texts), call.shape());
}

std::uint64_t sip_hash([[maybe_unused]] std::string_view text, [[maybe_unused]] const Dims& key) {
#ifdef HIGHWAYHASH_SIP_HASH_H_
  using Word = highwayhash::HH_U64;
  return highwayhash::SipHash({static_cast<Word>(key[0]), static_cast<Word>(key[1])}, text.data(),
                              text.size());
#else
  fail("a keyed hash of strings needs a build of Pullback with the package libhighwayhash-dev");
#endif
}

void hash_kernel(Call& call) {
  const auto& key = call.attributes.get<Dims>("key");
  auto* hashes = call.allocate().as<std::uint64_t>();
  for (const std::string& text : call.input().to_strings()) {
    *hashes++ = key.empty() ? util::Fingerprint64(text) : sip_hash(text, key);
  }
}

const RE2& pattern_of(Call& call, bool longest = true) {
  return *call.cached([&] {
    RE2::Options options(RE2::Quiet);
    options.set_longest_match(longest);
    auto pattern = std::make_unique<RE2>(call.attributes.get<std::string>("pattern"), options);
    if (!pattern->ok()) fail("\"{}\" is not a pattern: {}", pattern->pattern(), pattern->error());
    return pattern;
  });
}

void matches_kernel(Call& call) {
  const RE2& pattern = pattern_of(call);
  auto* matched = call.allocate().as<bool>();
  for (const std::string& text : call.input().to_strings())
    *matched++ = RE2::FullMatch(text, pattern);
}

void replace_kernel(Call& call) {
  const RE2& pattern = pattern_of(call, false);
  const auto& rewrite = call.attributes.get<std::string>("rewrite");
  if (std::string cause; !pattern.CheckRewriteString(rewrite, &cause)) fail("{}", cause);
  const bool every = call.attributes.flag("every");
  change_each(call, [&](std::string& text) {
    if (every) {
      RE2::GlobalReplace(&text, pattern, rewrite);
    } else {
      RE2::Replace(&text, pattern, rewrite);
    }
  });
}

void cut_each(Call& call, FunctionRef<Texts(std::string_view)> cut) {
  std::vector<Texts> rows;
  size_t widest = 0;
  auto* counts = call.allocate(1).as<int64_t>();
  for (const std::string& text : call.input().to_strings()) {
    widest = std::max(widest, rows.emplace_back(cut(text)).size());
    *counts++ = std::ssize(rows.back());
  }
  MemoryBudget::require_room(rows.size() * widest * sizeof(std::string));
  Texts pieces;
  for (Texts& row : rows) {
    row.resize(widest);
    std::move(row.begin(), row.end(), std::back_inserter(pieces));
  }
  call.outputs[0] = Array::from_strings(std::move(pieces),
                                        join(call.input().shape, {static_cast<int64_t>(widest)}));
}

void split_kernel(Call& call) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  const auto& delimiter = call.attributes.get<std::string>("delimiter");
  const int64_t limit = call.attributes.integer("limit");
  cut_each(call, [&](std::string_view rest) {
    Texts pieces;
    while (true) {
      if (delimiter.empty())
        rest.remove_prefix(std::min(rest.find_first_not_of(kSpaces), rest.size()));
      if (delimiter.empty() && rest.empty()) return pieces;
      size_t end = delimiter.empty() ? rest.find_first_of(kSpaces) : rest.find(delimiter);
      if (std::ssize(pieces) == limit) end = rest.npos;
      pieces.emplace_back(rest.substr(0, end));
      if (end == rest.npos) return pieces;
      rest.remove_prefix(end + delimiter.size());
    }
  });
}

int64_t character_count(std::string_view text) {
  int64_t count = 0;
  for (; !text.empty(); ++count) take_character(text);
  return count;
}

void tokens_kernel(Call& call) {
  const RE2& pattern = pattern_of(call);
  const bool between = call.attributes.flag("between");
  const int64_t shortest = std::max<int64_t>(call.attributes.integer("shortest"), 1);
  cut_each(call, [&](std::string_view text) {
    Texts pieces;
    const auto keep = [&](size_t begin, size_t end) {
      const std::string_view piece = text.substr(begin, end - begin);
      if (character_count(piece) >= shortest) pieces.emplace_back(piece);
    };
    size_t done = 0;
    re2::StringPiece match;
    for (size_t from = 0;
         from < text.size() && pattern.Match({text.data(), text.size()}, from, text.size(),
                                             RE2::UNANCHORED, &match, 1);) {
      const auto begin = static_cast<size_t>(match.data() - text.data());
      from = begin + std::max<size_t>(match.size(), 1);
      if (match.empty()) continue;
      keep(between ? done : begin, between ? begin : from);
      done = from;
    }
    if (between) keep(done, text.size());
    return pieces;
  });
}

void format_kernel(Call& call) {
  const Array numbers = clone(call.input(), compute_type(call.input().dtype));
  Texts texts;
  with_compute_type(numbers.dtype, [&]<class T>() {
    for (const T number : std::span(numbers.as<T>(), numbers.size())) {
      const char* special = std::isnan(number) ? "NaN" : number > 0 ? "INF" : "-INF";
      texts.push_back(std::isfinite(number) ? fmt::format("{}", number) : special);
    }
  });
  call.outputs[0] = Array::from_strings(std::move(texts), call.shape());
}

/// Reads all of `text` as a `T`, and writes that to `result` as `dtype`.
template <class T>
bool parse(std::string_view text, DType dtype, std::byte* result) {
  T number = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end) return false;
  convert(&number, dtype_of<T>(), result, dtype, 1);
  return true;
}

void parse_kernel(Call& call) {
  const DType dtype = call.types[0].dtype;
  std::byte* result = call.allocate().data;
  for (const std::string& text : call.input().to_strings()) {
    const bool is_whole = !is_float(dtype) && (parse<int64_t>(text, dtype, result) ||
                                               parse<std::uint64_t>(text, dtype, result));
    if (!is_whole && !parse<double>(text, dtype, result)) fail("\"{}\" is not a number", text);
    result += item_size(dtype);
  }
}

/// Bytes for each element that are equal exactly when the elements are, once they have `dtype`.
Texts identities(const Array& array, DType dtype) {
  if (dtype == DType::kString) return array.to_strings();
  const Array wide = clone(array, dtype);
  Texts texts;
  for (int64_t i = 0; i < wide.size(); ++i) {
    if (is_float(dtype)) {
      double& number = wide.as<double>()[i];
      number = std::isnan(number) ? NAN : number + 0.0;  // The sum turns -0 into 0.
    }
    texts.emplace_back(wide.as<char>() + i * sizeof(double), sizeof(double));
  }
  return texts;
}

void find_keys_kernel(Call& call) {
  const auto& keys = call.attributes.get<Array>("keys");
  DType dtype =
      is_float(keys.dtype) || is_float(call.input().dtype) ? DType::kFloat64 : DType::kInt64;
  if (keys.dtype == DType::kString) dtype = DType::kString;
  const auto& positions = call.cached([&] {
    std::unordered_map<std::string, int64_t> table;
    int64_t position = 0;
    for (const std::string& key : identities(keys, dtype)) table[key] = position++;
    return table;
  });
  auto* result = call.allocate().as<int64_t>();
  for (const std::string& key : identities(call.input(), dtype)) {
    const auto found = positions.find(key);
    *result++ = found == positions.end() ? -1 : found->second;
  }
}

}  // namespace

ir::Kernels strings_kernels() {
  return {
      {ops::kStringJoin, join_kernel},         {ops::kStringCase, case_kernel},
      {ops::kStringMatches, matches_kernel},   {ops::kStringSplit, split_kernel},
      {ops::kStringTokens, tokens_kernel},     {ops::kFormatNumbers, format_kernel},
      {ops::kParseNumbers, parse_kernel},      {ops::kFindKeys, find_keys_kernel},
      {ops::kStringReplace, replace_kernel},   {ops::kStringHash, hash_kernel},
      {ops::kDecodeCharacters, decode_kernel}, {ops::kEncodeCharacters, encode_kernel},
  };
}

}  // namespace pullback::cpu
