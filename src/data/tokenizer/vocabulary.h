#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "data/tokenizer/aligned_text.h"
#include "data/tokenizer/trie.h"

namespace pullback::data {

class Json;

/// A token, and the bytes of a word that it covers.
struct Subword {
  std::int32_t id;
  ByteRange bytes;
};

/// The tokens of a tokeniser's "model", and its way of covering a word with them.
class Vocabulary {
 public:
  /// From the "model" of a `tokenizer.json`: BPE, Unigram, WordPiece or WordLevel.
  static std::unique_ptr<Vocabulary> read(const Json& model);

  virtual ~Vocabulary() = default;

  /// Adds the tokens of a word to `subwords`, which is empty.
  virtual void segment(std::string_view word, std::vector<Subword>& subwords) const = 0;

  [[nodiscard]] const Trie& ids() const { return ids_; }
  /// By id. Those that no token has are empty.
  [[nodiscard]] const std::vector<std::string>& tokens() const { return tokens_; }

 protected:
  explicit Vocabulary(const Json& model);

  /// Fails if there is no such token.
  [[nodiscard]] std::int32_t unknown() const;
  /// Adds a token such as "<0x41>" for each byte of a part of `word`, if the model falls back on
  /// bytes and has those tokens.
  bool add_bytes(std::string_view word, ByteRange part, std::vector<Subword>& subwords) const;

  std::int32_t unknown_ = Trie::kNone;

 private:
  Trie ids_;
  std::vector<std::string> tokens_;
  std::array<std::int32_t, 256> byte_ids_ = {};
};

std::unique_ptr<Vocabulary> read_bpe(const Json& model);
std::unique_ptr<Vocabulary> read_unigram(const Json& model);

}  // namespace pullback::data
