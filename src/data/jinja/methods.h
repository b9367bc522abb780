#pragma once

#include "data/jinja/value.h"

// The methods of Python's strings, lists and dicts.
namespace pullback::data::jinja {

/// Whether Python has such a method that leaves `object` unchanged. It need not be implemented.
bool has_method(const JinjaValue& object, std::string_view name);
JinjaValue call_method(RenderSpace& space, const JinjaValue& object, std::string_view name,
                       CallArguments& arguments);

/// `text.find(part)`, in bytes, with its cost counted.
size_t find_text(RenderSpace& space, std::string_view text, std::string_view part);

}  // namespace pullback::data::jinja
