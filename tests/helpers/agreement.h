// Holding the optimised plan to the plain one.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "pullback/pullback.h"

namespace pullback {

/// The tolerance is a share of the largest element, or of 1.
inline void expect_close(const Tensors& got, const Tensors& want) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_EQ(got[i].shape(), want[i].shape()) << "result " << i;
    const std::vector<double> ours = got[i].to_vector<double>();
    const std::vector<double> theirs = want[i].to_vector<double>();
    double scale = 1;
    for (const double value : theirs) scale = std::max(scale, std::abs(value));
    for (size_t j = 0; j < ours.size(); ++j) {
      ASSERT_NEAR(ours[j], theirs[j], 2e-4 * scale) << "result " << i << ", element " << j;
    }
  }
}

/// Compares `y`, as inference computes it, and then its gradients.
inline void expect_plans_agree(const Graph& graph, const Feeds& feeds, const Tensor& y,
                               const Tensors& wrt) {
  const Session plain(graph, {.threads = 1, .optimize = false});
  const Session optimised(graph, {.threads = 2});
  expect_close(optimised.run(feeds, {y}), plain.run(feeds, {y}));
  const Tensors gradients = grad(sin(y), wrt);
  const std::vector<Key> fetches(gradients.begin(), gradients.end());
  expect_close(optimised.run(feeds, fetches), plain.run(feeds, fetches));
}

}  // namespace pullback
