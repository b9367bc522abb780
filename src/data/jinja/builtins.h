#pragma once

#include "data/jinja/object.h"

// Jinja's filters, tests and global functions, with those that `transformers` adds.
namespace pullback::data::jinja {

Object apply_filter(Workspace& space, std::string_view name, const Object& operand,
                    CallArguments arguments);
bool apply_test(Workspace& space, std::string_view name, const Object& operand,
                CallArguments arguments);

/// The function of this name, or an undefined value.
Object global(std::string_view name);
Object call_global(Workspace& space, std::string_view name, CallArguments& arguments);

}  // namespace pullback::data::jinja
