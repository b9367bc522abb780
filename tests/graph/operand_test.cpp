#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <tuple>

#include "graph/access.h"
#include "pullback/error.h"

namespace pullback {
namespace {

TEST(Operand, KeepsEveryDigitOfAnInteger) {
  for (const int64_t number : {INT64_MIN, INT64_MIN + 1, (int64_t{1} << 53) + 1, INT64_MAX}) {
    EXPECT_EQ(ir::as_tensor(number, DType::kInt64).item<int64_t>(), number);
  }
  EXPECT_EQ(ir::as_tensor(UINT64_MAX, DType::kUInt64).item<std::uint64_t>(), UINT64_MAX);
  EXPECT_EQ(ir::as_tensor(-0x1p63, DType::kInt64).item<int64_t>(), INT64_MIN);
}

TEST(Operand, FitsOnlyTheDtypesThatHoldIt) {
  using enum DType;
  const std::tuple<Operand, DType, bool> cases[] = {
      {-128, kInt8, true},        {-129, kInt8, false},        {255U, kUInt8, true},
      {256, kUInt8, false},       {-1, kUInt64, false},        {-1.0, kUInt8, false},
      {UINT64_MAX, kInt8, false}, {UINT64_MAX, kInt64, false}, {0x1p63, kInt64, false},
      {0x1p63, kUInt64, true},    {0x1p64, kUInt64, false},    {0.5, kInt32, false},
      {NAN, kInt32, false},       {INFINITY, kInt32, false},   {true, kBool, true},
      {2, kBool, false}};
  for (const auto& entry : cases) {
    SCOPED_TRACE(&entry - cases);
    const auto convert = [&] { return ir::as_tensor(std::get<0>(entry), std::get<1>(entry)); };
    if (std::get<2>(entry)) {
      EXPECT_EQ(convert().dtype(), std::get<1>(entry));
    } else {
      EXPECT_THROW(convert(), Error);
    }
  }
}

}  // namespace
}  // namespace pullback
