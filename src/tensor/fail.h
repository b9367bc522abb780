#pragma once

#include <fmt/core.h>

#include "pullback/error.h"

namespace pullback {

[[noreturn]] void throw_formatted(fmt::string_view format, fmt::format_args arguments);

/// Throws an `Error`. Callers further out put the file and the node in front of the message.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... arguments) {
  throw_formatted(format, fmt::make_format_args(arguments...));
}

}  // namespace pullback
