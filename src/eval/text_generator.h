#pragma once

#include <memory>

#include "analysis/decoder.h"
#include "analysis/generation_config.h"
#include "eval/sampling.h"
#include "pullback/data.h"

namespace pullback::eval {

/// What a language model goes on from.
struct Prompt {
  analysis::TokenIds tokens;
  /// The feeds of any other inputs, such as an encoder's.
  std::vector<runtime::Feed> feeds = {};
};

/// Why a text ends.
enum class Ending : std::uint8_t { kEndToken, kMaxTokens, kContext };

/// The most tokens that are generated, unless the user says otherwise.
inline constexpr int64_t kUsualNewTokens = 256;

/// Runs a language model token by token, on its cache if it has one.
class TextGenerator {
 public:
  TextGenerator(std::shared_ptr<ir::Module> module, analysis::TextDecoder decoder,
                const SessionOptions& options);

  /// The first `length` tokens of a batch of one example, with the feeds that are not the
  /// decoder's.
  [[nodiscard]] Prompt prompt_in(const Batch& batch, int64_t length) const;

  /// Gives `take` each new token, apart from the one of `end_tokens` that ends the text.
  Ending generate(Prompt prompt, const analysis::TokenIds& end_tokens, int64_t max_tokens,
                  const Sampling& sampling, FunctionRef<void(int64_t)> take);

 private:
  /// The scores of the next token, and what the run after this one needs.
  struct Step {
    std::vector<float> logits;
    std::vector<runtime::Feed> caches;
  };

  /// Runs all tokens so far. It adds the encoder's result to the feeds, so that it is kept.
  Step run_all(Prompt& prompt);
  /// Runs only the last token.
  Step run_last(const Prompt& prompt, std::vector<runtime::Feed> caches);
  [[nodiscard]] std::vector<float> logits_in(const Datum& scores, int64_t position) const;
  /// Completes the prompt of a multilingual Whisper.
  void detect_language(Prompt& prompt);

  std::shared_ptr<ir::Module> module_;
  analysis::TextDecoder decoder_;
  /// What takes the steps after the first; nothing if each step runs all tokens again.
  std::optional<analysis::TextDecoder> cached_;
  analysis::GenerationConfig config_;
  /// The decoder's output, for the last position alone if the graph allows that.
  Tensor last_scores_;
  bool gives_probabilities_ = false;
  runtime::Runner runner_;
};

}  // namespace pullback::eval
