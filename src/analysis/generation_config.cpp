#include "analysis/generation_config.h"

#include "data/storage.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

using data::Json;

/// In falling order of priority. Whisper's decoder has a limit of its own.
constexpr const char* kContextNames[] = {"max_target_positions", "max_position_embeddings",
                                         "n_positions", "context_length"};

constexpr const char* kOtherNames[] = {"architectures",
                                       "bad_words_ids",
                                       "begin_suppress_tokens",
                                       "bos_token_id",
                                       "decoder_start_token_id",
                                       "eos_token_id",
                                       "forced_bos_token_id",
                                       "forced_decoder_ids",
                                       "head_dim",
                                       "head_size",
                                       "hidden_size",
                                       "lang_to_id",
                                       "num_attention_heads",
                                       "no_timestamps_token_id",
                                       "relative_attention_num_buckets",
                                       "suppress_tokens",
                                       "task_to_id"};

std::optional<int64_t> integer_in(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.integer());
}

}  // namespace

GenerationConfig::GenerationConfig(const Json& settings)
    : first_token(integer_in(settings["bos_token_id"])),
      suppressed(settings["suppress_tokens"].integers()),
      suppressed_first(settings["begin_suppress_tokens"].integers()),
      decoder_start_(integer_in(settings["decoder_start_token_id"])) {
  const Json& end = settings["eos_token_id"];
  end_tokens = end.is_null() || end.is_list() ? end.integers() : std::vector{end.integer()};
  for (const Json& words : settings["bad_words_ids"].list()) {
    if (words.list().size() == 1) suppressed.push_back(words.list()[0].integer());
  }
  for (const auto& [token, id] : settings["lang_to_id"].members()) {
    if (token.size() > 4) languages[token.substr(2, token.size() - 4)] = id.integer();  // <|en|>
  }

  if (!languages.empty()) {
    forced_ = {settings["task_to_id"]["transcribe"].integer(),
               settings["no_timestamps_token_id"].integer()};
  } else {
    for (const Json& entry : settings["forced_decoder_ids"].list()) {
      if (entry.list().size() != 2) fail("forced_decoder_ids must hold pairs");
      if (const auto id = integer_in(entry.list()[1])) forced_.push_back(*id);
    }
    for (const char* name : {"forced_bos_token_id", "no_timestamps_token_id"}) {
      if (forced_.empty() && !settings[name].is_null()) forced_ = {settings[name].integer()};
    }
  }

  // T5's positions are relative, and the number in its configuration is no limit.
  const bool is_bounded = settings["relative_attention_num_buckets"].is_null();
  for (const char* name : kContextNames) {
    const int64_t length = integer_in(settings[name]).value_or(0);
    if (is_bounded && context == kUnknown && length > 0) context = length;
  }
  if (const int64_t heads = integer_in(settings["num_attention_heads"]).value_or(0); heads > 0)
    head_size = integer_in(settings["hidden_size"]).value_or(-heads) / heads;
  for (const char* name : {"head_dim", "head_size"})
    head_size = integer_in(settings[name]).value_or(head_size);
  for (const std::string& name : settings["architectures"].texts())
    is_causal |= name.ends_with("ForCausalLM") || name == "GPT2LMHeadModel";
}

std::vector<int64_t> GenerationConfig::decoder_prompt(std::optional<int64_t> language) const {
  if (!decoder_start_ && !first_token) {
    fail(
        "nothing says with which token the decoder starts; put a generation_config.json with "
        "decoder_start_token_id beside the model");
  }
  std::vector<int64_t> ids{decoder_start_ ? *decoder_start_ : *first_token};
  if (!languages.empty() && !language) return ids;
  if (language) ids.push_back(*language);
  ids.insert(ids.end(), forced_.begin(), forced_.end());
  return ids;
}

void add_generation_settings(Json& settings, const Json& file) {
  // Models of several parts, and ONNX Runtime GenAI, keep these further in.
  for (const char* part : {"text_config", "model", "decoder"}) {
    if (file[part].is_object()) add_generation_settings(settings, file[part]);
  }
  const auto take = [&](const char* name) {
    if (!file[name].is_null()) settings.set(name, file[name]);
  };
  for (const char* name : kContextNames) take(name);
  for (const char* name : kOtherNames) take(name);
}

GenerationConfig generation_config(const ir::Module& module) {
  const std::string text = module.source ? module.source->metadata(kGenerationKey) : "";
  std::optional<GenerationConfig> config;
  data::located(fmt::format("{}: the metadata \"{}\"", module.label, kGenerationKey),
                [&] { config.emplace(text.empty() ? Json() : Json::parse(text)); });
  return *std::move(config);
}

}  // namespace pullback::analysis
