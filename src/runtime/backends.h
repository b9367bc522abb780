// The backends among which the option `device` chooses.
#pragma once

#include <string_view>

#include "graph/backend.h"
#include "pullback/session.h"

namespace pullback::runtime {

/// The backend with this name. The error lists those that there are.
const ir::Backend& backend_for(std::string_view device);

/// That of the device, or the variant of it that `precision` asks for.
const ir::Backend& backend_for(const SessionOptions& options);

/// Adds one beside those of the CPU and the GPUs. It must last as long as any session or weight
/// that used it.
void register_backend(const ir::Backend& backend);

}  // namespace pullback::runtime
