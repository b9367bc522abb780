#pragma once

#include <cstdint>

#include "pullback/tensor.h"

namespace pullback::random {
class Generator;
}

namespace pullback::ops {

/// What a layer of noise does in training, and what its `rate` means.
enum class NoiseKind : std::uint8_t {
  kDropout,          ///< Drops that share, and scales up the rest.
  kAlphaDropout,     ///< The same for SELU networks.
  kGaussianDropout,  ///< Multiplies by noise of mean 1 and variance rate / (1 - rate).
  kGaussianNoise,    ///< Adds noise with that standard deviation.
};

/// A file's dropout, switched off: it gives `x`. Once a trainer switches it on, plain dropout makes
/// one draw for all positions along the `shared_axes`.
Tensor idle_dropout(const Tensor& x, double rate, NoiseKind kind = NoiseKind::kDropout,
                    const Shape& shared_axes = {});

/// The same, switched on.
Tensor active_dropout(const random::Generator& generator, const Tensor& x, double rate,
                      NoiseKind kind, const Shape& shared_axes);

}  // namespace pullback::ops
