#include "dataset/language_feeds.h"

#include <algorithm>
#include <filesystem>

#include "analysis/language_model.h"
#include "data/text.h"
#include "dataset/language_examples.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Columns;
using data::Json;

/// The columns of a language model's table.
struct LanguageColumns {
  std::optional<size_t> prompt;   ///< The text, the prompt or the messages.
  std::optional<size_t> context;  ///< What follows the prompt, as Alpaca's "input" does.
  std::optional<size_t> answer;
  std::optional<size_t> tools;
  std::optional<size_t> language;
};

/// Also if they are damaged, or in Python's notation as pandas writes them, so that they get an
/// error and are not learnt as text.
bool holds_messages(const data::Table& table, size_t column) {
  const std::string name = data::fold_case(table.names()[column]);
  const bool is_named = name == "messages" || name == "conversations";
  return std::ranges::any_of(table.sample(), [&](const data::Row& row) {
    if (column >= row.size()) return false;
    const auto starts_with = [&](std::string_view start) {
      return data::trim(row[column]).starts_with(start);
    };
    return (is_named && starts_with("[{")) || starts_with("[{'role':") ||
           starts_with("[{'content':") || !parse_messages(row[column]).is_null();
  });
}

class LanguageColumnChooser {
 public:
  LanguageColumnChooser(const DatasetBuilder& builder, const data::Table& table, Columns free)
      : builder_(builder), options_(builder.options), table_(table), free_(std::move(free)) {}

  LanguageColumns choose(const analysis::TextDecoder& decoder) {
    const bool reads_text = !decoder.has_encoder || decoder.source;
    const size_t named = options_.text.size() + options_.labels.size();
    if (named > (reads_text ? 3 : 1)) {
      fail("{}: a language model takes {}, but {} and {} name more columns", table_.path(),
           reads_text ? "a text, or a prompt in one or two parts and its answer" : "one transcript",
           option("text"), option("label"));
    }
    LanguageColumns found;
    if (!options_.labels.empty())
      found.answer = claim(label_column_for(builder_, table_, free_, {}));
    if (!found.answer && options_.text.size() >= (reads_text ? 2 : 1))
      found.answer = claim(table_.at(options_.text.back()));
    if (!reads_text) {
      found.language = first_of({"language"});
    } else {
      found.prompt = options_.text.empty() ? prompt() : claim(table_.at(options_.text[0]));
      if (table_.names()[*found.prompt] == "input_ids")
        fail("{}: column \"input_ids\" holds tokens, but a table must hold text", table_.path());
      if (holds_messages(table_, *found.prompt)) {
        if (named == 3) fail("{}: messages have no second part", table_.path());
        found.tools = first_of({"tools"});
      } else {
        found.context = context_of(*found.prompt, named);
      }
    }
    if (!found.answer && options_.labelled && needs_answer(decoder, found)) {
      found.answer = label_column_for(builder_, table_, free_,
                                      {"completion", "answer", "response", "output", "target",
                                       "transcript", "transcription", "sentence", "text"});
    }
    return found;
  }

 private:
  size_t claim(size_t column) {
    std::erase(free_, column);
    return column;
  }

