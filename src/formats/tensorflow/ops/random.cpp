// A stateful op draws from the right distribution, but not TensorFlow's numbers. A stateless one is
// a function of its inputs, so it gives the same numbers.
#include "pullback/ops/random.h"

#include <array>
#include <numbers>

#include "formats/tensorflow/node.h"
#include "graph/module.h"

namespace pullback::tensorflow {
namespace {

/// Two seeds of zero leave the choice to the session.
random::Generator generator_of(const TfNode& node) {
  const auto first = static_cast<std::uint64_t>(node.integer("seed", 0));
  const auto second = static_cast<std::uint64_t>(node.integer("seed2", 0));
  const Graph graph = ir::wrap(node.module().shared_from_this());
  if (first == 0 && second == 0) return random::Generator(graph);
  return random::Generator(graph, (first << 32 | first >> 32) ^ second);
}

template <Tensor (*kDistribution)(const random::Generator&, const Ints&, const Operand&,
                                  const Operand&, DType)>
TfOutputs standard(const TfNode& node) {
  return kDistribution(generator_of(node), node.input(), 0, 1, node.dtype("dtype"));
}

TfOutputs RandomUniformInt(const TfNode& node) {
  return random::integers(generator_of(node), node.input(), node.input(1), node.input(2),
                          node.input(1).dtype());
}

/// The given shape counts the draws for each parameter.
Tensor shape_of_draws(const TfNode& node) {
  return joined({node.input(), shape_of(node.input(1))});
}

TfOutputs RandomGamma(const TfNode& node) {
  return random::gamma(generator_of(node), shape_of_draws(node), node.input(1), 1,
                       node.input(1).dtype());
}

TfOutputs RandomPoisson(const TfNode& node) {
  const DType dtype =
      node.is("RandomPoisson") ? node.input(1).dtype() : node.dtype("dtype", DType::kInt64);
  node.ignore({"dtype"});
  return random::poisson(generator_of(node), shape_of_draws(node),
                         astype(node.input(1), DType::kFloat64), dtype);
}

TfOutputs Multinomial(const TfNode& node) {
  return astype(random::categorical(generator_of(node), node.input(0, 2), node.indices(1)),
                node.dtype("output_dtype", DType::kInt64));
}

TfOutputs RandomShuffle(const TfNode& node) {
  const random::Generator generator = generator_of(node);
  const Tensor x = node.input();
  return x.has_rank() && x.rank() == 0 ? x : random::shuffled(generator, x);
}

TfOutputs RandomCrop(const TfNode& node) {
  const Tensor image = node.input(0, 3);
  return random::crop(generator_of(node), image, joined({node.input(1), size_of(image, 2)}));
}

/// 32-bit words, each in a uint64, so that products keep their upper half.
using PhiloxWords = std::array<Tensor, 4>;

Tensor low_word(const Tensor& x) { return x & 0xFFFFFFFF; }
Tensor high_word(const Tensor& x) { return right_shift(x, 32); }
Tensor pair_of(const Tensor& low, const Tensor& high) { return low | left_shift(high, 32); }

/// Philox 4x32 with 10 rounds (Salmon et al., 2011), for a key and a counter of two uint64.
PhiloxWords philox(const Tensor& key, const Tensor& low, const Tensor& high) {
  PhiloxWords x{low_word(low), high_word(low), low_word(high), high_word(high)};
  for (std::uint64_t round = 0; round < 10; ++round) {
    const Tensor a = x[0] * 0xD2511F53;
    const Tensor b = x[2] * 0xCD9E8D57;
    x = {high_word(b) ^ x[1] ^ low_word(key + round * 0x9E3779B9), low_word(b),
         high_word(a) ^ x[3] ^ low_word(high_word(key) + round * 0xBB67AE85), low_word(a)};
  }
  return x;
}

struct PhiloxStream {
  Tensor key;
  Tensor counter;
};

/// A seed is scrambled once, under a key that TensorFlow has fixed.
PhiloxStream stream_of_seed(const Tensor& seed) {
  const Tensor wide = astype(astype(ops::ensure_shape(seed, {2}), DType::kInt64), DType::kUInt64);
  const PhiloxWords mixed =
      philox(Tensor::from<std::uint64_t>({0x02461e293ec8f720}), take(wide, 0), take(wide, 1));
  const Tensor key = pair_of(mixed[0], mixed[1]);
  return {key, concatenate({zeros_like(key), pair_of(mixed[2], mixed[3])})};
}

TfOutputs StatelessRandomGetKeyCounter(const TfNode& node) {
  const PhiloxStream stream = stream_of_seed(node.input());
  return {stream.key, stream.counter};
}

bool takes_key(const TfNode& node) { return node.definition().op.ends_with("V2"); }

/// At least `count` words of the node's stream, and a multiple of four.
Tensor draw_words(const TfNode& node, const Tensor& count) {
  constexpr int64_t kPhilox = 1;
  constexpr int64_t kAnyAlgorithm = 3;
  if (takes_key(node) && node.known_integer(3) != kPhilox &&
      node.known_integer(3) != kAnyAlgorithm) {
    throw Unsupported("an algorithm other than Philox");
  }
  const PhiloxStream stream =
      takes_key(node) ? PhiloxStream{node.input(1), node.input(2)} : stream_of_seed(node.input(1));
  const Tensor start = take(stream.counter, 0);
  const Tensor low = start + astype(arange(0, floor_divide(count + 3, 4)), DType::kUInt64);
  const PhiloxWords words = philox(take(stream.key, 0), low,
                                   take(stream.counter, 1) + astype(low < start, DType::kUInt64));
  return ravel(stack({words.begin(), words.end()}, 1));
}

Tensor every_other(const Tensor& x, int64_t first) { return slice(x, first, INT64_MAX, 0, 2); }

/// Numbers in [0, 1), whose mantissas are the low bits of a word, or of two.
Tensor draw_fractions(const TfNode& node, DType dtype) {
  const Tensor count = prod(node.indices(0));
  if (dtype == DType::kFloat64) {
    const Tensor words = draw_words(node, 2 * count);
    return astype(pair_of(every_other(words, 1), every_other(words, 0) & 0xFFFFF), dtype) * 0x1p-52;
  }
  const int64_t steps = int64_t{1} << (dtype == DType::kFloat32   ? 23
                                       : dtype == DType::kFloat16 ? 10
                                                                  : 7);
  return astype(draw_words(node, count) & (steps - 1), DType::kFloat32) / steps;
}

Tensor shaped(const TfNode& node, const Tensor& draws, DType dtype) {
  return astype(reshape(slice(draws, 0, prod(node.indices(0)), 0), node.input()), dtype);
}

DType float_dtype(const TfNode& node) {
  const DType dtype = node.dtype("dtype", DType::kFloat32);
  if (!is_float(dtype)) fail("it draws floats, not {}", dtype_name(dtype));
  return dtype;
}

TfOutputs StatelessRandomUniform(const TfNode& node) {
  const DType dtype = float_dtype(node);
  return shaped(node, draw_fractions(node, dtype), dtype);
}

/// By the Box-Muller transform.
TfOutputs StatelessRandomNormal(const TfNode& node) {
  const DType dtype = float_dtype(node);
  const Tensor fractions = draw_fractions(node, dtype == DType::kFloat64 ? dtype : DType::kFloat32);
  const Tensor radius = sqrt(-2 * log(maximum(every_other(fractions, 0), 1e-7)));
  const Tensor angle = 2 * std::numbers::pi * every_other(fractions, 1);
  return shaped(node, ravel(stack({sin(angle) * radius, cos(angle) * radius}, 1)), dtype);
}

TfOutputs StatelessRandomUniformInt(const TfNode& node) {
  const DType dtype = node.dtype("dtype");
  const size_t bounds = takes_key(node) ? 4 : 2;
  const Tensor in_order = node.input(bounds) < node.input(bounds + 1);
  const Tensor low =
      astype(checked(node.indices(bounds), in_order, "its range is empty"), DType::kUInt64);
  const Tensor span = astype(node.indices(bounds + 1), DType::kUInt64) - low;
  const bool is_wide = item_size(dtype) == 8;
  const Tensor words = draw_words(node, prod(node.indices(0)) * (is_wide ? 2 : 1));
  const Tensor bits = is_wide ? pair_of(every_other(words, 0), every_other(words, 1)) : words;
  return shaped(node, low + bits % span, dtype);
}

}  // namespace

void add_random_importers(Importers& table) {
  table.add({
      {"RandomUniform", standard<random::uniform>},
      {"RandomStandardNormal", standard<random::normal>},
      {"TruncatedNormal", standard<random::truncated_normal>},
      {"RandomUniformInt", RandomUniformInt},
      {"RandomGamma", RandomGamma},
      {"RandomPoisson", RandomPoisson},
      {"RandomPoissonV2", RandomPoisson},
      {"Multinomial", Multinomial},
      {"RandomShuffle", RandomShuffle},
      {"RandomCrop", RandomCrop},
      {"StatelessRandomGetKeyCounter", StatelessRandomGetKeyCounter, nullptr, "key counter"},
      {"StatelessRandomUniform", StatelessRandomUniform},
      {"StatelessRandomUniformV2", StatelessRandomUniform},
      {"StatelessRandomNormal", StatelessRandomNormal},
      {"StatelessRandomNormalV2", StatelessRandomNormal},
      {"StatelessRandomUniformInt", StatelessRandomUniformInt},
      {"StatelessRandomUniformIntV2", StatelessRandomUniformInt},
  });
}

}  // namespace pullback::tensorflow
