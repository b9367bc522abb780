// Gradients against central differences.
#include "pullback/check.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/module.h"
#include "graph/rewrite.h"
#include "ops/rules.h"
#include "pullback/grad.h"
#include "pullback/graph.h"

namespace pullback {
namespace {

/// A graph with its feeds, which gives the same answer however often it is run.
class Experiment {
 public:
  Experiment(std::shared_ptr<ir::Module> module, Feeds feeds, const CheckOptions& options)
      : module_(std::move(module)),
        feeds_(std::move(feeds)),
        options_{.seed = options.seed, .optimize = options.optimize},
        session_(ir::wrap(module_), options_) {
    for (const ir::Node* node : module_->nodes()) {
      const bool draws = node->op->has(ir::kUnique) && !node->op->has(ir::kStructural) &&
                         node->output()->type.kind == Kind::kArray;
      stateful_ |= draws || node->is(ops::kAssign);
    }
  }

  /// Computes `fetch`, with `value` in place of `changed` if that is given.
  Tensor run(const Tensor& fetch, const Tensor& changed = {}, const Tensor& value = {}) const {
    Feeds feeds = feeds_;
    if (changed.defined()) {
      std::erase_if(feeds, [&](const auto& feed) {
        return ir::value_of(std::get<Tensor>(feed.first)) == ir::value_of(changed);
      });
      feeds.emplace_back(changed, value);
    }
    if (!stateful_) return session_.run(feeds, {fetch})[0];
    Tensors values{fetch};
    for (const auto& feed : feeds) values.push_back(std::get<Tensor>(feed.first));
    const Session fresh(ir::wrap(copy_module(*module_, {}, &values)), options_);
    for (size_t i = 0; i < feeds.size(); ++i) feeds[i].first = values[i + 1];
    return fresh.run(feeds, {values[0]})[0];
  }

 private:
  std::shared_ptr<ir::Module> module_;
  Feeds feeds_;
  SessionOptions options_;
  Session session_;
  bool stateful_ = false;
};

class Directions {
 public:
  explicit Directions(std::uint64_t seed) : generator_(seed) {}

  /// Elements of either sign and of a size from 0.5 to 1.5, so that none is left out.
  Tensor random(const Tensor& like) {
    std::vector<double> elements(like.size());
    for (double& element : elements) {
      const double uniform = std::ldexp(static_cast<double>(generator_() >> 11), -52) - 1;
      element = uniform + std::copysign(0.5, uniform);
    }
    return Tensor::from(elements, like.shape());
  }

  static Tensor unit(const Tensor& like, int64_t element) {
    return reshape(one_hot(scalar(element, DType::kInt64), like.size(), DType::kFloat64),
                   like.shape());
  }

 private:
  std::mt19937_64 generator_;
};

/// The central difference of `total` along `direction` that comes nearest to `expected`, if none
/// comes within `allowed` of it.
std::optional<double> disagreement(const Experiment& experiment, const Tensor& total,
                                   const Tensor& x, const Tensor& at, const Tensor& direction,
                                   double expected, double allowed) {
  double nearest = NAN;
  for (const double step : {1e-5, 1e-7, 1e-3}) {
    const auto above = experiment.run(total, x, at + step * direction).item<double>();
    const auto below = experiment.run(total, x, at - step * direction).item<double>();
    const double measured = (above - below) / (2 * step);
    constexpr double kRounding = 1e-14;
    const double noise = kRounding * std::max({std::abs(above), std::abs(below), 1.0}) / step;
    const double error = std::abs(measured - expected);
    if (std::isfinite(error) && error <= allowed + noise) return std::nullopt;
    if (!(error >= std::abs(nearest - expected))) nearest = measured;
  }
  return nearest;
}

}  // namespace

void check_gradients(const Tensor& of, const Tensors& wrt, const Feeds& feeds,
                     const CheckOptions& options) {
  ir::Module* original = ir::module_of(of);
  if (original == nullptr) fail("a gradient is taken of a value of a graph, not of data");
  if (options.order < 1 || options.probes < 1) fail("the order and the probes must be positive");
  grad(of, wrt);  // Only for its errors, which name the caller's values.

  Tensors values = wrt;
  for (const auto& feed : feeds) {
    const auto* name = std::get_if<std::string>(&feed.first);
    values.push_back(name != nullptr ? wrap(original->at(*name)) : std::get<Tensor>(feed.first));
  }
  values.push_back(of);
  const std::shared_ptr<ir::Module> module = copy_module(*original, DType::kFloat64, &values);
  Feeds wide;
  for (size_t i = 0; i < feeds.size(); ++i) {
    wide.emplace_back(values[wrt.size() + i], feeds[i].second);
  }
  const Experiment experiment(module, std::move(wide), options);
  Tensor output = values.back();
  values.resize(wrt.size());

  Directions directions(options.seed);
  Tensor total = sum(output * directions.random(experiment.run(output)));
  for (int order = 1; order <= options.order; ++order) {
    const Tensors gradients = grad(total, values);
    Tensor next = scalar(0, DType::kFloat64);
    for (size_t i = 0; i < values.size(); ++i) {
      const Tensor at = experiment.run(values[i]);
      const Tensor gradient = experiment.run(gradients[i], values[i], at);
      const std::string name =
          wrt[i].name().empty() ? fmt::format("value {}", i) : '"' + wrt[i].name() + '"';
      if (gradient.shape() != at.shape()) {
        fail("the derivative of order {} by {} is {}, but the value is {}", order, name,
             to_string(ir::type_of(gradient)), to_string(ir::type_of(at)));
      }
      const double allowed = options.tolerance * sqrt(sum(square(gradient))).item<double>();
      const bool each = at.size() <= options.probes;
      for (int64_t probe = 0; probe < std::min<int64_t>(at.size(), options.probes); ++probe) {
        const Tensor direction = each ? Directions::unit(at, probe) : directions.random(at);
        const auto expected = sum(gradient * direction).item<double>();
        const std::optional<double> measured =
            disagreement(experiment, total, values[i], at, direction, expected, allowed);
        if (!measured) continue;
        fail("the derivative of order {} by {} is {} {}, but central differences give {}", order,
             name, expected, each ? fmt::format("at element {}", probe) : "in a random direction",
             *measured);
      }
      next = next + sum(gradients[i] * directions.random(at));
    }
    total = next;
  }
}

}  // namespace pullback
