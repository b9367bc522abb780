#include "dataset/language_tokenizer.h"

#include <algorithm>
#include <array>

#include "data/text.h"
#include "dataset/preprocessing.h"
#include "formats/companions.h"
#include "pullback/error.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;

constexpr auto kFormatNames =
    std::to_array<std::string_view>({"text", "answers", "messages", "transcripts"});

/// Each turn is found by rendering the conversation up to it, which takes quadratic time.
constexpr size_t kMostMessages = 1000;

analysis::GenerationConfig config_of(const ir::Module& module) {
  formats::require_readable(module, analysis::kGenerationKey, "mend it, or remove it");
  return analysis::generation_config(module);
}

size_t common_length(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

bool is_assistant(const Json& message) {
  return message["role"].text() == "assistant" || message["role"].text() == "model";
}

/// OpenAI's format gives the weight 0 to a turn that is not to be learnt.
bool is_weightless(const Json& message) {
  return !message["weight"].is_null() && message["weight"].number() == 0;
}

}  // namespace

std::string_view name_of(TextFormat format) { return kFormatNames[static_cast<size_t>(format)]; }

std::optional<TextFormat> text_format_in(const Json& details) {
  if (!details.is_object() || !details["format"].is_text()) return std::nullopt;
  const auto* found = std::ranges::find(kFormatNames, details["format"].text());
  if (found == kFormatNames.end()) return std::nullopt;
  return static_cast<TextFormat>(found - kFormatNames.begin());
}

void TokenSequence::append(std::span<const int64_t> more, bool counts) {
  ids.insert(ids.end(), more.begin(), more.end());
  counted.resize(ids.size(), counts);
}

Json make_message(std::string_view role, std::string_view content) {
  return Json::object({{"role", role}, {"content", content}});
}

Json parse_messages(std::string_view text) {
  if (!data::trim(text).starts_with('[')) return {};
  Json list;
  try {
    list = Json::parse(text);
  } catch (const Error&) {
    return {};
  }
  Json::List messages;
  for (const Json& given : list.list()) {
    if (!given.is_object()) return {};
    if (given["role"].is_text()) {
      // A column of structs gives every message the members that any of them has.
      Json::Members members = given.members();
      std::erase_if(members, [](const auto& member) { return member.second.is_null(); });
      messages.emplace_back(std::move(members));
    } else if (given["from"].is_text() && given["value"].is_text()) {
      const std::string& from = given["from"].text();
      messages.push_back(make_message(from == "human" ? "user"
                                      : from == "gpt" ? "assistant"
                                                      : from,
                                      given["value"].text()));
    } else {
      return {};
    }
  }
  return messages.empty() ? Json() : Json(std::move(messages));
}

LanguageTokenizer::LanguageTokenizer(const ir::Module& module, const DataOptions& options)
    : tokenizer(tokenizer_for(module, options)), config(config_of(module)), end(tokenizer.eos) {
  const data::Encoding sample = tokenizer.encode("a");
  for (size_t i = 0; i < sample.ids.size() && sample.origins[i].index < 0; ++i)
    lead.push_back(sample.ids[i]);
  const TokenIds& stated = config.end_tokens;
  if (!stated.empty() && std::ranges::count(stated, end) == 0) end = stated[0];
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]"}) {
    if (!end) end = tokenizer.id_of(usual);
  }
  data::located(module.label, [&] {
    for (const LabelInfo& info : stored_labels(stored_preprocessing(module))) {
      trained_on = text_format_in(info.details);
      if (trained_on && !info.details["language"].is_null())
        language = info.details["language"].integer();
    }
  });
}

TokenIds LanguageTokenizer::encode(std::string_view text) const {
  return tokenizer.encode(text, {.add_special_tokens = false}).ids;
}

TokenIds LanguageTokenizer::prompt(std::string_view text) const {
  TokenIds ids = encode(text);
  // A text that spells out the first token itself does not get it twice.
  if (std::ranges::mismatch(lead, ids).in1 != lead.end())
    ids.insert(ids.begin(), lead.begin(), lead.end());
  for (const std::optional<int64_t>& first : {config.first_token, tokenizer.bos, end}) {
    if (ids.empty() && first) ids = {*first};
  }
  if (ids.empty()) fail("the prompt is empty, and the model has no token that starts a text");
  return ids;
}

TokenIds LanguageTokenizer::prompt_as_trained(std::string_view text) const {
  if (trained_on != TextFormat::kMessages) return prompt(text);
  return chat_prompt(Json::List{make_message("user", text)}, {});
}

TokenSequence LanguageTokenizer::plain(std::string_view text) const {
  TokenSequence sequence;
  sequence.append(prompt(text), true);
  if (end && sequence.ids.back() != end) sequence.append({&*end, 1}, true);
  return sequence;
}

TokenSequence LanguageTokenizer::answer(std::string_view question, std::string_view text) const {
  // Apart, so that the prompt has the tokens that it will have in generation.
  TokenSequence sequence;
  sequence.append(prompt(question), false);
  sequence.append(encode(text), true);
  if (end && sequence.ids.back() != end) sequence.append({&*end, 1}, true);
  return sequence;
}

