#pragma once

#include "analysis/answer.h"
#include "analysis/decoder.h"

namespace pullback::analysis {

/// The decoder of a model that scores the next token from those before it. Any other model has
/// none, and the evidence then says why. It may take a trial run.
Answer<std::optional<TextDecoder>> language_model(ir::Module& module);

/// Whether the output has a score for each token of the vocabulary, as a masked language model's
/// has too.
bool scores_tokens(const TextDecoder& decoder);

/// The most tokens, up to `wanted`, that a language model takes. Where neither its inputs nor its
/// configuration say, trial runs find out.
int64_t longest_context(const TextDecoder& decoder, int64_t wanted);

}  // namespace pullback::analysis
