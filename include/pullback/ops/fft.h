#pragma once

#include <cstdint>
#include <optional>

#include "pullback/tensor.h"

// Discrete Fourier transforms of any length in O(n log n), computed in float64. A complex array has
// a last axis of 2, which `axis` does not count. The signal is first cut or padded to `length`.
namespace pullback::fft {

/// The spectrum of a complex signal.
Tensor fft(const Tensor& x, const std::optional<Operand>& length = {}, std::int64_t axis = -1);
/// The inverse of `fft`.
Tensor ifft(const Tensor& x, const std::optional<Operand>& length = {}, std::int64_t axis = -1);
/// The first length / 2 + 1 terms of a real signal's spectrum, which determine the rest.
Tensor rfft(const Tensor& x, const std::optional<Operand>& length = {}, std::int64_t axis = -1);
/// The inverse of `rfft`. `length` is that of the result, which is even by default.
Tensor irfft(const Tensor& x, const std::optional<Operand>& length = {}, std::int64_t axis = -1);

}  // namespace pullback::fft
