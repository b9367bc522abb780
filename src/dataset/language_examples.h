#pragma once

#include <memory>

#include "dataset/builder.h"
#include "dataset/language_tokenizer.h"

namespace pullback::dataset {

/// Collects the tokens of a language model's examples, and gives a builder their feeds.
///
/// With labels, each token is the label of the position before it, and a mask leaves out what does
/// not count. Without, the examples are prompts, and the one mask tells them from their padding.
class LanguageExamples {
 public:
  /// Claims the inputs of `decoder`, and of its encoder if that reads text. In messages, `place`
  /// comes before the number of an example's line.
  LanguageExamples(DatasetBuilder& builder, const analysis::TextDecoder& decoder,
                   std::string place);

  [[nodiscard]] const LanguageTokenizer& tokens() const { return *builder_.examples.language; }

  /// Adds what comes from one `line` of the data. A sequence that is too long becomes several
  /// examples. With `keeps_end`, it is the first of those that is short, and not the last.
  void add(const TokenSequence& sequence, int64_t line, bool keeps_end = false);
  /// Adds whole windows from the start of a text that goes on, and leaves the rest in `sequence`.
  void add_windows(TokenSequence& sequence, int64_t line);
  void add_prompt(const TokenIds& ids, int64_t line);
  /// Adds the encoder's text of the next example.
  void add_source(std::string_view text);

  /// Follows the last example. `prompt` and `label` are the names of the columns, if there are any.
  /// With `detects_language`, the second token of each example becomes the language that Whisper
  /// hears in the first few.
  void finish(TextFormat format, const std::string& prompt, const std::string& label,
              bool detects_language = false);

 private:
  struct Store;

  /// Rows of any length, end to end.
  struct RowsWriter {
    void add(std::span<const int64_t> row);

    data::RowWriter ids;
    data::RowWriter spans;
    int64_t count = 0;
    int64_t total = 0;
    int64_t longest = 0;
  };

  void add_window(const TokenSequence& sequence, size_t first, size_t last, int64_t line);
  void check_vocabulary(std::span<const int64_t> ids) const;
  [[nodiscard]] int64_t detect_language() const;
  void add_notes(TextFormat format) const;

  DatasetBuilder& builder_;
  std::string place_;
  std::shared_ptr<Store> store_;
  /// The most tokens that one run of the decoder, and of the encoder, is given.
  int64_t limit_ = 0;
  int64_t source_limit_ = 0;
  RowsWriter sequences_;
  RowsWriter sources_;
  data::RowWriter lines_;
  int64_t counted_ = 0;
  /// How many texts were split into windows, and how many lost their ends.
  int64_t split_ = 0;
  int64_t cut_ = 0;
};

/// Feeds a decoder's caches as they are before the first token.
void add_empty_caches(DatasetBuilder& builder, const analysis::TextDecoder& decoder);

}  // namespace pullback::dataset
