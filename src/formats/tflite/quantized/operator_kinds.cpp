#include "formats/tflite/quantized/operator_kinds.h"

#include <algorithm>
#include <initializer_list>

namespace pullback::tflite {

GridRule grid_rule(std::string_view name) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  if (is({"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}))
    return GridRule::kLayer;
  if (is({"BROADCAST_TO", "CONCATENATION", "DENSIFY", "DEPTH_TO_SPACE", "EXPAND_DIMS", "GATHER",
          "MAX_POOL_2D", "PACK", "RESHAPE", "REVERSE_V2", "SLICE", "SPACE_TO_DEPTH", "SPLIT",
          "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE", "UNPACK"})) {
    return GridRule::kMoves;
  }
  if (is({"AVERAGE_POOL_2D", "BATCH_TO_SPACE_ND", "GATHER_ND", "MAXIMUM", "MINIMUM", "MIRROR_PAD",
          "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR",
          "SELECT", "SELECT_V2", "SPACE_TO_BATCH_ND", "TILE", "TOPK_V2"})) {
    return GridRule::kShared;
  }
  if (is({"ABS",        "ADD",          "ARG_MAX",
          "ARG_MIN",    "BATCH_MATMUL", "DEQUANTIZE",
          "DIV",        "ELU",          "EMBEDDING_LOOKUP",
          "EXP",        "GELU",         "HARD_SWISH",
          "LEAKY_RELU", "MEAN",         "MUL",
          "PRELU",      "QUANTIZE",     "RELU",
          "RELU6",      "RELU_0_TO_1",  "RELU_N1_TO_1",
          "RSQRT",      "SHAPE",        "SQUARED_DIFFERENCE",
          "SUB",        "SUM"})) {
    return GridRule::kFree;
  }
  if (is({"L2_NORMALIZATION", "LOGISTIC", "LOG_SOFTMAX", "SOFTMAX", "TANH"}))
    return GridRule::kFixedOutput;
  if (is({"ASSIGN_VARIABLE", "BITCAST", "CAST", "IF", "READ_VARIABLE", "STABLEHLO_COMPOSITE",
          "WHILE"}))
    return GridRule::kOpaque;
  return GridRule::kFixed;
}

}  // namespace pullback::tflite
