#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/json.h"

namespace pullback::data {
namespace jinja {
struct Syntax;
}

/// A conversation as the text that a model reads.
struct RenderedChat {
  std::string text;
  /// The bytes [first, second) that each `{% generation %}` block wrote, in order.
  std::vector<std::pair<size_t, size_t>> generated;
};

/// A chat template of Hugging Face's: Jinja, as `transformers` sets it up. Copies share the parsed
/// template, and any number of threads may render it.
///
/// Each error starts with "chat template, line N". That includes the template's own
/// `raise_exception`, the parts of Jinja that are not implemented, and the limits in
/// jinja/limits.h.
class ChatTemplate {
 public:
  explicit ChatTemplate(std::string_view source);

  /// `variables` is an object with `messages`, `add_generation_prompt`, `bos_token` and so on. As
  /// in `transformers`, `tools` and `documents` are none unless they are given.
  [[nodiscard]] RenderedChat render(const Json& variables) const;

  /// Whether the template has a `{% generation %}` block, which marks what the assistant says.
  [[nodiscard]] bool marks_generation() const;

 private:
  std::shared_ptr<const jinja::Syntax> program_;
};

}  // namespace pullback::data
