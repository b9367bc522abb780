#include "data/tokenizer/description.h"

#include "tensor/fail.h"

namespace pullback::data {

std::vector<const Json*> steps_of(const Json& part, std::string_view list) {
  constexpr size_t kMostSteps = 64;
  if (part.is_null()) return {};
  if (text_or(part["type"]) != "Sequence") return {&part};
  std::vector<const Json*> steps;
  for (const Json& inner : part[list].list()) {
    for (const Json* step : steps_of(inner, list)) steps.push_back(step);
    if (steps.size() > kMostSteps) fail("it has more than {} {}", kMostSteps, list);
  }
  return steps;
}

void refuse_step(const Json& step, std::string_view what) {
  fail("its {} {} is not supported; tokenise the text yourself, into an .npz file", what,
       text_or(step["type"], "without a type"));
}

std::int32_t token_id(const Json& id) {
  constexpr std::int64_t kMostTokens = 1 << 22;
  const std::int64_t value = id.integer();
  if (value < 0 || value >= kMostTokens)
    fail("it has the id {}, and ids must be from 0 to {}", value, kMostTokens - 1);
  return static_cast<std::int32_t>(value);
}

std::string prepend_scheme(const Json& metaspace) {
  if (!flag_or(metaspace["add_prefix_space"], true)) return "never";
  std::string scheme = text_or(metaspace["prepend_scheme"], "always");
  if (scheme != "always" && scheme != "first" && scheme != "never")
    fail("its prepend_scheme \"{}\" is not supported", scheme);
  return scheme;
}

}  // namespace pullback::data
