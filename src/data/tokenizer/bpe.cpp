#include <algorithm>
#include <numeric>
#include <queue>

#include "data/tokenizer/characters.h"
#include "data/tokenizer/description.h"
#include "data/tokenizer/vocabulary.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// Byte-pair encoding. A word starts as its characters, and neighbours merge in the order of a
/// list.
class Bpe final : public Vocabulary {
 public:
  explicit Bpe(const Json& model);

  void segment(std::string_view word, std::vector<Subword>& subwords) const override {
    if (const std::int32_t id = prefers_whole_words_ ? ids().find(word) : Trie::kNone;
        id != Trie::kNone) {
      return subwords.push_back({id, {0, word.size()}});
    }
    add_characters(word, subwords);
    if (subwords.size() > 1) merge(subwords);
  }

 private:
  struct Merge {
    std::int32_t left, right, rank, result;
  };

  [[nodiscard]] Merge read_merge(const Json& entry, std::int32_t rank) const;
  [[nodiscard]] const Merge* find_merge(std::int32_t left, std::int32_t right) const;
  void add_characters(std::string_view word, std::vector<Subword>& subwords) const;
  void merge(std::vector<Subword>& subwords) const;

  std::string continuation_;
  std::string ending_;
  bool has_unknown_;
  bool fuses_unknown_;
  bool prefers_whole_words_;
  /// Ordered by the left token and then the right one.
  std::vector<Merge> merges_;
  /// Where those of each left token start.
  std::vector<std::int32_t> first_merge_;
};

Bpe::Bpe(const Json& model)
    : Vocabulary(model),
      continuation_(text_or(model["continuing_subword_prefix"])),
      ending_(text_or(model["end_of_word_suffix"])),
      has_unknown_(!model["unk_token"].is_null()),
      fuses_unknown_(flag_or(model["fuse_unk"], false)),
      prefers_whole_words_(flag_or(model["ignore_merges"], false)),
      first_merge_(tokens().size() + 1) {
  if (!model["dropout"].is_null() && model["dropout"].number() != 0)
    fail("its BPE has dropout, which is not supported; set that to null");
  for (const Json& entry : model["merges"].list()) {
    if (entry.is_text() && entry.text().starts_with("#version")) continue;
    merges_.push_back(read_merge(entry, static_cast<std::int32_t>(merges_.size())));
    ++first_merge_[merges_.back().left + 1];
  }
  // A pair that is listed twice has its later rank.
  std::ranges::sort(merges_, [](const Merge& a, const Merge& b) {
    return std::tie(a.left, a.right, b.rank) < std::tie(b.left, b.right, a.rank);
  });
  std::partial_sum(first_merge_.begin(), first_merge_.end(), first_merge_.begin());
}

Bpe::Merge Bpe::read_merge(const Json& entry, std::int32_t rank) const {
  std::string_view left;
  std::string_view right;
  if (entry.is_text()) {
    const std::string_view both = entry.text();
    left = both.substr(0, both.find(' '));
    right = both.substr(std::min(left.size() + 1, both.size()));
  } else if (entry.list().size() == 2) {
    left = entry.list()[0].text();
    right = entry.list()[1].text();
  }
  const Merge merge = {
      ids().find(left), ids().find(right), rank,
      ids().find(left, right.substr(std::min(continuation_.size(), right.size())))};
  if (std::min({merge.left, merge.right, merge.result}) == Trie::kNone)
    fail("its merge {} needs a token that its vocabulary lacks", entry.dump().substr(0, 80));
  return merge;
}

const Bpe::Merge* Bpe::find_merge(std::int32_t left, std::int32_t right) const {
  if (left == Trie::kNone) return nullptr;
  const Merge* last = merges_.data() + first_merge_[left + 1];
  const Merge* found =
      std::ranges::lower_bound(merges_.data() + first_merge_[left], last, right, {}, &Merge::right);
  return found != last && found->right == right ? found : nullptr;
}

void Bpe::add_characters(std::string_view word, std::vector<Subword>& subwords) const {
  bool follows_unknown = false;
  for (size_t at = 0; at < word.size();) {
    const ByteRange character = {at, at + character_size(word[at])};
    const std::int32_t id =
        ids().find(at > 0 ? continuation_ : std::string_view(), character.of(word),
                   character.end == word.size() ? ending_ : std::string_view());
    at = character.end;
    if (id != Trie::kNone) subwords.push_back({id, character});
    const bool is_unknown = id == Trie::kNone && !add_bytes(word, character, subwords);
    if (is_unknown && has_unknown_) {
      if (!follows_unknown || !fuses_unknown_) subwords.push_back({unknown(), character});
      subwords.back().bytes.end = at;
    }
    follows_unknown = is_unknown;
  }
}

// A linked list of the subwords and a heap of their possible merges make this n log n.
void Bpe::merge(std::vector<Subword>& subwords) const {
  const auto count = static_cast<std::int32_t>(subwords.size());
  struct Link {
    std::int32_t previous, next;
  };
  std::vector<Link> links(count);
  for (std::int32_t i = 0; i < count; ++i) links[i] = {i - 1, i + 1};
  const auto merge_at = [&](std::int32_t i) {
    return i < 0 || links[i].next == count ? nullptr
                                           : find_merge(subwords[i].id, subwords[links[i].next].id);
  };
  using RankAndPlace = std::pair<std::int32_t, std::int32_t>;
  std::vector<RankAndPlace> storage;
  storage.reserve(count);
  std::priority_queue candidates(std::greater<>(), std::move(storage));
  const auto consider = [&](std::int32_t i) {
    if (const Merge* merge = merge_at(i)) candidates.emplace(merge->rank, i);
  };
  for (std::int32_t i = 0; i < count; ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, i] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(i);
    if (merge == nullptr || merge->rank != rank) continue;
    const std::int32_t absorbed = links[i].next;
    subwords[i] = {merge->result, {subwords[i].bytes.begin, subwords[absorbed].bytes.end}};
    subwords[absorbed].id = Trie::kNone;
    links[i].next = links[absorbed].next;
    if (links[i].next < count) links[links[i].next].previous = i;
    consider(links[i].previous);
    consider(i);
  }
  std::erase_if(subwords, [](const Subword& subword) { return subword.id == Trie::kNone; });
}

}  // namespace

std::unique_ptr<Vocabulary> read_bpe(const Json& model) { return std::make_unique<Bpe>(model); }

}  // namespace pullback::data
