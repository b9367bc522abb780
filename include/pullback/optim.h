#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

namespace pullback::train {
struct TrainerAccess;
struct OptimizerSpec;
}  // namespace pullback::train

// Optimizers and schedules for a `Trainer`. The formulas and defaults are PyTorch's, except that
// every rate that PyTorch leaves open is 1e-3.
namespace pullback::optim {

/// A learning rate that may change as training goes on.
class Schedule {
 public:
  /// A fixed rate.
  Schedule(double rate);
  /// The rate as a function of the updates made so far.
  explicit Schedule(std::function<double(std::int64_t)> rate);

  /// This schedule, counting finished epochs where it counted updates.
  [[nodiscard]] Schedule by_epoch() const;
  /// This schedule, times a factor that rises evenly to 1 over the first `steps` updates.
  [[nodiscard]] Schedule warm_up(std::int64_t steps) const;

  /// The rate after so many updates and epochs.
  double operator()(std::int64_t step, std::int64_t epoch = 0) const;

 private:
  std::function<double(std::int64_t, std::int64_t)> rate_;
};

/// rate * gamma^t.
Schedule exponential(double rate, double gamma);
/// rate / (1 + gamma * t)^power.
Schedule inverse(double rate, double gamma, double power = 1);
/// rate * (1 - t / steps)^power, and 0 after `steps`.
Schedule polynomial(double rate, std::int64_t steps, double power = 1);
/// rate / (1 + exp(gamma * (t - middle))), which falls if `gamma` is positive.
Schedule logistic(double rate, double gamma, std::int64_t middle);
/// rate * gamma^floor(t / steps).
Schedule staircase(double rate, std::int64_t steps, double gamma = 0.1);
/// The rate under the largest key that t has reached. One key must be 0.
Schedule piecewise(std::map<std::int64_t, double> rates);
/// A line from `low` up to `high` and back, every `steps`.
Schedule cyclic(double low, double high, std::int64_t steps);
/// Half a cosine from `rate` down to `last` over `steps`, and then `last`.
Schedule cosine(double rate, std::int64_t steps, double last = 0);

/// What pulls weights toward zero.
struct Penalty {
  /// Adds this much of each weight to its gradient: an L2 penalty.
  double weight_decay = 0;
  /// Shrinks each weight by `weight_decay` times the rate instead, as AdamW does.
  bool decoupled = false;
  /// Adds this much of each weight's sign to its gradient.
  double l1 = 0;
};

/// The running averages of Adam and its relatives.
struct Moments {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
};

/// A rule and its settings. The state that the rule needs belongs to the trainer, so one optimizer
/// can serve several.
class Optimizer {
 protected:
  explicit Optimizer(const train::OptimizerSpec& method);

 private:
  friend struct train::TrainerAccess;

  std::shared_ptr<const train::OptimizerSpec> method_;
};

struct Momentum {
  double momentum = 0;
  bool nesterov = false;
};

/// Gradient descent, with or without momentum.
struct SGD : Optimizer {
  explicit SGD(const Schedule& lr = 1e-3, const Momentum& momentum = {},
               const Penalty& penalty = {});
};

/// Adam (Kingma and Ba, 2015).
struct Adam : Optimizer {
  explicit Adam(const Schedule& lr = 1e-3, const Moments& moments = {},
                const Penalty& penalty = {});
};

/// Adam whose weight decay is always decoupled (Loshchilov and Hutter, 2019).
struct AdamW : Optimizer {
  explicit AdamW(const Schedule& lr = 1e-3, const Moments& moments = {},
                 const Penalty& penalty = {.weight_decay = 0.01});
};

/// Adam that divides by the largest second moment so far (Reddi and others, 2018).
struct AMSGrad : Optimizer {
  explicit AMSGrad(const Schedule& lr = 1e-3, const Moments& moments = {},
                   const Penalty& penalty = {});
};

/// Adam that divides by a decaying maximum of the gradient.
struct Adamax : Optimizer {
  explicit Adamax(const Schedule& lr = 2e-3, const Moments& moments = {},
                  const Penalty& penalty = {});
};

/// Adam with Nesterov's momentum (Dozat, 2016).
struct NAdam : Optimizer {
  explicit NAdam(const Schedule& lr = 2e-3, const Moments& moments = {},
                 const Penalty& penalty = {});
};

/// Adam that divides by the gradient's spread about its average (Zhuang and others, 2020).
struct AdaBelief : Optimizer {
  explicit AdaBelief(const Schedule& lr = 1e-3, const Moments& moments = {},
                     const Penalty& penalty = {});
};

/// Divides by the root of the sum of all squared gradients.
struct Adagrad : Optimizer {
  explicit Adagrad(const Schedule& lr = 1e-2, double eps = 1e-10, const Penalty& penalty = {});
};

/// Divides by the root of a running average of squared gradients, which decays by `alpha`.
struct RMSprop : Optimizer {
  explicit RMSprop(const Schedule& lr = 1e-2, double alpha = 0.99, double eps = 1e-8,
                   const Penalty& penalty = {});
};

/// Scales by the ratio of recent steps to recent gradients, whose averages decay by `rho`.
struct Adadelta : Optimizer {
  explicit Adadelta(const Schedule& lr = 1, double rho = 0.9, double eps = 1e-6,
                    const Penalty& penalty = {});
};

}  // namespace pullback::optim
