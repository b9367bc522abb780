// Random arrays and first weights.
#include "pullback/ops/random.h"

#include "bindings.h"
#include "results.h"

namespace pullback::python {
namespace {

using random::Generator;

Tensor choice_of(const Generator& generator, const Tensor& x, const Ints& shape,
                 Argument<Tensor> weights) {
  return random::choice(generator, x, shape, or_undefined(weights));
}

void bind_generator(const nb::module_& module) {
  using namespace random;
  nb::class_<Generator> type(
      module, "Generator",
      "Where draws come from. The same seed and the same calls give the same arrays.\n\n"
      "With a `graph`, each call adds a node that draws anew whenever it runs: by `seed`, or "
      "else\nby the session's.");
  type.def(
      "__init__",
      [](Generator* self, std::optional<std::uint64_t> seed, const Graph* graph) {
        new (self) Generator(graph != nullptr ? Generator(*graph, seed)
                             : seed           ? Generator(*seed)
                                              : Generator());
      },
      "seed"_a = nb::none(), nb::kw_only(), "graph"_a = nb::none());
  type.def("__repr__", [](const Generator&) { return "<random.Generator>"; });
  type.def_static(
      "from_key", [](Argument<Tensor> key) { return Generator::from_key(key); }, "key"_a,
      "Draws that are a function of `key`: two integers, which a graph may compute.");

  const auto floats = "dtype"_a = "float32";
  const auto counts = "dtype"_a = "int64";
  const auto mean = "mean"_a = 0;
  const auto stddev = "stddev"_a = 1;
  define(type, "uniform", uniform, "Uniform on [low, high).", "shape"_a, "low"_a = 0, "high"_a = 1,
         floats);
  define(type, "normal", normal, "Normal.", "shape"_a, mean, stddev, floats);
  define(type, "truncated_normal", truncated_normal, "Normal, but within two `stddev` of `mean`.",
         "shape"_a, mean, stddev, floats);
  define(type, "lognormal", lognormal, "The exponential of a normal variable.", "shape"_a, mean,
         stddev, floats);
  define(type, "exponential", exponential, "Exponential, with the mean `scale`.", "shape"_a,
         "scale"_a = 1, floats);
  define(type, "gamma", random::gamma, "Gamma, with the mean `concentration * scale`.", "shape"_a,
         "concentration"_a, "scale"_a = 1, floats);
  define(type, "integers", integers, "Integers from `low` up to but not including `high`.",
         "shape"_a, "low"_a, "high"_a, counts);
  define(type, "bernoulli", bernoulli, "True or 1 with the given probability.", "shape"_a,
         "probability"_a = 0.5, "dtype"_a = "bool");
  define(type, "binomial", binomial, "The number of successes in `trials`.", "shape"_a, "trials"_a,
         "probability"_a, counts);
  define(type, "poisson", poisson, "Poisson, with the mean `rate`.", "shape"_a, "rate"_a, counts);
  define(type, "categorical", categorical, "`count` classes for each row of `logits`.", "logits"_a,
         "count"_a = 1);
  define(type, "permutation", permutation, "The numbers below `count`, in random order.",
         "count"_a);
  define(type, "shuffled", shuffled, "A copy of `x` with its slices along `axis` in random order.",
         "x"_a, "axis"_a = 0);
  define(type, "choice", choice_of,
         "Slices of `x`, chosen with replacement, and evenly or by `weights`.", "x"_a, "shape"_a,
         "weights"_a = nb::none());
  define(type, "crop", crop, "A window of the given `size` at a random place in `x`.", "x"_a,
         "size"_a);
  define(type, "dropout", dropout,
         "`x` with each element made zero with probability `rate`, and the rest scaled to keep the "
         "mean.",
         "x"_a, "rate"_a);
  define(type, "alpha_dropout", alpha_dropout,
         "The dropout for SELU networks, which keeps a mean of 0 and a variance of 1.", "x"_a,
         "rate"_a);
}

}  // namespace

void bind_random(nb::module_& module) {
  bind_generator(module.def_submodule("random", "Random arrays, at once or in a graph."));
}

}  // namespace pullback::python
