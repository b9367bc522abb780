#pragma once

#include "arguments.h"

namespace pullback::python {

void bind_tokenizer(nb::module_& internal);

}  // namespace pullback::python
