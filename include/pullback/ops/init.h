#pragma once

#include <cstdint>

#include "pullback/ops/random.h"

// First values for weights. A matrix is [inputs, outputs], as `matmul(x, weight)` takes it, and a
// filter is [outputs, inputs, kernel...], as `conv` does.
namespace pullback::init {

/// The number of connections that a weight's variance is divided by.
enum class Fan : std::uint8_t { kIn, kOut, kAverage };

enum class Distribution : std::uint8_t { kNormal, kTruncatedNormal, kUniform };

struct Scaling {
  double scale = 1;
  Fan fan = Fan::kIn;
  Distribution distribution = Distribution::kNormal;
  DType dtype = DType::kFloat32;
};

/// Zero mean, and the variance scale / fan. The default is LeCun's.
Tensor variance_scaling(const random::Generator& generator, const Shape& shape,
                        const Scaling& scaling = {});

/// Glorot's weights, for tanh and linear layers: the variance is 1 over the average fan.
Tensor xavier(const random::Generator& generator, const Shape& shape,
              Distribution distribution = Distribution::kNormal, DType dtype = DType::kFloat32);

/// He's weights, for ReLU layers: the variance is 2 over the number of inputs.
Tensor he(const random::Generator& generator, const Shape& shape,
          Distribution distribution = Distribution::kNormal, DType dtype = DType::kFloat32);

/// A matrix with orthonormal rows or columns, whichever are fewer, times `gain`. Its rows lie along
/// the first axis.
Tensor orthogonal(const random::Generator& generator, const Shape& shape, double gain = 1,
                  DType dtype = DType::kFloat32);

}  // namespace pullback::init
