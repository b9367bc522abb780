#pragma once

#include <cstdint>
#include <vector>

namespace pullback::data {

class Json;

/// A place in a row of tokens, for one special token or for all tokens of a text.
struct RowSlot {
  /// Which text; -1 for the token `id`.
  std::int32_t text = -1;
  std::int32_t id = 0;
  std::int64_t type = 0;
};

/// How the rows of one text and of a pair are laid out.
struct PostProcessor {
  std::vector<RowSlot> single;
  std::vector<RowSlot> pair;
};

/// From the "post_processor" of a `tokenizer.json`, which may be null.
PostProcessor read_post_processor(const Json& description);

}  // namespace pullback::data
