#pragma once

#include "data/jinja/value.h"

// Jinja's filters, tests and global functions, with those that `transformers` adds.
namespace pullback::data::jinja {

JinjaValue apply_filter(RenderSpace& space, std::string_view name, const JinjaValue& operand,
                        CallArguments arguments);
bool apply_test(RenderSpace& space, std::string_view name, const JinjaValue& operand,
                CallArguments arguments);

/// The function of this name, or an undefined value.
JinjaValue global(std::string_view name);
JinjaValue call_global(RenderSpace& space, std::string_view name, CallArguments& arguments);

}  // namespace pullback::data::jinja
