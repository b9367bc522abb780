#include "data/alphabet.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>

#include "data/text.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

std::u32string in_case(std::u32string text, utf8proc_int32_t (*change)(utf8proc_int32_t)) {
  for (char32_t& point : text) point = change(static_cast<utf8proc_int32_t>(point));
  return text;
}

}  // namespace

Alphabet::Alphabet(std::vector<std::string> symbols, int64_t blank)
    : symbols_(std::move(symbols)), blank_(blank) {
  if (blank < 0 || blank >= std::ssize(symbols_))
    fail("the blank cannot be class {} of {}", blank, symbols_.size());
  symbols_[blank].clear();
  size_t long_ones = 0;
  for (int64_t i = 0; i < std::ssize(symbols_); ++i) {
    const std::u32string points = code_points(composed(symbols_[i]));
    if (points.empty()) continue;
    classes_.emplace(points, i);
    longest_ = std::max(longest_, points.size());
    long_ones += points.size() > 1 ? 1 : 0;
    has_pieces_ |= points.size() > 1 && points[0] == ' ';
  }
  has_words_ = !has_pieces_ && !classes_.contains(U" ") && 4 * long_ones > classes_.size();
}

Alphabet::Spelling Alphabet::encode(std::string_view text) const {
  const std::u32string points = (has_pieces_ && !text.empty() ? U" " : U"") + code_points(text);
  Spelling spelling;
  const auto take = [&](const std::u32string& piece) {
    auto found = classes_.find(piece);
    const bool is_exact = found != classes_.end();
    if (found == classes_.end()) found = classes_.find(in_case(piece, utf8proc_toupper));
    if (found == classes_.end()) found = classes_.find(in_case(piece, utf8proc_tolower));
    if (found == classes_.end()) return false;
    spelling.respelled |= !is_exact;
    spelling.classes.push_back(found->second);
    return true;
  };
  for (size_t at = 0; at < points.size();) {
    size_t length = std::min(longest_, points.size() - at);
    while (length > 0 && !take(points.substr(at, length))) --length;
    if (length == 0 && !(has_words_ && points[at] == ' ')) spelling.lacking += points[at];
    at += std::max<size_t>(length, 1);
  }
  return spelling;
}

std::string Alphabet::decode(std::span<const int64_t> classes) const {
  std::string text;
  for (const int64_t index : classes) {
    if (index >= 0 && index < std::ssize(symbols_)) text += symbols_[index];
    if (has_words_) text += ' ';
  }
  return tidy_transcript(text);
}

std::string Alphabet::read(std::span<const float> scores) const {
  std::vector<int64_t> best;
  for (; scores.size() >= symbols_.size(); scores = scores.subspan(symbols_.size()))
    best.push_back(std::ranges::max_element(scores.first(symbols_.size())) - scores.begin());
  best.erase(std::unique(best.begin(), best.end()), best.end());
  return decode(best);
}

std::string tidy_transcript(std::string_view text) {
  std::string tidy;
  for (const char c : composed(text)) {
    const bool is_space = c == ' ' || (c >= '\t' && c <= '\r');
    if (!is_space || (!tidy.empty() && tidy.back() != ' ')) tidy += is_space ? ' ' : c;
  }
  if (tidy.ends_with(' ')) tidy.pop_back();
  return tidy;
}

bool is_unspoken(char32_t point) {
  if (std::u32string_view(U"#%&@").find(point) != std::u32string_view::npos) return false;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(point));
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

std::vector<std::string> vocabulary_of(const Json& file) {
  const bool is_tokenizer = file["model"].is_object();
  const Json& vocabulary = is_tokenizer ? file["model"]["vocab"] : file;
  std::map<int64_t, std::string> by_id;
  if (vocabulary.is_list()) {
    // Unigram's entries are a piece and its score.
    for (const Json& entry : vocabulary.list()) {
      if (entry.list().empty()) fail("an entry of the vocabulary is empty");
      by_id.emplace(std::ssize(by_id), entry.list()[0].text());
    }
  } else {
    for (const auto& [token, id] : vocabulary.members()) by_id[id.integer()] = token;
  }
  if (is_tokenizer) {
    for (const Json& added : file["added_tokens"].list())
      by_id[added["id"].integer()] = added["content"].text();
  }
  if (by_id.empty() || by_id.begin()->first < 0 || by_id.rbegin()->first > 2 * std::ssize(by_id))
    fail("it does not number its tokens from 0");
  std::vector<std::string> tokens(by_id.rbegin()->first + 1);
  for (auto& [id, token] : by_id) tokens[id] = std::move(token);
  return tokens;
}

}  // namespace pullback::data
