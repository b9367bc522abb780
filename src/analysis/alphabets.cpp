#include "analysis/alphabets.h"

#include <algorithm>

#include "analysis/pictures.h"
#include "analysis/stored_json.h"

namespace pullback::analysis {

std::optional<ClassNames> alphabet_names(const ir::Module& module) {
  std::optional<ClassNames> found;
  read_stored(module, kAlphabetKey, [&](const data::Json& json) {
    found = {json["names"].texts(), json["source"].text()};
  });
  const std::string text = module.source ? module.source->metadata(kPaddleAlphabetKey) : "";
  if (found || text.empty()) return found;
  // The lines are not trimmed, since spaces are characters too.
  std::vector<std::string> names;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find('\n', at), text.size());
    if (names.emplace_back(text, at, end - at).ends_with('\r')) names.back().pop_back();
    at = end + 1;
  }
  return {{names, fmt::format("\"{}\" in the model's metadata", kPaddleAlphabetKey)}};
}

void store_alphabet(ir::Module& module, const ClassNames& names) {
  store(module, kAlphabetKey,
        data::Json::object({{"names", names.value}, {"source", names.source}}));
}

}  // namespace pullback::analysis
