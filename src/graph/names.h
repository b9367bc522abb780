#pragma once

#include <string>

namespace pullback::ir {

/// `name` behind the calling thread's name scopes.
std::string scoped_name(const std::string& name);

}  // namespace pullback::ir
