#include <gtest/gtest.h>

#include "pullback/pullback.h"

namespace pullback {
namespace {

// These functions are no ops of their own, so the analysis must see through what they are made of.
TEST(Parameters, AreFoundBehindComposedFunctions) {
  struct Case {
    const char* name;
    Tensor (*use)(const Tensor& hidden, const Tensor& ids, const Tensor& stored);
    bool learned;
  };
  using In = const Tensor&;
  const Case cases[] = {
      {"leaky_relu", [](In h, In, In w) { return leaky_relu(h, w); }, true},
      {"gather_nd", [](In h, In ids, In w) { return h + gather_nd(w, ids); }, true},
      {"take_along_axis", [](In h, In ids, In w) { return h + take_along_axis(w, ids, 0); }, true},
      {"rsqrt", [](In h, In, In w) { return h * rsqrt(w); }, false},
  };
  const random::Generator generator(1);
  for (const Case& one : cases) {
    Graph graph;
    const Tensor x = graph.placeholder("x", DType::kFloat32, Shape{4, 2});
    const Tensor ids = graph.placeholder("ids", DType::kInt64, Shape{4, 1});
    const Tensor hidden = matmul(x, graph.constant(random::normal(generator, {2, 3}), "first"));
    const Tensor stored = graph.constant(abs(random::normal(generator, {4, 3})), "stored");
    graph.set_outputs({one.use(hidden, ids, stored)});
    EXPECT_EQ(graph.parameters().size(), one.learned ? 2 : 1) << one.name;
  }
}

}  // namespace
}  // namespace pullback
