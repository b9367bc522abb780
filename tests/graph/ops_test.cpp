#include <gtest/gtest.h>

#include "graph/backend.h"
#include "graph/ir.h"

namespace pullback {
namespace {

template <class Name>
constexpr bool kNamesAnOp = requires(const ir::Node& node, const Name& name) {
  node.is(name);
};

static_assert(kNamesAnOp<ir::Op> && !kNamesAnOp<const char*> && !kNamesAnOp<std::string_view>);

TEST(Ops, EachHasItsOwnNameAndAWayToRun) {
  for (const ir::Op* op : ir::all_ops()) {
    EXPECT_EQ(ir::find_op(op->name), op) << op->name;
    EXPECT_EQ(ir::all_ops()[op->index], op) << op->name;
    const bool has_kernel = ir::cpu_backend().kernel(*op) != nullptr;
    EXPECT_TRUE(has_kernel || op->expand != nullptr || op->has(ir::kStructural)) << op->name;
  }
}

}  // namespace
}  // namespace pullback
