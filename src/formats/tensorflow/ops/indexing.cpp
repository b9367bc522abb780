// Slicing, padding, gathering and scattering.
#include <algorithm>
#include <bit>

#include "formats/tensorflow/node.h"
#include "graph/all_ops.h"
#include "pullback/grad.h"

namespace pullback::tensorflow {
namespace {

/// The reshape refuses a slice that hangs over an edge.
TfOutputs Slice(const TfNode& node) {
  const Tensor starts = from_the_start(node.indices(1));
  Tensor lengths = node.indices(2);
  const std::optional<Dims> known = ir::known_ints(lengths);
  if (!known || known->contains(-1)) {
    lengths = where(equal(lengths, -1), shape_of(node.input()) - starts, lengths);
  }
  return reshape(slice(node.input(), starts, starts + lengths, arange(0, size_of(starts))),
                 lengths);
}

/// What the entries of a Python index do. Axes after the ellipsis count from the end, so that the
/// rank need not be known.
struct Subscript {
  Shape range_entries;
  Shape range_axes;
  /// Entries and axes, in an order in which removing one axis does not move the next.
  std::vector<std::pair<int64_t, int64_t>> points;
  Shape new_axes;
};

bool has_bit(int64_t mask, int64_t entry) { return (mask >> entry & 1) != 0; }

Subscript read_subscript(const TfNode& node) {
  const int64_t count = node.axis_count(1);
  if (count > 32) fail("it has {} bounds", count);
  const int64_t ellipses = node.integer("ellipsis_mask", 0);
  const int64_t additions = node.integer("new_axis_mask", 0);
  const int64_t removals = node.integer("shrink_axis_mask", 0);
  if (std::popcount(static_cast<std::uint64_t>(ellipses)) > 1) fail("it has several ellipses");
  Subscript subscript;
  const auto read_from = [&](int64_t entry, int64_t direction) {
    int64_t axis = std::min<int64_t>(direction, 0);
    int64_t result_axis = axis;
    for (; entry >= 0 && entry < count && !has_bit(ellipses, entry); entry += direction) {
      if (has_bit(additions, entry)) {
        subscript.new_axes.push_back(result_axis);
        result_axis += direction;
        continue;
      }
      if (has_bit(removals, entry)) {
        subscript.points.insert(subscript.points.begin(), {entry, axis});
      } else {
        subscript.range_entries.push_back(entry);
        subscript.range_axes.push_back(axis);
        result_axis += direction;
      }
      axis += direction;
    }
    return entry < count;
  };
  if (read_from(0, 1)) read_from(count - 1, -1);
  return subscript;
}

Tensor strided_slice(const TfNode& node, Tensor x) {
  const Subscript subscript = read_subscript(node);
  const int64_t open_starts = node.integer("begin_mask", 0);
  const int64_t open_stops = node.integer("end_mask", 0);
  if (!subscript.range_entries.empty()) {
    const Tensor entries = Tensor::from(subscript.range_entries);
    const Tensor steps = take(node.indices(3), entries);
    const auto bounds = [&](size_t input, int64_t mask, int64_t forward, int64_t backward) {
      std::vector<bool> open;
      for (const int64_t entry : subscript.range_entries) open.push_back(has_bit(mask, entry));
      Tensor given = take(node.indices(input), entries);
      if (mask == 0) return given;
      return where(Tensor::from(open), where(steps > 0, forward, backward), given);
    };
    x = slice(x, bounds(1, open_starts, 0, -1), bounds(2, open_stops, INT64_MAX, INT64_MIN),
              subscript.range_axes, steps);
  }
  for (const auto& [entry, axis] : subscript.points) x = take(x, take(node.input(1), entry), axis);
  return subscript.new_axes.empty() ? x : expand_dims(x, subscript.new_axes);
}

TfOutputs StridedSlice(const TfNode& node) { return strided_slice(node, node.input()); }

TfOutputs StridedSliceGrad(const TfNode& node) {
  const Tensor x = zeros(node.input(), node.input(4).dtype());
  return grad(strided_slice(node, x), {x}, {node.input(4)});
}

/// Where each of the arrays with the shapes from input 1 on begins, once they are joined.
TfOutputs ConcatOffset(const TfNode& node) {
  node.ignore({"shape_type"});
  Tensors starts{zeros_like(node.input(1, 1))};
  const Tensor along = scatter(starts[0], node.input(0, 0), scalar(1, starts[0].dtype()));
  for (size_t i = 2; i < node.input_count(); ++i) {
    starts.push_back(starts.back() + node.input(i - 1, 1) * along);
  }
  return starts;
}

Tensor pad_by_pairs(const TfNode& node, const PadOptions& options) {
  const Tensor counts = node.input(1, 2);
  const Tensor x = counts.dim(0) == kUnknown ? node.input() : node.input(0, counts.dim(0));
  return pad(unless_negative(x, counts, "a padding is negative"), take(counts, 0, 1),
             take(counts, 1, 1), options);
}

TfOutputs Pad(const TfNode& node) { return pad_by_pairs(node, {}); }
TfOutputs PadV2(const TfNode& node) { return pad_by_pairs(node, {.value = node.input(2)}); }

TfOutputs MirrorPad(const TfNode& node) {
  node.require("mode");
  const bool repeats_edge = node.choice("mode", {"REFLECT", "SYMMETRIC"}) == 1;
  return pad_by_pairs(node, {.mode = repeats_edge ? PadMode::kSymmetric : PadMode::kReflect});
}

/// `take` with the first `batch_dims` axes shared between `x` and `indices`.
Tensor gather(const Tensor& x, const Tensor& indices, int64_t axis, int64_t batch_dims) {
  if (batch_dims != 0 && !(x.has_rank() && indices.has_rank())) {
    return ops::once_ranked({x, indices}, x.dtype(), [=](const Tensors& in) {
      return gather(in[0], in[1], axis, batch_dims);
    });
  }
  if (batch_dims != 0 && (batch_dims < -indices.rank() || batch_dims > indices.rank())) {
    fail("indices of rank {} cannot have {} batch axes", indices.rank(), batch_dims);
  }
  if (batch_dims < 0) batch_dims += indices.rank();
  if (batch_dims == 0) return take(x, indices, axis);
  axis = static_cast<int64_t>(normalize_axis(axis, x.rank()));
  if (axis < batch_dims) fail("axis {} is one of the {} batch axes", axis, batch_dims);
  Tensor taken = gather_nd(moveaxis(x, axis, batch_dims), expand_dims(indices, -1), batch_dims);
  for (int64_t i = 0; i < axis - batch_dims; ++i) {
    taken = moveaxis(taken, indices.rank() + i, batch_dims + i);
  }
  return taken;
}

TfOutputs Gather(const TfNode& node) {
  node.ignore({"dtype"});
  const Tensor x = node.is("ResourceGather") ? node.variable() : node.input();
  const int64_t batch_dims = node.integer("batch_dims", 0);
  const int64_t axis = node.is("GatherV2") ? node.known_integer(2) : batch_dims;
  return gather(x, from_the_start(node.input(1)), axis, batch_dims);
}

TfOutputs GatherNd(const TfNode& node) {
  node.ignore({"dtype"});
  refuse_ignoring_bad_indices(node);
  return gather_nd(node.is("GatherNd") ? node.input() : node.variable(),
                   from_the_start(node.input(1)));
}

/// A vector of indices stands for a column of them.
Tensor coordinates(const Tensor& indices) {
  const Tensor valid = from_the_start(indices);
  return valid.has_rank() && valid.rank() == 1 ? expand_dims(valid, 1) : valid;
}

TfOutputs ScatterNd(const TfNode& node) {
  refuse_ignoring_bad_indices(node);
  const DType dtype = node.input(1).dtype();
  return scatter_nd(zeros(node.input(2), dtype), coordinates(node.input(0)), node.input(1),
                    dtype == DType::kBool ? Combine::kMax : Combine::kAdd);
}

template <Combine kCombine, bool kNegates = false>
TfOutputs TensorScatter(const TfNode& node) {
  refuse_ignoring_bad_indices(node);
  const Tensor updates = kNegates ? -node.input(2) : node.input(2);
  return scatter_nd(node.input(), coordinates(node.input(1)), updates, kCombine);
}

TfOutputs SparseToDense(const TfNode& node) {
  const Tensor given = node.input(0);
  const Tensor places = given.has_rank() && given.rank() == 0 ? ravel(given) : given;
  return scatter_nd(broadcast_to(node.input(3), node.input(1)), coordinates(places), node.input(2));
}

TfOutputs SparseTensorDenseAdd(const TfNode& node) {
  const Tensor dense = checked(node.input(3), equal(shape_of(node.input(3)), node.indices(2)),
                               "the sparse and the dense operand differ in shape");
  return scatter_nd(dense, coordinates(node.input(0)), node.input(1), Combine::kAdd);
}

using enum Combine;

}  // namespace

void add_indexing_importers(Importers& table) {
  table.add({
      {"Slice", Slice, &ops::kSlice},
      {"StridedSlice", StridedSlice, &ops::kSlice},
      {"StridedSliceGrad", StridedSliceGrad},
      {"ConcatOffset", ConcatOffset},
      {"Pad", Pad, &ops::kPad},
      {"PadV2", PadV2, &ops::kPad},
      {"MirrorPad", MirrorPad},
      {"Gather", Gather, &ops::kTake},
      {"GatherV2", Gather, &ops::kTake},
      {"ResourceGather", Gather},
      {"GatherNd", GatherNd},
      {"ResourceGatherNd", GatherNd},
      {"ScatterNd", ScatterNd},
      {"TensorScatterUpdate", TensorScatter<kReplace>},
      {"TensorScatterAdd", TensorScatter<kAdd>},
      {"TensorScatterSub", TensorScatter<kAdd, true>},
      {"TensorScatterMin", TensorScatter<kMin>},
      {"TensorScatterMax", TensorScatter<kMax>},
      {"SparseToDense", SparseToDense},
      {"SparseTensorDenseAdd", SparseTensorDenseAdd},
  });
}

}  // namespace pullback::tensorflow
