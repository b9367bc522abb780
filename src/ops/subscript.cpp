#include "pullback/ops/subscript.h"

#include <algorithm>
#include <cmath>

#include "ops/rules.h"
#include "ops/slice.h"
#include "ops/writes.h"
#include "pullback/ops/array.h"
#include "pullback/state.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

using namespace ops;
using detail::Access;

bool is_mask(const Index& entry) {
  const auto* tensor = std::get_if<Tensor>(&entry);
  return tensor != nullptr && tensor->dtype() == DType::kBool;
}

/// The axes of the array that an entry uses up.
int64_t axes_used(const Index& entry) {
  if (is_mask(entry)) return std::get<Tensor>(entry).rank();
  return std::holds_alternative<NewAxis>(entry) || std::holds_alternative<Ellipsis>(entry) ? 0 : 1;
}

int64_t axes_used(std::span<const Index> entries) {
  int64_t used = 0;
  for (const Index& entry : entries) used += axes_used(entry);
  return used;
}

void check_entries(const Tensor& x, std::span<const Index> entries) {
  int ellipses = 0;
  for (const Index& entry : entries) {
    ellipses += std::holds_alternative<Ellipsis>(entry);
    const auto* tensor = std::get_if<Tensor>(&entry);
    if (tensor != nullptr && !is_mask(entry) && !is_integer(tensor->dtype())) {
      fail("an index must be an integer, not {}", dtype_name(tensor->dtype()));
    }
  }
  if (ellipses > 1) fail("a subscript can have only one ellipsis");
  if (x.has_rank() && axes_used(entries) > x.rank())
    fail("{} indices are too many for rank {}", axes_used(entries), x.rank());
}

/// A slice's bound in the range of int64, or nothing if it is a tensor.
std::optional<int64_t> plain_bound(const Slice& range, bool is_stop) {
  const std::optional<Operand>& given = is_stop ? range.stop : range.start;
  if (!given) return is_stop == (range.step > 0) ? INT64_MAX : is_stop ? INT64_MIN : 0;
  if (Access::tensor(*given).defined()) return std::nullopt;
  const double number = Access::rounded_number(*given);
  if (!(number == std::floor(number))) fail("the bound of a slice must be an integer");
  // No axis is so long that rounding to a double could move a bound within it.
  return number >= 0x1p63    ? INT64_MAX
         : number <= -0x1p63 ? INT64_MIN
                             : static_cast<int64_t>(number);
}

Tensor bound(const Slice& range, bool is_stop) {
  const std::optional<int64_t> plain = plain_bound(range, is_stop);
  if (plain) return scalar(*plain, DType::kInt64);
  return scalar(Ints(Access::tensor(*(is_stop ? range.stop : range.start))).tensor(),
                DType::kInt64);
}

/// A view by plain numbers, made without the ops. Nothing if the subscript has a tensor.
std::optional<Array> plain_view(Array array, std::span<const Index> entries) {
  const auto narrow = [&](size_t axis, int64_t start, int64_t length) {
    array.shape[axis] = length;
    if (array.size() != 0)
      array.data += start * array.strides[axis] * static_cast<int64_t>(item_size(array.dtype));
  };
  size_t axis = 0;
  for (const Index& entry : entries) {
    if (const auto* index = std::get_if<int64_t>(&entry)) {
      const int64_t length = array.shape[axis];
      if (*index < -length || *index >= length)
        fail("index {} is out of range for an axis of length {}", *index, length);
      narrow(axis, *index < 0 ? *index + length : *index, 1);
      array.shape.erase(axis);
      array.strides.erase(axis);
    } else if (const auto* given = std::get_if<Slice>(&entry)) {
      const std::optional<int64_t> start = plain_bound(*given, false);
      const std::optional<int64_t> stop = plain_bound(*given, true);
      if (!start || !stop) return std::nullopt;
      const Range range = resolve_range(array.shape[axis], *start, *stop, given->step);
      narrow(axis, range.start, range.length);
      if (range.length > 1) array.strides[axis] *= range.step;
      ++axis;
    } else if (std::holds_alternative<NewAxis>(entry)) {
      array.shape.insert(axis, 1);
      array.strides.insert(axis++, 1);
    } else if (std::holds_alternative<Ellipsis>(entry)) {
      axis = array.rank() - axes_used(entries.subspan(&entry - entries.data()));
    } else {
      return std::nullopt;
    }
  }
  return array;
}

/// What is left of a subscript once its slices and new axes have been applied.
struct Picking {
  Tensor view;
  Shape axes;  ///< Those after an ellipsis count from the end, so that no rank is needed.
  Tensors indices;
  bool adjacent = true;

  void add(int64_t axis, const Index& entry) {
    if (!is_mask(entry)) {
      const auto* index = std::get_if<int64_t>(&entry);
      axes.push_back(axis);
      indices.push_back(index != nullptr ? scalar(*index, DType::kInt64) : std::get<Tensor>(entry));
      return;
    }
    const auto& given = std::get<Tensor>(entry);
    const Tensor mask = given.rank() == 0 ? ravel(given) : given;
    const Tensor spanned = take(shape_of(view), arange(axis, axis + mask.rank()));
    for (const Tensor& coordinates :
         nonzero(checked(mask, equal(shape_of(mask), spanned),
                         "a mask must have the shape of the axes that it spans"))) {
      add(axis++, coordinates);
    }
  }

  [[nodiscard]] bool has_arrays() const {
    return std::any_of(indices.begin(), indices.end(),
                       [](const Tensor& index) { return !index.has_rank() || index.rank() > 0; });
  }

