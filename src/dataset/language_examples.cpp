#include "dataset/language_examples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/language_model.h"
#include "dataset/micro_batches.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "runtime/feeds.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;

constexpr int64_t kUsualWindow = 1024;
constexpr int64_t kUsualSource = 512;

struct RowsReader {
  [[nodiscard]] std::vector<TokenIds> gather(Indices positions) const {
    const Array places = spans.gather(positions);
    std::vector<TokenIds> rows;
    for (size_t i = 0; i < positions.size(); ++i) {
      TokenIds indices(places.as<int64_t>()[2 * i + 1]);
      std::iota(indices.begin(), indices.end(), places.as<int64_t>()[2 * i]);
      rows.push_back(ids.gather(indices).to_ints().to_vector());
    }
    return rows;
  }

  data::RowReader ids;
  data::RowReader spans;
};

/// Examples are fed by name, since training may go on in a copy of the graph.
void add_feeds(const std::vector<runtime::Feed>& feeds, Batch& batch) {
  for (const runtime::Feed& feed : feeds)
    batch.feeds.emplace_back(ir::wrap(feed.value).name(), ir::wrap(feed.datum));
}

void require_whole_model(const DatasetBuilder& builder, const analysis::TextDecoder& decoder) {
  const ir::Values own = decoder.inputs.all();
  for (const ir::Value* input : builder.unfed_inputs()) {
    if (builder.name_of(input) == analysis::kEncoderStates) {
      fail(
          "{}: this is only the decoder of a model; give the folder that has encoder_model.onnx "
          "too",
          builder.module.label);
    }
    if (!decoder.has_encoder || decoder.source || std::ranges::count(own, input) > 0) continue;
    fail("{}: no column feeds the encoder's input {}; name one with {} or {}", builder.path,
         describe(input), option("audio"), option("image"));
  }
}

}  // namespace

/// What a batch is made from. A token that does not count is stored as its complement.
struct LanguageExamples::Store {
  void read(Indices positions, Batch& batch) const {
    if (decoder.source) add_feeds(decoder.source->feeds(sources.gather(positions), padding), batch);
    std::vector<TokenIds> rows = sequences.gather(positions);
    int64_t width = decoder.inputs.width();
    for (const TokenIds& row : rows) width = std::max(width, std::ssize(row) - (labelled ? 1 : 0));
    const Array labels = Array::zeros(DType::kInt64, {std::ssize(rows), width});
    const Array mask = Array::zeros(DType::kFloat32, labels.shape);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      TokenIds& row = rows[i];
      if (language) row[1] = *language;
      for (int64_t j = 0; j < std::ssize(row); ++j) {
        const bool counts = row[j] >= 0;
        if (!counts) row[j] = ~row[j];
        const int64_t place = labelled ? j - 1 : j;
        if (place < 0) continue;
        labels.as<int64_t>()[i * width + place] = row[j];
        mask.as<float>()[i * width + place] = counts ? 1 : 0;
      }
      if (labelled) row.pop_back();
    }
    add_feeds(decoder.inputs.feeds(rows, padding), batch);
    if (labelled) batch.labels.push_back(ir::wrap(labels));
    batch.masks.push_back(ir::wrap(mask));
  }

  /// It keeps the values of `decoder` alive.
  std::shared_ptr<ir::Module> module;
  analysis::TextDecoder decoder;
  bool labelled;
  int64_t padding = 0;
  bool finished = false;
  RowsReader sequences = {};
  RowsReader sources = {};
  std::optional<int64_t> language = {};
};

void add_empty_caches(DatasetBuilder& builder, const analysis::TextDecoder& decoder) {
  ir::Values inputs;
  for (const runtime::Feed& feed : decoder.empty_caches(1)) inputs.push_back(feed.value);
  builder.add(inputs, [decoder, owner = builder.module.shared_from_this()](
                          Indices positions, auto /*seed*/, Batch& batch) {
    std::vector<runtime::Feed> feeds = decoder.empty_caches(std::ssize(positions));
    // The builder takes the examples along the first axis.
    for (size_t i = 0; i < feeds.size(); ++i) {
      feeds[i].datum =
          with_axis_moved(std::get<Array>(feeds[i].datum), decoder.caches[i].batch_axis, 0);
    }
    add_feeds(feeds, batch);
  });
}

void LanguageExamples::RowsWriter::add(std::span<const int64_t> row) {
  const int64_t span[] = {total, std::ssize(row)};
  ids.append(row.data(), row.size_bytes());
  spans.append(span, sizeof(span));
  ++count;
  total += std::ssize(row);
  longest = std::max(longest, std::ssize(row));
}

