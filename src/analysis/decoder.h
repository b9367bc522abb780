#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/runner.h"

// What the inputs and outputs of a model of tokens are for, by the names that exporters give them.
namespace pullback::analysis {

using TokenIds = std::vector<int64_t>;

// A model in several files is one graph, whose values have these prefixes before their names.
inline constexpr std::string_view kEncoderPrefix = "encoder.";
inline constexpr std::string_view kDecoderPrefix = "decoder.";
/// For the decoder that takes a cache. Its inputs are not listed among the graph's.
inline constexpr std::string_view kCachedDecoderPrefix = "cached_decoder.";
/// The name of an encoder's result.
inline constexpr const char* kEncoderStates = "encoder_hidden_states";

/// An input for rows of tokens, and those that go with it. All but `tokens` may be null.
struct TokenInputs {
  /// The feeds for rows that follow `past` tokens. They are padded on the right with `padding`, to
  /// the longest one or to `width()`.
  [[nodiscard]] std::vector<runtime::Feed> feeds(std::span<const TokenIds> rows, int64_t padding,
                                                 int64_t past = 0) const;
  /// The number of tokens that a row must have, or `kUnknown`.
  [[nodiscard]] int64_t width() const;
  [[nodiscard]] ir::Values all() const;

  const ir::Value* tokens = nullptr;
  const ir::Value* mask = nullptr;
  const ir::Value* positions = nullptr;
  const ir::Value* cache_positions = nullptr;
  const ir::Value* types = nullptr;
  /// In a merged model: whether there is a past.
  const ir::Value* branch = nullptr;
  /// How many of the last positions get logits, where 0 stands for all.
  const ir::Value* logits_to_keep = nullptr;
};

/// The keys or the values that a decoder has computed for earlier tokens.
struct KeyValueCache {
  const ir::Value* past;
  /// What to feed as `past` in the next run; null if nothing gives that.
  const ir::Value* present;
  /// The same in a first run, if another decoder takes that one.
  const ir::Value* first = nullptr;
  size_t batch_axis = 0;
};

struct TextDecoder {
  /// The caches of `rows` examples before their first token. Fails if their shapes are in doubt.
  [[nodiscard]] std::vector<runtime::Feed> empty_caches(int64_t rows) const;

  TokenInputs inputs;
  std::vector<KeyValueCache> caches;
  /// The output that may score the next token; null if none does.
  const ir::Value* logits = nullptr;
  /// Whether the model also has an encoder, which the remaining inputs feed.
  bool has_encoder = false;
  /// The encoder's inputs, if it reads text.
  std::optional<TokenInputs> source;
};

/// Nothing unless the model has one input for tokens, or an encoder and a decoder. It need not be
/// a language model; `language_model` decides that.
std::optional<TextDecoder> decoder_of(const ir::Module& module);

/// In a model of several files: the decoder for the steps after the first, if there is one.
std::optional<TextDecoder> cached_decoder_of(const ir::Module& module);

}  // namespace pullback::analysis
