#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "data/arrays.h"

// Arrays that are read only if they are used, so that the others may hold anything.
namespace pullback::data {

using LazyArray = std::pair<std::string, std::function<RowReader()>>;
using LazyArrays = std::vector<LazyArray>;

/// As `read_arrays`.
LazyArrays open_arrays(InputFile& input);
LazyArrays open_npz(const std::string& path);
LazyArrays as_lazy(const NamedRows& arrays);

}  // namespace pullback::data
