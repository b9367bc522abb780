#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/vocabulary.h"

namespace pullback::data {

/// Tokens such as "[MASK]", which are found in a text before it is split into words.
class AddedTokens {
 public:
  struct Token {
    std::string content;
    /// What it decodes to, and is looked for as: the content, normalised if the token says so.
    std::string spelling;
    bool special;
    bool single_word;
    bool strips_left;
    bool strips_right;
  };

  /// From the "added_tokens" of a `tokenizer.json`.
  AddedTokens(const Json& list, const TextNormalizer& normalize);

  /// Cuts a text into the tokens and the parts between them, whose id is `Trie::kNone`. Some
  /// tokens are found in the raw text, and the others once it is `normalized`.
  [[nodiscard]] std::vector<Subword> split(std::string_view text, bool normalized) const;

  /// Null if the id is not that of an added token.
  [[nodiscard]] const Token* find(std::int64_t id) const;
  [[nodiscard]] const Trie& ids() const { return ids_; }
  /// One more than the largest id.
  [[nodiscard]] std::int64_t end() const { return end_; }

 private:
  std::unordered_map<std::int64_t, Token> tokens_;
  Trie ids_;
  Trie raw_;
  Trie normalized_;
  std::int64_t end_ = 0;
};

}  // namespace pullback::data
