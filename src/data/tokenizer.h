#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace pullback::data {

class Json;

/// An end of a row of tokens.
enum class RowEnd : std::uint8_t { kRight, kLeft };

/// The tokens of a text, or of a pair of texts. Each vector has an entry for each token.
struct Encoding {
  /// Where a token comes from.
  struct Origin {
    /// The bytes of its text or word. Tokens that share a character all cover the whole of it.
    std::uint32_t begin = 0;
    std::uint32_t end = 0;
    /// Which text of a pair, or which word. It is -1 for the special tokens around them.
    std::int32_t index = -1;
  };

  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> types;
  std::vector<Origin> origins;
  /// Whether there would have been more tokens.
  bool truncated = false;
};

struct EncodeOptions {
  /// Whether to put the tokeniser's special tokens around the text. Those that the text itself
  /// spells out are always recognised.
  bool add_special_tokens = true;
  /// The most tokens, the special ones included; 0 for any number.
  std::int64_t max_tokens = 0;
  /// Where a longer text is cut; by default on the tokeniser's `truncation_side`.
  std::optional<RowEnd> truncation_side = {};
};

/// A tokeniser, as a `tokenizer.json` of Hugging Face describes it. Copies share their tables, and
/// any number of threads may use one.
class Tokenizer {
 public:
  /// `file` is the parsed `tokenizer.json`, and `config` the `tokenizer_config.json` if there is
  /// one. Fails for a part that is not supported, and names it.
  explicit Tokenizer(const Json& file);
  Tokenizer(const Json& file, const Json& config);

  [[nodiscard]] Encoding encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// Tokens are cut from whichever text is longer.
  [[nodiscard]] Encoding encode_pair(std::string_view first, std::string_view second,
                                     const EncodeOptions& options = {}) const;
  /// For a text that is already split. Each word gets the tokens that it has after a space.
  [[nodiscard]] Encoding encode_words(std::span<const std::string> words,
                                      const EncodeOptions& options = {}) const;

  /// Ids that the vocabulary lacks are left out. Bytes that are not UTF-8 become U+FFFD.
  [[nodiscard]] std::string decode(std::span<const std::int64_t> ids,
                                   bool skip_special_tokens = true) const;

  [[nodiscard]] std::optional<std::int64_t> id_of(std::string_view token) const;
  /// As the vocabulary spells it; empty if it has no such id.
  [[nodiscard]] std::string_view token_of(std::int64_t id) const;
  [[nodiscard]] bool is_special(std::int64_t id) const;
  /// One more than the largest id.
  [[nodiscard]] std::int64_t size() const;

  /// The tokens that start and end a text, if the config names them.
  std::optional<std::int64_t> bos;
  std::optional<std::int64_t> eos;
  /// What fills a row. A tokeniser that has no such token uses `eos`, or else 0.
  std::int64_t pad = 0;
  std::int64_t pad_type = 0;
  RowEnd padding_side = RowEnd::kRight;
  RowEnd truncation_side = RowEnd::kRight;
  /// The length to which `tokenizer.json` truncates, and the config's `model_max_length`; or 0.
  std::int64_t max_length = 0;
  std::int64_t model_max_length = 0;
  /// The config's template for conversations, in Jinja; empty if it has none.
  std::string chat_template;

 private:
  struct Pipeline;

  void read_settings(const Json& file, const Json& config);

  std::shared_ptr<const Pipeline> pipeline_;
};

/// Decodes tokens as they come. Together its results are what `Tokenizer::decode` gives.
class StreamDecoder {
 public:
  /// `context` are the tokens that came before, such as a prompt. They decide whether the first new
  /// token starts with a space.
  explicit StreamDecoder(Tokenizer tokenizer, std::span<const std::int64_t> context = {},
                         bool skip_special_tokens = true);

  /// The text that this token adds. It is empty while a character is incomplete.
  std::string push(std::int64_t id);
  /// Whatever was held back.
  std::string finish();

 private:
  std::string take(bool even_if_incomplete);

  Tokenizer tokenizer_;
  bool skip_special_tokens_;
  /// Some tokens whose text was given out, and then those that are held back.
  std::vector<std::int64_t> window_;
  size_t given_ = 0;
};

}  // namespace pullback::data
