#include "data/tokenizer.h"

#include <algorithm>
#include <array>

#include "data/text.h"
#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/characters.h"
#include "data/tokenizer/decoder.h"
#include "data/tokenizer/description.h"
#include "data/tokenizer/post_processor.h"
#include "data/tokenizer/pre_tokenizer.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

struct SourcedToken {
  std::int32_t id;
  Encoding::Origin origin;
};

using SourcedTokens = std::vector<SourcedToken>;

void check_text(std::string_view text) {
  constexpr size_t kLongestText = 64 << 20;
  if (text.size() > kLongestText)
    fail("the text has {} bytes, and the limit is {}", text.size(), kLongestText);
  if (!is_utf8(text)) fail("the text is not UTF-8");
}

/// How many tokens each text keeps of `room`. If both are cut, the longer has the odd one.
std::array<size_t, 2> longest_first(std::array<size_t, 2> sizes, size_t room) {
  if (sizes[0] + sizes[1] <= room) return sizes;
  const size_t shorter = sizes[0] > sizes[1] ? 1 : 0;
  sizes[shorter] = std::min(sizes[shorter], room / 2);
  sizes[1 - shorter] = room - sizes[shorter];
  return sizes;
}

Encoding lay_out(const std::vector<RowSlot>& slots, const std::array<SourcedTokens, 2>& texts,
                 const EncodeOptions& options, RowEnd usual_side) {
  const std::array<size_t, 2> sizes = {texts[0].size(), texts[1].size()};
  std::array<size_t, 2> kept = sizes;
  if (options.max_tokens > 0) {
    const auto special =
        options.add_special_tokens ? std::ranges::count(slots, -1, &RowSlot::text) : 0;
    if (options.max_tokens <= special) fail("{} tokens leave no room for text", options.max_tokens);
    kept = longest_first(sizes, options.max_tokens - special);
  }
  Encoding encoding{.truncated = kept != sizes};
  const bool cuts_left = options.truncation_side.value_or(usual_side) == RowEnd::kLeft;
  for (const RowSlot& slot : slots) {
    const auto add = [&](const SourcedToken& token) {
      encoding.ids.push_back(token.id);
      encoding.types.push_back(slot.type);
      encoding.origins.push_back(token.origin);
    };
    if (slot.text >= 0) {
      const std::span all(texts[slot.text]);
      std::ranges::for_each(cuts_left ? all.last(kept[slot.text]) : all.first(kept[slot.text]),
                            add);
    } else if (options.add_special_tokens) {
      add({slot.id, {}});
    }
  }
  return encoding;
}

RowEnd side_of(const Json& in_config, const Json& in_file) {
  const std::string name = fold_case(text_or(in_config.is_null() ? in_file : in_config, "right"));
  if (name != "left" && name != "right") fail("\"{}\" is neither left nor right", name);
  return name == "left" ? RowEnd::kLeft : RowEnd::kRight;
}

bool has_byte_level(const Json& pre_tokenizer) {
  return std::ranges::any_of(steps_of(pre_tokenizer, "pretokenizers"), [](const Json* step) {
    return text_or((*step)["type"]) == "ByteLevel";
  });
}

}  // namespace

struct Tokenizer::Pipeline {
  explicit Pipeline(const Json& file)
      : vocabulary(Vocabulary::read(file["model"])),
        normalize(read_normalizer(file["normalizer"])),
        added(file["added_tokens"], normalize),
        split_words(read_pre_tokenizer(file["pre_tokenizer"])),
        layout(read_post_processor(file["post_processor"])),
        decode(read_decoder(file["decoder"])),
        keeps_spaces(has_byte_level(file["pre_tokenizer"])) {}

  /// Appends the tokens of `source`, whose origins get `index`.
  void tokenize(std::string_view source, std::int32_t index, SourcedTokens& tokens) const {
    check_text(source);
    const auto add = [&](std::int32_t id, size_t begin, size_t end) {
      tokens.push_back(
          {id, {static_cast<std::uint32_t>(begin), static_cast<std::uint32_t>(end), index}});
    };
    const auto add_from = [&](const AlignedText& text, std::int32_t id, ByteRange bytes) {
      const auto [first, last] =
          std::minmax({text.origin(bytes.begin), text.origin(bytes.end - 1)});
      add(id, first, last + character_size(source[last]));
    };
    std::vector<Subword> subwords;
    const auto add_words = [&](AlignedText text) {
      const ByteRange all = {0, text.size()};
      SplitText split = {std::move(text), {all}};
      split_words(split);
      for (const ByteRange word : split.words) {
        subwords.clear();
        vocabulary->segment(word.of(split.text.text()), subwords);
        for (const auto& [id, bytes] : subwords)
          add_from(split.text, id, {word.begin + bytes.begin, word.begin + bytes.end});
      }
    };
    for (const auto& [raw_id, raw] : added.split(source, false)) {
      if (raw_id != Trie::kNone) {
        add(raw_id, raw.begin, raw.end);
        continue;
      }
      const AlignedText text = normalize(AlignedText(source, raw));
      for (const auto& [id, part] : added.split(text.text(), true))
        id == Trie::kNone ? add_words(text.slice(part)) : add_from(text, id, part);
    }
  }

  std::unique_ptr<Vocabulary> vocabulary;
  TextNormalizer normalize;
  AddedTokens added;
  PreTokenizer split_words;
  PostProcessor layout;
  TokenDecoder decode;
  /// Whether the space before a word is part of its first token, and is not put there for it.
  bool keeps_spaces;
};

Tokenizer::Tokenizer(const Json& file) : Tokenizer(file, Json()) {}

Tokenizer::Tokenizer(const Json& file, const Json& config)
    : pipeline_(std::make_shared<Pipeline>(file)) {
  read_settings(file, config);
}

