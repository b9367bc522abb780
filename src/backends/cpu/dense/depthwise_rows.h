#pragma once

#include "backends/cpu/dense/convolution.h"

// The usual depthwise convolutions, a row of the result at a time. Neighbouring pixels share what
// they load, and the edges of a small image cost no more than its middle.
namespace pullback::cpu {

/// Whether the window has two axes, and 3 or 5 adjacent taps that move by 1 or 2 along the last.
bool suits_depthwise_rows(const ops::Geometry& geometry);

/// The rows from `first` up to `last` of one image. `pass` points to the start of both images.
void convolve_depthwise_rows(const ops::Geometry& geometry, int64_t channels, int64_t first,
                             int64_t last, const ConvOperands<float>& pass);

}  // namespace pullback::cpu
