#pragma once

#include "data/jinja/value.h"

// Values as text, to the letter as Python writes them.
namespace pullback::data::jinja {

/// Python's `str`.
std::string_view to_text(RenderSpace& space, const JinjaValue& object);
JinjaValue join(RenderSpace& space, std::span<const JinjaValue> items, std::string_view separator);
/// For HTML. Markup stays as it is.
JinjaValue escape(RenderSpace& space, const JinjaValue& object);

/// `json.dumps`, with the parameters of the filter in `transformers`.
JinjaValue to_json(RenderSpace& space, const JinjaValue& object, CallArguments& arguments);

/// `pattern % values`, for `%s`, `%d` and `%%`.
JinjaValue format_percent(RenderSpace& space, std::string_view pattern, const JinjaValue& values);
/// `pattern.format(...)`, for fields that have at most a number or a name.
JinjaValue format_braces(RenderSpace& space, std::string_view pattern,
                         const CallArguments& arguments);

}  // namespace pullback::data::jinja