  std::optional<size_t> first_of(std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      const std::optional<size_t> column = table_.find(name);
      if (column && std::ranges::count(free_, *column) > 0) return claim(*column);
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string known_prompt() const {
    const Json& name = builder_.remembered["text"]["column"];
    return name.is_text() ? name.text() : "";
  }

  size_t prompt() {
    std::optional<size_t> named =
        first_of({known_prompt(), "messages", "conversations", "prompt", "text"});
    if (!named && (!options_.labelled || !options_.labels.empty() || has_answers()))
      named = first_of({"instruction", "question", "input"});
    if (named) return *named;
    Columns candidates = free_;
    std::erase_if(candidates, [&](size_t column) { return table_.is_numeric(column); });
    if (candidates.size() == 1) return claim(candidates[0]);
    fail(
        "{}: the text may be any of {}; name it with {}, or a prompt and its answer with that "
        "twice",
        table_.path(), data::quoted_list(table_.names_of(candidates.empty() ? free_ : candidates)),
        option("text"));
  }

  [[nodiscard]] bool has_answers() const {
    return std::ranges::any_of(free_, [&](size_t column) {
      constexpr std::string_view kNames[] = {"completion", "answer", "response", "output",
                                             "target"};
      return std::ranges::count(kNames, data::fold_case(table_.names()[column])) > 0;
    });
  }

  /// `named` is the number of columns that the options name.
  std::optional<size_t> context_of(size_t prompt, size_t named) {
    if (named == 3) return claim(table_.at(options_.text[1]));
    if (!options_.text.empty()) return std::nullopt;
    const std::string& name = table_.names()[prompt];
    if (name != known_prompt())
      return is_question(name) ? first_of({"input", "context"}) : std::nullopt;
    const Json& known = builder_.remembered["text"]["context"];
    return known.is_text() ? first_of({known.text()}) : std::nullopt;
  }

  static bool is_question(std::string_view name) {
    const std::string folded = data::fold_case(name);
    return folded == "instruction" || folded == "question" || folded == "input";
  }

  [[nodiscard]] bool needs_answer(const analysis::TextDecoder& decoder,
                                  const LanguageColumns& found) const {
    if (decoder.has_encoder) return true;
    const std::string& name = table_.names()[*found.prompt];
    const std::vector<LabelInfo> stored = stored_labels(builder_.remembered);
    if (!stored.empty() && name == known_prompt()) {
      const std::vector<std::string>& labels = stored[0].columns;
      if (labels.empty()) return false;
      if (options_.text.empty() || table_.find(labels[0])) return true;
    }
    if (!options_.text.empty()) return false;
    if (is_question(name)) return has_answers();
    const auto has_words = [&](size_t column) { return !table_.is_numeric(column); };
    return data::fold_case(name) == "prompt" &&
           (has_answers() || table_.find("label") || std::ranges::any_of(free_, has_words));
  }

  const DatasetBuilder& builder_;
  const DataOptions& options_;
  const data::Table& table_;
  Columns free_;
};

class LanguageFeeds : public ColumnReader {
 public:
  LanguageFeeds(DatasetBuilder& builder, const data::Table& table,
                const analysis::TextDecoder& decoder, const LanguageColumns& chosen)
      : builder_(builder),
        table_(table),
        examples_(builder, decoder, table.place_prefix()),
        tokens_(examples_.tokens()),
        chosen_(chosen),
        has_encoder_(decoder.has_encoder),
        has_messages_(!has_encoder_ && holds_messages(table, *chosen.prompt)) {
    if (tokens_.config.languages.empty()) chosen_.language.reset();
    for (const auto& column :
         {chosen_.prompt, chosen_.context, chosen_.answer, chosen_.tools, chosen_.language}) {
      if (column) columns.push_back(*column);
    }
    gives_labels = true;
  }

  void read(data::Table& table) override {
    data::located(table.place(), [&] {
      if (has_encoder_) return read_target();
      builder_.options.labelled ? read_example() : examples_.add_prompt(prompt(), table.line());
    });
  }

  void finish() override {}

  /// Only now does the reader of sound give its feeds.
  void complete() override {
    const auto name = [&](std::optional<size_t> column) {
      return column ? table_.names()[*column] : "";
    };
    const TextFormat format = !chosen_.prompt  ? TextFormat::kTranscripts
                              : has_messages_  ? TextFormat::kMessages
                              : chosen_.answer ? TextFormat::kAnswers
                                               : TextFormat::kPlain;
    if (chosen_.prompt) {
      const std::string more = chosen_.context ? ", then \"" + name(chosen_.context) + '"' : "";
      builder_.note(fmt::format("text: \"{}\"{}", name(chosen_.prompt), more));
    }
    if (chosen_.answer) builder_.note(fmt::format("labels: \"{}\"", name(chosen_.answer)));
    if (blank_ > 0)
      builder_.note(fmt::format("rows that are left out for lack of text: {}", blank_));
    examples_.finish(
        format, name(chosen_.prompt), name(chosen_.answer),
        builder_.options.labelled && !chosen_.language && !tokens_.config.languages.empty());
    if (!chosen_.context) return;
    Json known = builder_.examples.preprocessing["text"];
    known.set("context", name(chosen_.context));
    builder_.examples.preprocessing.set("text", std::move(known));
  }