void Tokenizer::read_settings(const Json& file, const Json& config) {
  const auto named = [&](const char* role) {
    return config[role].is_null() ? std::nullopt : id_of(config[role].text());
  };
  const auto number_or_zero = [](const Json& value) {
    return value.is_null() ? 0 : std::max<std::int64_t>(value.integer(), 0);
  };
  bos = named("bos_token");
  eos = named("eos_token");
  const Json& padding = file["padding"];
  std::optional<std::int64_t> filler = named("pad_token");
  if (!filler && !padding.is_null()) filler = token_id(padding["pad_id"]);
  if (!filler) filler = id_of("[PAD]");
  if (!filler) filler = id_of("<pad>");
  pad = filler.value_or(eos.value_or(0));
  pad_type = number_or_zero(padding["pad_type_id"]);
  padding_side = side_of(config["padding_side"], padding["direction"]);
  truncation_side = side_of(config["truncation_side"], file["truncation"]["direction"]);
  max_length = number_or_zero(file["truncation"]["max_length"]);
  // transformers writes 1e30 for no limit.
  if (const Json& limit = config["model_max_length"]; !limit.is_null() && limit.number() < 1e9)
    model_max_length = static_cast<std::int64_t>(std::max(limit.number(), 0.0));
  chat_template = text_or(config["chat_template"]);
}

Encoding Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  std::array<SourcedTokens, 2> texts;
  pipeline_->tokenize(text, 0, texts[0]);
  return lay_out(pipeline_->layout.single, texts, options, truncation_side);
}

Encoding Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                const EncodeOptions& options) const {
  if (std::ranges::count(pipeline_->layout.pair, 1, &RowSlot::text) == 0)
    fail("the tokeniser has no template for a pair of texts");
  std::array<SourcedTokens, 2> texts;
  pipeline_->tokenize(first, 0, texts[0]);
  pipeline_->tokenize(second, 1, texts[1]);
  return lay_out(pipeline_->layout.pair, texts, options, truncation_side);
}

Encoding Tokenizer::encode_words(std::span<const std::string> words,
                                 const EncodeOptions& options) const {
  std::array<SourcedTokens, 2> texts;
  for (std::int32_t i = 0; i < std::ssize(words); ++i) {
    const size_t first = texts[0].size();
    const bool needs_space = pipeline_->keeps_spaces && !words[i].empty() && words[i][0] != ' ' &&
                             pipeline_->added.ids().find(words[i]) == Trie::kNone;
    pipeline_->tokenize(needs_space ? ' ' + words[i] : words[i], i, texts[0]);
    if (!needs_space) continue;
    for (SourcedToken& token : std::span(texts[0]).subspan(first))
      token.origin = {std::max(token.origin.begin, 1U) - 1, token.origin.end - 1, i};
  }
  return lay_out(pipeline_->layout.single, texts, options, truncation_side);
}

std::string Tokenizer::decode(std::span<const std::int64_t> ids, bool skip_special_tokens) const {
  std::vector<std::string> pieces;
  for (const std::int64_t id : ids) {
    const AddedTokens::Token* added = pipeline_->added.find(id);
    if (added != nullptr && added->special && skip_special_tokens) continue;
    const std::string_view piece = added != nullptr ? added->spelling : token_of(id);
    if (!piece.empty()) pieces.emplace_back(piece);
  }
  return pipeline_->decode(std::move(pieces));
}

std::optional<std::int64_t> Tokenizer::id_of(std::string_view token) const {
  std::int32_t id = pipeline_->added.ids().find(token);
  if (id == Trie::kNone) id = pipeline_->vocabulary->ids().find(token);
  return id == Trie::kNone ? std::nullopt : std::optional<std::int64_t>(id);
}

std::string_view Tokenizer::token_of(std::int64_t id) const {
  if (const AddedTokens::Token* added = pipeline_->added.find(id)) return added->content;
  const std::vector<std::string>& tokens = pipeline_->vocabulary->tokens();
  return id >= 0 && id < std::ssize(tokens) ? tokens[id] : std::string_view();
}

bool Tokenizer::is_special(std::int64_t id) const {
  const AddedTokens::Token* added = pipeline_->added.find(id);
  return added != nullptr && added->special;
}

std::int64_t Tokenizer::size() const {
  return std::max<std::int64_t>(std::ssize(pipeline_->vocabulary->tokens()),
                                pipeline_->added.end());
}

StreamDecoder::StreamDecoder(Tokenizer tokenizer, std::span<const std::int64_t> context,
                             bool skip_special_tokens)
    : tokenizer_(std::move(tokenizer)), skip_special_tokens_(skip_special_tokens) {
  for (const std::int64_t id : context) push(id);
}

std::string StreamDecoder::push(std::int64_t id) {
  if (skip_special_tokens_ && tokenizer_.is_special(id)) return "";
  window_.push_back(id);
  return take(false);
}

std::string StreamDecoder::finish() { return take(true); }

// A token's text depends on its neighbours, so the new text is the difference between two
// decodings.
std::string StreamDecoder::take(bool even_if_incomplete) {
  const std::span<const std::int64_t> window = window_;
  const std::string before = tokenizer_.decode(window.first(given_), skip_special_tokens_);
  std::string text = tokenizer_.decode(window, skip_special_tokens_);
  if (text == before || (text.ends_with("\ufffd") && !even_if_incomplete)) return "";
  text = text.starts_with(before) ? text.substr(before.size())
                                  : tokenizer_.decode(window.subspan(given_), skip_special_tokens_);
  window_.erase(window_.begin(), window_.begin() + static_cast<std::ptrdiff_t>(given_));
  given_ = window_.size();
  return text;
}

}  // namespace pullback::data
