#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "pullback/graph.h"
#include "pullback/tensor.h"

// Random arrays. Each element follows from a key and its position alone, so results do not depend
// on the number of threads. Parameters broadcast to `shape`, and gradients flow to those of the
// continuous distributions.
namespace pullback::random {

/// Where draws come from. Copying a `Generator` copies the handle.
class Generator {
 public:
  /// Draws at once, with a seed from the system.
  Generator();
  /// Draws at once. The same seed and the same calls give the same arrays.
  explicit Generator(std::uint64_t seed);
  /// Adds nodes that draw anew each time that they run, by `seed` or else by the session's.
  explicit Generator(const Graph& graph, std::optional<std::uint64_t> seed = {});

  /// Draws that are a function of `key`: two integers, which a graph may compute.
  static Generator from_key(const Tensor& key);

 private:
  friend struct detail::Access;

  /// The key for one draw: two uint64. A generator that draws at once refuses `parameters` that are
  /// graph values, since every run would repeat its one draw.
  [[nodiscard]] Tensor next_key(const Tensors& parameters = {}) const;

  struct State;
  std::shared_ptr<State> state_;
};

/// Uniform on [low, high).
Tensor uniform(const Generator& generator, const Ints& shape, const Operand& low = 0,
               const Operand& high = 1, DType dtype = DType::kFloat32);
/// Normal.
Tensor normal(const Generator& generator, const Ints& shape, const Operand& mean = 0,
              const Operand& stddev = 1, DType dtype = DType::kFloat32);
/// Normal, but within two `stddev` of `mean`.
Tensor truncated_normal(const Generator& generator, const Ints& shape, const Operand& mean = 0,
                        const Operand& stddev = 1, DType dtype = DType::kFloat32);
/// The exponential of a normal variable with this mean and standard deviation.
Tensor lognormal(const Generator& generator, const Ints& shape, const Operand& mean = 0,
                 const Operand& stddev = 1, DType dtype = DType::kFloat32);
/// Exponential, with the mean `scale`.
Tensor exponential(const Generator& generator, const Ints& shape, const Operand& scale = 1,
                   DType dtype = DType::kFloat32);
/// Gamma, with the mean `concentration * scale`. A concentration that is not positive gives NaN.
Tensor gamma(const Generator& generator, const Ints& shape, const Operand& concentration,
             const Operand& scale = 1, DType dtype = DType::kFloat32);

/// Integers from `low` up to but not including `high`.
Tensor integers(const Generator& generator, const Ints& shape, const Operand& low,
                const Operand& high, DType dtype = DType::kInt64);
/// True or 1 with the given probability.
Tensor bernoulli(const Generator& generator, const Ints& shape, const Operand& probability = 0.5,
                 DType dtype = DType::kBool);
/// The number of successes in `trials`.
Tensor binomial(const Generator& generator, const Ints& shape, const Operand& trials,
                const Operand& probability, DType dtype = DType::kInt64);
/// Poisson, with the mean `rate`.
Tensor poisson(const Generator& generator, const Ints& shape, const Operand& rate,
               DType dtype = DType::kInt64);
/// `count` int64 classes for each row of `logits`, along a last axis that replaces the classes'.
Tensor categorical(const Generator& generator, const Tensor& logits, const Operand& count = 1);

/// The int64 numbers below `count`, in random order.
Tensor permutation(const Generator& generator, const Operand& count);
/// A copy of `x` with its slices along `axis` in random order.
Tensor shuffled(const Generator& generator, const Tensor& x, std::int64_t axis = 0);
/// Slices of `x` along its first axis, chosen with replacement, and evenly or by `weights`.
Tensor choice(const Generator& generator, const Tensor& x, const Ints& shape,
              const Tensor& weights = {});
/// A window of the given `size`, one length for each axis, at a random place in `x`.
Tensor crop(const Generator& generator, const Tensor& x, const Ints& size);

/// `x` with each element made zero with probability `rate`, and the rest scaled to keep the mean.
Tensor dropout(const Generator& generator, const Tensor& x, const Operand& rate);
/// The dropout for SELU networks, which keeps a mean of 0 and a variance of 1.
Tensor alpha_dropout(const Generator& generator, const Tensor& x, double rate);

}  // namespace pullback::random
