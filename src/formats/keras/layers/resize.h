#pragma once

#include <string>

#include "pullback/tensor.h"

namespace pullback::keras {

/// `tf.image.resize` of a graph's floats of [batch, height, width, channels].
Tensor resize_as_tensorflow(const Tensor& x, const Tensor& size, const std::string& method,
                            bool antialias = false);

}  // namespace pullback::keras
