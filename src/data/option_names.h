#pragma once

#include <string>
#include <string_view>

namespace pullback {

/// An option as a message calls it: "`batch_size`", or in the command "--batch-size".
std::string option(std::string_view name);

}  // namespace pullback
