// Slicing, gathering, scattering and searching.
#include "formats/tflite/node.h"
#include "graph/all_ops.h"
#include "pullback/ops/search.h"

namespace pullback::tflite {
namespace {

/// With `offset`, the ends count from the starts.
OpOutputs StridedSlice(const LiteNode& node) {
  const Tensor ends = node.flag("offset") ? node.input(1) + node.input(2) : node.input(2);
  return node.as_tensorflow(
      {node.input(0), node.input(1), ends, node.input(3)},
      {node.attribute("begin_mask"), node.attribute("end_mask"), node.attribute("ellipsis_mask"),
       node.attribute("new_axis_mask"), node.attribute("shrink_axis_mask")});
}

OpOutputs Gather(const LiteNode& node) {
  return node.as_tensorflow({node.input(0), node.input(1), node.literal(node.integer("axis"))},
                            {node.attribute("batch_dims")});
}

OpOutputs EmbeddingLookup(const LiteNode& node) {
  return node.as_tensorflow({node.input(1), node.input(0)}, {});
}

/// Takes ids, their places in a sparse array, its shape, their weights and the table. The rows of
/// the table are combined along the last axis of that array.
OpOutputs EmbeddingLookupSparse(const LiteNode& node) {
  enum Combiner : std::uint8_t { kSum, kMean, kRootOfSquares };
  const Tensor bags = slice(node.indices(2), 0, -1, 0);
  const Tensor strides = cumprod(bags, 0, {.exclusive = true, .reverse = true});
  const Tensor ids = sum(slice(node.indices(1), 0, -1, 1) * strides, 1);
  const Tensor table = node.input(4);
  const Tensor rows = ops::merge_from(node.as_tensorflow({table, node.input(0, 1)}, {})[0], 1);
  const Tensor weights = expand_dims(node.input(3, 1), 1);
  Tensor combined = segment_sum(rows * weights, ids, prod(bags));
  if (const int combiner = node.choice("combiner", 3); combiner != kSum) {
    const Tensor total =
        segment_sum(combiner == kMean ? weights : square(weights), ids, prod(bags));
    const Tensor divisor = where(equal(total, 0), 1, total);
    combined = combined / (combiner == kMean ? divisor : sqrt(divisor));
  }
  return reshape(combined, joined({bags, shape_part(table, 1)}));
}

/// Takes what to look up, sorted keys and their rows. A miss gives zeros.
OpOutputs HashtableLookup(const LiteNode& node) {
  const Tensor keys = node.input(1, 1);
  const Tensor places = minimum(searchsorted(keys, node.input(0, 1)), size_of(keys) - 1);
  const Tensor hits = equal(take(keys, places), node.input(0));
  const Tensor rows = take(node.input(2), places);
  return {where(ops::with_trailing_axes(hits, ops::axes_after(rows, 0)), rows, zeros_like(rows)),
          astype(hits, DType::kUInt8)};
}

OpOutputs SparseToDense(const LiteNode& node) {
  node.ignore({"validate_indices"});
  return node.as_tensorflow();
}

/// The update is moved as far as it must be to fit. StableHLO has an input for each start.
OpOutputs DynamicUpdateSlice(const LiteNode& node) {
  const Tensor x = node.input(0);
  const Tensor update = node.input(1);
  const Tensor room = shape_of(x) - shape_of(update);
  const Tensor given = node.is("DYNAMIC_UPDATE_SLICE") ? node.input(2) : stack(node.inputs(2));
  const Tensor starts = clip(astype(given, DType::kInt64), 0, room);
  // A scatter writes in place, which keeps a loop that fills an array linear in its length.
  if (const std::optional<Dims> spare = ir::known_ints(room)) {
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(*spare); ++axis) {
      if ((*spare)[axis] != 0) axes.push_back(axis);
    }
    if (axes.empty()) return update;
    if (axes.size() == 1) {
      return scatter(x, take(starts, axes[0]) + arange(0, size_of(update, axes[0])), update,
                     axes[0]);
    }
  }
  const auto placed = [&](const Tensor& part) { return pad(part, starts, room - starts); };
  return where(placed(ones(shape_of(update), DType::kBool)), placed(update), x);
}

OpOutputs TopK(const LiteNode& node) {
  const auto [values, indices] = top_k(node.input(), ops::as_scalar(node.indices(1)));
  return {values, astype(indices, node.output_dtype(1))};
}

OpOutputs Distinct(const LiteNode& node) {
  node.ignore({"idx_out_type"});
  return node.as_tensorflow({{"out_idx", node.output_dtype(1)}});
}

OpOutputs Bucketize(const LiteNode& node) {
  return node.as_tensorflow({{"boundaries", node.list<float>("boundaries")}});
}

}  // namespace

void add_indexing_importers(LiteImporters& table) {
  table.add(
      {
          same_as("SLICE", "Slice", &ops::kSlice),
          {"STRIDED_SLICE", StridedSlice, &ops::kSlice,
           "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset",
           "StridedSlice"},
          {"GATHER", Gather, &ops::kTake, "axis batch_dims", "GatherV2"},
          same_as("GATHER_ND", "GatherNd"),
          same_as("SCATTER_ND", "ScatterNd"),
          {"DYNAMIC_UPDATE_SLICE", DynamicUpdateSlice},
          {"STABLEHLO_DYNAMIC_UPDATE_SLICE", DynamicUpdateSlice},
      },
      LiteFamily::kLinear);
  table.add({
      {"EMBEDDING_LOOKUP", EmbeddingLookup, &ops::kTake, "", "Gather"},
      {"EMBEDDING_LOOKUP_SPARSE", EmbeddingLookupSparse, nullptr, "combiner", "Gather"},
      {"HASHTABLE_LOOKUP", HashtableLookup},
      {"SPARSE_TO_DENSE", SparseToDense, nullptr, "validate_indices", "SparseToDense"},
      {"TOPK_V2", TopK},
      {"UNIQUE", Distinct, nullptr, "idx_out_type", "Unique"},
      {"BUCKETIZE", Bucketize, nullptr, "boundaries", "Bucketize"},
      same_as("SEGMENT_SUM", "SegmentSum"),
      same_as("UNSORTED_SEGMENT_SUM", "UnsortedSegmentSum"),
      same_as("UNSORTED_SEGMENT_PROD", "UnsortedSegmentProd"),
      same_as("UNSORTED_SEGMENT_MIN", "UnsortedSegmentMin"),
      same_as("UNSORTED_SEGMENT_MAX", "UnsortedSegmentMax"),
  });
}

}  // namespace pullback::tflite
