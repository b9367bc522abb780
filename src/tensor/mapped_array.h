#pragma once

#include "tensor/array.h"

// Arrays that borrow their elements from a mapped file.
namespace pullback {

/// If `array` lies in a mapped file, gives its pages back to the system. They return when read.
void release_pages(const Array& array);

/// `array` itself, or if it is misaligned, a row-major copy.
Array aligned(const Array& array);

}  // namespace pullback
