#pragma once

#include "backends/cpu/dense/boxes.h"
#include "backends/cpu/dense/filter.h"

// The algorithms among which a convolution's kernel chooses. All images are channels-last with no
// gaps, and none is empty.
namespace pullback::cpu {

/// The shape of a convolution, in which its transpose and its weight's gradient are also stated.
struct Convolution {
  int64_t batch;
  int64_t groups;
  int64_t inputs;  ///< Channels, of all groups.
  int64_t outputs;
  ops::Geometry geometry;

  [[nodiscard]] int64_t taps() const { return over_axes(&ops::WindowAxis::kernel); }
  [[nodiscard]] int64_t input_pixels() const { return batch * over_axes(&ops::WindowAxis::input); }
  [[nodiscard]] int64_t output_pixels() const {
    return batch * over_axes(&ops::WindowAxis::output);
  }
  [[nodiscard]] double multiply_adds() const {
    const int64_t weights = outputs * (inputs / groups) * taps();
    return static_cast<double>(output_pixels()) * static_cast<double>(weights);
  }

  [[nodiscard]] int64_t over_axes(int64_t ops::WindowAxis::*length) const {
    int64_t total = 1;
    for (const ops::WindowAxis& axis : geometry) total *= axis.*length;
    return total;
  }
};

/// The operands of a convolution or of its transpose.
template <class T>
struct ConvOperands {
  const T* source;
  WeightPointer<T> filter;  ///< Packed. That of `convolve_depthwise` is stored as `T`.
  T* result;
  Epilogue<T> epilogue;
  int64_t group =
      1;  ///< For `convolve_depthwise`: the channels that are mixed, as a divisor of a vector's.
};

/// The operands of a weight's gradient, which lies in memory as [taps, inputs, outputs].
template <class T>
struct WeightGradOperands {
  const T* input;
  const T* cotangent;
  T* gradient;
  bool paired = false;  ///< For `weight_gradient_directly`: both images hold `kPairs` of examples.
};

// Any convolution, as products.

/// Makes the taps of `boxes` into segments that index the rows of `layout`, and their `line` the
/// number of taps in each.
void bind_to_filter(std::vector<PixelBox>& boxes, const FilterLayout& layout);

template <class T>
void convolve_directly(const Convolution& shape, const std::vector<PixelBox>& boxes,
                       const FilterLayout& layout, const ConvOperands<T>& pass);

template <class T>
void weight_gradient_directly(const Convolution& shape, const WeightGradOperands<T>& pass,
                              Allocator& scratch);

// One input channel for each output channel, or a few that lie in the same vector. The filter is a
// row of `channels` for each tap and each of those few.

template <class T>
void convolve_depthwise(const std::vector<PixelBox>& boxes, int64_t channels, int64_t source_size,
                        const ConvOperands<T>& pass);

template <class T>
void weight_gradient_depthwise(const Convolution& shape, const std::vector<PixelBox>& boxes,
                               const WeightGradOperands<T>& pass, Allocator& scratch);

// Winograd's minimal filtering, for 3 x 3 kernels with unit strides in f32.

/// `speedup` is how much faster than in f32 the direct method would multiply.
bool suits_winograd(const Convolution& shape, double speedup = 1);

void convolve_by_winograd(const Convolution& shape, ConvDirection direction,
                          const FilterLayout& layout, const ConvOperands<float>& pass,
                          Allocator& scratch);

void weight_gradient_by_winograd(const Convolution& shape, const WeightGradOperands<float>& pass,
                                 Allocator& scratch);

}  // namespace pullback::cpu
