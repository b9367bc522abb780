#include "tensor/dims.h"

#include <gtest/gtest.h>

#include "pullback/error.h"

namespace pullback {
namespace {

TEST(Dims, KeepsItsEntriesWhenItOutgrowsItsInlineStorage) {
  Dims dims;
  for (int64_t i = 0; i < 40; ++i) dims.push_back(i);
  const Dims copy = dims;
  dims.erase(0);
  dims.insert(0, 0);
  EXPECT_EQ(dims, iota(40));
  EXPECT_EQ(copy.sub(38), (Dims{38, 39}));
}

TEST(Dims, ProductKnowsUnknownEmptyAndOverflowingShapes) {
  EXPECT_EQ(product({}), 1);
  EXPECT_EQ(product({2, -1}), -1);
  EXPECT_EQ(product({0, -1}), 0);
  EXPECT_THROW(product({int64_t{1} << 40, int64_t{1} << 40}), Error);
}

}  // namespace
}  // namespace pullback
