#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <vector>

#include "graph/attributes.h"

// What a trainer asks of the backend. The ops "update_parameters" and "gradient_norm" have no
// operands: they work in place on the memory that their attribute "updates" describes.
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

struct Coefficients {
  UpdateRule rule = UpdateRule::kPlain;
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

/// Arrays of f32 or f64 that have one layout, without gaps.
struct Update {
  const Coefficients* coefficients = nullptr;
  DType dtype = DType::kFloat32;
  int64_t size = 0;
  const std::byte* gradient = nullptr;
  std::byte* weight = nullptr;
  std::array<std::byte*, 3> state = {};
};

struct Updates : ir::Object {
  std::vector<Update> entries;
  /// The result of "gradient_norm": the sum of the squares of all gradients.
  double squared_norm = 0;
};

}  // namespace pullback::ops