LanguageExamples::LanguageExamples(DatasetBuilder& builder, const analysis::TextDecoder& decoder,
                                   std::string place)
    : builder_(builder),
      place_(std::move(place)),
      store_(std::make_shared<Store>(
          Store{builder.module.shared_from_this(), decoder, builder.options.labelled})) {
  const DataOptions& options = builder.options;
  if (!options.mask.empty())
    fail("{}: {} is not for the text of a language model", builder.path, option("mask"));
  require_whole_model(builder, decoder);
  builder.examples.language = std::make_shared<LanguageTokenizer>(builder.module, options);
  const std::optional<Dims>& scores = decoder.logits->type.shape;
  if (!scores || tokens().tokenizer.pad < scores->back()) store_->padding = tokens().tokenizer.pad;

  // Without labels, the option limits what is generated.
  const Json& known = builder.remembered["text"]["max_tokens"];
  const int64_t wanted = options.labelled && options.max_tokens > 0 ? options.max_tokens
                         : !known.is_null()                         ? known.integer()
                         : decoder.has_encoder                      ? kUsualSource
                                                                    : kUsualWindow;
  limit_ =
      options.labelled || decoder.has_encoder ? analysis::longest_context(decoder, wanted) : wanted;
  ir::Values inputs = decoder.inputs.all();
  if (decoder.source) {
    source_limit_ = decoder.source->width() == kUnknown ? limit_ : decoder.source->width();
    for (const ir::Value* input : decoder.source->all()) inputs.push_back(input);
  }
  builder.add(inputs, [store = store_](Indices positions, auto /*seed*/, Batch& batch) {
    if (store->finished) store->read(positions, batch);
  });
  add_empty_caches(builder, decoder);
}

void LanguageExamples::check_vocabulary(std::span<const int64_t> ids) const {
  const std::optional<Dims>& shape = store_->decoder.logits->type.shape;
  if (!shape || shape->back() == kUnknown) return;
  for (const int64_t id : ids) {
    if (id >= 0 && id < shape->back()) continue;
    fail("{} gives the token {}, but the model has only {}", tokens().tokenizer.place, id,
         shape->back());
  }
}

void LanguageExamples::add_window(const TokenSequence& sequence, size_t first, size_t last,
                                  int64_t line) {
  check_vocabulary(std::span(sequence.ids).subspan(first, last - first));
  TokenIds row;
  // Many models make no sense of a text without their first token.
  for (const int64_t id : first > 0 ? tokens().lead : TokenIds()) row.push_back(~id);
  int64_t counted = 0;
  for (size_t i = first; i < last; ++i) {
    const bool counts = i > first && sequence.counted[i];
    row.push_back(counts ? sequence.ids[i] : ~sequence.ids[i]);
    counted += counts ? 1 : 0;
  }
  if (counted == 0) return;
  counted_ += counted;
  sequences_.add(row);
  lines_.append(&line, sizeof(line));
}

/// Neighbouring windows share a token, which is the last label of one and the first input of the
/// next. So each token is predicted once.
void LanguageExamples::add_windows(TokenSequence& sequence, int64_t line) {
  const size_t lead = tokens().lead.size();
  const auto limit = static_cast<size_t>(limit_);
  if (sequence.ids.size() <= limit + 1) return;
  if (limit <= lead) fail("a window of {} tokens leaves no room for text", limit);
  size_t first = 0;
  for (size_t step = limit; sequence.ids.size() - first > step + 1; step = limit - lead) {
    add_window(sequence, first, first + step + 1, line);
    first += step;
  }
  TokenSequence rest;
  rest.append(tokens().lead, false);
  for (size_t i = first; i < sequence.ids.size(); ++i)
    rest.append({&sequence.ids[i], 1}, i > first && sequence.counted[i]);
  sequence = std::move(rest);
}

void LanguageExamples::add(const TokenSequence& sequence, int64_t line, bool keeps_end) {
  const auto most = static_cast<size_t>(limit_) + 1;
  const size_t size = sequence.ids.size();
  if (size <= most) return add_window(sequence, 0, size, line);
  if (store_->decoder.has_encoder) {
    ++cut_;
    return add_window(sequence, 0, most, line);
  }
  ++split_;
  const size_t lead = tokens().lead.size();
  if (!keeps_end || most <= lead + 1) {
    TokenSequence rest = sequence;
    add_windows(rest, line);
    return add_window(rest, 0, rest.ids.size(), line);
  }
  const size_t step = most - lead - 1;
  size_t last =
      size - divide_up(static_cast<int64_t>(size - most), static_cast<int64_t>(step)) * step;
  add_window(sequence, 0, last, line);
  for (; last < size; last += step) add_window(sequence, last - 1, last + step, line);
}

void LanguageExamples::add_prompt(const TokenIds& ids, int64_t line) {
  check_vocabulary(ids);
  const int64_t width = store_->decoder.inputs.width();
  if (width != kUnknown && std::ssize(ids) > width)
    fail("the prompt has {} tokens, and the model takes {}", ids.size(), width);
  sequences_.add(ids);
  lines_.append(&line, sizeof(line));
}

