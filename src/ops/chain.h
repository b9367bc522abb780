#pragma once

#include <vector>

#include "graph/attributes.h"

namespace pullback::ir {
class Op;
}

namespace pullback::ops {

/// A chain of elementwise ops that runs as one step. Values are numbered: first the inputs, then
/// the result of each instruction. Every output has the shape to which all inputs broadcast.
struct Chain : ir::Object {
  struct Instruction {
    const ir::Op* op;
    DType dtype;  ///< Of the result.
    std::vector<size_t> operands;
  };

  size_t input_count = 0;
  std::vector<Instruction> instructions;
  std::vector<size_t> outputs;
};

}  // namespace pullback::ops
