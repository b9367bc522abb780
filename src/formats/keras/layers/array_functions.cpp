// The functions of `keras.ops` and TensorFlow that make, rearrange and index arrays.
#include <algorithm>
#include "formats/keras/layers/operands.h"
#include "formats/tensorflow/standalone.h"
#include "pullback/ops/array.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/search.h"
#include "pullback/ops/subscript.h"
#include "tensor/budget.h"

namespace pullback::keras {
namespace {

using Call = const LayerCall&;
using Out = LayerOutputs;

Tensor int32(const Tensor& x) { return astype(x, DType::kInt32); }

/// The first operand, as a vector if there is no "axis".
Tensor along_axis(Call call) { return call.has("axis") ? call.operand() : ravel(call.operand()); }

Tensors listed(Call call) { return promoted(call, call.argument({"values", "xs"}, 0).elements()); }

/// A shape in which Keras 3 writes None for the length of its symbolic batch.
Tensor shape_argument(Call call, Names names, const Tensor& like) {
  const std::vector<LayerArgument> lengths = call.argument(names).elements();
  if (std::ranges::none_of(lengths, &LayerArgument::is_none)) return ravel(indices_of(call, names));
  Tensors parts;
  for (const LayerArgument& length : lengths) {
    parts.push_back(length.is_none() ? size_of(like, std::ssize(parts))
                                     : astype(call.tensor(length), DType::kInt64));
  }
  return stack(parts);
}

Index index_of(Call call, const LayerArgument& entry) {
  if (entry.form == CallWire::kEllipsis) return Ellipsis();
  if (entry.is_none()) return NewAxis();
  if (entry.form == CallWire::kConstant && entry.constant.is_integer())
    return entry.constant.integer();
  if (entry.form != CallWire::kSlice) return call.tensor(entry);
  const auto bound = [&](const LayerArgument& given) -> std::optional<Operand> {
    if (given.is_none()) return std::nullopt;
    return astype(call.tensor(given), DType::kInt64);
  };
  const LayerArgument& step = entry.items[2];
  if (step.form != CallWire::kConstant) throw Unsupported("a step computed during the run");
  return Slice{bound(entry.items[0]), bound(entry.items[1]),
               step.is_none() ? 1 : step.constant.integer()};
}

Out GetItem(Call call) {
  std::vector<Index> indices;
  for (const LayerArgument& entry : call.argument({"key", "slice_spec"}, 1).elements())
    indices.push_back(index_of(call, entry));
  return at(call.operand(), indices);
}

Out Cast(Call call) {
  const Tensor x = call.is("Array") || call.argument({}, 0).form == CallWire::kConstant
                       ? promoted(call, {call.argument({}, 0)})[0]
                       : call.operand();
  return astype(x, dtype_argument(call, x.dtype()));
}

Out Split(Call call) {
  call.ignore("num");
  const Tensor x = call.operand();
  const int64_t axis = call.integer("axis", 0);
  const LayerArgument given = call.argument({"indices_or_sections", "num_or_size_splits"});
  if (given.constant.is_integer()) {
    const int64_t count = given.constant.integer();
    require_within(Limit::kNodes, count);
    return call.is("ArraySplit") ? array_split(x, count, axis) : ops::split_evenly(x, count, axis);
  }
  const Tensor numbers = astype(call.tensor(given), DType::kInt64);
  if (!call.is_keras3())
    return split(x, where(numbers < 0, size_of(x, axis) - sum(numbers) - 1, numbers), axis);
  const Tensor bounds = joined({0, numbers, INT64_MAX});
  Tensors parts;
  for (int64_t i = 0; i + 1 < bounds.dim(0); ++i)
    parts.push_back(slice(x, take(bounds, i), take(bounds, i + 1), axis));
  return parts;
}

Out Pad(Call call) {
  const Tensor x = call.operand();
  const Tensor widths = broadcast_to(indices_of(call, {"pad_width", "paddings"}), {x.rank(), 2});
  constexpr PadMode kModes[] = {PadMode::kConstant, PadMode::kReflect, PadMode::kSymmetric};
  PadOptions options{kModes[call.choice("mode", {"constant", "reflect", "symmetric", "CONSTANT",
                                                 "REFLECT", "SYMMETRIC"}) %
                            3]};
  const Tensor value = call.tensor(call.argument({"constant_values"}, 1));
  if (value.defined()) options.value = astype(value, x.dtype());
  return pad(x, take(widths, 0, 1), take(widths, 1, 1), options);
}

Out Where(Call call) {
  const Tensor condition = astype(call.operand(), DType::kBool);
  if (call.argument({"x1", "x"}, 1).is_none()) {
    if (call.is_keras3()) throw Unsupported("a condition alone");
    return argwhere(condition);
  }
  const Tensors arms =
      promoted(call, {call.argument({"x1", "x"}, 1), call.argument({"x2", "y"}, 2)});
  return where(condition, arms[0], arms[1]);
}

Out Take(Call call) {
  const Tensor indices = indices_of(call, {"indices", "ids"}, 1);
  const int64_t batch_axes = call.integer("batch_dims", 0);
  if (batch_axes == 0)
    return take(call.is_keras3() ? along_axis(call) : call.operand(), indices,
                call.integer("axis", 0));
  const Tensor axis = call.literal(call.integer("axis", batch_axes));
  return tensorflow::import_op(call.module(), "GatherV2", {call.operand(), indices, axis},
                               {{"batch_dims", Shape{batch_axes}}});
}

Out TakeAlongAxis(Call call) {
  const Tensor x = along_axis(call);
  const Tensor indices = indices_of(call, {"indices"}, 1);
  // The other axes broadcast.
  const int64_t axis = call.integer("axis", 0);
  const Tensor is_axis = equal(arange(0, x.rank()), normalize_axis(axis, x.rank()));
  const Tensor common =
      broadcast_shapes(where(is_axis, 1, shape_of(x)), where(is_axis, 1, shape_of(indices)));
  return take_along_axis(broadcast_to(x, where(is_axis, shape_of(x), common)),
                         broadcast_to(indices, where(is_axis, shape_of(indices), common)), axis);
}

Out OneHot(Call call) {
  call.ignore("sparse");
  const DType dtype = dtype_argument(call, DType::kFloat32);
  const Tensor ids = astype(call.operand(), DType::kInt64);
  const Tensor depth = indices_of(call, {"num_classes", "depth"});
  Tensor y = one_hot(where(ids < 0, depth, ids), depth, dtype);
  if (call.has("on_value") || call.has("off_value"))
    y = where(y > 0, call.number("on_value", 1), scalar(call.number("off_value", 0), dtype));
  return moveaxis(y, -1, call.integer("axis", -1));
}

Out Tile(Call call) {
  Tensor x = call.operand();
  Tensor repeats = ravel(indices_of(call, {"repeats", "multiples"}));
  if (repeats.dim(0) == kUnknown) return tile(x, repeats);
  while (x.rank() < repeats.dim(0)) x = expand_dims(x, 0);
  return tile(x, joined({Shape(x.rank() - repeats.dim(0), 1), repeats}));
}

Out Roll(Call call) {
  Tensor x = along_axis(call);
  const Shape axes = call.has("axis") ? call.integers("axis") : Shape{0};
  const Shape shifts = call.per_axis("shift", axes.size());
  for (size_t i = 0; i < axes.size(); ++i) x = roll(x, shifts[i], axes[i]);
  return call.has("axis") ? x : reshape(x, shape_of(call.operand()));
}

Out Moveaxis(Call call) {
  const Tensor x = call.operand();
  const Dims from = normalize_axes(call.integers("source"), x.rank());
  const Dims to = normalize_axes(call.per_axis("destination", from.size()), x.rank());
  Shape order(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  int64_t next = 0;
  for (int64_t& axis : order) {
    while (from.contains(next)) ++next;
    if (axis < 0) axis = next++;
  }
  return transpose(x, order);
}

Out SliceFunction(Call call) {
  const Tensor x = call.operand();
  const Tensor start = indices_of(call, {"start_indices", "begin"}, 1);
  const Tensor size = shape_argument(call, {"shape", "size"}, x);
  return slice(x, start, where(size < 0, INT64_MAX, start + size), arange(0, x.rank()));
}

Out Sort(Call call) {
  call.ignore("stable");
  const bool is_flat = call.is_keras3() && !call.has("axis");
  const Tensor x = is_flat ? ravel(call.operand()) : call.operand();
  return sort(x, call.integer("axis", -1),
              call.choice("direction", {"ASCENDING", "DESCENDING"}) == 1);
}

Out Argsort(Call call) {
  call.ignore("stable");
  const bool is_flat = call.is_keras3() && !call.has("axis");
  return int32(argsort(is_flat ? ravel(call.operand()) : call.operand(), call.integer("axis", -1),
                       call.choice("direction", {"ASCENDING", "DESCENDING"}) == 1));
}

Out Largest(Call call) {
  call.ignore({"sorted", "is_stable"});
  const TopK best =
      top_k(call.operand(), call.has("k") ? indices_of(call, {"k"}) : call.literal(1));
  return Tensors{best.values, int32(best.indices)};
}

Out Range(Call call) {
  std::vector<LayerArgument> bounds{call.argument({"start"}, 0),
                                    call.argument({"stop", "limit"}, 1),
                                    call.argument({"step", "delta"}, 2)};
  if (bounds[1].is_none()) bounds = {{.constant = 0}, bounds[0], bounds[2]};
  if (bounds[2].is_none()) bounds[2].constant = 1;
  const Tensors all = promoted(call, bounds);
  return astype(arange(all[0], all[1], all[2]), dtype_argument(call, all[0].dtype()));
}

template <int kValue>
Out filled_like(Call call) {
  call.ignore("optimize");
  return full(shape_of(call.operand()), kValue, dtype_argument(call, call.operand().dtype()));
}

template <int kValue>
Out filled(Call call) {
  return full(indices_of(call, {"shape"}, 0), kValue, dtype_argument(call, DType::kFloat32));
}

Out Diff(Call call) {
  Tensor x = call.operand();
  require_within(Limit::kNodes, call.integer("n", 1));
  for (int64_t left = call.integer("n", 1); left > 0; --left) x = diff(x, call.integer("axis", -1));
  return x;
}

/// The operand with two of its axes last, where our functions of matrices have them.
Tensor matrices(Call call) {
  const Tensor x = call.operand();
  const Dims pair =
      normalize_axes({call.integer("axis1", -2), call.integer("axis2", -1)}, x.rank());
  Shape order = iota(x.rank()).to_vector();
  std::erase_if(order, [&](int64_t axis) { return pair.contains(axis); });
  return transpose(x, join(order, pair).to_vector());
}

}  // namespace

void add_array_functions_importers(Importers& table) {
  const auto add = std::bind_front(add_function, std::ref(table));
  add("Cast ConvertToTensor Array Copy", "cast convert_to_tensor identity", Cast);
  add("GetItem", "__operators__.getitem", GetItem);
  add("", "shape", [](Call c) -> Out {
    return astype(shape_of(c.operand()), dtype_argument(c, DType::kInt32));
  });
  add("", "size",
      [](Call c) -> Out { return astype(size_of(c.operand()), dtype_argument(c, DType::kInt32)); });
  add("", "ensure_shape",
      [](Call c) -> Out { return ops::ensure_shape(c.operand(), c.integers("shape")); });
  add("Reshape", "reshape", [](Call c) -> Out {
    return reshape(c.operand(), shape_argument(c, {"newshape", "shape"}, c.operand()));
  });
  add("BroadcastTo", "broadcast_to", [](Call c) -> Out {
    return broadcast_to(c.operand(), shape_argument(c, {"shape"}, c.operand()));
  });
  add("Ravel", "", [](Call c) -> Out { return ravel(c.operand()); });
  add("ExpandDims", "expand_dims",
      [](Call c) -> Out { return expand_dims(c.operand(), c.integers("axis")); });
  add("Squeeze", "squeeze", [](Call c) -> Out {
    return c.has("axis") ? squeeze(c.operand(), c.integers("axis")) : squeeze(c.operand());
  });
  add("Transpose", "transpose", [](Call c) -> Out {
    if (c.argument({"axes", "perm"}).is_none()) return transpose(c.operand());
    return transpose(c.operand(), indices_of(c, {"axes", "perm"}));
  });
  add("", "linalg.matrix_transpose", [](Call c) -> Out { return swapaxes(c.operand(), -1, -2); });
  add("Swapaxes", "",
      [](Call c) -> Out { return swapaxes(c.operand(), c.integer("axis1"), c.integer("axis2")); });
  add("Moveaxis", "", Moveaxis);
  add("Flip", "reverse", [](Call c) -> Out {
    return flip(c.operand(),
                c.has("axis") ? c.integers("axis") : iota(c.operand().rank()).to_vector());
  });
  add("Fliplr", "", [](Call c) -> Out { return flip(c.operand(), 1); });
  add("Flipud", "", [](Call c) -> Out { return flip(c.operand(), 0); });
  add("Rot90", "", [](Call c) -> Out {
    const Shape axes = c.per_axis("axes", 2);
    return rot90(c.operand(), c.integer("k", 1), axes[0], axes[1]);
  });
  add("Roll", "roll", Roll);
  add("Concatenate", "concat",
      [](Call c) -> Out { return concatenate(listed(c), c.integer("axis", 0)); });
  add("Append", "", [](Call c) -> Out {
    const Tensors pair = promoted(c, {c.argument({"x1"}, 0), c.argument({"x2"}, 1)});
    return c.has("axis") ? concatenate(pair, c.integer("axis"))
                         : concatenate({ravel(pair[0]), ravel(pair[1])});
  });
  add("Stack", "stack", [](Call c) -> Out { return stack(listed(c), c.integer("axis", 0)); });
  add("Hstack", "", [](Call c) -> Out { return hstack(listed(c)); });
  add("Vstack", "", [](Call c) -> Out { return vstack(listed(c)); });
  add("Split ArraySplit", "split", Split);
  add("Unstack", "unstack", [](Call c) -> Out {
    c.ignore("num");
    return unstack(c.operand(), c.integer("axis", 0));
  });
  add("Pad", "pad", Pad);
  add("Tile", "tile", Tile);
  add("Repeat", "repeat", [](Call c) -> Out {
    const Tensor counts = indices_of(c, {"repeats"});
    const int64_t axis = c.integer("axis", 0);
    return counts.size() == 1 ? ops::repeat_each(along_axis(c), ravel(counts), axis)
                              : repeat(along_axis(c), counts, axis);
  });
  add("Slice", "slice", SliceFunction);
  add("Where", "where", Where);
  add("Take", "gather nn.embedding_lookup", Take);
  add("TakeAlongAxis", "", TakeAlongAxis);
  add("", "gather_nd", [](Call c) -> Out {
    return gather_nd(c.operand(), indices_of(c, {"indices"}), c.integer("batch_dims", 0));
  });
  add("OneHot", "one_hot", OneHot);
  add("", "sequence_mask", [](Call c) -> Out {
    std::optional<Operand> length;
    if (c.has("maxlen")) length = indices_of(c, {"maxlen"});
    return astype(sequence_mask(astype(c.operand(), DType::kInt64), length),
                  dtype_argument(c, DType::kBool));
  });
  add("Sort", "sort", Sort);
  add("Argsort", "argsort", Argsort);
  add("TopK", "math.top_k", Largest);
  add("Digitize", "", [](Call c) -> Out {
    const Tensors pair = promoted(c, {c.argument({"x"}, 0), c.argument({"bins"}, 1)});
    return int32(searchsorted(pair[1], pair[0], true));
  });
  add("Diff", "", Diff);
  add("Arange", "range", Range);
  add("ZerosLike", "zeros_like", filled_like<0>);
  add("OnesLike", "ones_like", filled_like<1>);
  add("", "zeros", filled<0>);
  add("", "ones", filled<1>);
  add("FullLike", "", [](Call c) -> Out {
    const DType dtype = dtype_argument(c, c.operand().dtype());
    return broadcast_to(astype(c.operand({"fill_value"}, 1), dtype), shape_of(c.operand()));
  });
  add("", "fill", [](Call c) -> Out {
    return broadcast_to(promoted(c, {c.argument({"value"})})[0], indices_of(c, {"dims"}, 0));
  });
  add("Tril", "", [](Call c) -> Out { return tril(c.operand(), c.integer("k", 0)); });
  add("Triu", "", [](Call c) -> Out { return triu(c.operand(), c.integer("k", 0)); });
  add("", "linalg.band_part", [](Call c) -> Out {
    return band_part(c.operand(), c.integer("num_lower"), c.integer("num_upper"));
  });
  add("Diag", "", [](Call c) -> Out { return diag(c.operand(), c.integer("k", 0)); });
  add("Diagonal", "linalg.diag_part",
      [](Call c) -> Out { return diagonal(matrices(c), c.integer("offset", c.integer("k", 0))); });
  add("Trace", "linalg.trace",
      [](Call c) -> Out { return trace(matrices(c), c.integer("offset", 0)); });
}

}  // namespace pullback::keras
