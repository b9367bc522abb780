#pragma once

#include "backends/gpu/driver.h"

namespace pullback::gpu {

/// What `driver.compile(source)` gives, from the user's cache folder if it has been compiled
/// before. A cache that is damaged, or cannot be written, only costs time.
std::string compile_cached(const Driver& driver, const std::string& name,
                           const std::string& source);

}  // namespace pullback::gpu