void LanguageExamples::add_source(std::string_view text) {
  const data::Encoding encoding = tokens().tokenizer.encode(text, {.max_tokens = source_limit_});
  if (encoding.ids.empty()) fail("the text has no tokens");
  cut_ += encoding.truncated ? 1 : 0;
  sources_.add(encoding.ids);
}

int64_t LanguageExamples::detect_language() const {
  constexpr int64_t kExamples = 8;
  const analysis::TextDecoder& decoder = store_->decoder;
  const auto& languages = tokens().config.languages;
  runtime::Runner runner(store_->module, {});
  std::map<int64_t, double> votes;
  const int64_t count = std::min(kExamples, sequences_.count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = i * sequences_.count / count;
    Batch batch = builder_.read_so_far({&row, 1});
    add_feeds(decoder.inputs.feeds(std::vector(1, tokens().config.decoder_prompt()), 0), batch);
    std::vector<runtime::Feed> feeds = runtime::resolve(builder_.module, batch.feeds);
    const Array logits =
        clone(std::get<Array>(runner.run(feeds, {&decoder.logits, 1})[0]), DType::kFloat64);
    // The product of the probabilities ranks the languages as the sum of the logits does.
    for (const auto& [code, id] : languages) {
      if (id >= 0 && id < logits.shape.back()) votes[id] += logits.as<double>()[id];
    }
  }
  if (votes.empty()) fail("{}: the model has none of its configuration's languages", builder_.path);
  return std::ranges::max_element(votes, {}, &decltype(votes)::value_type::second)->first;
}

void LanguageExamples::add_notes(TextFormat format) const {
  constexpr const char* kCounted[] = {"all text", "the answers", "the assistant's turns",
                                      "the transcripts"};
  if (store_->labelled) {
    builder_.note(fmt::format("the loss counts {}: {} tokens by {}",
                              kCounted[static_cast<size_t>(format)], counted_,
                              tokens().tokenizer.place));
    if (!tokens().end)
      builder_.note("the model names no token that ends a text, so none is taught");
  }
  if (split_ > 0) {
    builder_.note(
        fmt::format("texts that are split into windows of {} tokens: {}; {} sets the length",
                    limit_, split_, option("max_tokens")));
  }
  if (cut_ > 0) builder_.note(fmt::format("texts that are cut to {} tokens: {}", limit_, cut_));
}

void LanguageExamples::finish(TextFormat format, const std::string& prompt,
                              const std::string& label, bool detects_language) {
  Examples& examples = builder_.examples;
  const int64_t count = sequences_.count;
  if (count == 0) fail("{}: there is no text in it", builder_.path);
  const auto reader_of = [](RowsWriter& rows) {
    return RowsReader{rows.ids.finish(DType::kInt64, {rows.total}),
                      rows.spans.finish(DType::kInt64, {rows.count, 2})};
  };
  store_->sequences = reader_of(sequences_);
  if (store_->decoder.source) store_->sources = reader_of(sources_);
  // Windows and blank rows make the examples other than the rows.
  if (!store_->decoder.has_encoder) {
    examples.size = count;
    examples.name = [place = place_, lines = lines_.finish(DType::kInt64, {count})](int64_t row) {
      return fmt::format("{}{}", place, lines.gather({&row, 1}).as<int64_t>()[0]);
    };
  }
  Json details = Json::object({{"format", name_of(format)}});
  if (detects_language) {
    const std::optional<int64_t> known = tokens().language;
    store_->language = known ? *known : detect_language();
    details.set("language", store_->language);
    builder_.note(fmt::format(
        "the language is {}, as the model {}; a column \"language\" names another",
        tokens().tokenizer.token_of(*store_->language), known ? "remembers" : "hears it"));
  }
  store_->finished = true;
  examples.are_chats = format == TextFormat::kMessages;
  add_notes(format);
  if (!prompt.empty() || !store_->decoder.has_encoder)
    examples.preprocessing.set("text", Json::object({{"column", prompt}, {"max_tokens", limit_}}));
  tokens().tokenizer.store_in(examples.preprocessing);
  if (!store_->labelled) return;

  // The memory of a step grows with its tokens, so longer examples come in smaller batches.
  constexpr int64_t kMostRows = 8;
  constexpr int64_t kUsualTokens = 1024;
  const int64_t mean = (sequences_.total - count + sources_.total) / count;
  const int64_t longest = sequences_.longest - 1 + sources_.longest;
  examples.usual_batch_size =
      std::clamp<int64_t>(std::min(kUsualTokens / mean, 2 * kUsualTokens / longest), 1,
                          format == TextFormat::kTranscripts ? kMostRows / 2 : kMostRows);
  examples.labels.push_back(
      {.output = builder_.name_of(store_->decoder.logits),
       .columns = label.empty() ? std::vector<std::string>() : std::vector{label},
       .row_shape = {kUnknown},
       .distributions = false,
       .kind = LabelKind::kNextTokens,
       .details = details});
}

}  // namespace pullback::dataset
