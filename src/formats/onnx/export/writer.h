#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/common/model_file.h"

namespace pullback::onnx {

/// The names, weights and metadata of an exported model.
struct ModelInterface {
  std::vector<std::string> inputs;   ///< For each parameter of the program.
  std::vector<std::string> outputs;  ///< For each result.
  struct NamedWeight {
    std::string name;
    Array value;
  };
  std::unordered_map<const ir::Slot*, NamedWeight> weights;
  std::map<std::string, std::string> metadata;
  bool external_data = false;
};

/// Writes a legal program as an ONNX model.
void write_model(ir::Module& program, const ModelInterface& interface,
                 const formats::Destination& to, std::set<std::string>& notes);

}  // namespace pullback::onnx
