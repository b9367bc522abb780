#include "pullback/ops/indexing.h"

#include <algorithm>
#include <limits>

#include "bindings.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

using std::int64_t;

Tensor take_slices(const Tensor& x, const Tensor& indices, int64_t axis) {
  return take(x, indices, axis);
}

template <auto kFunction>
Tensor scatter_by(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
                  const std::string& combine) {
  return kFunction(x, indices, updates, axis, combine_named(combine));
}

Tensor scatter_coordinates(const Tensor& x, const Tensor& indices, const Tensor& updates,
                           const std::string& combine) {
  return scatter_nd(x, indices, updates, combine_named(combine));
}

/// One entry of a subscript.
struct Index {
  enum Form : std::uint8_t { kNewAxis, kEllipsis, kSlice, kOne, kMany };

  explicit Index(nb::handle entry) : object(entry) {
    if (entry.is_none() || entry.is(Py_Ellipsis) || PySlice_Check(entry.ptr())) {
      form = entry.is_none() ? kNewAxis : entry.is(Py_Ellipsis) ? kEllipsis : kSlice;
      return;
    }
    positions = Convert<Tensor>::from(entry);
    if (!is_integer(positions.dtype())) {
      fail("an index must be an integer, not {}", dtype_name(positions.dtype()));
    }
    form = positions.has_rank() && positions.rank() == 0 ? kOne : kMany;
  }

  [[nodiscard]] bool uses_axis() const { return form >= kSlice; }
  [[nodiscard]] bool picks() const { return form >= kOne; }

  /// Applies the entry to `axis`, or puts a new axis there.
  [[nodiscard]] Tensor apply(const Tensor& x, int64_t axis) const {
    if (form == kNewAxis) return expand_dims(x, axis);
    if (form == kOne && positions.has_data()) return take(x, positions.item<int64_t>(), axis);
    if (picks()) return take(x, positions, axis);
    const nb::object given = object.attr("step");
    int64_t step = 1;
    if (!given.is_none() && !nb::try_cast(given, step)) wrong_type("an integer step", given);
    const auto bound = [&](const char* name, bool at_end) {
      using Limits = std::numeric_limits<int64_t>;
      const nb::object value = object.attr(name);
      if (!value.is_none()) return Convert<Ints>::from(value);
      return Ints(at_end ? Limits::max() : step > 0 ? 0 : Limits::min());
    };
    return slice(x, bound("start", step < 0), bound("stop", step > 0), axis, step);
  }

  nb::handle object;
  Form form;
  Tensor positions;
};

/// Refuses the subscripts for which NumPy does more than apply each entry to its own axis.
void check_subscript(const Tensor& x, const std::vector<Index>& entries) {
  if (std::ranges::count(entries, Index::kEllipsis, &Index::form) > 1) {
    fail("a subscript can have only one ellipsis");
  }
  const auto used = std::ranges::count_if(entries, &Index::uses_axis);
  if (x.has_rank() && used > x.rank()) fail("{} indices are too many for rank {}", used, x.rank());
  int runs = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].picks() && (i == 0 || !entries[i - 1].picks())) ++runs;
  }
  const auto arrays = std::ranges::count(entries, Index::kMany, &Index::form);
  if (arrays > 1 || (arrays == 1 && runs > 1)) {
    fail("a subscript can have one array of indices, next to its integers; use gather_nd for more");
  }
}

}  // namespace

Combine combine_named(const std::string& name) {
  return static_cast<Combine>(
      choose("combine", name, {"replace", "add", "multiply", "min", "max"}));
}

Tensor subscript(const Tensor& x, nb::handle index) {
  std::vector<Index> entries;
  const nb::tuple tuple =
      PyTuple_Check(index.ptr()) ? nb::borrow<nb::tuple>(index) : nb::make_tuple(index);
  for (const nb::handle entry : tuple) entries.emplace_back(entry);
  check_subscript(x, entries);

  // Working outward from the ellipsis leaves the other entries' axes where they were, and needs no
  // rank: those before it count from the start, and those after it from the end.
  const auto ellipsis = std::ranges::find(entries, Index::kEllipsis, &Index::form);
  const auto used = [](auto first, auto last) {
    return std::ranges::count_if(first, last, &Index::uses_axis);
  };
  Tensor result = x;
  for (auto entry = ellipsis; entry != entries.begin();) {
    --entry;
    result = entry->apply(result, used(entries.begin(), entry));
  }
  for (auto entry = ellipsis; entry != entries.end() && ++entry != entries.end();) {
    result = entry->apply(result, -1 - used(entry + 1, entries.end()));
  }
  return result;
}

void bind_indexing(nb::module_& module) {
  define(module, "take", take_slices,
         "The slices of `x` at `indices` along `axis`, which the axes of `indices` replace.", "x"_a,
         "indices"_a, "axis"_a = 0);
  define(module, "scatter", scatter_by<scatter>,
         "`x` with `updates` written to the places that `take(x, indices, axis)` reads.\n\n"
         "`combine` is \"replace\", \"add\", \"multiply\", \"min\" or \"max\".",
         "x"_a, "indices"_a, "updates"_a, "axis"_a = 0, nb::kw_only(), "combine"_a = "replace");
  define(module, "take_along_axis", take_along_axis,
         "For each element of `indices`, the element of `x` at that index along `axis`.", "x"_a,
         "indices"_a, "axis"_a);
  define(module, "scatter_along_axis", scatter_by<scatter_along_axis>,
         "`x` with `updates` written to the places that `take_along_axis` reads.", "x"_a,
         "indices"_a, "updates"_a, "axis"_a, nb::kw_only(), "combine"_a = "replace");
  define(module, "gather_nd", gather_nd,
         "The slices of `x` whose leading coordinates lie along the last axis of `indices`.", "x"_a,
         "indices"_a, nb::kw_only(), "batch_dims"_a = 0);
  define(module, "scatter_nd", scatter_coordinates,
         "`x` with `updates` written to the places that `gather_nd` reads.", "x"_a, "indices"_a,
         "updates"_a, nb::kw_only(), "combine"_a = "replace");
  define(module, "argwhere", argwhere,
         "The coordinates of the elements that are not zero, one row for each.", "x"_a);
  define(module, "one_hot", one_hot, "A new last axis of length `depth` that is 1 at each index.",
         "indices"_a, "depth"_a, "dtype"_a = "float32");
}

}  // namespace pullback::python
