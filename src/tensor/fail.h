#pragma once

#include <fmt/core.h>

#include "pullback/error.h"

namespace pullback {

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Whether the error is a lack of memory, or was thrown while one was being handled.
bool is_out_of_memory(const std::exception& error);

[[noreturn]] void throw_formatted(fmt::string_view format, fmt::format_args arguments);

/// Throws an `Error`. Callers further out put the file and the node in front of the message. Inside
/// a handler, the exception being handled is nested in the new one as its cause.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... arguments) {
  throw_formatted(format, fmt::make_format_args(arguments...));
}

}  // namespace pullback
