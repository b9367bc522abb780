#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/json.h"
#include "graph/module.h"

namespace pullback::analysis {

/// The key of the metadata that holds what `add_generation_settings` collects.
inline constexpr const char* kGenerationKey = "pullback.generation";

/// What the configuration of a language model says about its tokens and its lengths.
struct GenerationConfig {
  /// `settings` are those that `add_generation_settings` collects.
  explicit GenerationConfig(const data::Json& settings);

  /// The tokens with which the decoder of an encoder-decoder model starts. Whisper needs the token
  /// of a `language` among them, and without one only its first token is given.
  [[nodiscard]] std::vector<int64_t> decoder_prompt(std::optional<int64_t> language = {}) const;

  std::vector<int64_t> end_tokens;
  std::optional<int64_t> first_token;
  /// Tokens that are never generated, and those that are never generated first.
  std::vector<int64_t> suppressed;
  std::vector<int64_t> suppressed_first;
  /// Whisper's tokens by the codes of their languages, such as "en".
  std::map<std::string, int64_t> languages;
  /// The most tokens that the model takes, and the width of one head; or `kUnknown`.
  int64_t context = kUnknown;
  int64_t head_size = kUnknown;
  /// Whether the architecture has the name of a causal language model.
  bool is_causal = false;

 private:
  std::optional<int64_t> decoder_start_;
  /// What follows that token, or the language's.
  std::vector<int64_t> forced_;
};

/// Takes from a `config.json`, `generation_config.json` or `genai_config.json` the members that
/// matter, each in place of any that `settings` has.
void add_generation_settings(data::Json& settings, const data::Json& file);

GenerationConfig generation_config(const ir::Module& module);

}  // namespace pullback::analysis
