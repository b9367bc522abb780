#pragma once

#include "formats/tflite/node.h"
#include "pullback/ops/nn.h"

// What the importers of layers share.
namespace pullback::tflite {

/// In the order of the file's codes.
enum class FusedActivation : std::uint8_t { kNone, kRelu, kReluN1To1, kRelu6, kTanh, kSignBit };
inline constexpr int kFusedActivationCount = 6;

/// The node's option "activation".
FusedActivation activation_of(const LiteNode& node);
Tensor activate(const Tensor& x, FusedActivation activation);

/// The padding and the strides of a convolution or a pool over 2 or 3 axes.
Window window_of(const LiteNode& node, size_t spatial = 2);

/// The channels of a convolution's input, which give its number of groups; or `kUnknown`.
int64_t channels_of(const LiteNode& node);

/// An image of the file, whose channels come last, as our ops take it. This costs nothing.
inline Tensor channels_first(const Tensor& x) { return moveaxis(x, -1, 1); }
inline Tensor channels_last(const Tensor& x) { return moveaxis(x, 1, -1); }

}  // namespace pullback::tflite
