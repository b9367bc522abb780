#pragma once

#include <string>

#include "graph/module.h"

// ONNX has no place for what the levels of an input or an output stand for, so the metadata of an
// export holds that.
namespace pullback::formats {

inline constexpr const char* kPortGridsKey = "pullback.levels";

/// The scales and zero points of a graph's inputs and outputs; empty if none is quantised.
std::string describe_port_grids(const ir::Module& module);

/// Gives those that its metadata describes their `analysis::real_value`s.
void name_real_ports(ir::Module& module);

}  // namespace pullback::formats
