#include "analysis/language_model.h"

#include <algorithm>
#include <cmath>

#include "analysis/axis_trace.h"
#include "analysis/batch_axes.h"
#include "analysis/generation_config.h"
#include "analysis/queries.h"
#include "analysis/views.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

using ir::Value;

ir::Module& module_of(const TextDecoder& decoder) { return *decoder.logits->node->region->module; }

std::vector<const ir::Node*> nodes_of(const TextDecoder& decoder) {
  return schedule(module_of(decoder).root(), {decoder.logits});
}

/// The rows of the first table in which the tokens are looked up, or `kUnknown`.
int64_t vocabulary_size(const TextDecoder& decoder) {
  ir::ValueSet ids{decoder.inputs.tokens};
  int64_t rows = kUnknown;
  for_each_nested(nodes_of(decoder), [&](const ir::Node& node) {
    const auto holds_ids = [&](const Value* input) { return ids.contains(input); };
    if (rows != kUnknown || reads_only_shape(node) || std::ranges::none_of(node.inputs, holds_ids))
      return;
    for (const Value* input : node.inputs) {
      const bool is_table = input->type.is_static() && input->type.shape->size() == 2 &&
                            input->type.dtype != decoder.inputs.tokens->type.dtype &&
                            input->type.dtype != DType::kBool;
      if (is_table && !holds_ids(input) && rows == kUnknown && (*input->type.shape)[0] > 1)
        rows = (*input->type.shape)[0];
    }
    for (const Value& output : node.outputs) {
      if (is_integer(output.type.dtype)) ids.insert(&output);
    }
  });
  return rows;
}

bool fits_vocabulary(int64_t scores, int64_t tokens) {
  // A table may have a few rows for tokens that are never predicted, such as a picture's.
  return scores <= tokens && tokens <= scores + scores / 100;
}

/// Runs a decoder on one row of tokens, or on as many copies as it insists on.
class DecoderTrial {
 public:
  explicit DecoderTrial(const TextDecoder& decoder)
      : decoder_(decoder), runner_(module_of(decoder).shared_from_this(), {.seed = 0}) {}

  /// The first example's scores; undefined if the model refuses the row.
  Array run(const TokenIds& row) {
    const int64_t count =
        std::max<int64_t>(decoder_.inputs.tokens->type.shape.value_or(Dims{1})[0], 1);
    try {
      std::vector<runtime::Feed> feeds = decoder_.inputs.feeds(std::vector(count, row), 0);
      for (runtime::Feed& cache : decoder_.empty_caches(count)) feeds.push_back(std::move(cache));
      const Array logits =
          std::get<Array>(runner_.run(feeds, {&decoder_.logits, 1}, {.seed = 0})[0]);
      return logits.rank() == 3 && logits.shape[0] == count ? logits.at(0, 0) : Array();
    } catch (const Error& refusal) {
      error = refusal.what();
      return {};
    }
  }

  std::string error;

 private:
  const TextDecoder& decoder_;
  runtime::Runner runner_;
};

/// How far the scores of one position are apart in two runs.
double change_at(const Array& a, const Array& b, int64_t position) {
  const Array x = clone(a.at(0, position), DType::kFloat64);
  const Array y = clone(b.at(0, position), DType::kFloat64);
  double total = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double gap = std::abs(x.as<double>()[i] - y.as<double>()[i]);
    if (std::isfinite(gap)) total += gap;
  }
  return total;
}

