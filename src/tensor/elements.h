#pragma once

#include <span>

#include "tensor/array.h"

namespace pullback {

/// The elements of a contiguous array of f64.
inline std::span<double> elements(const Array& array) {
  return {array.as<double>(), static_cast<size_t>(array.size())};
}

}  // namespace pullback
