#include "data/tokenizer/vocabulary.h"

#include <algorithm>

#include "data/tokenizer/characters.h"
#include "data/tokenizer/description.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

class WordLevel final : public Vocabulary {
 public:
  explicit WordLevel(const Json& model) : Vocabulary(model) {}

  void segment(std::string_view word, std::vector<Subword>& subwords) const override {
    const std::int32_t id = ids().find(word);
    subwords.push_back({id == Trie::kNone ? unknown() : id, {0, word.size()}});
  }
};

/// Each piece is the longest that the vocabulary has. A word that cannot be covered is unknown.
class WordPiece final : public Vocabulary {
 public:
  explicit WordPiece(const Json& model)
      : Vocabulary(model),
        continuation_(model["continuing_subword_prefix"].text()),
        longest_word_(model["max_input_chars_per_word"].integer()) {}

  void segment(std::string_view word, std::vector<Subword>& subwords) const override {
    const bool fits =
        std::ssize(word) - std::ranges::count_if(word, continues_character) <= longest_word_;
    size_t done = 0;
    while (fits && done < word.size()) {
      Subword longest = {Trie::kNone, {}};
      ids().for_each_prefix(done == 0 ? std::string_view() : continuation_, word.substr(done),
                            [&](size_t size, std::int32_t id) {
                              longest = {id, {done, done + size}};
                            });
      if (longest.id == Trie::kNone) break;
      subwords.push_back(longest);
      done = longest.bytes.end;
    }
    if (done < word.size()) subwords = {{unknown(), {0, word.size()}}};
  }

 private:
  std::string continuation_;
  std::int64_t longest_word_;
};

/// Old files leave the type to be told from the members.
std::string type_of(const Json& model) {
  if (!model["type"].is_null()) return model["type"].text();
  if (!model["merges"].is_null()) return "BPE";
  if (model["vocab"].is_list()) return "Unigram";
  return model["max_input_chars_per_word"].is_null() ? "WordLevel" : "WordPiece";
}

}  // namespace

std::unique_ptr<Vocabulary> Vocabulary::read(const Json& model) {
  if (model.is_null()) fail("it has no model");
  const std::string type = type_of(model);
  if (type == "BPE") return read_bpe(model);
  if (type == "Unigram") return read_unigram(model);
  if (type == "WordPiece") return std::make_unique<WordPiece>(model);
  if (type == "WordLevel") return std::make_unique<WordLevel>(model);
  refuse_step(model, "model");
}

Vocabulary::Vocabulary(const Json& model) {
  Trie::Entries entries;
  if (const Json& vocabulary = model["vocab"]; vocabulary.is_list()) {
    for (const Json& scored : vocabulary.list()) {
      if (scored.list().size() != 2) fail("its token {} needs a text and a score", entries.size());
      entries.emplace_back(scored.list()[0].text(), token_id(entries.size()));
    }
  } else {
    for (const auto& [token, id] : vocabulary.members()) entries.emplace_back(token, token_id(id));
  }
  if (entries.empty()) fail("its vocabulary is empty");
  tokens_.resize(std::ranges::max(entries, {}, &Trie::Entries::value_type::second).second + 1);
  for (const auto& [token, id] : entries) tokens_[id] = token;
  ids_ = Trie(std::move(entries));

  if (!model["unk_token"].is_null()) unknown_ = ids_.find(model["unk_token"].text());
  const bool falls_back = flag_or(model["byte_fallback"], false);
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte)
    byte_ids_[byte] = falls_back ? ids_.find(fmt::format("<0x{:02X}>", byte)) : Trie::kNone;
}

std::int32_t Vocabulary::unknown() const {
  if (unknown_ == Trie::kNone)
    fail("the text needs the tokeniser's unknown token, which its vocabulary lacks");
  return unknown_;
}

bool Vocabulary::add_bytes(std::string_view word, ByteRange part,
                           std::vector<Subword>& subwords) const {
  const auto id_of = [&](char byte) { return byte_ids_[static_cast<unsigned char>(byte)]; };
  if (std::ranges::count(part.of(word), Trie::kNone, id_of) > 0) return false;
  for (size_t at = part.begin; at < part.end; ++at)
    subwords.push_back({id_of(word[at]), {at, at + 1}});
  return true;
}

}  // namespace pullback::data
