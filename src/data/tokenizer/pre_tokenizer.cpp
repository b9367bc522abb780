#include "data/tokenizer/pre_tokenizer.h"

#include "data/tokenizer/characters.h"
#include "data/tokenizer/description.h"
#include "data/tokenizer/pattern.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

using PreTokenizers = std::vector<PreTokenizer>;

/// What becomes of a pattern's matches.
enum class Delimiter : std::uint8_t { kRemoved, kIsolated, kWithPrevious, kWithNext, kContiguous };

Delimiter read_delimiter(const Json& step) {
  const std::string name = text_or(step["behavior"], "Isolated");
  if (name == "Removed") return Delimiter::kRemoved;
  if (name == "Isolated") return Delimiter::kIsolated;
  if (name == "MergedWithPrevious") return Delimiter::kWithPrevious;
  if (name == "MergedWithNext") return Delimiter::kWithNext;
  if (name == "Contiguous") return Delimiter::kContiguous;
  fail("its pre-tokeniser's behavior \"{}\" is not supported", name);
}

bool joins_previous(Delimiter delimiter, bool previous_matches, bool matches) {
  if (delimiter == Delimiter::kWithPrevious) return matches && !previous_matches;
  if (delimiter == Delimiter::kWithNext) return previous_matches && !matches;
  return delimiter == Delimiter::kContiguous && previous_matches == matches;
}

/// With `invert`, what lies between the matches counts as matched.
PreTokenizer split_at(TextPattern pattern, Delimiter delimiter, bool invert = false) {
  return [=, pattern = std::move(pattern)](SplitText& split) {
    std::vector<ByteRange> words;
    for (const ByteRange word : split.words) {
      const size_t first = words.size();
      size_t done = word.begin;
      bool previous_matches = false;
      const auto add_up_to = [&](size_t end, bool matches) {
        if (words.size() > first && joins_previous(delimiter, previous_matches, matches)) {
          words.back().end = end;
        } else if (!matches || delimiter != Delimiter::kRemoved) {
          words.push_back({done, end});
        }
        done = end;
        previous_matches = matches;
      };
      for (const ByteRange match : pattern(word.of(split.text.text()))) {
        if (done < word.begin + match.begin) add_up_to(word.begin + match.begin, invert);
        add_up_to(word.begin + match.end, !invert);
      }
      if (done < word.end) add_up_to(word.end, invert);
    }
    std::erase_if(words, [](ByteRange word) { return word.empty(); });
    split.words = std::move(words);
  };
}

PreTokenizer split_at(bool (*test)(char32_t), Delimiter delimiter) {
  return split_at(character_pattern(test), delimiter);
}

/// `write` appends what each word becomes.
template <class Write>
PreTokenizer each_word(const Write& write) {
  return [write](SplitText& split) {
    AlignedText result = split.text.blank();
    for (ByteRange& word : split.words) {
      const size_t start = result.size();
      write(split.text, word, result);
      word = {start, result.size()};
    }
    split.text = std::move(result);
  };
}

void add_byte_level(const Json& step, PreTokenizers& steps) {
  constexpr const char* kGpt2Words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  if (flag_or(step["add_prefix_space"], true)) {
    steps.push_back(each_word([](const AlignedText& text, ByteRange word, AlignedText& result) {
      if (text.text()[word.begin] != ' ') result.append(U' ', text.origin(word.begin));
      result.append(text, word);
    }));
  }
  if (flag_or(step["use_regex"], true))
    steps.push_back(split_at(regex_pattern(kGpt2Words), Delimiter::kIsolated));
  steps.push_back(each_word([](const AlignedText& text, ByteRange word, AlignedText& result) {
    result.append_as_bytes(text, word);
  }));
}

void add_metaspace(const Json& step, PreTokenizers& steps) {
  const std::string mark = step["replacement"].text();
  if (mark.empty()) fail("its Metaspace has no replacement");
  const std::string scheme = prepend_scheme(step);
  const bool always = scheme == "always";
  const bool at_start = scheme == "first";
  steps.push_back(each_word([=](const AlignedText& text, ByteRange word, AlignedText& result) {
    const std::string_view letters = word.of(text.text());
    const std::uint32_t origin = text.origin(word.begin);
    if ((always || (at_start && origin == 0)) && letters[0] != ' ' && !letters.starts_with(mark))
      result.append(mark, origin);
    size_t done = word.begin;
    for (size_t at = word.begin; at < word.end; ++at) {
      if (text.text()[at] != ' ') continue;
      result.append(text, {done, at});
      result.append(mark, text.origin(at));
      done = at + 1;
    }
    result.append(text, {done, word.end});
  }));
  if (flag_or(step["split"], true))
    steps.push_back(split_at(literal_pattern(mark), Delimiter::kWithNext));
}

void add_steps(const Json& step, PreTokenizers& steps) {
  const std::string type = text_or(step["type"]);
  const auto add = [&](PreTokenizer one) { steps.push_back(std::move(one)); };
  if (type == "ByteLevel") return add_byte_level(step, steps);
  if (type == "Metaspace") return add_metaspace(step, steps);
  if (type == "Punctuation") return add(split_at(is_punctuation, read_delimiter(step)));
  if (type == "Split") {
    return add(split_at(read_pattern(step["pattern"]), read_delimiter(step),
                        flag_or(step["invert"], false)));
  }
  if (type == "Digits") {
    const bool each = flag_or(step["individual_digits"], false);
    return add(split_at(is_numeral, each ? Delimiter::kIsolated : Delimiter::kContiguous));
  }
  if (type == "CharDelimiterSplit")
    return add(split_at(literal_pattern(step["delimiter"].text()), Delimiter::kRemoved));
  if (type != "WhitespaceSplit" && type != "Whitespace" && type != "BertPreTokenizer")
    refuse_step(step, "pre-tokeniser");
  add(split_at(is_whitespace, Delimiter::kRemoved));
  if (type == "Whitespace") add(split_at(is_word_character, Delimiter::kContiguous));
  if (type == "BertPreTokenizer") add(split_at(is_punctuation, Delimiter::kIsolated));
}

}  // namespace

PreTokenizer read_pre_tokenizer(const Json& description) {
  PreTokenizers steps;
  for (const Json* step : steps_of(description, "pretokenizers")) add_steps(*step, steps);
  return [steps = std::move(steps)](SplitText& split) {
    for (const PreTokenizer& step : steps) step(split);
  };
}

}  // namespace pullback::data