/// Changing the later tokens must leave the scores of the earlier ones alone.
Answer<bool> is_causal_in_trial(const TextDecoder& decoder) {
  constexpr int64_t kLength = 4;
  const int64_t width = decoder.inputs.width();
  const int64_t length = width == kUnknown ? kLength : std::min(width, kLength);
  const int64_t size = vocabulary_size(decoder);
  TokenIds row;
  for (int64_t i = 0; i < length; ++i)
    row.push_back((std::max<int64_t>(size, 2) / 2 + i) % std::max<int64_t>(size, 2));
  DecoderTrial trial(decoder);
  const Array plain = trial.run(row);
  for (int64_t i = length / 2; i < length; ++i) row[i] = row[i] > 0 ? row[i] - 1 : 1;
  const Array changed = trial.run(row);
  if (!trial.error.empty()) return {false, "a trial run fails: " + trial.error};
  if (length < 2 || !plain.defined() || plain.shape != changed.shape ||
      plain.shape[0] != std::max(length, width)) {
    return {false, "in a trial run, it does not give scores for each position"};
  }
  if (size != kUnknown && !fits_vocabulary(plain.shape[1], size))
    return {false, "in a trial run, it does not give a score for each token of its vocabulary"};
  constexpr double kRounding = 1e-5;
  const double own = change_at(plain, changed, length - 1);
  for (int64_t i = 0; i < length / 2; ++i) {
    if (change_at(plain, changed, i) <= kRounding * own) continue;
    return {false,
            "in a trial run, its scores depend on later tokens, as a masked language model's do"};
  }
  return {true, "in a trial run, no score depends on a later token"};
}

Answer<bool> is_causal(ir::Module& module, const TextDecoder& decoder) {
  if (decoder.has_encoder) return {true, "it has an encoder and a decoder"};
  if (!decoder.caches.empty()) return {true, "it keeps a cache of earlier tokens"};
  if (cached_decoder_of(module)) return {true, "one of its files keeps a cache of earlier tokens"};
  // The range of a dynamic quantiser depends on all tokens, so a trial would show nothing.
  bool quantizes = false;
  for_each_nested(nodes_of(decoder),
                  [&](const ir::Node& node) { quantizes |= quantizes_by_batch(node); });
  if (quantizes && generation_config(module).is_causal)
    return {true, "its architecture in config.json"};
  Answer<bool> found = is_causal_in_trial(decoder);
  // Examples that lie side by side leave each other alone too.
  if (found.value && BatchAxes({decoder.logits}).answer().value == size_t{1})
    return {false, "it takes its tokens along the first axis, and not as [examples, tokens]"};
  return found;
}

}  // namespace

bool scores_tokens(const TextDecoder& decoder) {
  if (decoder.logits == nullptr) return false;
  const std::optional<Dims>& shape = decoder.logits->type.shape;
  const int64_t scores = shape ? shape->back() : kUnknown;
  const int64_t tokens = vocabulary_size(decoder);
  if (scores != kUnknown && tokens != kUnknown) return fits_vocabulary(scores, tokens);
  const std::string name = module_of(decoder).name_of(decoder.logits);
  if (!decoder.caches.empty() || decoder.has_encoder) return name.find("hidden") == name.npos;
  return tokens != kUnknown && name.find("hidden") == name.npos;
}

Answer<std::optional<TextDecoder>> language_model(ir::Module& module) {
  std::optional<TextDecoder> decoder = decoder_of(module);
  if (!decoder) return {{}, "it has no single input for rows of tokens"};
  if (!scores_tokens(*decoder))
    return {{}, "no output has a score for each token of its vocabulary"};
  auto [causal, source] = is_causal(module, *decoder);
  if (!causal && std::ranges::count(module.inputs(), module.find(kEncoderStates)) > 0)
    source = "it is only a decoder; give the folder that has encoder_model.onnx too";
  return {causal ? std::move(decoder) : std::nullopt, std::move(source)};
}

int64_t longest_context(const TextDecoder& decoder, int64_t wanted) {
  if (decoder.inputs.width() != kUnknown) return std::min(wanted, decoder.inputs.width());
  const int64_t stated = generation_config(module_of(decoder)).context;
  if (stated != kUnknown) return std::min(wanted, stated);
  if (decoder.has_encoder) return wanted;
  // A table of positions or a stored mask ends somewhere. Doubling keeps the trials below twice
  // the cost of the longest.
  DecoderTrial trial(decoder);
  int64_t taken = 0;
  int64_t refused = wanted + 1;
  while (taken + 1 < refused) {
    constexpr int64_t kFirst = 64;
    const int64_t length =
        refused > wanted ? std::min(std::max(2 * taken, kFirst), wanted) : (taken + refused) / 2;
    (trial.run(TokenIds(length, 1)).defined() ? taken : refused) = length;
  }
  return taken > 0 ? taken : wanted;
}

}  // namespace pullback::analysis
