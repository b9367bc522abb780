#include "data/tokenizer/added_tokens.h"

#include <algorithm>

#include "data/tokenizer/characters.h"
#include "data/tokenizer/description.h"

namespace pullback::data {
namespace {

bool stands_alone(std::string_view text, ByteRange part) {
  return (part.begin == 0 ||
          !is_word_character(character_at(text, previous_character(text, part.begin)))) &&
         (part.end == text.size() || !is_word_character(character_at(text, part.end)));
}

}  // namespace

AddedTokens::AddedTokens(const Json& list, const TextNormalizer& normalize) {
  Trie::Entries all;
  Trie::Entries raw;
  Trie::Entries normalized;
  for (const Json& entry : list.list()) {
    const std::string& content = entry["content"].text();
    const std::int32_t id = token_id(entry["id"]);
    const bool special = flag_or(entry["special"], false);
    const bool normalizes = flag_or(entry["normalized"], !special);
    Token token = {content,
                   content,
                   special,
                   flag_or(entry["single_word"], false),
                   flag_or(entry["lstrip"], false),
                   flag_or(entry["rstrip"], false)};
    if (normalizes) token.spelling = normalize(AlignedText(content, {0, content.size()})).text();
    const Token& kept = tokens_.emplace(id, std::move(token)).first->second;
    all.emplace_back(kept.content, id);
    (normalizes ? normalized : raw).emplace_back(kept.spelling, id);
    end_ = std::max<std::int64_t>(end_, id + 1);
  }
  ids_ = Trie(std::move(all));
  raw_ = Trie(std::move(raw));
  normalized_ = Trie(std::move(normalized));
}

const AddedTokens::Token* AddedTokens::find(std::int64_t id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

std::vector<Subword> AddedTokens::split(std::string_view text, bool normalized) const {
  const Trie& wanted = normalized ? normalized_ : raw_;
  std::vector<Subword> parts;
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !wanted.empty();) {
    Subword match = {Trie::kNone, {at, at + 1}};
    wanted.for_each_prefix({}, text.substr(at), [&](size_t size, std::int32_t id) {
      match = {id, {at, at + size}};
    });
    auto& [begin, end] = match.bytes;
    at = end;
    if (match.id == Trie::kNone) continue;
    const Token& token = *find(match.id);
    if (token.single_word && !stands_alone(text, match.bytes)) continue;
    while (token.strips_left && begin > done &&
           is_whitespace(character_at(text, previous_character(text, begin)))) {
      begin = previous_character(text, begin);
    }
    end = std::max(end, done);
    while (token.strips_right && end < text.size() && is_whitespace(character_at(text, end)))
      end += character_size(text[end]);
    if (done < begin) parts.push_back({Trie::kNone, {done, begin}});
    parts.push_back(match);
    done = end;
  }
  if (done < text.size()) parts.push_back({Trie::kNone, {done, text.size()}});
  return parts;
}

}  // namespace pullback::data