TokenSequence LanguageTokenizer::target(std::string_view text,
                                        std::optional<int64_t> spoken) const {
  TokenSequence sequence;
  TokenIds start = config.decoder_prompt(spoken);
  if (start.size() == 1) start.insert(start.end(), lead.begin(), lead.end());
  sequence.append(start, true);
  sequence.append(encode(text), true);
  if (end) sequence.append({&*end, 1}, true);
  return sequence;
}

data::RenderedChat LanguageTokenizer::render(std::span<const Json> messages, const Json& tools,
                                             bool opens_turn) const {
  if (tokenizer.chat_template.empty()) {
    fail(
        "{} has no chat template, which messages need; put chat_template.jinja or "
        "tokenizer_config.json beside tokenizer.json",
        tokenizer.place);
  }
  if (!template_) template_.emplace(tokenizer.chat_template);
  Json variables = Json::object({{"messages", Json::List(messages.begin(), messages.end())},
                                 {"add_generation_prompt", opens_turn}});
  if (!tools.is_null()) variables.set("tools", tools);
  for (const auto& [name, value] : tokenizer.config.members()) {
    if (name.ends_with("_token")) variables.set(name, value);
  }
  return template_->render(variables);
}

TokenIds LanguageTokenizer::chat_prompt(const Json& messages, const Json& tools) const {
  // A conversation that has its answer already gets another in its place.
  std::span<const Json> given = messages.list();
  if (given.size() > 1 && is_assistant(given.back())) given = given.first(given.size() - 1);
  TokenIds ids = encode(render(given, tools, true).text);
  if (ids.empty()) fail("the chat template gives no text");
  return ids;
}

std::pair<size_t, size_t> LanguageTokenizer::turn_in(std::string_view text,
                                                     std::span<const Json> messages,
                                                     const Json& tools, size_t index) const {
  const auto common = [&](size_t count, bool opens_turn) {
    return common_length(text, render(messages.first(count), tools, opens_turn).text);
  };
  size_t start = index > 0 ? common(index, true) : 0;
  size_t stop = common(index + 1, false);
  // Some templates write the last turn in another way than the earlier ones, as with thoughts.
  const Json& content = messages[index]["content"];
  std::string_view said = content.is_text() ? std::string_view(content.text()) : "";
  constexpr std::string_view kThoughtsEnd = "</think>";
  if (const size_t at = said.rfind(kThoughtsEnd); at != said.npos)
    said.remove_prefix(at + kThoughtsEnd.size());
  said = data::trim(said);
  const size_t place = said.empty() ? text.npos : text.find(said, start);
  if (place == text.npos) return {start, stop};
  if (index == 0) start = place;
  return {start, std::max(stop, place + said.size())};
}

TokenSequence LanguageTokenizer::chat(const Json& messages, const Json& tools, size_t first) const {
  const Json::List& all = messages.list();
  if (all.size() > kMostMessages)
    fail("the conversation has {} messages, and the limit is {}", all.size(), kMostMessages);
  auto [text, turns] = render(all, tools, false);
  if (!template_->marks_generation() || first > 0 || std::ranges::any_of(all, is_weightless)) {
    turns.clear();
    for (size_t i = first; i < all.size(); ++i) {
      if (is_assistant(all[i]) && !is_weightless(all[i]))
        turns.push_back(turn_in(text, all, tools, i));
    }
  }
  const data::Encoding encoding = tokenizer.encode(text, {.add_special_tokens = false});
  const TokenIds& ids = encoding.ids;
  TokenSequence sequence;
  sequence.append(ids, false);
  const auto is_blank = [&](size_t i) {
    const data::Encoding::Origin& origin = encoding.origins[i];
    return text.find_first_not_of(" \r\n", origin.begin) >= origin.end;
  };
  const auto tokens_before = [&](size_t byte) -> size_t {
    const auto& origins = encoding.origins;
    return std::ranges::partition_point(origins, [&](const auto& one) { return one.end <= byte; }) -
           origins.begin();
  };
  for (const auto& [start, stop] : turns) {
    const size_t from = tokens_before(start);
    size_t to = tokens_before(stop);
    // A turn ends with its special token, and generation never gets to the line end after that.
    size_t last = to;
    while (last > from && is_blank(last - 1)) --last;
    if (last > from && tokenizer.is_special(ids[last - 1])) {
      to = last;
    } else if (to < ids.size() && tokenizer.is_special(ids[to])) {
      ++to;
    }
    for (size_t i = from; i < to; ++i) sequence.counted[i] = true;
  }
  if (std::ranges::count(sequence.counted, true) == 0)
    fail("the conversation has no turn of the assistant to learn from");
  return sequence;
}

TokenIds LanguageTokenizer::end_tokens(bool in_chat) const {
  TokenIds ids = config.end_tokens;
  if (end) ids.push_back(*end);
  if (!in_chat) return ids;
  // The configuration of a base model does not list the token that ends a turn.
  const TokenSequence sample =
      chat(Json::List{make_message("user", "?"), make_message("assistant", "!")}, {});
  size_t last = sample.ids.size() - 1;
  while (!sample.counted[last]) --last;
  if (tokenizer.is_special(sample.ids[last])) ids.push_back(sample.ids[last]);
  return ids;
}

}  // namespace pullback::dataset
