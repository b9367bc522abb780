// What only C++ has of graph building. The Python tests cover its meaning.
#include "pullback/state.h"

#include <gmock/gmock.h>

#include "pullback/pullback.h"

namespace pullback {
namespace {

using testing::ElementsAre;

TEST(State, ScopesEndWithTheirBlock) {
  Graph graph;
  Tensor count;
  Tensor seen;
  {
    const NameScope scope("counter");
    count = graph.variable(scalar(0, DType::kInt32), "value");
    const ControlDependencies after({assign_add(count, 2)});
    seen = count * 10;
  }
  graph.set_name(count * 10, "value");
  const Session session(graph);
  EXPECT_EQ(session.run({}, {seen})[0].item<int>(), 20);
  EXPECT_EQ(session.run({}, {"value"})[0].item<int>(), 20);
  EXPECT_EQ(get_value(graph["counter/value"]).item<int>(), 2);
}

TEST(State, TensorArrayIsCarriedAsATensor) {
  Graph graph;
  const Tensor x = graph.placeholder("x", DType::kFloat32, Shape());
  const Tensors last =
      while_loop([](const Tensors& state) { return state[0] < 4; },
                 [&](const Tensors& state) -> Tensors {
                   const TensorArray powers(state[1]);
                   return {state[0] + 1, powers.write(state[0], powers.read(state[0] - 1) * x)};
                 },
                 {scalar(1, DType::kInt64), TensorArray(DType::kFloat32, 4).write(0, 1)});
  const Tensor powers = TensorArray(last[1]).stack();
  const Tensors results =
      Session(graph).run({{x, scalar(2, DType::kFloat32)}}, {powers, grad(powers, {x})[0]});
  EXPECT_THAT(results[0].to_vector<float>(), ElementsAre(1, 2, 4, 8));
  EXPECT_EQ(results[1].item<float>(), 1 + 4 + 12);
}

TEST(State, TensorArrayStaysOne) {
  Graph graph;
  const Tensor x = graph.constant(Tensor::from<float>({1, 2}));
  const TensorArray array = TensorArray::unstack(x);
  const Tensor y = identity(array).read(0) + 2 * no_op(array, {x}).read(1) +
                   stop_gradient(array).write(0, 4).read(1);
  const Tensors results = Session(graph).run({}, {y, grad(y, {x})[0]});
  EXPECT_EQ(results[0].item<float>(), 1 + 4 + 2);
  EXPECT_THAT(results[1].to_vector<float>(), ElementsAre(1, 2));
}

TEST(State, ScanRunsAtOnceOnData) {
  const Scanned result = scan(
      [](const Tensors& state, const Tensors& slices) -> Scanned {
        return {{state[0] + slices[0]}, state};
      },
      {scalar(0, DType::kInt64)}, {arange(1, 4)}, {.reverse = true});
  EXPECT_EQ(result.state[0].item<int>(), 6);
  EXPECT_THAT(result.outputs[0].to_vector<int>(), ElementsAre(5, 3, 0));
}

}  // namespace
}  // namespace pullback
