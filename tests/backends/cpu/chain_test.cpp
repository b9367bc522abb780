#include <gtest/gtest.h>

#include <random>

#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/kernel.h"
#include "ops/chain.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/random.h"
#include "pullback/ops/shape.h"
#include "pullback/ops/subscript.h"
#include "pullback/print.h"
#include "tensor/parallel.h"

namespace pullback {
namespace {

/// A random chain, with the values that its ops give one at a time.
struct Example {
  explicit Example(unsigned seed) : engine(seed) {
    const Shape shapes[] = {{}, {5}, {3, 1, 2}, {2, 33, 7, 9}, {9, 1100}, {40, 300}, {2, 0, 3}};
    shape = shapes[pick(std::size(shapes))];
    chain->input_count = 1 + pick(5);
    for (size_t i = 0; i < chain->input_count; ++i) values.push_back(make_input(i == 0, seed + i));
    for (size_t count = 1 + pick(12); count > 0; --count) add_step();
    for (size_t count = 1 + pick(3); count > 0; --count)
      chain->outputs.push_back(chain->input_count + pick(chain->instructions.size()));
  }

  size_t pick(size_t count) { return engine() % count; }

  Tensor make_input(bool whole, std::uint64_t seed) {
    Shape lengths = shape;
    const bool spreads = !whole && pick(2) == 0;
    for (int64_t& length : lengths) length = spreads && pick(3) > 0 ? 1 : length;
    const Tensor x = random::normal(random::Generator(seed), lengths);
    return lengths.size() > 1 && pick(3) == 0 ? moveaxis(copy(moveaxis(x, 1, -1)), -1, 1) : x;
  }

  size_t any_float() {
    size_t value = pick(values.size());
    while (values[value].dtype() != DType::kFloat32) value = pick(values.size());
    return value;
  }

  size_t add(const char* name, const std::vector<size_t>& operands,
             const ir::Attributes& attributes = {}) {
    Tensors inputs;
    for (const size_t operand : operands) inputs.push_back(values[operand]);
    const ir::Op& op = ir::op_named(name);
    values.push_back(op(inputs, attributes));
    chain->instructions.push_back({&op, values.back().dtype(), operands});
    return values.size() - 1;
  }

  void add_step() {
    const char* const binary[] = {"add", "subtract", "multiply", "maximum"};
    const DType others[] = {DType::kFloat64, DType::kFloat16, DType::kInt64, DType::kInt8};
    switch (pick(7)) {
      case 0:
        add("tanh", {any_float()});
        break;
      case 1:
        add("where", {add(pick(2) == 0 ? "less" : "less_equal", {any_float(), any_float()}),
                      any_float(), any_float()});
        break;
      case 2:
        add("astype",
            {add("negative", {add("astype", {any_float()}, {{"dtype", others[pick(4)]}})})},
            {{"dtype", DType::kFloat32}});
        break;
      default:
        add(binary[pick(4)], {any_float(), any_float()});
    }
  }

  /// Copies that nothing else refers to, in the inputs' layouts.
  [[nodiscard]] std::vector<Datum> owned_inputs() const {
    std::vector<Datum> inputs;
    for (size_t i = 0; i < chain->input_count; ++i) inputs.push_back(ir::datum_of(values[i] * 1));
    return inputs;
  }

  std::mt19937 engine;
  Shape shape;
  std::shared_ptr<ops::Chain> chain = std::make_shared<ops::Chain>();
  Tensors values;
};

TEST(Chain, GivesExactlyWhatItsOpsGiveOneByOne) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    const Example example(seed);
    const ThreadLimit threads(seed % 16 == 0 ? 2 : 1);
    const Tensors inputs(example.values.begin(),
                         example.values.begin() + example.chain->input_count);
    const Tensors fresh = ops::kChain.apply(inputs, {{"chain", example.chain}});
    const auto in_place =
        ir::evaluate(ops::kChain, {{"chain", example.chain}}, example.owned_inputs());
    for (size_t i = 0; i < fresh.size(); ++i) {
      const auto expected = broadcast_to(example.values[example.chain->outputs[i]], example.shape)
                                .to_vector<double>();
      ASSERT_EQ(fresh[i].to_vector<double>(), expected) << "seed " << seed;
      ASSERT_EQ(ir::wrap(in_place[i]).to_vector<double>(), expected) << "seed " << seed;
    }
  }
}

TEST(Elementwise, AllocatesNothingForAnInputThatItOwns) {
  std::vector<Datum> inputs{ir::datum_of(ones({3})), ir::datum_of(ones({200, 3}))};
  const int64_t before = counters().heap_allocations;
  const auto sum = ir::evaluate(ops::kAdd, {}, std::move(inputs));
  EXPECT_EQ(counters().heap_allocations, before);
  EXPECT_EQ(ir::wrap(sum[0]).to_vector<int>(), std::vector(600, 2));
}

TEST(Elementwise, WritesInPlaceThroughASubscript) {
  const Tensor x = zeros({3, 3}, DType::kInt32);
  Tensor column = at(x, {Ellipsis(), -1});
  column += Tensor::from<int>({1, 2, 3});
  assign_at(x, {x > 2}, 10);
  EXPECT_EQ(to_string(at(x, {Slice{.start = 1}, Slice{.step = -2}})), "[[ 2  0]\n [10  0]]");
}

}  // namespace
}  // namespace pullback
