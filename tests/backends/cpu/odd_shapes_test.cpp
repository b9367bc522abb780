// Lengths that fill no vector or tile, on each instruction set, where a kernel is likeliest to
// touch what lies past an array.
#include <gtest/gtest.h>

#include "backends/cpu/targets.h"
#include "helpers/agreement.h"
// After the choice of targets.
#include <hwy/targets.h>

namespace pullback {
namespace {

/// Feeds the first operand and stores the others, so that they are packed.
void check(const std::vector<Shape>& shapes, const std::function<Tensor(const Tensors&)>& build) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target) + testing::PrintToString(shapes));
    hwy::SetSupportedTargetsForTest(target);
    const random::Generator generator(0);
    Graph graph;
    Tensors operands = {graph.placeholder("x", DType::kFloat32, shapes[0])};
    for (size_t i = 1; i < shapes.size(); ++i) {
      operands.push_back(graph.constant(random::normal(generator, shapes[i], 0, 0.2)));
    }
    expect_plans_agree(graph, {{"x", random::normal(generator, shapes[0])}}, build(operands),
                       operands);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(OddShapes, Products) {
  for (const Shape& size : {Shape{1, 1, 1}, {1, 67, 131}, {7, 3, 17}, {29, 259, 65}, {33, 19, 1}}) {
    const auto [rows, depth, columns] = std::tie(size[0], size[1], size[2]);
    check({{rows, depth}, {depth, columns}, {columns}},
          [](const Tensors& x) { return tanh(matmul(x[0], x[1]) + x[2]); });
    check({{3, depth, rows}, {3, columns, depth}},
          [](const Tensors& x) { return matmul(swapaxes(x[0], 1, 2), swapaxes(x[1], 1, 2)); });
  }
}

TEST(OddShapes, Convolutions) {
  struct Case {
    Shape image;
    Shape filter;
    Window window = {.padding = Padding::kSameUpper};
  };
  for (const Case& layer : std::vector<Case>{
           {{1, 3, 13, 11}, {19, 3, 7, 7}, {.strides = {2, 2}, .before = {3, 3}, .after = {3, 2}}},
           {{2, 17, 5, 3}, {33, 17, 1, 1}},
           {{1, 35, 13, 15}, {33, 35, 3, 3}},
           {{2, 19, 7, 9}, {19, 1, 3, 3}},
           {{1, 9, 11, 6}, {18, 1, 5, 5}, {.strides = {2, 1}, .padding = Padding::kSameLower}},
           {{2, 6, 23}, {9, 2, 4}, {.dilations = {3}}},
           {{1, 2, 3, 4, 5}, {3, 2, 2, 3, 1}},
       }) {
    check({layer.image, layer.filter}, [&](const Tensors& x) {
      return conv(x[0], x[1], layer.window, layer.image[1] / layer.filter[1]);
    });
  }
}

TEST(OddShapes, PoolsAndNorms) {
  const Window window{.strides = {2, 3}, .before = {1, 0}, .after = {0, 1}, .ceil_mode = true};
  for (const std::int64_t length : {1, 7, 37}) {
    check({{2, length, 7, 5}}, [&](const Tensors& x) {
      return max_pool(x[0], {3, 2}, window) + average_pool(x[0], {3, 2}, window);
    });
    check({{3, length}, {length}, {length}},
          [](const Tensors& x) { return log_softmax(layer_norm(x[0], x[1], x[2])); });
  }
}

TEST(OddShapes, RecurrentLayers) {
  for (const std::int64_t width : {1, 5, 19}) {
    check({{4, 3, 4 * width}, {4 * width, width}, {3, width}},
          [](const Tensors& x) { return lstm(x[0], x[1], x[2], x[2]).hidden; });
    check({{5, 1, 3 * width}, {3 * width, width}, {width}, {1, width}},
          [](const Tensors& x) { return gru(x[0], x[1], x[2], x[3]); });
  }
}

TEST(OddShapes, Attention) {
  for (const std::int64_t keys : {1, 9, 67}) {
    check({{2, 13, 5}, {2, keys, 5}, {2, keys, 19}},
          [&](const Tensors& x) { return attention(x[0], x[1], x[2], {.causal = keys == 9}); });
  }
}

}  // namespace
}  // namespace pullback
