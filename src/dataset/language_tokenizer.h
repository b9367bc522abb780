#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "analysis/decoder.h"
#include "analysis/generation_config.h"
#include "data/chat_template.h"
#include "dataset/model_tokenizer.h"

namespace pullback::dataset {

using analysis::TokenIds;

/// What the examples of a language model are. The tuned model remembers it.
enum class TextFormat : std::uint8_t {
  kPlain,
  kAnswers,  ///< A prompt and its answer, or an encoder's text and its target.
  kMessages,
  kTranscripts,  ///< The text of a sound or a picture.
};

std::string_view name_of(TextFormat format);
/// That of labels with these `LabelInfo::details`; nothing for other labels.
std::optional<TextFormat> text_format_in(const data::Json& details);

/// Tokens, each of which the loss counts or only shows to the model.
struct TokenSequence {
  void append(std::span<const int64_t> more, bool counts);

  TokenIds ids;
  std::vector<bool> counted;
};

/// A list of messages in the form that chat templates take, from JSON text; null if the text is no
/// such list. ShareGPT's "from" and "value" are understood too.
data::Json parse_messages(std::string_view text);
data::Json make_message(std::string_view role, std::string_view content);

/// Turns texts, prompts and conversations into the tokens that a language model reads.
class LanguageTokenizer {
 public:
  LanguageTokenizer(const ir::Module& module, const DataOptions& options);

  /// The tokens of a text alone.
  [[nodiscard]] TokenIds encode(std::string_view text) const;
  /// The start of a text that the model is to go on with. It is never empty.
  [[nodiscard]] TokenIds prompt(std::string_view text) const;
  /// The same, but for a model that was tuned on conversations it is the user's message.
  [[nodiscard]] TokenIds prompt_as_trained(std::string_view text) const;
  /// A conversation, up to where the assistant's next turn begins. `tools` may be null.
  [[nodiscard]] TokenIds chat_prompt(const data::Json& messages, const data::Json& tools) const;

  // Each of these ends with the token that ends a text or a turn.
  [[nodiscard]] TokenSequence plain(std::string_view text) const;
  [[nodiscard]] TokenSequence answer(std::string_view question, std::string_view text) const;
  /// The assistant's turns count, from message number `first` on.
  [[nodiscard]] TokenSequence chat(const data::Json& messages, const data::Json& tools,
                                   size_t first = 0) const;
  /// What the decoder of an encoder-decoder model gives.
  [[nodiscard]] TokenSequence target(std::string_view text, std::optional<int64_t> spoken) const;

  /// The tokens at which generation ends.
  [[nodiscard]] TokenIds end_tokens(bool in_chat) const;

  const ModelTokenizer tokenizer;
  const analysis::GenerationConfig config;
  /// The special tokens that come before every text.
  TokenIds lead;
  /// The one that is taught after a text, if the model has any.
  std::optional<int64_t> end;
  /// What the model was tuned on, if it was; and for Whisper, the token of the language.
  std::optional<TextFormat> trained_on;
  std::optional<int64_t> language;

 private:
  [[nodiscard]] data::RenderedChat render(std::span<const data::Json> messages,
                                          const data::Json& tools, bool opens_turn) const;
  /// The bytes of `text` in which the assistant says message number `index`.
  [[nodiscard]] std::pair<size_t, size_t> turn_in(std::string_view text,
                                                  std::span<const data::Json> messages,
                                                  const data::Json& tools, size_t index) const;

  /// It is parsed when it is first needed, so that a faulty one is no obstacle to plain text.
  mutable std::optional<data::ChatTemplate> template_;
};

}  // namespace pullback::dataset
