#include "pullback/optim.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tensor/fail.h"
#include "train/optimizer.h"

namespace pullback::optim {
namespace {

using enum ops::UpdateRule;

void check_size(std::string_view name, double value) {
  if (!(value >= 0) || std::isinf(value)) fail("{} must be 0 or more, not {}", name, value);
}

void check_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) fail("{} must be at least 0 and below 1, not {}", name, value);
}

void check_steps(int64_t steps) {
  if (steps < 1) fail("a schedule needs 1 step or more, not {}", steps);
}

/// The fraction of `steps` that has passed at step `t`, at most 1.
double share(int64_t t, int64_t steps) {
  return static_cast<double>(std::min(t, steps)) / static_cast<double>(steps);
}

Penalty decoupled(Penalty penalty) {
  penalty.decoupled = true;
  return penalty;
}

}  // namespace

Schedule::Schedule(double rate) : rate_([rate](int64_t, int64_t) { return rate; }) {
  check_size("the learning rate", rate);
}

Schedule::Schedule(std::function<double(int64_t)> rate)
    : rate_([rate = std::move(rate)](int64_t step, int64_t) { return rate(step); }) {}

Schedule Schedule::by_epoch() const {
  Schedule result = *this;
  result.rate_ = [rate = rate_](int64_t, int64_t epoch) { return rate(epoch, epoch); };
  return result;
}

Schedule Schedule::warm_up(int64_t steps) const {
  check_steps(steps);
  Schedule result = *this;
  result.rate_ = [rate = rate_, steps](int64_t step, int64_t epoch) {
    return rate(step, epoch) * share(step + 1, steps);
  };
  return result;
}

double Schedule::operator()(int64_t step, int64_t epoch) const {
  const double rate = rate_(step, epoch);
  check_size("the learning rate", rate);
  return rate;
}

Schedule exponential(double rate, double gamma) { return staircase(rate, 1, gamma); }

Schedule inverse(double rate, double gamma, double power) {
  return Schedule([=](int64_t t) { return rate / std::pow(1 + gamma * t, power); });
}

Schedule polynomial(double rate, int64_t steps, double power) {
  check_steps(steps);
  return Schedule([=](int64_t t) { return rate * std::pow(1 - share(t, steps), power); });
}

Schedule logistic(double rate, double gamma, int64_t middle) {
  return Schedule([=](int64_t t) { return rate / (1 + std::exp(gamma * (t - middle))); });
}

Schedule staircase(double rate, int64_t steps, double gamma) {
  check_steps(steps);
  return Schedule([=](int64_t t) {
    const int64_t stairs = t / steps;
    return rate * std::pow(gamma, stairs);
  });
}

Schedule piecewise(std::map<int64_t, double> rates) {
  if (!rates.contains(0)) fail("a piecewise schedule needs a rate for step 0");
  return Schedule([rates = std::move(rates)](int64_t t) {
    return std::prev(rates.upper_bound(std::max<int64_t>(t, 0)))->second;
  });
}

Schedule cyclic(double low, double high, int64_t steps) {
  check_steps(steps);
  return Schedule(
      [=](int64_t t) { return high + (low - high) * std::abs(2 * share(t % steps, steps) - 1); });
}

Schedule cosine(double rate, int64_t steps, double last) {
  check_steps(steps);
  return Schedule([=](int64_t t) {
    return last + (rate - last) * (1 + std::cos(std::numbers::pi * share(t, steps))) / 2;
  });
}

Optimizer::Optimizer(const train::OptimizerSpec& method)
    : method_(std::make_shared<train::OptimizerSpec>(method)) {
  check_fraction("a momentum or first beta", method.moments.beta1);
  if (method.name != "Adagrad") check_fraction("a decay or second beta", method.moments.beta2);
  // A weight without a gradient would become 0 / 0.
  if (!(method.moments.eps > 0)) fail("eps must be above 0, not {}", method.moments.eps);
  check_size("weight_decay", method.penalty.weight_decay);
  check_size("l1", method.penalty.l1);
}

SGD::SGD(const Schedule& lr, const Momentum& momentum, const Penalty& penalty)
    : Optimizer({"SGD", momentum.momentum == 0 ? kPlain : kMomentum, lr,
                 Moments{.beta1 = momentum.momentum}, penalty, momentum.nesterov}) {
  if (momentum.nesterov && momentum.momentum == 0) fail("nesterov needs a momentum");
}

