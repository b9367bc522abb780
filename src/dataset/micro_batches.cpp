#include "dataset/micro_batches.h"

#include <algorithm>

#include "analysis/queries.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// The axis along which a feed differs from the shape that its input declares, if there is just
/// one.
std::optional<size_t> misfit_axis(const runtime::Feed& feed) {
  const auto* array = std::get_if<Array>(&feed.datum);
  const std::optional<Dims>& shape = feed.value->type.shape;
  if (array == nullptr || !shape || shape->size() != array->rank()) return std::nullopt;
  if (!feed.value->node->is(ops::kPlaceholder)) return std::nullopt;
  std::optional<size_t> found;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    if ((*shape)[axis] == kUnknown || (*shape)[axis] == array->shape[axis]) continue;
    if (found || (*shape)[axis] == 0 || array->shape[axis] == 0) return std::nullopt;
    found = axis;
  }
  return found;
}

Dims with_length(Dims shape, size_t axis, int64_t length) {
  shape[axis] = length;
  return shape;
}

}  // namespace

MicroBatches::MicroBatches(std::span<const runtime::Feed> feeds, const analysis::BatchAxes& axes)
    : feeds_(feeds), axes_(axes) {
  for (const runtime::Feed& feed : feeds) {
    const std::optional<size_t> axis = misfit_axis(feed);
    if (!axis) continue;
    const auto& array = std::get<Array>(feed.datum);
    if (axes.of(feed.value) == axis) {
      rows_ = array.shape[*axis];
      length_ = (*feed.value->type.shape)[*axis];
      return;
    }
    if (axis != 0 || array.rank() == 1 || feed.value != axes.main_input()) continue;
    const auto& [examples, source] = axes.answer();
    fail("{}: the feed for {} is {}, but must be {}; it is not cut into batches, because {}",
         feed.value->node->region->module->label, describe(feed.value), describe(array),
         to_string(feed.value->type),
         examples ? fmt::format("the model has its examples along axis {}", *examples) : source);
  }
}

int64_t MicroBatches::rows_in(int64_t index) const {
  return std::min(length_, rows_ - index * length_);
}

std::optional<size_t> MicroBatches::cut_axis(const runtime::Feed& feed) const {
  const auto* array = std::get_if<Array>(&feed.datum);
  const std::optional<size_t> axis =
      whole() || array == nullptr ? std::nullopt : axes_.of(feed.value);
  if (!axis || *axis >= array->rank() || array->shape[*axis] != rows_) return std::nullopt;
  const std::optional<Dims>& shape = feed.value->type.shape;
  return shape && (*shape)[*axis] == rows_ ? std::nullopt : axis;
}

bool MicroBatches::varies(const ir::Value* value) const {
  ir::Values cut;
  for (const runtime::Feed& feed : feeds_) {
    if (cut_axis(feed)) cut.push_back(feed.value);
  }
  return !cut.empty() && analysis::depends_on(value, cut);
}

Array MicroBatches::part(const Array& array, int64_t index, size_t axis) const {
  return whole() ? array : array.narrowed(axis, index * length_, rows_in(index));
}

Array MicroBatches::padded_part(const Array& array, int64_t index, size_t axis) const {
  Array rows = part(array, index, axis);
  const int64_t present = rows_in(index);
  if (whole() || present == length_) return rows;
  // Zeros might give NaN, which a weight of zero would not keep out of the gradient.
  Array filled = Array::empty(rows.dtype, with_length(rows.shape, axis, length_));
  copy(rows, filled.narrowed(axis, 0, present));
  copy(rows.narrowed(axis, present - 1, 1), filled.narrowed(axis, present, length_ - present));
  return filled;
}

std::vector<runtime::Feed> MicroBatches::feeds(int64_t index) const {
  std::vector<runtime::Feed> result(feeds_.begin(), feeds_.end());
  for (runtime::Feed& feed : result) {
    if (const std::optional<size_t> axis = cut_axis(feed))
      feed.datum = padded_part(std::get<Array>(feed.datum), index, *axis);
  }
  return result;
}

Array MicroBatches::join(const ir::Value* value, const std::vector<Array>& results,
                         std::optional<size_t> axis) const {
  const Array& first = results.front();
  if (whole()) return first;
  if (!axis) axis = axes_.of(value);
  const bool batched = axis && *axis < first.rank() && first.shape[*axis] == length_;
  const bool alike = std::ranges::all_of(
      results, [&](const Array& result) { return result.shape == first.shape; });
  if (!alike || (!batched && length_ != 1)) {
    fail("the model takes {} examples at a time, and its results for {}, {}, cannot be joined",
         length_, describe(value), describe(first));
  }
  const size_t along = batched ? *axis : 0;
  Array joined = Array::empty(first.dtype, batched ? with_length(first.shape, along, rows_)
                                                   : pullback::join({rows_}, first.shape));
  for (int64_t index = 0; index < count(); ++index) {
    const Array& result = results[index];
    copy(batched ? result.narrowed(along, 0, rows_in(index)) : result, part(joined, index, along));
  }
  if (joined.dtype == DType::kString) own_strings(joined);
  return joined;
}

std::vector<Datum> run_in_micro_batches(runtime::Runner& runner, std::span<runtime::Feed> feeds,
                                        const ir::Values& fetches, const analysis::BatchAxes& axes,
                                        const runtime::RunOptions& options) {
  const MicroBatches micro_batches(feeds, axes);
  if (micro_batches.whole()) return runner.run(feeds, fetches, options);
  std::vector<std::vector<Array>> parts(fetches.size());
  for (int64_t index = 0; index < micro_batches.count(); ++index) {
    std::vector<runtime::Feed> given = micro_batches.feeds(index);
    std::vector<Datum> results = runner.run(given, fetches, options);
    for (size_t i = 0; i < fetches.size(); ++i) {
      if (std::holds_alternative<List>(results[i])) {
        fail("the model takes {} examples at a time, and its lists for {} cannot be joined",
             micro_batches.length(), describe(fetches[i]));
      }
      if (auto* array = std::get_if<Array>(&results[i])) parts[i].push_back(std::move(*array));
    }
  }
  std::vector<Datum> results(fetches.size());
  for (size_t i = 0; i < fetches.size(); ++i) {
    if (std::ssize(parts[i]) != micro_batches.count()) continue;
    results[i] = micro_batches.varies(fetches[i]) ? micro_batches.join(fetches[i], parts[i])
                                                  : parts[i].front();
  }
  return results;
}

Array with_axis_moved(const Array& array, size_t from, size_t to) {
  if (from == to || std::max(from, to) >= array.rank()) return array;
  Dims order = iota(array.rank());
  order.erase(from);
  order.insert(to, static_cast<int64_t>(from));
  return array.transposed(order);
}

}  // namespace pullback::dataset
