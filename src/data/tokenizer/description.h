#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/json.h"

// Reading the parts of a `tokenizer.json`.
namespace pullback::data {

/// The steps of a part: none for null, those in the member `list` for a "Sequence", or itself.
std::vector<const Json*> steps_of(const Json& part, std::string_view list);

/// Fails, and names the type of `step`, which is a `what`.
[[noreturn]] void refuse_step(const Json& step, std::string_view what);

/// A token's id, within the limit on a vocabulary's size.
std::int32_t token_id(const Json& id);

inline bool flag_or(const Json& value, bool otherwise) {
  return value.is_null() ? otherwise : value.flag();
}

inline std::string text_or(const Json& value, std::string_view otherwise = {}) {
  return value.is_null() ? std::string(otherwise) : value.text();
}

/// When a "Metaspace" puts its mark before a text: "always", "first" or "never".
std::string prepend_scheme(const Json& metaspace);

}  // namespace pullback::data