 private:
  [[nodiscard]] std::string whole_prompt() const {
    const std::string more = chosen_.context ? table_.verbatim(*chosen_.context) : "";
    return table_.verbatim(*chosen_.prompt) + (more.empty() ? "" : "\n\n" + more);
  }

  [[nodiscard]] Json messages() const {
    Json parsed = parse_messages(table_.verbatim(*chosen_.prompt));
    if (parsed.is_null()) {
      fail("column \"{}\": it is not a JSON list of messages, each with a \"role\"",
           table_.names()[*chosen_.prompt]);
    }
    return parsed;
  }

  [[nodiscard]] Json tools() const {
    const std::string text = chosen_.tools ? table_.verbatim(*chosen_.tools) : "";
    return text.empty() ? Json() : Json::parse(text);
  }

  [[nodiscard]] std::string answer() const {
    std::string text = table_.verbatim(*chosen_.answer);
    if (text.empty()) fail("column \"{}\": it is empty", table_.names()[*chosen_.answer]);
    return text;
  }

  [[nodiscard]] TokenIds prompt() const {
    if (has_messages_) return tokens_.chat_prompt(messages(), tools());
    return tokens_.prompt_as_trained(whole_prompt());
  }

  void read_example() {
    const int64_t line = table_.line();
    if (has_messages_) {
      Json::List all = messages().list();
      const size_t first = chosen_.answer ? all.size() : 0;
      if (chosen_.answer) {
        const Json more = parse_messages(answer());
        all.insert(all.end(), more.list().begin(), more.list().end());
        if (more.is_null()) all.push_back(make_message("assistant", answer()));
      }
      return examples_.add(tokens_.chat(all, tools(), first), line, true);
    }
    const std::string text = whole_prompt();
    if (chosen_.answer) return examples_.add(tokens_.answer(text, answer()), line, true);
    if (!data::trim(text).empty()) return examples_.add(tokens_.plain(text), line);
    ++blank_;
  }

  [[nodiscard]] std::optional<int64_t> language() const {
    const auto& languages = tokens_.config.languages;
    if (languages.empty()) return std::nullopt;
    // Any stands in for the one that is detected at the end.
    if (!chosen_.language)
      return builder_.options.labelled ? languages.begin()->second : tokens_.language;
    const std::string code = data::fold_case(data::trim(table_.verbatim(*chosen_.language)));
    const auto found = languages.find(code.substr(0, code.find_first_of("-_")));
    if (found == languages.end())
      fail("column \"language\": \"{}\" is not the code of one, such as \"en\" or \"de\"", code);
    return found->second;
  }

  void read_target() {
    if (chosen_.prompt) examples_.add_source(whole_prompt());
    if (!builder_.options.labelled)
      return examples_.add_prompt(tokens_.config.decoder_prompt(language()), table_.line());
    // Silence has no words.
    const std::string text = chosen_.prompt ? answer() : table_.verbatim(*chosen_.answer);
    const TokenSequence target = tokens_.target(text, language());
    if (target.ids.size() < 2) fail("there is no token to predict");
    examples_.add(target, table_.line());
  }

