#include "pullback/generate.h"

#include <algorithm>
#include <random>

#include "analysis/language_model.h"
#include "analysis/queries.h"
#include "data/text.h"
#include "dataset/language_tokenizer.h"
#include "eval/text_generator.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "pullback/ops/reduce.h"
#include "tasks/generate.h"
#include "tasks/options.h"
#include "tasks/text.h"

namespace pullback {
namespace tasks {
namespace {

using analysis::TokenIds;
using dataset::LanguageTokenizer;
using dataset::TextFormat;

/// One model, asked for any number of texts.
class TextWriter {
 public:
  TextWriter(const Graph& graph, const analysis::TextDecoder& decoder,
             const LanguageTokenizer& tokens, bool in_chat, const GenerateOptions& options,
             const Monitor& monitor)
      : generator(
            ir::module_of(graph), decoder,
            {.threads = options.threads, .device = options.device, .precision = options.precision}),
        tokens_(tokens),
        options_(options),
        monitor_(monitor),
        end_tokens_(tokens.end_tokens(in_chat)),
        continues_(!in_chat && !decoder.has_encoder && tokens.trained_on != TextFormat::kAnswers) {}

  Generation write(eval::Prompt prompt) {
    const eval::Sampling sampling{
        options_.temperature, options_.top_k, options_.top_p.value_or(1),
        options_.seed ? static_cast<std::uint64_t>(*options_.seed) : std::random_device()()};
    data::StreamDecoder stream(tokens_.tokenizer, continues_ ? prompt.tokens : TokenIds());
    Generation result;
    const auto emit = [&](const std::string& text) {
      result.text += text;
      if (options_.on_text && !text.empty()) options_.on_text(text);
    };
    const eval::Ending ending = generator.generate(
        std::move(prompt), end_tokens_, options_.max_tokens.value_or(eval::kUsualNewTokens),
        sampling, [&](int64_t token) {
          result.tokens.push_back(token);
          emit(stream.push(token));
          if (monitor_.should_stop && monitor_.should_stop()) throw Interrupted("stopped");
        });
    emit(stream.finish());
    constexpr const char* kEndings[] = {"end_token", "max_tokens", "context"};
    result.ending = kEndings[static_cast<size_t>(ending)];
    return result;
  }

  eval::TextGenerator generator;

