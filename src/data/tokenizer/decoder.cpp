#include "data/tokenizer/decoder.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "data/text.h"
#include "data/tokenizer/characters.h"
#include "data/tokenizer/description.h"
#include "data/tokenizer/pattern.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

using Pieces = std::vector<std::string>;
using DecoderStep = std::function<void(Pieces&)>;

constexpr std::string_view kReplacement = "\ufffd";

std::string joined(const Pieces& pieces, std::string_view separator = {}) {
  std::string text;
  for (size_t i = 0; i < pieces.size(); ++i) text.append(i > 0 ? separator : "").append(pieces[i]);
  return text;
}

void replace(std::string& text, const TextPattern& pattern, std::string_view content) {
  std::string result;
  size_t done = 0;
  for (const ByteRange match : pattern(text)) {
    result.append(text, done, match.begin - done).append(content);
    done = match.end;
  }
  text = result.append(text, done);
}

void replace(std::string& text, std::string_view literal, std::string_view content) {
  if (!literal.empty() && text.find(literal) != text.npos)
    replace(text, literal_pattern(std::string(literal)), content);
}

/// Takes away the spaces before English punctuation and contractions.
void clean_up(std::string& text) {
  constexpr std::pair<std::string_view, std::string_view> kFixes[] = {
      {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
      {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
      {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [spaced, tight] : kFixes) replace(text, spaced, tight);
}

/// How many bytes at the start of `bytes` could begin one character.
size_t partial_character(std::string_view bytes) {
  const size_t size = character_size(bytes[0]);
  size_t length = 1;
  for (; length < std::min(size, bytes.size()); ++length) {
    std::string completed(bytes.substr(0, length + 1));
    completed.resize(size, '\x80');
    if (!is_utf8(completed)) break;
  }
  return length;
}

/// Each broken character becomes one U+FFFD, as Unicode recommends.
std::string repaired(std::string_view bytes) {
  if (is_utf8(bytes)) return std::string(bytes);
  std::string text;
  while (!bytes.empty()) {
    const std::string_view character = bytes.substr(0, partial_character(bytes));
    text += is_utf8(character) ? character : kReplacement;
    bytes.remove_prefix(character.size());
  }
  return text;
}

void decode_byte_level(Pieces& pieces) {
  for (std::string& piece : pieces) {
    std::string bytes;
    // An added token is spelled as itself.
    bool is_plain = false;
    for_each_character(piece, [&](char32_t c, size_t /*at*/) {
      is_plain = is_plain || byte_for_character(c) < 0;
      bytes += static_cast<char>(byte_for_character(c));
    });
    if (!is_plain) piece = std::move(bytes);
  }
  pieces = {repaired(joined(pieces))};
}

/// Of a token such as "<0x41>".
std::optional<char> byte_of(std::string_view piece) {
  unsigned char byte = 0;
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void decode_byte_fallback(Pieces& pieces) {
  Pieces result;
  for (size_t i = 0; i < pieces.size();) {
    std::string bytes;
    for (; i < pieces.size() && byte_of(pieces[i]); ++i) bytes += *byte_of(pieces[i]);
    if (bytes.empty()) {
      result.push_back(std::move(pieces[i++]));
    } else if (is_utf8(bytes)) {
      result.push_back(std::move(bytes));
    } else {
      result.insert(result.end(), bytes.size(), std::string(kReplacement));
    }
  }
  pieces = std::move(result);
}

DecoderStep word_piece(std::string prefix, bool cleans) {
  return [=, prefix = std::move(prefix)](Pieces& pieces) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      std::string& piece = pieces[i];
      if (i > 0) piece = piece.starts_with(prefix) ? piece.substr(prefix.size()) : ' ' + piece;
      if (cleans) clean_up(piece);
    }
  };
}

DecoderStep metaspace(std::string mark, bool prepends) {
  return [=, mark = std::move(mark)](Pieces& pieces) {
    for (size_t i = 0; i < pieces.size(); ++i)
      replace(pieces[i], mark, i == 0 && prepends ? "" : " ");
  };
}

DecoderStep word_endings(std::string suffix) {
  return [suffix = std::move(suffix)](Pieces& pieces) {
    for (size_t i = 0; i < pieces.size(); ++i)
      replace(pieces[i], suffix, i + 1 == pieces.size() ? "" : " ");
  };
}

DecoderStep ctc(std::string blank, std::string delimiter, bool cleans) {
  return [=, blank = std::move(blank), delimiter = std::move(delimiter)](Pieces& pieces) {
    pieces.erase(std::unique(pieces.begin(), pieces.end()), pieces.end());
    for (std::string& piece : pieces) {
      replace(piece, blank, "");
      if (!cleans) continue;
      clean_up(piece);
      replace(piece, delimiter, " ");
    }
    std::erase(pieces, "");
  };
}

DecoderStep strip(std::string content, std::int64_t left, std::int64_t right) {
  return [=, content = std::move(content)](Pieces& pieces) {
    for (std::string& piece : pieces) {
      std::string_view kept = piece;
      for (std::int64_t i = 0; i < left && !content.empty() && kept.starts_with(content); ++i)
        kept.remove_prefix(content.size());
      for (std::int64_t i = 0; i < right && !content.empty() && kept.ends_with(content); ++i)
        kept.remove_suffix(content.size());
      piece = std::string(kept);
    }
  };
}

DecoderStep replacement(TextPattern pattern, std::string content) {
  constexpr size_t kLongest = 1024;
  if (content.size() > kLongest) fail("its decoder's replacement has more than {} bytes", kLongest);
  return [pattern = std::move(pattern), content = std::move(content)](Pieces& pieces) {
    for (std::string& piece : pieces) replace(piece, pattern, content);
  };
}

DecoderStep read_step(const Json& step) {
  const std::string type = text_or(step["type"]);
  const bool cleans = flag_or(step["cleanup"], true);
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return [](Pieces& pieces) { pieces = {joined(pieces)}; };
  if (type == "WordPiece") return word_piece(step["prefix"].text(), cleans);
  if (type == "BPEDecoder") return word_endings(step["suffix"].text());
  if (type == "Replace") return replacement(read_pattern(step["pattern"]), step["content"].text());
  if (type == "Metaspace")
    return metaspace(step["replacement"].text(), prepend_scheme(step) != "never");
  if (type == "Strip")
    return strip(step["content"].text(), step["start"].integer(), step["stop"].integer());
  if (type == "CTC")
    return ctc(step["pad_token"].text(), step["word_delimiter_token"].text(), cleans);
  refuse_step(step, "decoder");
}

size_t total_size(const Pieces& pieces) {
  size_t size = pieces.size();
  for (const std::string& piece : pieces) size += piece.size();
  return size;
}

}  // namespace

TokenDecoder read_decoder(const Json& description) {
  if (description.is_null()) return [](const Pieces& pieces) { return joined(pieces, " "); };
  std::vector<DecoderStep> steps;
  for (const Json* step : steps_of(description, "decoders")) steps.push_back(read_step(*step));
  return [steps = std::move(steps)](Pieces pieces) {
    constexpr size_t kMostGrowth = 32;
    const size_t limit = kMostGrowth * (total_size(pieces) + 1);
    for (const DecoderStep& step : steps) {
      step(pieces);
      if (total_size(pieces) > limit)
        fail("the tokeniser's decoder makes a text more than {} times as long", kMostGrowth);
    }
    return joined(pieces);
  };
}

}  // namespace pullback::data
