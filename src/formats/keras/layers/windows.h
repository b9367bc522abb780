#pragma once

#include "formats/keras/call.h"

// What convolutions share with ConvLSTM.
namespace pullback::keras {

/// From the settings "strides", "dilation_rate" and "padding". `filter` is as `conv` takes it.
Window window_of(const LayerCall& call, const Tensor& filter);

/// A convolution's weight as [kernel..., inputs, outputs], however the file has it.
Tensor kernel_of(const LayerCall& call, const Tensor& stored);

}  // namespace pullback::keras
