#pragma once

#include <functional>
#include <vector>

#include "data/tokenizer/aligned_text.h"

namespace pullback::data {

class Json;

/// A text, and the words in it. No word is empty, and no token spans two of them.
struct SplitText {
  AlignedText text;
  std::vector<ByteRange> words;
};

using PreTokenizer = std::function<void(SplitText&)>;

/// From the "pre_tokenizer" of a `tokenizer.json`, which may be null.
PreTokenizer read_pre_tokenizer(const Json& description);

}  // namespace pullback::data
