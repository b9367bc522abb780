// One op has state: it gives out keys. Every draw is a pure function of its key.
#include "pullback/ops/random.h"

#include <atomic>
#include <cmath>
#include <numbers>

#include "graph/all_ops.h"
#include "graph/module.h"
#include "ops/batching.h"
#include "ops/draws.h"
#include "ops/rules.h"
#include "ops/special.h"
#include "platform/system.h"
#include "pullback/grad.h"
#include "pullback/ops/search.h"
#include "pullback/ops/special.h"
#include "tensor/convert.h"

namespace pullback::random {
namespace {

using namespace ops;
using detail::Access;
using std::uint64_t;

void check_key(const Inference& in) {
  if (in.array(0).dtype != DType::kUInt64 || !ir::compatible(in.shape(0), Dims{2})) {
    fail("a random key is two uint64, not {}", to_string(in.type(0)));
  }
}

/// A new key serves all rows, in one larger draw. A computed key must give each row the numbers
/// that it would give alone.
bool draws_at_once(const Batching& batch) {
  return ir::value_of(batch.inputs[0])->node->op == &kRandomKey;
}

/// Takes a key and a shape.
OpSpec source(std::string_view name) {
  return {.name = name,
          .attributes = {{"dtype", kDType}},
          .flags = kStopsGradient,
          .infer = [](const Inference& in) -> Types {
            check_key(in);
            return {{in.attributes.get<DType>("dtype"), shape_operand(in, 1)}};
          },
          .batch =
              [](Batching& batch) {
                if (!draws_at_once(batch)) return Tensors();
                batch.inputs[1] = batch.leading(batch.inputs[1]);
                return batch.apply();
              }};
}

/// Takes a key and float64 parameters, which have the result's shape.
OpSpec sampler(std::string_view name) {
  return {.name = name,
          .dtypes = kFloats,
          .flags = kStopsGradient,
          .infer = [](const Inference& in) -> Types {
            check_key(in);
            return {{in.common_dtype(1), broadcast_shape(in, 1)}};
          },
          .batch =
              [](Batching& batch) {
                if (!draws_at_once(batch)) return Tensors();
                for (size_t i = 1; i < batch.inputs.size(); ++i) batch.inputs[i] = batch.rows(i);
                return batch.apply();
              }};
}

Tensor parameter(const Operand& value, DType dtype) {
  return astype(ir::as_tensor(value, dtype), dtype);
}

DType float_type(DType dtype) {
  if (!is_float(dtype)) fail("this distribution gives floats, not {}", dtype_name(dtype));
  return compute_type(dtype);
}

/// A draw that `parameters` will be applied to, which must not widen it.
Tensor draw(const Op& op, const Generator& generator, const Ints& shape, DType dtype,
            Tensors parameters = {}) {
  const Tensor lengths = shape.tensor();
  for (const Tensor& given : parameters) {
    if (given.has_data() && given.rank() > 0) static_cast<void>(broadcast_to(given, lengths));
  }
  parameters.push_back(lengths);
  return op({Access::next_key(generator, parameters), lengths}, {{"dtype", dtype}});
}

Tensor sample(const Op& op, const Generator& generator, const Ints& shape,
              std::initializer_list<Operand> parameters) {
  Tensors inputs;
  for (const Operand& given : parameters)
    inputs.push_back(broadcast_to(parameter(given, DType::kFloat64), shape));
  inputs.insert(inputs.begin(), Access::next_key(generator, inputs));
  return op(inputs);
}

bool is_number(const Tensor& x, double number) {
  return x.has_data() && x.rank() == 0 && x.item<double>() == number;
}

Tensor shifted(Tensor x, const Tensor& offset, const Tensor& factor) {
  if (!is_number(factor, 1)) x = x * factor;
  return is_number(offset, 0) ? x : x + offset;
}

Tensor key_of(uint64_t seed, uint64_t stream) { return Tensor::from<uint64_t>({seed, stream}); }

}  // namespace
}  // namespace pullback::random

namespace pullback::ops {

using namespace random;

const Op kRandomKey({.name = "random_key",
                     .attributes = {{"seeded", kInt}, {"seed", kInt}},
                     .flags = kUnique | kStopsGradient,
                     .infer = [](const Inference&) -> Types {
                       return {{DType::kUInt64, Dims{2}}};
                     }});

/// Floats in [0, 1), or uint64 of any value.
const Op kRandomUniform(source("random_uniform"));
const Op kRandomNormal(source("random_normal"));

const Op kRandomPoisson(sampler("random_poisson"));
const Op kRandomBinomial(sampler("random_binomial"));

}  // namespace pullback::ops

