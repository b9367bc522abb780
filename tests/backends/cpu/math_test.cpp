// The vector loops against the C library, on every instruction set that this machine runs.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "backends/cpu/targets.h"

#include <hwy/targets.h>

#include "graph/op.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/random.h"
#include "pullback/ops/reduce.h"

namespace pullback {
namespace {

using Exact = long double;

class VectorLoops : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Cpu, VectorLoops, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

Exact normal_share(Exact x) { return std::erfc(-x / std::numbers::sqrt2_v<Exact>) / 2; }

struct Function {
  const char* name;
  Exact (*exact)(Exact);
  double ulps;
  bool single_only = false;  ///< f64 goes to the C library.
};

constexpr Function kFunctions[] = {
    {"exp", expl, 1.5},
    {"expm1", expm1l, 2.5},
    {"log", logl, 1.5},
    {"log1p", log1pl, 2},
    {"tanh", tanhl, 3},
    {"sigmoid", [](Exact x) { return 1 / (1 + expl(-x)); }, 3},
    {"softplus", [](Exact x) { return x > 100 ? x : log1pl(expl(x)); }, 3},
    {"erf", erfl, 2, true},
    {"erfc", erfcl, 7, true},
    {"gelu", [](Exact x) { return x * normal_share(x); }, 8, true},
    {"sin", sinl, 2, true},
    {"cos", cosl, 2, true},
    {"sqrt", sqrtl, 0.51},
    {"floor", floorl, 0},
    {"ceil", ceill, 0},
    {"round", rintl, 0},
    {"relu", [](Exact x) { return x < 0 ? 0 : x; }, 0},
};

/// The special values, numbers of every size, and many where the functions bend or overflow.
template <class T>
std::vector<T> operands() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x{0,
                   0.5,
                   1,
                   1.5,
                   2.5,
                   std::nextafter(T{0.5}, T{0}),
                   Limits::denorm_min(),
                   Limits::min(),
                   Limits::max(),
                   Limits::infinity(),
                   Limits::quiet_NaN(),
                   1 / Limits::epsilon() - T{0.5}};
  std::mt19937 engine;
  std::uniform_real_distribution<T> unit;
  for (int i = 0; i < 1500; ++i) {
    x.push_back(std::exp2(unit(engine) * (Limits::max_exponent - Limits::min_exponent + 20) +
                          Limits::min_exponent - 20));
    for (const T reach : {T{1}, T{4}, T{16}, std::log(Limits::max()) * T{1.2}})
      x.push_back(unit(engine) * reach);
  }
  for (size_t i = x.size(); i-- > 0;) x.push_back(-x[i]);
  return x;
}

template <class T>
void expect_accurate(const Function& function) {
  using Limits = std::numeric_limits<T>;
  static const std::vector<T> x = operands<T>();
  const auto y = ir::op_named(function.name)({Tensor::from(x)}).template to_vector<T>();
  for (size_t i = 0; i < x.size(); ++i) {
    const Exact exact = function.exact(x[i]);
    const auto rounded = static_cast<T>(exact);
    const Exact unit =
        Limits::epsilon() * std::exp2(std::logb(std::max<Exact>(std::fabs(exact), Limits::min())));
    const bool close = std::isnan(rounded)
                           ? std::isnan(y[i])
                           : y[i] == rounded || (std::isfinite(rounded) &&
                                                 std::fabs(y[i] - exact) <= function.ulps * unit);
    const bool same_zero = x[i] != 0 || std::signbit(y[i]) == std::signbit(rounded);
    ASSERT_TRUE(close && same_zero)
        << function.name << '(' << x[i] << ") in " << 8 * sizeof(T) << " bits is " << y[i]
        << ", off by " << (y[i] - exact) / unit << " ulp";
  }
}

TEST_P(VectorLoops, FunctionsAreAccurateEverywhere) {
  for (const Function& function : kFunctions) {
    expect_accurate<float>(function);
    if (!function.single_only) expect_accurate<double>(function);
  }
}

TEST_P(VectorLoops, PowersAreWithinOneUlp) {
  const std::vector<float> x = operands<float>();
  std::vector<float> y = x;
  std::shuffle(y.begin() + 12, y.end(), std::mt19937());
  const auto powers = power(Tensor::from(x), Tensor::from(y)).to_vector<float>();
  for (size_t i = 0; i < x.size(); ++i) {
    const auto expected = static_cast<float>(std::pow(Exact{x[i]}, Exact{y[i]}));
    if (std::isnan(expected) && std::isnan(powers[i])) continue;
    ASSERT_EQ(powers[i], std::nextafter(expected, powers[i])) << x[i] << " ^ " << y[i];
  }
}

Tensor noise(const Shape& shape, unsigned seed) {
  return random::normal(random::Generator(seed), shape);
}

void expect_near(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape(), expected.shape());
  const auto ours = actual.to_vector<double>();
  const auto theirs = expected.to_vector<double>();
  for (size_t i = 0; i < ours.size(); ++i)
    ASSERT_NEAR(ours[i], theirs[i], 1e-5 * (1 + std::fabs(theirs[i])));
}

TEST_P(VectorLoops, CompositesAgreeWithTheirExpansions) {
  const ir::Attributes last{{"axis", int64_t{-1}}};
  for (const int64_t length : {1, 3, 8, 16, 21, 67, 3000}) {
    const Tensor a = noise({3, length}, 1);
    const Tensor b = noise({3, length}, 2);
    const std::tuple<const char*, Tensors, ir::Attributes> cases[] = {
        {"gelu_slope", {a * 4}, {}},
        {"softmax", {a * 30}, last},
        {"softmax", {a}, {{"axis", int64_t{0}}}},
        {"log_softmax", {a}, last},
        {"softmax_backward", {softmax(a), b}, last},
        {"standardize", {a + 3}, {{"epsilon", 1e-3}}},
        {"standardize_backward", {a, noise({3, 1}, 3), b}, {}},
    };
    for (const auto& [name, inputs, attributes] : cases) {
      SCOPED_TRACE(testing::Message() << name << " of length " << length);
      Tensors wide;
      for (const Tensor& input : inputs) wide.push_back(astype(input, DType::kFloat64));
      const ir::Op& op = ir::op_named(name);
      const Tensors expected = op.expand(wide, attributes);
      for (size_t i = 0; i < expected.size(); ++i) {
        expect_near(op.apply(inputs, attributes)[i], expected[i]);
        expect_near(op.apply(wide, attributes)[i], expected[i]);
      }
    }
  }
}

TEST_P(VectorLoops, MasksAndFoldsAgreeWithThoseOfIntegers) {
  for (const int64_t length : {1, 7, 16, 37, 300}) {
    const Tensor a = astype(noise({19, length}, 1) * 3, DType::kInt32);
    const Tensor b = astype(noise({length}, 2) * 3, DType::kInt32);
    const auto compute = [](const Tensor& x, const Tensor& y) -> Tensors {
      const Tensor signs = where(x > -2, 1, y * 0 - 1);
      return {where(x < y, x, y), where(x <= 0, 1, x), equal(x, y),    clip(x, y, 2), maximum(x, y),
              sum(x, 0),          sum(x, 1),           max(x, 0),      max(x, 1),     min(x, 0),
              min(x, 1),          argmax(x, 1),        prod(signs, 0), prod(signs, 1)};
    };
    const Tensors expected = compute(a, b);
    for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kInt64}) {
      const Tensors actual = compute(astype(a, dtype), astype(b, dtype));
      for (size_t i = 0; i < actual.size(); ++i) expect_near(actual[i], expected[i]);
    }
  }
}

}  // namespace
}  // namespace pullback
