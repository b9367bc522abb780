#pragma once

#include <functional>

#include "data/tokenizer/aligned_text.h"

namespace pullback::data {

class Json;

using TextNormalizer = std::function<AlignedText(const AlignedText&)>;

/// From the "normalizer" of a `tokenizer.json`, which may be null.
TextNormalizer read_normalizer(const Json& description);

/// SentencePiece's table of replacements, from its Base64.
TextNormalizer precompiled_normalizer(std::string_view table);

}  // namespace pullback::data
