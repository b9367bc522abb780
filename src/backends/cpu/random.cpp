// Random draws from Philox, a generator that is addressed by a counter.
#include <Random123/philox.h>

#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "backends/cpu/kernels.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using std::uint32_t;
using std::uint64_t;

/// The random words of one draw. The key's first half keys Philox, and its second is part of the
/// counter.
class DrawWords {
 public:
  explicit DrawWords(Call& call) : DrawWords(call.contiguous_input().as<uint64_t>()) {}

  [[nodiscard]] std::array<uint64_t, 2> at(uint64_t position) const {
    const auto words =
        r123::Philox4x32()({{low(position), high(position), low(stream_), high(stream_)}},
                           {{low(seed_), high(seed_)}});
    return {words[0] | uint64_t{words[1]} << 32, words[2] | uint64_t{words[3]} << 32};
  }

  static uint32_t low(uint64_t word) { return static_cast<uint32_t>(word); }
  static uint32_t high(uint64_t word) { return static_cast<uint32_t>(word >> 32); }

 private:
  explicit DrawWords(const uint64_t* key) : seed_(key[0]), stream_(key[1]) {}

  uint64_t seed_;
  uint64_t stream_;
};

/// The operands are described in ops/draws.h.
void key(Call& call) {
  uint64_t steps = 0;
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    // A large odd factor keeps a key's steps apart from the other keys and runs.
    steps = (steps + *call.input(i).as<uint64_t>() + 1) * 0x9e3779b97f4a7c15;
  }
  auto* words = call.allocate().as<uint64_t>();
  words[0] =
      call.attributes.flag("seeded") ? call.attributes.integer("seed") : call.environment.seed;
  words[1] = call.environment.stream + *call.input().as<uint64_t>() + steps;
}

/// As many numbers of type `T` as one position gives: in [0, 1) if they are floats.
template <class T>
auto uniforms(const std::array<uint64_t, 2>& words) {
  if constexpr (std::is_same_v<T, float>) {
    const auto unit = [](uint32_t word) { return static_cast<float>(word >> 8) * 0x1p-24F; };
    return std::array{unit(DrawWords::low(words[0])), unit(DrawWords::high(words[0])),
                      unit(DrawWords::low(words[1])), unit(DrawWords::high(words[1]))};
  } else if constexpr (std::is_same_v<T, double>) {
    return std::array{static_cast<double>(words[0] >> 11) * 0x1p-53,
                      static_cast<double>(words[1] >> 11) * 0x1p-53};
  } else {
    return words;
  }
}

/// Box and Muller's transform.
template <class T>
auto normals(const std::array<uint64_t, 2>& words) {
  auto x = uniforms<T>(words);
  for (size_t i = 0; i < x.size(); i += 2) {
    const T radius = std::sqrt(-2 * std::log(1 - x[i]));
    const T angle = 2 * std::numbers::pi_v<T> * x[i + 1];
    x[i] = radius * std::cos(angle);
    x[i + 1] = radius * std::sin(angle);
  }
  return x;
}

template <auto Make>
void fill(Call& call) {
  using Group = decltype(Make({}));
  constexpr auto kCount = static_cast<int64_t>(std::tuple_size_v<Group>);
  const DrawWords words(call);
  const Array& result = call.allocate();
  const int64_t size = result.size();
  auto* out = result.as<typename Group::value_type>();
  parallel_for(divide_up(size, kCount), 40, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const Group group = Make(words.at(i));
      for (int64_t j = 0; j < kCount && i * kCount + j < size; ++j) out[i * kCount + j] = group[j];
    }
  });
}

void uniform(Call& call) {
  const DType dtype = call.types[0].dtype;
  if (dtype == DType::kFloat32) return fill<uniforms<float>>(call);
  if (dtype == DType::kFloat64) return fill<uniforms<double>>(call);
  if (dtype == DType::kUInt64) return fill<uniforms<uint64_t>>(call);
  fail("random_uniform does not give {}", dtype_name(dtype));
}

void normal(Call& call) {
  const DType dtype = call.types[0].dtype;
  if (dtype == DType::kFloat32) return fill<normals<float>>(call);
  if (dtype == DType::kFloat64) return fill<normals<double>>(call);
  fail("random_normal does not give {}", dtype_name(dtype));
}

/// One element's own supply of words, for a sampler that rejects as many as it likes.
struct WordStream {
  using result_type = uint64_t;
  static constexpr uint64_t min() { return 0; }
  static constexpr uint64_t max() { return UINT64_MAX; }

  uint64_t operator()() { return words.at(element + (taken++ << 44))[0]; }

  const DrawWords& words;
  uint64_t element;
  uint64_t taken = 0;
};

/// The standard library's samplers lose their accuracy beyond this.
constexpr double kLargestCount = 1e14;

double poisson(WordStream& supply, double rate, double /*unused*/) {
  if (!(rate >= 0 && rate <= kLargestCount))
    fail("a Poisson rate must be from 0 to {:g}, not {}", kLargestCount, rate);
  return rate == 0 ? 0 : static_cast<double>(std::poisson_distribution<int64_t>(rate)(supply));
}

double binomial(WordStream& supply, double trials, double probability) {
  if (!(trials >= 0 && trials <= kLargestCount && trials == std::floor(trials) &&
        probability >= 0 && probability <= 1)) {
    fail("there is no binomial distribution with {} trials and the probability {}", trials,
         probability);
  }
  return static_cast<double>(
      std::binomial_distribution(static_cast<int64_t>(trials), probability)(supply));
}

void sample(Call& call, double (*sampler)(WordStream&, double, double)) {
  const DrawWords words(call);
  const auto parameter = [&](size_t i) {
    return clone(call.input(i).broadcast(call.shape()), DType::kFloat64, *call.environment.scratch);
  };
  const Array first = parameter(1);
  const Array second = call.inputs.size() > 2 ? parameter(2) : first;
  parallel_for(first.size(), 400, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      WordStream supply{words, static_cast<uint64_t>(i)};
      first.as<double>()[i] = sampler(supply, first.as<double>()[i], second.as<double>()[i]);
    }
  });
  copy(first, call.allocate());
}

}  // namespace

ir::Kernels random_kernels() {
  return {
      {ops::kRandomKey, key},
      {ops::kRandomUniform, uniform},
      {ops::kRandomNormal, normal},
      {ops::kRandomPoisson, [](Call& call) { sample(call, poisson); }},
      {ops::kRandomBinomial, [](Call& call) { sample(call, binomial); }},
  };
}

}  // namespace pullback::cpu