  /// Makes the picked axes neighbours, at the place where NumPy puts the axes of the indices.
  void gather_axes() {
    const Dims picked = normalize_axes(axes, view.rank());
    axes = picked.to_vector();
    if (adjacent) return;
    Dims order = picked;
    for (const int64_t axis : iota(view.rank())) {
      if (!picked.contains(axis)) order.push_back(axis);
    }
    view = transpose(view, order.to_vector());
    axes = iota(picked.size()).to_vector();
  }

  /// The sum of each index times its axis's stride.
  [[nodiscard]] Tensor offsets(const Tensor& strides) const {
    Tensor total = scalar(0, DType::kInt64);
    for (size_t i = 0; i < axes.size(); ++i) {
      total = total + wrap_index(indices[i], size_of(view, axes[i])) *
                          take(strides, static_cast<int64_t>(i));
    }
    return total;
  }
};

Picking apply_ranges(const Tensor& x, std::span<const Index> entries) {
  // Where each entry lies once the new axes are there. A mask of rank 0 makes one to pick from.
  const auto is_new = [](const Index& entry) {
    return axes_used(entry) == 0 && !std::holds_alternative<Ellipsis>(entry);
  };
  Shape places;
  Shape added;
  int64_t axis = 0;
  for (const Index& entry : entries) {
    const auto rest = entries.subspan(places.size());
    if (std::holds_alternative<Ellipsis>(entry))
      axis = -axes_used(rest) - std::count_if(rest.begin(), rest.end(), is_new);
    places.push_back(axis);
    if (is_new(entry)) added.push_back(axis);
    axis += is_new(entry) ? 1 : axes_used(entry);
  }
  Picking picking{added.empty() ? x : expand_dims(x, added)};
  bool interrupted = false;
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto* range = std::get_if<Slice>(&entries[i]);
    if (range != nullptr && (range->start || range->stop || range->step != 1)) {
      picking.view =
          slice(picking.view, bound(*range, false), bound(*range, true), places[i], range->step);
    }
    if (std::holds_alternative<int64_t>(entries[i]) || std::holds_alternative<Tensor>(entries[i])) {
      picking.adjacent &= !interrupted;
      picking.add(places[i], entries[i]);
    } else {
      interrupted = !picking.axes.empty();
    }
  }
  return picking;
}

Tensor pick(Picking picking) {
  if (picking.axes.size() == 1 || !picking.has_arrays()) {
    // Each axis that goes moves those that are counted past it.
    const Shape& axes = picking.axes;
    for (size_t i = 0; i < axes.size(); ++i) {
      picking.view = take(picking.view, picking.indices[i],
                          axes[i] < 0 ? axes[i] : axes[i] - static_cast<int64_t>(i));
    }
    return picking.view;
  }
  picking.gather_axes();
  const Tensor& view = picking.view;
  const int64_t first = picking.axes.front();
  const int64_t end = picking.axes.back() + 1;
  const Tensor lengths = shape_part(view, first, end);
  const Tensor flat = reshape(view, concatenate({shape_part(view, 0, first), prod(lengths, 0, true),
                                                 shape_part(view, end)}));
  return take(flat, picking.offsets(cumprod(lengths, 0, {.exclusive = true, .reverse = true})),
              first);
}

Tensor values_for(const Tensor& x, const Operand& values) {
  return astype(ir::as_tensor(values, x.dtype()), x.dtype());
}

/// Writes only the picked elements, so that a few of a large array cost little.
void write_picked(Picking picking, const Tensor& values) {
  picking.gather_axes();
  const Array& array = ir::array_of(picking.view);
  require_writable(array);
  const auto first = static_cast<size_t>(picking.axes.front());
  const size_t end = picking.axes.back() + 1;
  Tensor offsets = scalar(0, DType::kInt64);
  for (size_t axis = 0; axis < array.rank(); axis = axis == first ? end : axis + 1) {
    const Tensor steps =
        axis == first ? picking.offsets(Tensor::from(array.strides.sub(first, end).to_vector()))
                      : arange(0, array.shape[axis]) * array.strides[axis];
    offsets = expand_dims(offsets, arange(-steps.rank(), 0)) + steps;
  }
  const Array places = contiguous(ir::array_of(offsets));
  const Array source = clone(ir::array_of(values).broadcast(places.shape));
  with_width(item_size(array.dtype), [&]<class T>() {
    for (int64_t i = 0, count = places.size(); i < count; ++i)
      array.as<T>()[places.as<int64_t>()[i]] = source.as<T>()[i];
  });
}

}  // namespace

Tensor at(const Tensor& x, const std::vector<Index>& indices) {
  check_entries(x, indices);
  if (x.has_data()) {
    if (auto view = plain_view(ir::array_of(x), indices)) return ir::wrap(std::move(*view));
  }
  return pick(apply_ranges(x, indices));
}

Tensor replace_at(const Tensor& x, const std::vector<Index>& indices, const Operand& values) {
  const Tensor places = at(reshape(arange(0, size_of(x)), shape_of(x)), indices);
  return reshape(scatter(ravel(x), places, values_for(x, values)), shape_of(x));
}

void assign_at(const Tensor& x, const std::vector<Index>& indices, const Operand& values) {
  if (!x.has_data())
    fail("a graph's value cannot change; use replace_at, or assign_scatter for a variable");
  check_entries(x, indices);
  if (auto view = plain_view(ir::array_of(x), indices)) {
    assign(ir::wrap(std::move(*view)), values);
    return;
  }
  Picking picking = apply_ranges(x, indices);
  if (picking.axes.empty()) {
    assign(picking.view, values);
  } else if (x.dtype() == DType::kString) {
    assign(x, replace_at(x, indices, values));
  } else {
    write_picked(std::move(picking), values_for(x, values));
  }
}

}  // namespace pullback
