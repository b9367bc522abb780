#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

// The arithmetic of optimizers, which is the op "update_parameters".
namespace pullback::ops {

/// With g the gradient, m and v running averages, and the other letters from `Coefficients`, each
/// rule subtracts this from a weight:
enum class UpdateRule : std::uint8_t {
  kPlain,      ///< a g
  kMomentum,   ///< a g + b m
  kScaled,     ///< a g / (sqrt(v) + epsilon)
  kAdam,       ///< (a g + b m) / (c sqrt(v) + epsilon)
  kAmsGrad,    ///< The same, with the largest v so far.
  kAdaBelief,  ///< The same, where v follows (g - m)^2 + epsilon.
  kAdaMax,     ///< b m / v, where v is a decaying maximum of |g|.
  kAdaDelta,   ///< a g sqrt(m + epsilon) / sqrt(v + epsilon), where m follows its square.
};

/// How many arrays of state a rule keeps.
constexpr size_t state_count(UpdateRule rule) {
  using enum UpdateRule;
  if (rule == kPlain) return 0;
  if (rule == kMomentum || rule == kScaled) return 1;
  return rule == kAmsGrad ? 3 : 2;
}

/// The op takes these as an f64 vector, in this order.
struct Coefficients {
  // g = clip(scale * gradient, -limit, limit) + l2 * weight + l1 * sign(weight)
  double scale = 1;
  double limit = std::numeric_limits<double>::infinity();
  double l2 = 0;
  double l1 = 0;
  // m = m_decay * m + m_gain * g, and v = v_decay * v + v_gain * g^2
  double m_decay = 0;
  double m_gain = 1;
  double v_decay = 0;
  double v_gain = 1;
  double a = 0;
  double b = 0;
  double c = 1;
  double epsilon = 0;
  /// What is left of the weight before the subtraction.
  double keep = 1;
};

inline constexpr std::int64_t kCoefficientCount = sizeof(Coefficients) / sizeof(double);

}  // namespace pullback::ops
