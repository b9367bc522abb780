// Cutting arrays apart, joining them and padding them.
#include "ops/slice.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "ops/batching.h"
#include "ops/ranked.h"
#include "ops/rules.h"

namespace pullback {
namespace {

using namespace ops;
using ir::kUnknownEntry;

/// The shape of a slice of operand 0, whose starts, stops, axes and steps are the last operands.
std::optional<Dims> sliced_shape(const Inference& in) {
  std::optional<Dims> shape = in.shape(0);
  if (!shape) return shape;
  const size_t first = in.size() - 4;
  const std::optional<Dims> starts = in.partial_ints(first);
  const std::optional<Dims> stops = in.partial_ints(first + 1);
  const std::optional<Dims> given_axes = in.ints(first + 2);
  const std::optional<Dims> steps = in.partial_ints(first + 3);
  if (!given_axes) return Dims(shape->size(), kUnknown);
  const Dims axes = normalize_axes(*given_axes, shape->size());
  for (size_t i = 0; i < axes.size(); ++i) {
    int64_t& length = (*shape)[axes[i]];
    bool known = length != kUnknown;
    for (const auto* bounds : {&starts, &stops, &steps}) {
      if (*bounds && (*bounds)->size() != axes.size()) {
        fail("a slice of {} axes was given {} bounds", axes.size(), (*bounds)->size());
      }
      known = known && *bounds && (**bounds)[i] != kUnknownEntry;
    }
    length =
        known ? resolve_range(length, (*starts)[i], (*stops)[i], (*steps)[i]).length : kUnknown;
  }
  return shape;
}

Tensors batch_slice(Batching& b) {
  const size_t first_bound = b.inputs.size() - 4;
  if (!b.shares_from(first_bound)) return {};
  for (size_t i = 0; i < first_bound; ++i) b.inputs[i] = b.rows(i);
  b.inputs[first_bound + 2] = past_batch(b.inputs[first_bound + 2]);
  return b.apply();
}

Types concatenated_type(const Inference& in) {
  const DType dtype = in.common_dtype();
  std::optional<Dims> shape;
  size_t axis = 0;
  int64_t total = 0;
  for (size_t i = 0; i < in.size(); ++i) {
    std::optional<Dims> part = in.shape(i);
    int64_t length = kUnknown;
    if (part) {
      axis = normalize_axis(in.attributes.integer("axis"), part->size());
      length = std::exchange((*part)[axis], kUnknown);
    }
    if (!ir::compatible(shape, part)) {
      fail("cannot join {} and {} along axis {}", to_string(in.type(0)), to_string(in.type(i)),
           axis);
    }
    shape = ir::refine(shape, part);
    total = total == kUnknown || length == kUnknown ? kUnknown : product({total + length});
  }
  if (shape) (*shape)[axis] = total;
  return {{dtype, shape}};
}

Types split_types(const Inference& in) {
  const Type& x = in.array(0);
  const auto count = static_cast<size_t>(in.attributes.integer("count"));
  const Dims lengths = shape_operand(in, 1).value_or(Dims(count, kUnknown));
  if (lengths.size() != count) fail("a split into {} was given {} lengths", count, lengths.size());
  Types types(count, {x.dtype, x.shape});
  if (!x.shape) return types;
  const size_t axis = normalize_axis(in.attributes.integer("axis"), x.shape->size());
  int64_t total = 0;
  for (size_t i = 0; i < count; ++i) {
    (*types[i].shape)[axis] = lengths[i];
    if (__builtin_add_overflow(total, lengths[i], &total)) fail("the lengths of a split overflow");
  }
  if (!lengths.contains(kUnknown) && (*x.shape)[axis] != kUnknown && (*x.shape)[axis] != total) {
    fail("cannot split axis {} of {} into {}", axis, to_string(x), to_string(lengths));
  }
  return types;
}

Types padded_type(const Inference& in) {
  const DType dtype = in.common_dtype(0, 1);
  const std::optional<Dims> before = in.partial_ints(2);
  const std::optional<Dims> after = in.partial_ints(3);
  std::optional<Dims> shape = in.shape(0);
  if (!shape && before) shape = Dims(before->size(), kUnknown);
  if (!shape) return {{dtype}};
  if (!before || !after) return {{dtype, Dims(shape->size(), kUnknown)}};
  if (before->size() != shape->size() || after->size() != shape->size()) {
    fail("cannot pad {} with {} and {} counts", to_string(in.type(0)), before->size(),
         after->size());
  }
  for (size_t i = 0; i < shape->size(); ++i) {
    int64_t& length = (*shape)[i];
    if (length == kUnknown || (*before)[i] == kUnknownEntry || (*after)[i] == kUnknownEntry) {
      length = kUnknown;
    } else if (__builtin_add_overflow(length, (*before)[i], &length) ||
               __builtin_add_overflow(length, (*after)[i], &length) || length < 0) {
      fail("cannot pad axis {} of {} by {} and {}", i, to_string(in.type(0)), (*before)[i],
           (*after)[i]);
    }
  }
  return {{dtype, shape}};
}

/// Where the element at each of `positions` comes from, on an axis of `size`.
Tensor padding_sources(const Tensor& positions, const Tensor& size, PadMode mode) {
  if (mode == PadMode::kEdge) return clip(positions, 0, size - 1);
  if (mode == PadMode::kWrap) return positions % maximum(size, 1);
  const bool repeats_edge = mode == PadMode::kSymmetric;
  const Tensor period = maximum(2 * size - (repeats_edge ? 0 : 2), 1);
  const Tensor phase = positions % period;
  return where(phase < size, phase, period - phase - (repeats_edge ? 1 : 0));
}

}  // namespace

const Op ops::kSlice({.name = "slice",
                      .flags = kMovesData | kView | kNeverFails | kTakesMisaligned,
                      .infer = [](const Inference& in) -> Types {
                        return {{in.array(0).dtype, sliced_shape(in)}};
                      },
                      .vjp =
                          [](Vjp& v) {
                            return slice_add(v.running(), v.cotangent(), v.input(1), v.input(2),
                                             v.input(3), v.input(4));
                          },
                      .batch = batch_slice});

const Op ops::kSliceAdd({.name = "slice_add",
                         .dtypes = kNumbers,
                         .flags = kUpdates,
                         .infer = [](const Inference& in) -> Types {
                           const std::optional<Dims> part = sliced_shape(in);
                           if (!ir::compatible(part, in.shape(1))) {
                             fail("cannot add {} to a slice of shape {}", to_string(in.type(1)),
                                  to_string(*part));
                           }
                           return {{in.common_dtype(0, 1), in.shape(0)}};
                         },
                         .vjp =
                             [](Vjp& v) {
                               if (v.operand == 0) return v.cotangent();
                               return slice(v.cotangent(), v.input(2), v.input(3), v.input(4),
                                            v.input(5));
                             },
                         .batch = batch_slice});

const Op ops::kConcatenate({.name = "concatenate",
                            .attributes = {{"axis", kInt}},
                            .flags = kMovesData | kNeverFails,
                            .infer = concatenated_type,
                            .vjp =
                                [](Vjp& v) {
                                  return v.once([&] {
                                    const int64_t axis = v.attributes.integer("axis");
                                    Tensors lengths;
                                    for (const Tensor& part : v.inputs)
                                      lengths.push_back(size_of(part, axis));
                                    return split(v.cotangent(), stack(lengths), axis);
                                  })[v.operand];
                                },
                            .batch = batch_leading});

const Op ops::kSplit({.name = "split",
                      .attributes = {{"axis", kInt}, {"count", kInt}},
                      .flags = kMovesData | kView | kNeverFails,
                      .infer = split_types,
                      .vjp =
                          [](Vjp& v) {
                            Tensors parts;
                            for (size_t i = 0; i < v.outputs.size(); ++i)
                              parts.push_back(v.cotangent(i));
                            return concatenate(parts, v.attributes.integer("axis"));
                          },
                      .batch = [](Batching& b) -> Tensors {
                        return b.shares_from(1) ? b.apply() : Tensors();
                      }});

/// Takes the array, the constant, and the counts before and after.
const Op ops::kPad({.name = "pad",
                    .infer = padded_type,
                    .vjp =
                        [](Vjp& v) {
                          if (v.operand == 0) return pad(v.cotangent(), -v.input(2), -v.input(3));
                          const Tensor added = pad(zeros(shape_of(v.input()), DType::kBool),
                                                   v.input(2), v.input(3), {.value = true});
                          return sum(where(added, v.cotangent(), 0));
                        },
                    .batch = [](Batching& b) -> Tensors {
                      if (!b.shares_from(1)) return {};
                      for (const size_t i : {2, 3}) b.inputs[i] = pad(b.inputs[i], 1, 0);
                      return b.apply();
                    }});

Range ops::resolve_range(int64_t size, int64_t start, int64_t stop, int64_t step) {
  if (step == 0) fail("a slice cannot have the step 0");
  step = std::clamp(step, -size - 1, size + 1);
  const int64_t low = step > 0 ? 0 : -1;
  const auto bound = [&](int64_t index) {
    return std::clamp(index < 0 ? index + size : index, low, size + low);
  };
  const int64_t span = step > 0 ? bound(stop) - bound(start) : bound(start) - bound(stop);
  return {bound(start), step, span > 0 ? divide_up(span, std::abs(step)) : 0};
}

Tensor slice(const Tensor& x, const Ints& starts, const Ints& stops, const Ints& axes,
             const std::optional<Ints>& steps) {
  const Tensor which = axes.tensor();
  return kSlice(
      {x, starts.tensor(), stops.tensor(), which, steps ? steps->tensor() : ones_like(which)});
}

Tensor ops::slice_add(const Tensor& base, const Tensor& update, const Ints& starts,
                      const Ints& stops, const Ints& axes, const Ints& steps) {
  return kSliceAdd({base, update, starts.tensor(), stops.tensor(), axes.tensor(), steps.tensor()});
}

Tensor flip(const Tensor& x, const Ints& axes) {
  const Tensor count = shape_of(axes.tensor());
  const Tensor back = full(count, -1, DType::kInt64);
  return slice(x, back, full(count, INT64_MIN, DType::kInt64), axes, back);
}

Tensor concatenate(const Tensors& parts, int64_t axis) {
  if (parts.empty()) fail("there are no arrays to join");
  return kConcatenate(parts, {{"axis", axis}});
}

Tensor stack(const Tensors& parts, int64_t axis) {
  Tensors raised;
  for (const Tensor& part : parts) raised.push_back(expand_dims(part, axis));
  return concatenate(raised, axis);
}

Tensors split(const Tensor& x, const Ints& lengths, int64_t axis) {
  const Tensor pieces = lengths.tensor();
  if (pieces.dim(0) < 1) fail("a split needs a known, positive number of pieces");
  return kSplit.apply({x, pieces}, {{"axis", axis}, {"count", pieces.dim(0)}});
}

Tensor pad(const Tensor& x, const Ints& before, const Ints& after, const PadOptions& options) {
  const Tensor first = before.tensor();
  const Tensor last = after.tensor();
  const Tensor zero = ir::wrap(Array::scalar(0, x.dtype()));
  if (options.mode == PadMode::kConstant) {
    const Tensor value = ir::as_tensor(options.value.value_or(zero), x.dtype());
    return kPad({x, scalar(value, value.dtype()), first, last});
  }
  const Tensor cut = kPad({x, zero, minimum(first, 0), minimum(last, 0)});
  return once_ranked({cut, first, last}, x.dtype(), [mode = options.mode](const Tensors& in) {
    Tensor padded = in[0];
    for (int64_t axis = 0; axis < padded.rank(); ++axis) {
      const Tensor size = size_of(padded, axis);
      const Tensor positions =
          arange(-maximum(take(in[1], axis), 0), size + maximum(take(in[2], axis), 0));
      padded = take(padded, padding_sources(positions, size, mode), axis);
    }
    return padded;
  });
}

}  // namespace pullback
