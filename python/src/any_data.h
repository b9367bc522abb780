#pragma once

#include "arguments.h"
#include "pullback/data.h"

namespace pullback::python {

/// A path, a table, arrays, text or pictures, as `fine_tune` and `predict` take them.
Data any_data_from(nb::handle object, const Graph& graph);

}  // namespace pullback::python
