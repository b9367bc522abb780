#pragma once

#include "data/jinja/object.h"

// The methods of Python's strings, lists and dicts.
namespace pullback::data::jinja {

/// Whether Python has such a method that leaves `object` unchanged. It need not be implemented.
bool has_method(const Object& object, std::string_view name);
Object call_method(Workspace& space, const Object& object, std::string_view name,
                   CallArguments& arguments);

/// `text.find(part)`, in bytes, with its cost counted.
size_t find_text(Workspace& space, std::string_view text, std::string_view part);

}  // namespace pullback::data::jinja
