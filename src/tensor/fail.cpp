#include "tensor/fail.h"

#include <exception>
#include <new>

namespace pullback {

bool is_out_of_memory(const std::exception& error) {
  if (dynamic_cast<const OutOfMemory*>(&error) != nullptr ||
      dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return true;
  }
  try {
    std::rethrow_if_nested(error);
  } catch (const std::exception& cause) {
    return is_out_of_memory(cause);
  }
  return false;
}

void throw_formatted(fmt::string_view format, fmt::format_args arguments) {
  const std::string message = fmt::vformat(format, arguments);
  if (std::current_exception()) std::throw_with_nested(Error(message));
  throw Error(message);
}

}  // namespace pullback
