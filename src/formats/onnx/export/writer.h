#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/model_file.h"

namespace pullback::onnx {

/// What a file has beside its computation.
struct Interface {
  std::vector<std::string> inputs;   ///< For each parameter of the program.
  std::vector<std::string> outputs;  ///< For each result.
  struct Weight {
    std::string name;
    Array value;
  };
  std::unordered_map<const ir::Slot*, Weight> weights;
  std::map<std::string, std::string> metadata;
  bool external_data = false;
};

/// Writes a legal program as an ONNX model.
void write_model(ir::Module& program, const Interface& interface, const formats::Destination& to,
                 std::set<std::string>& notes);

}  // namespace pullback::onnx
