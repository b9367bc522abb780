#pragma once

#include "data/chat_template.h"
#include "data/jinja/parser.h"

namespace pullback::data::jinja {

/// Runs a parsed template. After an error, `line` is where it lies.
RenderedChat render(const Syntax& program, const Json& variables, int& line);

}  // namespace pullback::data::jinja
