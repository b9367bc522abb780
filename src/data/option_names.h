#pragma once

#include <atomic>
#include <string>
#include <string_view>

namespace pullback {

/// Set by `name_options_as_flags`.
inline std::atomic<bool> options_are_flags = false;

/// An option as a message calls it: "`batch_size`", or in the command "--batch-size".
std::string option(std::string_view name);

}  // namespace pullback