namespace pullback::random {

struct Generator::State {
  std::optional<uint64_t> seed;
  std::shared_ptr<ir::Module> module;
  Tensor key;
  std::atomic<uint64_t> draws = 0;
};

Generator::Generator() : Generator(platform::random_seed()) {}
Generator::Generator(uint64_t seed) : state_(std::make_shared<State>()) { state_->seed = seed; }

Generator::Generator(const Graph& graph, std::optional<uint64_t> seed) : Generator(0) {
  state_->seed = seed;
  state_->module = ir::module_of(graph);
}

Generator Generator::from_key(const Tensor& key) {
  if (!is_integer(key.dtype()))
    fail("a random key is two integers, not {}", dtype_name(key.dtype()));
  Generator generator(0);
  generator.state_->key = astype(ensure_shape(key, {2}), DType::kUInt64);
  return generator;
}

Tensor Generator::next_key(const Tensors& parameters) const {
  if (state_->module != nullptr) {
    const Attributes attributes{{"seeded", state_->seed.has_value()},
                                {"seed", static_cast<int64_t>(state_->seed.value_or(0))}};
    return ir::outputs_of(ir::add_node(*state_->module, kRandomKey, Tensors(), attributes))[0];
  }
  const bool is_eager = !state_->key.defined();
  if (is_eager && ir::common_module(parameters) != nullptr) {
    fail("this generator draws at once; for values of a graph, make one from the graph");
  }
  const uint64_t draw = state_->draws++;
  // A large odd step keeps a key's later draws apart from the first draws of the keys beside it.
  return is_eager ? key_of(*state_->seed, draw)
                  : state_->key + key_of(0, draw * 0x9e3779b97f4a7c15);
}

Tensor uniform(const Generator& generator, const Ints& shape, const Operand& low,
               const Operand& high, DType dtype) {
  const DType wide = float_type(dtype);
  const Tensor first = parameter(low, wide);
  const Tensor last = parameter(high, wide);
  Tensor unit = draw(kRandomUniform, generator, shape, wide, {first, last});
  if (wide == dtype && is_number(first, 0) && is_number(last, 1)) return unit;
  // Rounding may reach the end that is left out.
  const Tensor x = astype(shifted(unit, first, last - first), dtype);
  return where(equal(x, astype(last, dtype)), astype(first, dtype), x);
}

Tensor normal(const Generator& generator, const Ints& shape, const Operand& mean,
              const Operand& stddev, DType dtype) {
  const DType wide = float_type(dtype);
  const Tensor offset = parameter(mean, wide);
  const Tensor factor = parameter(stddev, wide);
  return astype(
      shifted(draw(kRandomNormal, generator, shape, wide, {offset, factor}), offset, factor),
      dtype);
}

Tensor truncated_normal(const Generator& generator, const Ints& shape, const Operand& mean,
                        const Operand& stddev, DType dtype) {
  const DType wide = float_type(dtype);
  const Tensor offset = parameter(mean, wide);
  const Tensor factor = parameter(stddev, wide);
  const double mass = std::erf(std::numbers::sqrt2);
  const Tensor level =
      draw(kRandomUniform, generator, shape, wide, {offset, factor}) * (2 * mass) - mass;
  return astype(shifted(clip(erfinv(level) * std::numbers::sqrt2, -2, 2), offset, factor), dtype);
}

Tensor lognormal(const Generator& generator, const Ints& shape, const Operand& mean,
                 const Operand& stddev, DType dtype) {
  return astype(exp(normal(generator, shape, mean, stddev, float_type(dtype))), dtype);
}

Tensor exponential(const Generator& generator, const Ints& shape, const Operand& scale,
                   DType dtype) {
  const Tensor factor = parameter(scale, float_type(dtype));
  return astype(log1p(-draw(kRandomUniform, generator, shape, factor.dtype(), {factor})) * -factor,
                dtype);
}

Tensor gamma(const Generator& generator, const Ints& shape, const Operand& concentration,
             const Operand& scale, DType dtype) {
  // Inverting the distribution is slower than rejection, but makes a draw a smooth function.
  const Tensor factor = parameter(scale, float_type(dtype));
  const Tensor given = parameter(concentration, DType::kFloat64);
  const Tensor level = draw(kRandomUniform, generator, shape, DType::kFloat64, {factor, given});
  return astype(astype(gamma_quantile(given, level), factor.dtype()) * factor, dtype);
}

Tensor integers(const Generator& generator, const Ints& shape, const Operand& low,
                const Operand& high, DType dtype) {
  const DType wide = dtype == DType::kUInt64 ? dtype : DType::kInt64;
  const Tensor first = parameter(low, wide);
  const Tensor last = parameter(high, wide);
  const Tensor bits = draw(kRandomUniform, generator, shape, DType::kUInt64, {first, last});
  const auto fits = [&](const Tensor& x) { return equal(astype(astype(x, dtype), wide), x); };
  const Tensor span = checked(
      astype(last - first, DType::kUInt64), (first < last) & fits(first) & fits(last - 1),
      fmt::format("random integers need low < high, within the range of {}", dtype_name(dtype)));
  // The remainder of 64 bits favours small numbers by span / 2^64 at most.
  return astype(first + astype(bits % span, wide), dtype);
}

Tensor bernoulli(const Generator& generator, const Ints& shape, const Operand& probability,
                 DType dtype) {
  const Tensor chance = parameter(probability, DType::kFloat32);
  return astype(draw(kRandomUniform, generator, shape, DType::kFloat32, {chance}) < chance, dtype);
}

Tensor binomial(const Generator& generator, const Ints& shape, const Operand& trials,
                const Operand& probability, DType dtype) {
  return astype(sample(kRandomBinomial, generator, shape, {trials, probability}), dtype);
}

Tensor poisson(const Generator& generator, const Ints& shape, const Operand& rate, DType dtype) {
  return astype(sample(kRandomPoisson, generator, shape, {rate}), dtype);
}

Tensor categorical(const Generator& generator, const Tensor& logits, const Operand& count) {
  const Tensor totals = cumsum(softmax(astype(stop_gradient(logits), DType::kFloat64)), -1);
  const Tensor total = slice(totals, -1, INT64_MAX, -1);
  const Tensor shape =
      concatenate({shape_part(logits, 0, -1), ravel(scalar(count, DType::kInt64))});
  const Tensor levels = draw(kRandomUniform, generator, shape, DType::kFloat64) * total;
  return checked(searchsorted(totals, levels, true), total > 0,
                 "each row of logits needs a finite largest one");
}

Tensor permutation(const Generator& generator, const Operand& count) {
  return argsort(draw(kRandomUniform, generator, scalar(count, DType::kInt64), DType::kUInt64));
}

Tensor shuffled(const Generator& generator, const Tensor& x, int64_t axis) {
  return take(x, permutation(generator, size_of(x, axis)), axis);
}

Tensor choice(const Generator& generator, const Tensor& x, const Ints& shape,
              const Tensor& weights) {
  if (!weights.defined()) return take(x, integers(generator, shape, 0, size_of(x, 0)));
  const Tensor logits = log(astype(reshape(weights, size_of(x, 0)), DType::kFloat64));
  return take(x, reshape(categorical(generator, logits, prod(shape.tensor())), shape));
}

Tensor crop(const Generator& generator, const Tensor& x, const Ints& size) {
  const Tensor lengths = reshape(size.tensor(), rank_of(x));
  const Tensor room = shape_of(x) - lengths;
  const Tensor places =
      checked(room + 1, (room >= 0) & (lengths >= 0), "a crop must fit inside its array");
  const Tensor starts = integers(generator, shape_of(lengths), 0, places);
  return slice(x, starts, starts + lengths, arange(0, early_rank(x)));
}

Tensor dropout(const Generator& generator, const Tensor& x, const Operand& rate) {
  const Tensor given = parameter(rate, float_type(x.dtype()));
  const Tensor keep =
      checked(1 - given, (given >= 0) & (given <= 1), "the rate of dropout must be from 0 to 1");
  const Tensor factor = astype(1 / where(keep > 0, keep, 1), x.dtype());
  return where(bernoulli(generator, shape_of(x), keep), x * factor, 0);
}

Tensor alpha_dropout(const Generator& generator, const Tensor& x, double rate) {
  if (!(rate >= 0 && rate < 1))
    fail("the rate of alpha dropout must be from 0 to below 1, not {}", rate);
  constexpr double kFloor = -1.7580993408473766;  // The limit of SELU at minus infinity.
  const double factor = 1 / std::sqrt((1 - rate) * (1 + rate * kFloor * kFloor));
  return (where(bernoulli(generator, shape_of(x), 1 - rate), x, kFloor) - rate * kFloor) * factor;
}

}  // namespace pullback::random

namespace pullback {

bool ops::makes_keys(const ir::Node& node) {
  bool found = false;
  ir::for_each_nested({&node},
                      [&](const ir::Node& inner) { found |= inner.op == &random::kRandomKey; });
  return found;
}

bool ops::is_fresh_draw(const ir::Node& node) {
  return !node.inputs.empty() && node.inputs[0]->node->op == &random::kRandomKey;
}

Tensor detail::Access::next_key(const random::Generator& generator, const Tensors& parameters) {
  return generator.next_key(parameters);
}

}  // namespace pullback
