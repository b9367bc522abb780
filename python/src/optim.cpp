#include "pullback/optim.h"

#include <fmt/core.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "gil.h"
#include "train/access.h"
#include "train/optimizer.h"

namespace pullback::python {
namespace {

using namespace optim;
using Betas = std::pair<double, double>;

void bind_schedules(nb::module_& module) {
  nb::class_<Schedule>(module, "Schedule", "A learning rate that may change as training goes on.")
      .def(nb::init<double>(), "rate"_a, "A fixed rate.")
      .def(
          "__init__",
          [](Schedule* self, const std::function<double(int64_t)>& rate) {
            new (self) Schedule(with_gil(rate));
          },
          "rate"_a, "The rate as a function of the updates made so far.")
      .def("by_epoch", &Schedule::by_epoch,
           "This schedule, counting finished epochs where it counted updates.")
      .def("warm_up", &Schedule::warm_up, "steps"_a,
           "This schedule, times a factor that rises evenly to 1 over the first `steps` updates.")
      .def("__call__", &Schedule::operator(), "step"_a, "epoch"_a = 0,
           "The rate after so many updates and epochs.")
      .def("__repr__",
           [](const Schedule& rate) { return fmt::format("<Schedule from {}>", rate(0)); });
  module.def("exponential", exponential, "rate"_a, "gamma"_a, "rate * gamma**t.");
  module.def("inverse", inverse, "rate"_a, "gamma"_a, "power"_a = 1.0,
             "rate / (1 + gamma * t)**power.");
  module.def("polynomial", polynomial, "rate"_a, "steps"_a, "power"_a = 1.0,
             "rate * (1 - t / steps)**power, and 0 after `steps`.");
  module.def("logistic", logistic, "rate"_a, "gamma"_a, "middle"_a,
             "rate / (1 + exp(gamma * (t - middle))).");
  module.def("staircase", staircase, "rate"_a, "steps"_a, "gamma"_a = 0.1,
             "rate * gamma**(t // steps).");
  module.def("piecewise", piecewise, "rates"_a,
             "The rate under the largest key that t has reached. One key must be 0.");
  module.def("cyclic", cyclic, "low"_a, "high"_a, "steps"_a,
             "A line from `low` up to `high` and back, every `steps`.");
  module.def("cosine", cosine, "rate"_a, "steps"_a, "last"_a = 0.0,
             "Half a cosine from `rate` down to `last` over `steps`, and then `last`.");
}

Schedule schedule_from(nb::handle object) {
  if (nb::isinstance<Schedule>(object)) return nb::cast<Schedule>(object);
  if (PyCallable_Check(object.ptr()) != 0) {
    return Schedule(with_gil(nb::cast<std::function<double(int64_t)>>(object)));
  }
  double rate = 0;
  if (!nb::try_cast(object, rate)) wrong_type("a learning rate or a schedule", object);
  return rate;
}

/// Binds an optimizer whose own settings `make` takes after the rate and the penalty.
template <class Kind, class... Settings, class... Names>
void bind_optimizer(nb::module_& module, const char* name, const char* doc, double rate,
                    Kind (*make)(const Schedule&, const Penalty&, Settings...),
                    const Names&... names) {
  constexpr bool kDecoupled = std::is_same_v<Kind, AdamW>;
  nb::class_<Kind, Optimizer>(module, name, doc)
      .def(
          "__init__",
          [make](Kind* self, nb::handle lr, Settings... settings, double weight_decay,
                 bool decoupled, double l1) {
            new (self) Kind(make(schedule_from(lr), {weight_decay, decoupled, l1}, settings...));
          },
          "lr"_a = rate, nb::kw_only(), names..., "weight_decay"_a = kDecoupled ? 0.01 : 0.0,
          "decoupled"_a = kDecoupled, "l1"_a = 0.0);
}

template <class Kind>
void bind_like_adam(nb::module_& module, const char* name, const char* doc, double rate = 1e-3) {
  const auto make = +[](const Schedule& lr, const Penalty& penalty, Betas betas, double eps) {
    return Kind(lr, {betas.first, betas.second, eps}, penalty);
  };
  bind_optimizer(module, name, doc, rate, make, "betas"_a = Betas(0.9, 0.999), "eps"_a = 1e-8);
}

}  // namespace

void bind_optim(nb::module_& parent) {
  nb::module_ module = parent.def_submodule(
      "optim",
      "Optimizers and schedules for a `Trainer`, with PyTorch's formulas and defaults.\n\n"
      "`lr` is a number, a `Schedule` or a function of the step. `weight_decay` is an L2 penalty,\n"
      "or with `decoupled` shrinks the weights as AdamW does; `l1` is an L1 penalty.");
  bind_schedules(module);
  nb::class_<Optimizer>(module, "Optimizer",
                        "A rule and its settings. Its state belongs to the trainer.")
      .def("__repr__", [](const Optimizer& optimizer) {
        const train::OptimizerSpec& method = train::spec_of(optimizer);
        return fmt::format("<{} from the rate {}>", method.name, method.rate(0));
      });
  bind_optimizer(
      module, "SGD", "Gradient descent, with or without momentum.", 1e-3,
      +[](const Schedule& lr, const Penalty& penalty, double momentum, bool nesterov) {
        return SGD(lr, {momentum, nesterov}, penalty);
      },
      "momentum"_a = 0.0, "nesterov"_a = false);
  bind_like_adam<Adam>(module, "Adam", "Adam (Kingma and Ba, 2015).");
  bind_like_adam<AdamW>(module, "AdamW", "Adam whose weight decay is always decoupled.");
  bind_like_adam<AMSGrad>(module, "AMSGrad", "Adam with the largest second moment so far.");
  bind_like_adam<Adamax>(module, "Adamax", "Adam with a decaying maximum of the gradient.", 2e-3);
  bind_like_adam<NAdam>(module, "NAdam", "Adam with Nesterov's momentum.", 2e-3);
  bind_like_adam<AdaBelief>(module, "AdaBelief", "Adam with the gradient's spread about its mean.");
  bind_optimizer(
      module, "Adagrad", "Divides by the root of the sum of all squared gradients.", 1e-2,
      +[](const Schedule& lr, const Penalty& penalty, double eps) {
        return Adagrad(lr, eps, penalty);
      },
      "eps"_a = 1e-10);
  bind_optimizer(
      module, "RMSprop", "Divides by the root of a running average of squared gradients.", 1e-2,
      +[](const Schedule& lr, const Penalty& penalty, double alpha, double eps) {
        return RMSprop(lr, alpha, eps, penalty);
      },
      "alpha"_a = 0.99, "eps"_a = 1e-8);
  bind_optimizer(
      module, "Adadelta", "Scales by the ratio of recent steps to recent gradients.", 1,
      +[](const Schedule& lr, const Penalty& penalty, double rho, double eps) {
        return Adadelta(lr, rho, eps, penalty);
      },
      "rho"_a = 0.9, "eps"_a = 1e-6);
}

}  // namespace pullback::python
