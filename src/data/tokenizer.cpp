#include "data/tokenizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

#include "data/json.h"
#include "data/text.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

utf8proc_category_t category(char32_t c) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(c));
}

bool is_space(char32_t c) {
  return (c >= '\t' && c <= '\r') || c == 0x85 ||
         (category(c) >= UTF8PROC_CATEGORY_ZS && category(c) <= UTF8PROC_CATEGORY_ZP);
}

bool is_control(char32_t c) {
  if (c == '\t' || c == '\n' || c == '\r') return false;
  return c == 0xfffd ||
         (category(c) >= UTF8PROC_CATEGORY_CC && category(c) <= UTF8PROC_CATEGORY_CO);
}

bool is_punctuation(char32_t c) {
  if (c < 0x80) return std::ispunct(static_cast<int>(c)) != 0;
  return category(c) >= UTF8PROC_CATEGORY_PC && category(c) <= UTF8PROC_CATEGORY_PO;
}

bool is_ideograph(char32_t c) {
  constexpr std::pair<char32_t, char32_t> kBlocks[] = {
      {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
      {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
  return std::ranges::any_of(kBlocks,
                             [c](auto block) { return c >= block.first && c <= block.second; });
}

void expect_kind(const Json& part, std::string_view what, std::string_view kind) {
  if (part["type"].is_null() || part["type"].text() != kind) {
    fail("its {} is {}, and only {} is supported; tokenise the text yourself, into an .npz file",
         what, part["type"].is_null() ? "missing" : part["type"].text(), kind);
  }
}

}  // namespace

Tokenizer::Tokenizer(const Json& file) {
  Json model = file["model"];
  // Old files leave the kind to be told from the fields.
  if (model["type"].is_null() && !model.is_null()) {
    model.set("type", !model["merges"].is_null()                    ? "BPE"
                      : model["max_input_chars_per_word"].is_null() ? "Unigram"
                                                                    : "WordPiece");
  }
  expect_kind(model, "model", "WordPiece");
  expect_kind(file["pre_tokenizer"], "pre-tokeniser", "BertPreTokenizer");
  for (const auto& [token, id] : model["vocab"].members()) {
    vocabulary_[token] = id.integer();
    longest_piece_ = std::max(longest_piece_, token.size());
  }
  const auto unknown = vocabulary_.find(model["unk_token"].text());
  if (unknown == vocabulary_.end()) fail("its vocabulary lacks the unknown token");
  unknown_ = unknown->second;
  continuation_ = model["continuing_subword_prefix"].text();
  longest_word_ = model["max_input_chars_per_word"].integer();

  if (const Json& normalizer = file["normalizer"]; !normalizer.is_null()) {
    expect_kind(normalizer, "normaliser", "BertNormalizer");
    cleans_ = normalizer["clean_text"].flag();
    splits_ideographs_ = normalizer["handle_chinese_chars"].flag();
    lowercases_ = normalizer["lowercase"].flag();
    strips_accents_ =
        normalizer["strip_accents"].is_null() ? lowercases_ : normalizer["strip_accents"].flag();
  }
  for (const Json& token : file["added_tokens"].list()) {
    const std::string& content = token["content"].text();
    if (token["normalized"].flag() || token["single_word"].flag() || content.empty()) {
      fail("its added token \"{}\" is not matched literally, which is not supported", content);
    }
    added_.emplace_back(content, token["id"].integer());
  }
  read_template(file["post_processor"]);
  if (vocabulary_.contains("[PAD]")) padding = vocabulary_["[PAD]"];
  if (!file["padding"].is_null()) padding = file["padding"]["pad_id"].integer();
  if (!file["truncation"].is_null()) limit = file["truncation"]["max_length"].integer();
}

void Tokenizer::read_template(const Json& processor) {
  if (processor.is_null()) return;
  if (processor["cls"].list().size() == 2 && processor["sep"].list().size() == 2) {
    before_ = {processor["cls"].list()[1].integer()};
    after_ = {processor["sep"].list()[1].integer()};
    return;
  }
  expect_kind(processor, "post-processor", "TemplateProcessing");
  std::vector<std::int64_t>* side = &before_;
  for (const Json& piece : processor["single"].list()) {
    if (piece["SpecialToken"].is_null()) {
      side = &after_;
      continue;
    }
    const Json& token = processor["special_tokens"][piece["SpecialToken"]["id"].text()];
    for (const std::int64_t id : token["ids"].integers()) side->push_back(id);
  }
}

std::u32string Tokenizer::normalize(std::string_view text) const {
  std::u32string result;
  for (const char32_t c : code_points(text)) {
    if (cleans_ && is_control(c)) continue;
    const bool alone = splits_ideographs_ && is_ideograph(c);
    if (alone) result += ' ';
    utf8proc_int32_t parts[8] = {static_cast<utf8proc_int32_t>(c)};
    utf8proc_ssize_t count = 1;
    if (strips_accents_) {
      count =
          utf8proc_decompose_char(parts[0], parts, std::size(parts), UTF8PROC_DECOMPOSE, nullptr);
    }
    for (utf8proc_ssize_t i = 0; i < count; ++i) {
      if (strips_accents_ && utf8proc_category(parts[i]) == UTF8PROC_CATEGORY_MN) continue;
      result += static_cast<char32_t>(lowercases_ ? utf8proc_tolower(parts[i]) : parts[i]);
    }
    if (alone) result += ' ';
  }
  return result;
}

// Each piece is the longest that the vocabulary has. A word that cannot be covered is unknown.
void Tokenizer::encode_word(std::u32string_view word, std::vector<std::int64_t>& ids) const {
  const size_t before = ids.size();
  size_t start = 0;
  while (start < word.size() && word.size() <= longest_word_) {
    std::string piece = start == 0 ? "" : continuation_;
    size_t end = start;
    std::int64_t id = 0;
    for (size_t i = start; i < word.size() && piece.size() < longest_piece_; ++i) {
      append_utf8(piece, word[i]);
      if (const auto found = vocabulary_.find(piece); found != vocabulary_.end()) {
        id = found->second;
        end = i + 1;
      }
    }
    if (end == start) break;
    ids.push_back(id);
    start = end;
  }
  if (start == word.size()) return;
  ids.resize(before);
  ids.push_back(unknown_);
}

void Tokenizer::encode_plain(std::string_view text, std::vector<std::int64_t>& ids) const {
  const std::u32string normal = normalize(text);
  const std::u32string_view all = normal;
  size_t start = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!is_space(all[i]) && !is_punctuation(all[i])) continue;
    encode_word(all.substr(start, i - start), ids);
    if (!is_space(all[i])) encode_word(all.substr(i, 1), ids);
    start = i + 1;
  }
  encode_word(all.substr(start), ids);
}

std::vector<std::int64_t> Tokenizer::encode(std::string_view text, size_t most, bool& cut) const {
  if (most <= before_.size() + after_.size()) fail("{} tokens leave no room for text", most);
  const size_t room = most - after_.size();
  std::vector<std::int64_t> ids = before_;
  while (!text.empty() && ids.size() <= room) {
    size_t first = text.size();
    const std::pair<std::string, std::int64_t>* next = nullptr;
    for (const auto& token : added_) {
      const size_t at = text.find(token.first);
      if (at > first || (at == first && token.first.size() <= next->first.size())) continue;
      first = at;
      next = &token;
    }
    encode_plain(text.substr(0, first), ids);
    if (next == nullptr) break;
    ids.push_back(next->second);
    text.remove_prefix(first + next->first.size());
  }
  cut = ids.size() > room;
  if (cut) ids.resize(room);
  ids.insert(ids.end(), after_.begin(), after_.end());
  return ids;
}

}  // namespace pullback::data
