#include "data/chat_template.h"

#include <algorithm>

#include "data/jinja/evaluator.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// Calls `work(line)`, and puts the line that it has reached in front of its error.
template <class Work>
auto with_line(const Work& work) {
  int line = 1;
  try {
    return work(line);
  } catch (const Error& error) {
    fail("chat template, line {}: {}", line, error.what());
  }
}

bool has_generation(const jinja::Syntax& syntax) {
  return syntax.form == jinja::Syntax::kGeneration ||
         std::ranges::any_of(syntax.parts, has_generation);
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source)
    : program_(std::make_shared<const jinja::Syntax>(
          with_line([&](int& line) { return jinja::parse(source, line); }))) {}

RenderedChat ChatTemplate::render(const Json& variables) const {
  return with_line([&](int& line) { return jinja::render(*program_, variables, line); });
}

bool ChatTemplate::marks_generation() const { return has_generation(*program_); }

}  // namespace pullback::data
