#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/json.h"

namespace pullback::data {

/// The classes of a model that is trained with CTC, each as the text that it stands for. That of
/// the blank and of other special tokens is empty.
class Alphabet {
 public:
  Alphabet(std::vector<std::string> symbols, int64_t blank);

  struct Spelling {
    std::vector<int64_t> classes;
    /// The characters that no class stands for, and that are left out.
    std::u32string lacking;
    /// Whether the text was changed to fit, as a letter is to the only case that the alphabet has.
    bool respelled = false;
  };

  /// Takes the longest symbol at each place. `text` is as `tidy_transcript` gives it.
  [[nodiscard]] Spelling encode(std::string_view text) const;
  [[nodiscard]] std::string decode(std::span<const int64_t> classes) const;
  /// The text of the best class at each step, without repeats. `scores` is [steps, classes].
  [[nodiscard]] std::string read(std::span<const float> scores) const;

  [[nodiscard]] const std::vector<std::string>& symbols() const { return symbols_; }
  [[nodiscard]] int64_t blank() const { return blank_; }

 private:
  std::vector<std::string> symbols_;
  int64_t blank_;
  std::unordered_map<std::u32string, int64_t> classes_;
  size_t longest_ = 1;
  /// Whether the symbols are pieces of words, of which the first has the space before it.
  bool has_pieces_ = false;
  /// Whether they are whole words, such as phonemes, that a text puts spaces between.
  bool has_words_ = false;
};

/// With composed accents, and single spaces between its words and none around them.
std::string tidy_transcript(std::string_view text);

/// Whether it is punctuation, but no sign for a word as "%" and "&" are.
bool is_unspoken(char32_t point);

/// The tokens in a `vocab.json` or a `tokenizer.json`, by their ids.
std::vector<std::string> vocabulary_of(const Json& file);

}  // namespace pullback::data
