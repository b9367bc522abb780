#pragma once

#include "data/jinja/object.h"

// Values as text, to the letter as Python writes them.
namespace pullback::data::jinja {

/// Python's `str`.
std::string_view to_text(Workspace& space, const Object& object);
Object join(Workspace& space, std::span<const Object> items, std::string_view separator);
/// For HTML. Markup stays as it is.
Object escape(Workspace& space, const Object& object);

/// `json.dumps`, with the parameters of the filter in `transformers`.
Object to_json(Workspace& space, const Object& object, CallArguments& arguments);

/// `pattern % values`, for `%s`, `%d` and `%%`.
Object format_percent(Workspace& space, std::string_view pattern, const Object& values);
/// `pattern.format(...)`, for fields that have at most a number or a name.
Object format_braces(Workspace& space, std::string_view pattern, const CallArguments& arguments);

}  // namespace pullback::data::jinja