Adam::Adam(const Schedule& lr, const Moments& moments, const Penalty& penalty)
    : Optimizer({"Adam", kAdam, lr, moments, penalty}) {}

AdamW::AdamW(const Schedule& lr, const Moments& moments, const Penalty& penalty)
    : Optimizer({"AdamW", kAdam, lr, moments, decoupled(penalty)}) {}

AMSGrad::AMSGrad(const Schedule& lr, const Moments& moments, const Penalty& penalty)
    : Optimizer({"AMSGrad", kAmsGrad, lr, moments, penalty}) {}

Adamax::Adamax(const Schedule& lr, const Moments& moments, const Penalty& penalty)
    : Optimizer({"Adamax", kAdaMax, lr, moments, penalty}) {}

NAdam::NAdam(const Schedule& lr, const Moments& moments, const Penalty& penalty)
    : Optimizer({"NAdam", kAdam, lr, moments, penalty, true}) {}

AdaBelief::AdaBelief(const Schedule& lr, const Moments& moments, const Penalty& penalty)
    : Optimizer({"AdaBelief", kAdaBelief, lr, moments, penalty}) {}

Adagrad::Adagrad(const Schedule& lr, double eps, const Penalty& penalty)
    : Optimizer({"Adagrad", kScaled, lr, Moments{0, 1, eps}, penalty}) {}

RMSprop::RMSprop(const Schedule& lr, double alpha, double eps, const Penalty& penalty)
    : Optimizer({"RMSprop", kScaled, lr, Moments{0, alpha, eps}, penalty}) {}

Adadelta::Adadelta(const Schedule& lr, double rho, double eps, const Penalty& penalty)
    : Optimizer({"Adadelta", kAdaDelta, lr, Moments{0, rho, eps}, penalty}) {}

}  // namespace pullback::optim

namespace pullback::train {
namespace {

/// NAdam's momentum rises to `beta` with the count of updates.
double nadam_momentum(double beta, int64_t count) {
  return beta * (1 - 0.5 * std::pow(0.96, 0.004 * static_cast<double>(count)));
}

}  // namespace

double OptimizerState::momentum_product(int64_t count) {
  if (count < multiplied_) *this = OptimizerState(method_);
  // Only 1 - product is used, so the loop stops once that rounds to 1. A resumed count may be huge.
  while (multiplied_ < count && 1 - product_ < 1) {
    product_ *= nadam_momentum(method_.moments.beta1, ++multiplied_);
  }
  return product_;
}

ops::Coefficients OptimizerState::coefficients(int64_t step, double rate) {
  using enum ops::UpdateRule;
  const optim::Moments& moments = method_.moments;
  const optim::Penalty& penalty = method_.penalty;
  ops::Coefficients k{.l2 = penalty.decoupled ? 0 : penalty.weight_decay,
                      .l1 = penalty.l1,
                      .m_decay = moments.beta1,
                      .m_gain = 1 - moments.beta1,
                      .v_decay = moments.beta2,
                      .v_gain = moments.beta2 == 1 ? 1 : 1 - moments.beta2,
                      .a = rate,
                      .epsilon = moments.eps,
                      .keep = penalty.decoupled ? 1 - rate * penalty.weight_decay : 1};
  if (method_.rule == kPlain || method_.rule == kScaled || method_.rule == kAdaDelta) return k;
  if (method_.rule == kMomentum) {
    k.m_gain = 1;
    k.a = method_.nesterov ? rate : 0;
    k.b = method_.nesterov ? rate * moments.beta1 : rate;
    return k;
  }
  const int64_t count = step + 1;
  k.a = 0;
  k.b = rate / (1 - std::pow(moments.beta1, count));
  k.c = 1 / std::sqrt(1 - std::pow(moments.beta2, count));
  if (method_.nesterov) {
    const double product = momentum_product(count);
    const double next = nadam_momentum(moments.beta1, count + 1);
    k.a = rate * (1 - nadam_momentum(moments.beta1, count)) / (1 - product);
    k.b = rate * next / (1 - product * next);
  }
  return k;
}

}  // namespace pullback::train
