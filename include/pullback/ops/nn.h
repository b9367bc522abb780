#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "pullback/tensor.h"

// Layers. Images are [batch, channels, spatial...], with any number of spatial axes; how they lie
// in memory is the backend's choice.
namespace pullback {

/// The matrix product, with NumPy's rules for vectors and for broadcasting leading axes.
Tensor matmul(const Tensor& a, const Tensor& b);

enum class Padding : std::uint8_t {
  kExplicit,   ///< As `Window::before` and `Window::after` say.
  kSameUpper,  ///< So that the output is the input divided by the stride; an odd one goes after.
  kSameLower,  ///< The same, but an odd one goes before.
};

/// How a window slides. Each list has an entry for each spatial axis, or is empty.
struct Window {
  Shape strides = {};    ///< 1 by default.
  Shape dilations = {};  ///< 1 by default.
  Shape before = {};     ///< Padding at the start; 0 by default.
  Shape after = {};      ///< Padding at the end; 0 by default.
  Padding padding = Padding::kExplicit;
  /// Keep a last window that hangs over the end, unless it starts in the padding.
  bool ceil_mode = false;
};

/// The cross-correlation of `x` with `weight`, which is [outputs, inputs / groups, kernel...].
Tensor conv(const Tensor& x, const Tensor& weight, const Window& window = {},
            std::int64_t groups = 1);

/// The transpose of `conv`: from an image like its result, one of the given spatial `size`.
/// `weight` is [channels of x, outputs / groups, kernel...].
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Ints& size,
                      const Window& window = {}, std::int64_t groups = 1);

/// The largest element in each window. The first of equals gets the gradient.
Tensor max_pool(const Tensor& x, const Shape& kernel, const Window& window = {});

/// The mean of each window. With `count_padding`, padding counts as zeros.
Tensor average_pool(const Tensor& x, const Shape& kernel, const Window& window = {},
                    bool count_padding = false);

/// exp(x), scaled to add up to 1 along `axis`.
Tensor softmax(const Tensor& x, std::int64_t axis = -1);

/// The logarithm of `softmax`, computed stably.
Tensor log_softmax(const Tensor& x, std::int64_t axis = -1);

/// (x - mean) / sqrt(variance + epsilon) along the last axis, times `scale`, plus `bias`. Either
/// of those may be undefined.
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon = 1e-5);

/// (x - mean) / sqrt(variance + epsilon) * scale + bias, with one of each for each channel.
Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon = 1e-5);

/// The states of an LSTM after each step, both [steps, batch, hidden].
struct LstmStates {
  Tensor hidden;
  Tensor cell;
};

/// An LSTM over a whole sequence. `projected` is the input times its weights, plus biases:
/// [steps, batch, 4 * hidden], with gates in the order input, output, forget, cell. `recurrent` is
/// [4 * hidden, hidden], and the first states are [batch, hidden].
LstmStates lstm(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                const Tensor& cell);

/// A GRU's state after each step. `projected` is [steps, batch, 3 * hidden], with gates in the
/// order update, reset, candidate, and `recurrent` is [3 * hidden, hidden]. As in PyTorch, the
/// reset gate scales the candidate's recurrent product plus `candidate_bias`, which is [hidden].
Tensor gru(const Tensor& projected, const Tensor& recurrent, const Tensor& candidate_bias,
           const Tensor& hidden);

}  // namespace pullback
