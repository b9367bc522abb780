#pragma once

#include "pullback/tensor.h"

// Colours, whose three components lie along the last axis. Hue and saturation run from 0 to 1.
namespace pullback {

/// Hue, saturation and value. A grey has the hue 0.
Tensor rgb_to_hsv(const Tensor& x);
/// The inverse of `rgb_to_hsv`.
Tensor hsv_to_rgb(const Tensor& x);

/// Luma and the two chroma components of NTSC television.
Tensor rgb_to_yiq(const Tensor& x);
/// The inverse of `rgb_to_yiq`.
Tensor yiq_to_rgb(const Tensor& x);
/// Luma and the two chroma components of PAL television.
Tensor rgb_to_yuv(const Tensor& x);
/// The inverse of `rgb_to_yuv`.
Tensor yuv_to_rgb(const Tensor& x);

/// Turns the hue of RGB colours by `delta`, where 1 is a whole turn.
Tensor adjust_hue(const Tensor& x, const Operand& delta);
/// Multiplies the saturation of RGB colours by `factor`, up to 1.
Tensor adjust_saturation(const Tensor& x, const Operand& factor);
/// Multiplies each pixel's distance from its channel's mean by `factor`. `x` is [..., height,
/// width, channels].
Tensor adjust_contrast(const Tensor& x, const Operand& factor);

}  // namespace pullback
