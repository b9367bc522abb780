#pragma once

#include <functional>

#include "pullback/ops/nn.h"

// The layers that Keras and DL4J share, as functions of tensors that know no file. Images are
// [batch, channels, spatial...] of a known rank, and a bias may be undefined. What a public op does
// as it is, such as `max_pool`, `batch_norm` or `attention`, is not repeated here. For dropout see
// ops/dropout.h, and for a batch norm's momentum ops/batch_norm.h.
namespace pullback::layers {

using Activation = std::function<Tensor(const Tensor&)>;

/// A view of [batch, spatial..., channels] as an image, and back.
Tensor channels_first(const Tensor& x);
Tensor channels_last(const Tensor& image);

/// `values`, which have the lengths of these `axes` of `x`, shaped to broadcast against `x`.
Tensor along_axes(const Tensor& values, const Tensor& x, const Shape& axes);

/// All axes after the first as one.
Tensor flatten(const Tensor& x);

/// `kernel` is [inputs, outputs], and applies to the last axis.
Tensor dense(const Tensor& x, const Tensor& kernel, const Tensor& bias);

/// `image` with one number added to each channel.
Tensor add_channel_bias(const Tensor& image, const Tensor& bias);

/// A filter as `conv` takes it, from one that is [kernel..., inputs, outputs]. From [kernel...,
/// outputs, inputs], it gives one for `conv_transpose`.
Tensor filter_from_kernel(const Tensor& kernel);

/// Convolves each channel alone. `kernel` is [kernel..., channels, multiplier], and the results of
/// one channel lie side by side.
Tensor depthwise_conv(const Tensor& image, const Tensor& kernel, const Window& window);

/// `window`, padded at the start so that no output of `filter` sees a later input.
Window causal(Window window, const Tensor& filter);

/// `conv_transpose` to the size that the window implies: the input's times the stride for "same"
/// padding, and otherwise (input - 1) * stride + the dilated kernel - the padding + `extra`.
Tensor transposed_conv(const Tensor& image, const Tensor& filter, const Window& window,
                       const Shape& extra = {});

/// A convolution with other weights at each position. `weights` is [positions, channels, kernel...,
/// outputs], with the positions in row-major order.
Tensor locally_connected(const Tensor& image, const Tensor& weights, const Window& window);

/// Each pixel repeated `factors[i]` times along spatial axis `i`.
Tensor upsample(const Tensor& image, const Shape& factors);

/// `image` with zeros around it, or with its edges cut off. The lists are for the spatial axes.
Tensor zero_pad(const Tensor& image, const Shape& before, const Shape& after);
Tensor crop(const Tensor& image, const Shape& before, const Shape& after);

/// Zero mean and unit variance over `axes`.
Tensor standardize(const Tensor& x, const Shape& axes, double epsilon);

/// `x` over its Euclidean norm along `axes`. A squared norm below `epsilon` counts as that.
Tensor l2_normalize(const Tensor& x, const Shape& axes, double epsilon);

/// Joins one or more `parts` from left to right, as in `merge(parts, add)`.
Tensor merge(const Tensors& parts, Tensor (*join)(const Operand&, const Operand&));

}  // namespace pullback::layers
