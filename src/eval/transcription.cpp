#include "eval/transcription.h"

#include <algorithm>

#include "data/text.h"
#include "dataset/language_tokenizer.h"
#include "eval/error_rate.h"
#include "eval/text_generator.h"
#include "graph/access.h"

namespace pullback::eval {

void measure_transcripts(const Graph& graph, const dataset::Examples& examples,
                         const EvaluateOptions& options, Evaluation& result) {
  if (!examples.language || examples.labels.empty() ||
      dataset::text_format_in(examples.labels[0].details) != dataset::TextFormat::kTranscripts) {
    return;
  }
  const dataset::LanguageTokenizer& tokens = *examples.language;
  const std::shared_ptr<ir::Module>& module = ir::module_of(graph);
  TextGenerator generator(
      module, *analysis::decoder_of(*module),
      {.threads = options.threads, .device = options.device, .precision = options.precision});
  // Each example starts with a prompt of this length, which has its own language.
  const int64_t length = std::ssize(tokens.config.decoder_prompt(
      tokens.config.languages.empty() ? std::nullopt : std::optional<int64_t>(0)));
  const analysis::TokenIds end_tokens = tokens.end_tokens(false);
  ErrorRates rates;
  dataset::DataLoader batches(examples, {1});
  for (int64_t row = 0; const std::optional<Batch> batch = batches.next(); ++row) {
    if (options.on_batch) options.on_batch(row);
    analysis::TokenIds said;
    generator.generate(generator.prompt_in(*batch, length), end_tokens, kUsualNewTokens, {},
                       [&](int64_t token) { said.push_back(token); });
    analysis::TokenIds expected;
    const Dims counted = ir::array_of(batch->masks[0]).to_ints();
    const Dims labels = ir::array_of(batch->labels[0]).to_ints();
    for (size_t i = length - 1; i < labels.size() && counted[i] != 0; ++i)
      expected.push_back(labels[i]);
    const std::string reference(data::trim(tokens.tokenizer.decode(expected)));
    const std::string hypothesis(data::trim(tokens.tokenizer.decode(said)));
    rates.add(reference, hypothesis);
    for (Evaluation::Example& example : result.worst) {
      if (example.row != row) continue;
      example.label = reference;
      example.prediction = hypothesis;
    }
  }
  rates.finish(result);
}

}  // namespace pullback::eval
