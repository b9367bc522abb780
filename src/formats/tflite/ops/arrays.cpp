// Making, reshaping, joining and splitting arrays.
#include "formats/tflite/ops/layers.h"
#include "graph/all_ops.h"
#include "pullback/ops/array.h"
#include "pullback/ops/layers.h"
#include "pullback/ops/matrix.h"

namespace pullback::tflite {
namespace {

OpOutputs ShapeOf(const LiteNode& node) {
  node.ignore({"out_type"});
  return astype(shape_of(node.input()), node.output_dtype());
}

OpOutputs RankOf(const LiteNode& node) { return astype(rank_of(node.input()), DType::kInt32); }

OpOutputs OneHot(const LiteNode& node) { return node.as_tensorflow({node.attribute("axis")}); }

/// The oldest files have the shape only as an option, in which [0] stands for a scalar.
OpOutputs Reshape(const LiteNode& node) {
  const Shape listed = node.integers("new_shape");
  const Tensor given = node.optional_input(1);
  if (given.defined() && (!given.has_rank() || given.rank() == 1)) return node.as_tensorflow();
  return reshape(node.input(), listed == Shape{0} ? Shape() : listed);
}

OpOutputs Squeeze(const LiteNode& node) {
  return node.as_tensorflow({{"squeeze_dims", node.integers("squeeze_dims")}});
}

OpOutputs Concatenation(const LiteNode& node) {
  return activate(concatenate(node.inputs(), node.integer("axis")), activation_of(node));
}

OpOutputs Pack(const LiteNode& node) {
  node.ignore({"values_count"});
  return node.as_tensorflow({node.attribute("axis")});
}

/// For the ops that cut one array into as many as they have outputs.
OpOutputs Split(const LiteNode& node) {
  node.ignore({"count"});
  const Shape count{std::ssize(node.definition().outputs)};
  if (node.is("UNPACK")) return node.as_tensorflow({{"num", count}, node.attribute("axis")});
  return node.as_tensorflow({{"num_split", count}});
}

OpOutputs ReverseSequence(const LiteNode& node) {
  return reverse_steps(node.input(), node.indices(1), node.integer("seq_dim"),
                       node.integer("batch_dim"));
}

OpOutputs MirrorPad(const LiteNode& node) {
  const std::string_view mode = node.choice("mode", 2) == 0 ? "REFLECT" : "SYMMETRIC";
  return node.as_tensorflow({{"mode", mode}});
}

/// Either op may have the value to pad with as a third input.
OpOutputs Pad(const LiteNode& node) {
  const Tensor value = node.has_input(2) ? node.input(2) : scalar(0, node.input().dtype());
  return node.as_tensorflow({node.input(0), node.input(1), value}, {});
}

OpOutputs Bitcast(const LiteNode& node) { return bitcast(node.input(), node.output_dtype()); }
OpOutputs MatrixDiag(const LiteNode& node) { return diagonal_matrix(node.input()); }
OpOutputs MatrixSetDiag(const LiteNode& node) { return set_diagonal(node.input(), node.input(1)); }

}  // namespace

void add_arrays_importers(LiteImporters& table) {
  table.add({
      same_as("BROADCAST_ARGS", "BroadcastArgs", &ops::kBroadcastShapes),
      same_as("RANGE", "Range"),
      {"ONE_HOT", OneHot, nullptr, "axis", "OneHot"},
      {"BITCAST", Bitcast},
      {"WHERE", unary<argwhere>, &ops::kArgwhere},
  });
  table.add(
      {
          {"SHAPE", ShapeOf, &ops::kShapeOf, "out_type"},
          {"RANK", RankOf},
          {"ZEROS_LIKE", unary<zeros_like>},
          same_as("FILL", "Fill"),
          {"RESHAPE", Reshape, &ops::kReshape, "new_shape", "Reshape"},
          {"SQUEEZE", Squeeze, &ops::kSqueeze, "squeeze_dims", "Squeeze"},
          same_as("EXPAND_DIMS", "ExpandDims", &ops::kExpandDims),
          same_as("TRANSPOSE", "Transpose", &ops::kTranspose),
          same_as("BROADCAST_TO", "BroadcastTo", &ops::kBroadcastTo),
          same_as("TILE", "Tile"),
          same_as("REVERSE_V2", "ReverseV2"),
          {"REVERSE_SEQUENCE", ReverseSequence, nullptr, "seq_dim batch_dim"},
          {"CONCATENATION", Concatenation, &ops::kConcatenate, "axis activation"},
          {"PACK", Pack, nullptr, "values_count axis", "Pack"},
          {"UNPACK", Split, nullptr, "count axis", "Unpack"},
          {"SPLIT", Split, &ops::kSplit, "count", "Split"},
          {"SPLIT_V", Split, &ops::kSplit, "count", "SplitV"},
          {"PAD", Pad, &ops::kPad, "", "PadV2"},
          {"PADV2", Pad, &ops::kPad, "", "PadV2"},
          {"MIRROR_PAD", MirrorPad, nullptr, "mode", "MirrorPad"},
          {"MATRIX_DIAG", MatrixDiag},
          {"MATRIX_SET_DIAG", MatrixSetDiag},
          same_as("SELECT", "Select"),
          same_as("SELECT_V2", "SelectV2", &ops::kWhere),
      },
      LiteFamily::kLinear);
}

}  // namespace pullback::tflite
