#include "backends/gpu/libraries.h"

#include <cstdlib>
#include <string_view>

namespace pullback::gpu {
namespace {

template <class... Numbers>
void append(std::vector<Word>& key, Numbers... numbers) {
  key.insert(key.end(), {static_cast<Word>(numbers)...});
}

}  // namespace

std::vector<Word> LibraryProduct::key() const {
  std::vector<Word> words;
  append(words, dtype, result_dtype, may_round, count, rows, columns, depth, has_bias, addend,
         alignment);
  for (const Matrix& matrix : {a, b, y})
    append(words, matrix.is_transposed, matrix.leading, matrix.batch_stride);
  return words;
}

std::optional<bool> asks_for_library() {
  const char* text = std::getenv("PULLBACK_GPU_PRODUCTS");
  const std::string_view value = text != nullptr ? text : "";
  return value == "library" || value == "own" ? std::optional(value == "library") : std::nullopt;
}

}  // namespace pullback::gpu
