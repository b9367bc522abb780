#include "eval/text_generator.h"

#include <algorithm>
#include <cmath>

#include "analysis/language_model.h"
#include "analysis/queries.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "pullback/compose.h"
#include "pullback/ops/shape.h"
#include "runtime/feeds.h"
#include "tensor/fail.h"

namespace pullback::eval {
namespace {

using analysis::TokenIds;
using ir::Value;

/// The operand of the output layer, if only elementwise ops with stored operands follow that.
const Value* hidden_states(const Value* logits, const ir::Values& inputs) {
  constexpr int kFarthest = 6;
  const Value* value = logits;
  for (int i = 0; i < kFarthest; ++i) {
    const ir::Node& node = *value->node;
    ir::Values data = node.inputs;
    std::erase_if(data, [&](const Value* input) { return !analysis::depends_on(input, inputs); });
    if (data.size() != 1 || !data[0]->type.shape || data[0]->type.shape->size() != 3) break;
    if (node.is(ops::kMatmul)) return data[0] == node.inputs[0] ? data[0] : nullptr;
    if (!node.is(ops::kIdentity, ops::kAstype, ops::kAdd, ops::kMultiply, ops::kDivide, ops::kTanh))
      break;
    value = data[0];
  }
  return nullptr;
}

/// A long prompt's other scores would take gigabytes.
Tensor last_scores(ir::Module& module, const analysis::TextDecoder& decoder) {
  if (decoder.inputs.width() != kUnknown) return ir::wrap(decoder.logits);
  const ir::Scope temporary(ir::temporary_nodes(module));
  const auto last = [](const Value* value) {
    return slice(ir::wrap(value), int64_t{-1}, INT64_MAX, 1);
  };
  const Value* hidden = hidden_states(decoder.logits, module.inputs());
  if (hidden == nullptr) return last(decoder.logits);
  return call(ir::wrap(module.shared_from_this()), {{ir::wrap(hidden), last(hidden)}},
              {ir::wrap(decoder.logits)})[0];
}

std::optional<analysis::TextDecoder> decoder_with_cache(const ir::Module& module,
                                                        const analysis::TextDecoder& decoder) {
  if (std::optional<analysis::TextDecoder> other = analysis::cached_decoder_of(module))
    return other;
  analysis::TextDecoder same = decoder;
  for (analysis::KeyValueCache& cache : same.caches) {
    if ((cache.first = cache.present) == nullptr) return std::nullopt;
  }
  const bool grows = !same.caches.empty() && same.inputs.width() == kUnknown;
  return grows ? std::optional(same) : std::nullopt;
}

void append(std::vector<runtime::Feed>& feeds, std::vector<runtime::Feed> more) {
  std::ranges::move(more, std::back_inserter(feeds));
}

}  // namespace

TextGenerator::TextGenerator(std::shared_ptr<ir::Module> module, analysis::TextDecoder decoder,
                             const SessionOptions& options)
    : module_(std::move(module)),
      decoder_(std::move(decoder)),
      cached_(decoder_with_cache(*module_, decoder_)),
      config_(analysis::generation_config(*module_)),
      last_scores_(last_scores(*module_, decoder_)),
      runner_(module_, options) {
  const ir::Scope temporary(ir::temporary_nodes(*module_));
  gives_probabilities_ =
      analysis::head_of(ir::wrap(decoder_.logits)).kind == analysis::Head::kSoftmax;
}

Prompt TextGenerator::prompt_in(const Batch& batch, int64_t length) const {
  Prompt prompt;
  ir::Values own = decoder_.inputs.all();
  for (const analysis::KeyValueCache& cache : decoder_.caches) own.push_back(cache.past);
  for (const runtime::Feed& feed : runtime::resolve(*module_, batch.feeds)) {
    if (feed.value == decoder_.inputs.tokens)
      prompt.tokens = std::get<Array>(feed.datum).narrowed(1, 0, length).to_ints().to_vector();
    if (std::ranges::count(own, feed.value) == 0) prompt.feeds.push_back(feed);
  }
  return prompt;
}

std::vector<float> TextGenerator::logits_in(const Datum& scores, int64_t position) const {
  const auto& all = std::get<Array>(scores);
  if (all.rank() != 3 || all.size() == 0)
    fail("{}: its scores are {}, not [examples, tokens, vocabulary]", module_->label,
         describe(all));
  const Array row =
      clone(all.at(0, 0).at(0, std::min(position, all.shape[1] - 1)), DType::kFloat32);
  std::vector<float> logits(row.as<float>(), row.as<float>() + row.size());
  for (float& logit : logits) {
    if (gives_probabilities_) logit = std::log(logit);
    if (!(logit < INFINITY)) fail("{}: it gives a token the score {}", module_->label, logit);
  }
  return logits;
}

TextGenerator::Step TextGenerator::run_all(Prompt& prompt) {
  // A model with a fixed batch size gets copies of the one example.
  const int64_t rows =
      std::max<int64_t>(decoder_.inputs.tokens->type.shape.value_or(Dims{1})[0], 1);
  std::vector<runtime::Feed> feeds = prompt.feeds;
  append(feeds, decoder_.inputs.feeds(std::vector(rows, prompt.tokens), 0));
  append(feeds, decoder_.empty_caches(rows));
  for (runtime::Feed& feed : feeds) {
    if (feed.value != decoder_.inputs.logits_to_keep) continue;
    const auto& kept = std::get<Array>(feed.datum);
    feed.datum = clone(Array::scalar(1, kept.dtype).broadcast(kept.shape));
  }
  ir::Values fetches{ir::value_of(last_scores_)};
  const std::span<const analysis::KeyValueCache> caches =
      cached_ ? cached_->caches : std::span<const analysis::KeyValueCache>();
  for (const analysis::KeyValueCache& cache : caches) fetches.push_back(cache.first);
  const Value* states = decoder_.has_encoder ? module_->find(analysis::kEncoderStates) : nullptr;
  const bool encodes =
      states != nullptr && std::ranges::count(prompt.feeds, states, &runtime::Feed::value) == 0;
  if (encodes) fetches.push_back(states);

  std::vector<Datum> results = runner_.run(feeds, fetches, {.keeps_on_device = true});
  if (encodes) prompt.feeds.push_back({states, std::move(results.back())});
  Step step{logits_in(results[0], std::ssize(prompt.tokens) - 1), {}};
  for (size_t i = 0; i < caches.size(); ++i)
    step.caches.push_back({caches[i].past, std::move(results[i + 1])});
  return step;
}

TextGenerator::Step TextGenerator::run_last(const Prompt& prompt,
                                            std::vector<runtime::Feed> caches) {
  const int64_t rows =
      std::max<int64_t>(decoder_.inputs.tokens->type.shape.value_or(Dims{1})[0], 1);
  std::vector<runtime::Feed> feeds = prompt.feeds;
  append(feeds, cached_->inputs.feeds(std::vector(rows, TokenIds{prompt.tokens.back()}), 0,
                                      std::ssize(prompt.tokens) - 1));
  append(feeds, caches);
  ir::Values fetches{cached_->logits};
  for (const analysis::KeyValueCache& cache : cached_->caches) {
    if (cache.present != nullptr) fetches.push_back(cache.present);
  }
  // A cache that is fed back as it was returned grows in place.
  std::vector<Datum> results = runner_.run(feeds, fetches, {.keeps_on_device = true});
  auto result = results.begin() + 1;
  for (size_t i = 0; i < caches.size(); ++i) {
    if (cached_->caches[i].present != nullptr) caches[i].datum = std::move(*result++);
  }
  return {logits_in(results[0], 0), std::move(caches)};
}

void TextGenerator::detect_language(Prompt& prompt) {
  const std::vector<float> logits = run_all(prompt).logits;
  std::optional<int64_t> best;
  for (const auto& [code, id] : config_.languages) {
    if (id >= 0 && id < std::ssize(logits) && (!best || logits[id] > logits[*best])) best = id;
  }
  prompt.tokens = config_.decoder_prompt(best);
}

Ending TextGenerator::generate(Prompt prompt, const TokenIds& end_tokens, int64_t max_tokens,
                               const Sampling& sampling, FunctionRef<void(int64_t)> take) {
  if (!config_.languages.empty() && prompt.tokens.size() == 1) detect_language(prompt);
  const int64_t width = decoder_.inputs.width();
  const int64_t context = width != kUnknown ? width : config_.context;
  if (context != kUnknown && std::ssize(prompt.tokens) > context)
    fail("the prompt has {} tokens, and the model takes {}", prompt.tokens.size(), context);
  Step step;
  for (int64_t count = 0; count < max_tokens; ++count) {
    const int64_t length = std::ssize(prompt.tokens);
    if (context != kUnknown && length > context) return Ending::kContext;
    try {
      step = count > 0 && cached_ ? run_last(prompt, std::move(step.caches)) : run_all(prompt);
    } catch (const Error&) {
      // Where nothing states the longest context, this is how a table of positions ends.
      if (context != kUnknown || analysis::longest_context(decoder_, length) == length) throw;
      if (count > 0) return Ending::kContext;
      fail("the prompt has {} tokens, and the model takes {}", length,
           analysis::longest_context(decoder_, length));
    }
    const auto suppress = [&](const TokenIds& ids) {
      for (const int64_t id : ids) {
        if (id >= 0 && id < std::ssize(step.logits)) step.logits[id] = -INFINITY;
      }
    };
    suppress(config_.suppressed);
    if (count == 0) suppress(config_.suppressed_first);
    if (std::isinf(std::ranges::max(step.logits)))
      fail("{}: it leaves no token to choose", module_->label);
    const int64_t token = choose_token(step.logits, sampling, count);
    if (std::ranges::count(end_tokens, token) > 0) return Ending::kEndToken;
    prompt.tokens.push_back(token);
    take(token);
  }
  return Ending::kMaxTokens;
}

}  // namespace pullback::eval
