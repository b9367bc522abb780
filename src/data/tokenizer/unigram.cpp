#include <algorithm>

#include "data/tokenizer/characters.h"
#include "data/tokenizer/description.h"
#include "data/tokenizer/vocabulary.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// SentencePiece's model: of all ways to cover a word, the one whose scores have the highest sum.
class Unigram final : public Vocabulary {
 public:
  explicit Unigram(const Json& model) : Vocabulary(model) {
    constexpr double kUnknownPenalty = 10;
    for (const Json& scored : model["vocab"].list()) scores_.push_back(scored.list()[1].number());
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    if (!model["unk_id"].is_null()) unknown_ = token_id(model["unk_id"]);
    if (unknown_ >= std::ssize(scores_)) fail("its unk_id {} is not in its vocabulary", unknown_);
  }

  void segment(std::string_view word, std::vector<Subword>& subwords) const override {
    for (const Subword& piece : best_path(word)) {
      if (piece.id != unknown_) {
        subwords.push_back(piece);
      } else if (const std::int32_t id = ids().find(piece.bytes.of(word)); id != Trie::kNone) {
        subwords.push_back({id, piece.bytes});
      } else if (!add_bytes(word, piece.bytes, subwords)) {
        subwords.push_back(piece);
      }
    }
  }

 private:
  /// By Viterbi's algorithm. Unknown characters in a row make one piece.
  [[nodiscard]] std::vector<Subword> best_path(std::string_view word) const {
    // The best cover of the bytes before each place, with its last token.
    struct Cover {
      double score = 0;
      std::uint32_t start = 0;
      std::int32_t id = Trie::kNone;
    };
    std::vector<Cover> best(word.size() + 1);
    for (size_t at = 0; at < word.size(); at += character_size(word[at])) {
      const auto improves = [&](size_t size, double score) {
        return best[at + size].id == Trie::kNone || best[at].score + score > best[at + size].score;
      };
      const auto take = [&](size_t size, double score, std::int32_t id) {
        best[at + size] = {best[at].score + score, static_cast<std::uint32_t>(at), id};
      };
      const size_t character = character_size(word[at]);
      bool is_known = false;
      ids().for_each_prefix({}, word.substr(at), [&](size_t size, std::int32_t id) {
        if (improves(size, scores_[id])) take(size, scores_[id], id);
        is_known = is_known || size == character;
      });
      if (!is_known && improves(character, unknown_score_))
        take(character, unknown_score_, unknown());
    }
    std::vector<Subword> path;
    for (size_t end = word.size(); end > 0; end = best[end].start) {
      if (path.empty() || best[end].id != unknown_ || path.back().id != unknown_)
        path.push_back({best[end].id, {0, end}});
      path.back().bytes.begin = best[end].start;
    }
    std::ranges::reverse(path);
    return path;
  }

  std::vector<double> scores_;
  double unknown_score_ = 0;
};

}  // namespace

std::unique_ptr<Vocabulary> read_unigram(const Json& model) {
  if (!model["vocab"].is_list()) fail("its Unigram has no list of tokens and scores");
  return std::make_unique<Unigram>(model);
}

}  // namespace pullback::data
