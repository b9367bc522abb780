#pragma once

#include <functional>
#include <string>
#include <vector>

namespace pullback::data {

class Json;

/// Turns tokens, as a vocabulary spells them, into text.
using TokenDecoder = std::function<std::string(std::vector<std::string>)>;

/// From the "decoder" of a `tokenizer.json`. Without one, tokens are joined by spaces.
TokenDecoder read_decoder(const Json& description);

}  // namespace pullback::data
