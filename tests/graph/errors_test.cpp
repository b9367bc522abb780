// What code learns from an error or an origin does not depend on the words in it.
#include <gtest/gtest.h>

#include "graph/builder.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

/// What becomes of an error on its way out of a node of a file.
bool surfaces_as_out_of_memory(FunctionRef<void()> work) {
  try {
    try {
      try {
        work();
      } catch (const Error&) {
        ir::rethrow_from(ir::node_origin("", "fc1", "Gemm"));
      }
    } catch (const Error& error) {
      fail("model.onnx: {}", error.what());
    }
  } catch (const Error& error) {
    return is_out_of_memory(error);
  }
  return false;
}

TEST(Errors, LackOfMemoryIsKnownByItsType) {
  EXPECT_TRUE(surfaces_as_out_of_memory([] { throw OutOfMemory("no room"); }));
  EXPECT_FALSE(surfaces_as_out_of_memory([] { fail("no input is named \"out of memory\""); }));
}

TEST(Errors, AnOriginKeepsItsNodeAndOp) {
  const ir::Origin origin = ir::node_origin("node \"m.onnx", "a\"b", "Op\" (2)");
  EXPECT_EQ(origin->node, "a\"b");
  EXPECT_EQ(origin->op, "Op\" (2)");
  EXPECT_EQ(ir::node_origin("m.pb", "x", "Add", " of f")->text, "m.pb: node \"x\" of f (Add)");
}

}  // namespace
}  // namespace pullback
