#include "eval/error_rate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/text.h"

namespace pullback::eval {
namespace {

struct Transcript {
  explicit Transcript(std::string_view text) {
    bool in_word = false;
    for (const char32_t point : data::code_points(text)) {
      const bool was_in_word =
          std::exchange(in_word, point != ' ' && (point < '\t' || point > '\r'));
      if (!in_word) continue;
      if (!was_in_word && !words.empty()) characters += ' ';
      if (!was_in_word) words.emplace_back();
      characters += point;
      words.back() += point;
    }
  }

  std::u32string characters;
  std::vector<std::u32string> words;
};

/// Levenshtein's.
template <class Sequence>
int64_t edit_distance(const Sequence& from, const Sequence& to) {
  std::vector<int64_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const auto& element : from) {
    int64_t diagonal = costs[0]++;
    for (size_t i = 1; i < costs.size(); ++i) {
      const int64_t replacing = diagonal + (element == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(costs[i], std::min({replacing, costs[i] + 1, costs[i - 1] + 1}));
    }
  }
  return costs.back();
}

}  // namespace

double ErrorRates::Tally::rate() const {
  return length == 0 ? NAN : static_cast<double>(errors) / static_cast<double>(length);
}

void ErrorRates::add(std::string_view reference, std::string_view hypothesis) {
  const Transcript right(reference);
  const Transcript given(hypothesis);
  characters_.errors += edit_distance(right.characters, given.characters);
  characters_.length += std::ssize(right.characters);
  words_.errors += edit_distance(right.words, given.words);
  words_.length += std::ssize(right.words);
  transcripts_.errors += right.characters == given.characters ? 0 : 1;
  ++transcripts_.length;
}

void ErrorRates::finish(Evaluation& evaluation) const {
  evaluation.metrics.emplace_back("cer", characters());
  evaluation.metrics.emplace_back("wer", words());
  evaluation.metrics.emplace_back("accuracy", 1 - transcripts_.rate());
}

}  // namespace pullback::eval
