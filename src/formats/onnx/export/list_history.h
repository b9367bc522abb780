#pragma once

#include "passes/passes.h"

// What can be inferred about a list from the ops that made it.
namespace pullback::onnx {

struct ListHistory {
  bool has_gaps = false;
  bool uniform = false;  ///< A gap has the shape of the elements that were written.
  bool growing = false;
  /// The types of all that can have been put in it.
  ir::Types elements;
};

ListHistory history_of(const ir::Value* list);

/// Whether a `list_write` always writes just past the end of its list.
bool appends(const ir::Node& write);

/// Gives the reads of lists whose types have no shape the one that the writes show. A model's
/// outputs should have ranks, and a transposition needs one.
passes::Program with_element_shapes(passes::Program program);

}  // namespace pullback::onnx
