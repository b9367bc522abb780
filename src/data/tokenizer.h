#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace pullback::data {

class Json;

/// BERT's tokeniser, as a `tokenizer.json` of Hugging Face describes it.
class Tokenizer {
 public:
  /// `file` is the parsed `tokenizer.json`. Fails for a tokeniser of another kind, and names it.
  explicit Tokenizer(const Json& file);

  /// At most `most` tokens, the special ones around the text included. `cut` tells whether there
  /// would have been more.
  std::vector<std::int64_t> encode(std::string_view text, size_t most, bool& cut) const;

  std::int64_t padding = 0;
  /// The file's limit on the tokens in a row, or 0.
  std::int64_t limit = 0;

 private:
  void read_template(const Json& processor);
  [[nodiscard]] std::u32string normalize(std::string_view text) const;
  void encode_plain(std::string_view text, std::vector<std::int64_t>& ids) const;
  void encode_word(std::u32string_view word, std::vector<std::int64_t>& ids) const;

  std::unordered_map<std::string, std::int64_t> vocabulary_;
  /// Tokens such as "[MASK]" that are found in the text before anything is done to it.
  std::vector<std::pair<std::string, std::int64_t>> added_;
  std::vector<std::int64_t> before_;
  std::vector<std::int64_t> after_;
  std::int64_t unknown_ = 0;
  std::string continuation_;
  size_t longest_word_ = 0;
  size_t longest_piece_ = 0;  ///< In bytes.
  bool cleans_ = false;
  bool splits_ideographs_ = false;
  bool strips_accents_ = false;
  bool lowercases_ = false;
};

}  // namespace pullback::data