 private:
  const LanguageTokenizer& tokens_;
  const GenerateOptions& options_;
  const Monitor& monitor_;
  TokenIds end_tokens_;
  /// Whether the new tokens are part of the prompt's text, and so may start with a space.
  bool continues_;
};

void check_generate_options(const GenerateOptions& options) {
  check_options(options);
  if (options.no_chat && (options.chat || !options.system.empty()))
    bad_usage("{} contradicts {}", option(options.chat ? "chat" : "system"), option("no_chat"));
  if (options.top_p && !(*options.top_p > 0 && *options.top_p <= 1))
    bad_usage("{}: expected a number above 0 and up to 1, not {}", option("top_p"), *options.top_p);
  if (options.temperature == 0 && (options.top_k > 0 || options.top_p))
    bad_usage("{} needs {}", option(options.top_p ? "top_p" : "top_k"), option("temperature"));
}

analysis::TextDecoder decoder_for_prompts(const Graph& graph) {
  ir::Module& module = *ir::module_of(graph);
  const auto [decoder, source] = analysis::language_model(module);
  if (!decoder) fail("{}: it is no causal language model: {}", name_of(graph), source);
  ir::Values fed = decoder->inputs.all();
  for (const analysis::KeyValueCache& cache : decoder->caches) fed.push_back(cache.past);
  for (const ir::Value* input : decoder->source ? decoder->source->all() : ir::Values())
    fed.push_back(input);
  for (const ir::Value* input : analysis::needed_inputs(module, {decoder->logits}, fed)) {
    fail("{}: a prompt cannot feed its input {}; {}", name_of(graph), describe(input),
         std::ranges::count(module.inputs(), module.find(analysis::kEncoderStates)) > 0
             ? "give the folder that has its encoder too"
             : "`pullback run` and `predict` take sound and pictures");
  }
  return *decoder;
}

/// `messages` are null for a prompt of plain text.
Generation generate_from(const Graph& graph, const std::string& text, const Json& messages,
                         const GenerateOptions& options, const Monitor& monitor) {
  check_generate_options(options);
  const analysis::TextDecoder decoder = decoder_for_prompts(graph);
  const LanguageTokenizer tokens(*ir::module_of(graph), {.tokenizer = options.tokenizer});
  const bool in_chat = !messages.is_null() || options.chat || !options.system.empty() ||
                       (tokens.trained_on == TextFormat::kMessages && !options.no_chat);
  eval::Prompt prompt;
  if (decoder.has_encoder) {
    if (in_chat) bad_usage("{}: an encoder-decoder model takes no messages", name_of(graph));
    const TokenIds ids = tokens.tokenizer.encode(text).ids;
    const int64_t width = decoder.source->width();
    const int64_t most = width != kUnknown ? width : tokens.config.context;
    if (most != kUnknown && std::ssize(ids) > most)
      fail("the prompt has {} tokens, and the model takes {}", ids.size(), most);
    prompt = {tokens.config.decoder_prompt(),
              decoder.source->feeds(std::vector(1, ids), tokens.tokenizer.pad)};
  } else if (in_chat) {
    Json::List all =
        messages.is_null() ? Json::List{dataset::make_message("user", text)} : messages.list();
    if (!options.system.empty())
      all.insert(all.begin(), dataset::make_message("system", options.system));
    prompt.tokens = tokens.chat_prompt(all, {});
  } else {
    prompt.tokens = tokens.prompt(text);
  }
  Generation result =
      TextWriter(graph, decoder, tokens, in_chat, options, monitor).write(std::move(prompt));
  if (result.text.empty() && !in_chat && !tokens.trained_on && options.max_tokens != 0 &&
      !tokens.tokenizer.chat_template.empty()) {
    note(monitor,
         fmt::format("the model ends the text here; {} sends it as a message", option("chat")));
  }
  return result;
}

}  // namespace

Results generate_rows(const Graph& graph, const dataset::Examples& examples,
                      const PredictOptions& options, const Monitor& monitor) {
  ir::Module& module = *ir::module_of(graph);
  const LanguageTokenizer& tokens = *examples.language;
  GenerateOptions how{
      .threads = options.threads, .precision = options.precision, .device = options.device};
  if (options.data.max_tokens > 0) how.max_tokens = options.data.max_tokens;
  const analysis::TextDecoder decoder = *analysis::decoder_of(module);
  TextWriter writer(graph, decoder, tokens,
                    examples.are_chats || tokens.trained_on == TextFormat::kMessages, how, monitor);
  std::vector<std::string> texts;
  int64_t unfinished = 0;
  dataset::DataLoader batches(examples, {1});
  while (const std::optional<Batch> batch = batches.next()) {
    const int64_t row = std::ssize(texts);
    advance_or_stop(monitor, {"generating", row, examples.size});
    const auto length = static_cast<int64_t>(sum(batch->masks[0]).item<float>());
    try {
      const Generation result = writer.write(writer.generator.prompt_in(*batch, length));
      // Whisper starts a transcript with a space.
      texts.emplace_back(decoder.has_encoder ? data::trim(result.text) : result.text);
      unfinished += result.ending == "end_token" ? 0 : 1;
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      fail("{}: {}", examples.name(row), error.what());
    }
  }
  if (unfinished > 0) {
    note(monitor, fmt::format("{} did not end within {} or the model's context",
                              counted(unfinished, "text"), option("max_tokens")));
  }
  const std::vector<dataset::LabelInfo> known =
      dataset::stored_labels(dataset::stored_preprocessing(module));
  const bool is_named = !known.empty() && !known[0].columns.empty();
  return {.arrays = {{is_named ? known[0].columns[0] : "generated",
                      ir::wrap(Array::from_strings(std::move(texts), {examples.size}))}},
          .by_example = true};
}

}  // namespace tasks

using namespace tasks;

std::string Generation::to_json() const {
  return json_line(Json::object({{"text", text}, {"tokens", tokens}, {"ending", ending}}));
}

Generation generate(const Graph& graph, const std::string& prompt, const GenerateOptions& options,
                    const Monitor& monitor) {
  if (!data::is_utf8(prompt)) bad_usage("the prompt is not UTF-8");
  return generate_from(graph, prompt, {}, options, monitor);
}

Generation generate(const Graph& graph, const std::vector<ChatMessage>& messages,
                    const GenerateOptions& options, const Monitor& monitor) {
  if (messages.empty()) bad_usage("the conversation has no messages");
  if (options.no_chat) bad_usage("messages contradict {}", option("no_chat"));
  Json::List all;
  for (const auto& [role, content] : messages) all.push_back(dataset::make_message(role, content));
  return generate_from(graph, "", all, options, monitor);
}

Options options_of(GenerateOptions& options) {
  Options all{threads_option(options.threads),
              device_option(options.device),
              precision_option(options.precision),
              {"max_tokens", &options.max_tokens, "N", "The most new tokens (default: 256)", 0},
              {"tokenizer", &options.tokenizer, "FILE", "A tokenizer.json (default: the model's)"}};
  add_group(
      all, "Sampling",
      {{"temperature", &options.temperature, "X",
        "Draw tokens at this temperature (default: take the best)", 0},
       {"top_k", &options.top_k, "N", "Draw from the N best", 0},
       {"top_p", &options.top_p, "X", "Draw from the best that together have this probability"},
       seed_option(options.seed)});
  add_group(all, "Chat",
            {{"chat", &options.chat, "", "Send the prompt as a message, through the chat template"},
             {"no_chat", &options.no_chat, "", "Do not, although the model was tuned on messages"},
             {"system", &options.system, "TEXT", "A system message before it"}});
  return all;
}

}  // namespace pullback
