#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "pullback/graph.h"
#include "pullback/task.h"

// Text from a language model.
namespace pullback {

/// The flags of `pullback generate`, whose help describes each.
struct GenerateOptions {
  /// The most new tokens; by default 256.
  std::optional<std::int64_t> max_tokens = {};
  /// Zero takes the likeliest token at each step, and anything more draws one.
  double temperature = 0;
  std::int64_t top_k = 0;
  std::optional<double> top_p = {};
  std::optional<std::int64_t> seed = {};
  /// Whether the prompt is a user's message, which goes through the chat template. By default it is
  /// only for a model that was tuned on messages, or with a `system` message.
  bool chat = false;
  bool no_chat = false;
  std::string system = {};
  /// A `tokenizer.json`; by default the model's.
  std::filesystem::path tokenizer = {};
  int threads = 0;
  std::string precision = "float32";
  std::string device = "cpu";
  /// Gets the text as it comes, in whole characters.
  TextSink on_text = {};
};

/// One turn of a conversation. Its role is "system", "user" or "assistant".
struct ChatMessage {
  std::string role;
  std::string content;
};

/// What a model has added to its prompt.
struct Generation {
  /// What `pullback generate --json` prints.
  [[nodiscard]] std::string to_json() const;

  std::string text;
  /// Without the one that ended the text.
  std::vector<std::int64_t> tokens;
  /// "end_token", "max_tokens", or "context" if the model takes no longer text.
  std::string ending;
};

/// Continues `prompt`. An encoder-decoder model such as T5 takes it as its encoder's text.
Generation generate(const Graph& graph, const std::string& prompt,
                    const GenerateOptions& options = {}, const Monitor& monitor = {});

/// The assistant's next turn in a conversation.
Generation generate(const Graph& graph, const std::vector<ChatMessage>& messages,
                    const GenerateOptions& options = {}, const Monitor& monitor = {});

}  // namespace pullback
