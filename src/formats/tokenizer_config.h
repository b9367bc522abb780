#pragma once

#include <array>
#include <filesystem>

#include "data/json.h"

namespace pullback::formats {

/// The files that add to the `tokenizer.json` beside them. Later ones overrule earlier ones.
inline constexpr std::array kTokenizerConfigFiles = {
    "special_tokens_map.json", "tokenizer_config.json", "chat_template.jinja"};

/// What those files in `folder` say, as one `tokenizer_config.json` in which special tokens and the
/// chat template are plain strings; null if there are none. They are companions of `owner`.
data::Json read_tokenizer_config(const std::filesystem::path& owner,
                                 const std::filesystem::path& folder);

}  // namespace pullback::formats