  DatasetBuilder& builder_;
  const data::Table& table_;
  LanguageExamples examples_;
  const LanguageTokenizer& tokens_;
  LanguageColumns chosen_;
  bool has_encoder_;
  bool has_messages_;
  int64_t blank_ = 0;
};

/// Tells a decoder that there is no past, and that all positions are wanted.
void add_switches(DatasetBuilder& builder, const analysis::TokenInputs& inputs) {
  for (const runtime::Feed& feed : inputs.feeds(std::vector(1, TokenIds{0}), 0)) {
    if (feed.value != inputs.branch && feed.value != inputs.logits_to_keep) continue;
    builder.add({feed.value}, [name = builder.name_of(feed.value), datum = feed.datum](
                                  Indices /*rows*/, auto /*seed*/, Batch& batch) {
      batch.feeds.emplace_back(name, ir::wrap(datum));
    });
  }
}

/// Labels have no meaning for the encoder of a model in several files, unless it embeds pairs.
void refuse_lone_encoder(const DatasetBuilder& builder, const data::Table& table) {
  namespace fs = std::filesystem;
  const std::vector<std::string>& text = builder.options.text;
  const bool has_pairs = text.size() > 1 || (!text.empty() && !table.find(text[0])) ||
                         table.find("text_pair") || !builder.remembered["text"].is_null();
  const fs::path file = builder.module.label;
  if (has_pairs || !file.filename().native().starts_with("encoder_model")) return;
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().native().starts_with("decoder_model")) continue;
    fail("{}: this is only the encoder of a model; give its folder, {}, or train with {}",
         file.string(), folder.string(), option("new_head"));
  }
}

}  // namespace

bool may_generate(const DatasetBuilder& builder) {
  const LabelKind kind = builder.known_kind();
  return !builder.options.new_classes && builder.options.features.empty() &&
         builder.options.input.empty() &&
         (kind == LabelKind::kPlain || kind == LabelKind::kNextTokens);
}

void add_decoder_prompts(DatasetBuilder& builder) {
  const std::optional<analysis::TextDecoder> decoder = analysis::decoder_of(builder.module);
  if (!decoder || !decoder->has_encoder || decoder->logits == nullptr) return;
  if (builder.options.labelled)
    fail("{}: the model needs a transcript for each file; give a table of both", builder.path);
  LanguageExamples examples(builder, *decoder, "");
  const TokenIds prompt = examples.tokens().config.decoder_prompt(examples.tokens().language);
  for (int64_t row = 0; row < builder.examples.size; ++row) examples.add_prompt(prompt, row);
  examples.finish(TextFormat::kTranscripts, "", "");
}

std::unique_ptr<ColumnReader> language_reader(DatasetBuilder& builder, data::Table& table,
                                              const Columns& free) {
  const DataOptions& options = builder.options;
  if (options.labelled && may_generate(builder)) refuse_lone_encoder(builder, table);
  const std::optional<analysis::TextDecoder> decoder = analysis::decoder_of(builder.module);
  const bool is_asked = builder.known_kind() == LabelKind::kNextTokens;
  const bool names_text = !options.text.empty() || !builder.remembered["text"].is_null();
  const bool has_words = has_tokenizer(builder.module, options) &&
                         std::ranges::any_of(free, [&](size_t i) { return !table.is_numeric(i); });
  if (!is_asked && (!decoder || !(names_text || has_words || decoder->has_encoder))) return nullptr;
  if (may_generate(builder)) {
    const auto [model, source] = analysis::language_model(builder.module);
    if (model) {
      return std::make_unique<LanguageFeeds>(
          builder, table, *model, LanguageColumnChooser(builder, table, free).choose(*model));
    }
    const bool lacks_encoder =
        std::ranges::count(builder.unfed_inputs(), builder.module.find(analysis::kEncoderStates)) >
        0;
    if (is_asked || (lacks_encoder && options.feeds.empty()) ||
        (options.labelled && options.labels.empty() && analysis::scores_tokens(*decoder))) {
      fail("{}: it is no causal language model, so it cannot learn to predict the next token: {}",
           builder.module.label, source);
    }
  }
  // The reader of text feeds the rest of a decoder that serves as an encoder.
  if (decoder && names_text && options.feeds.empty()) {
    add_empty_caches(builder, *decoder);
    add_switches(builder, decoder->inputs);
  }
  return nullptr;
}

}  // namespace pullback::dataset
