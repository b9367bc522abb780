#include "dataset/micro_batches.h"

#include <algorithm>

#include "analysis/queries.h"
#include "graph/all_ops.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// The batch size that a feed's value declares, if the feed fits it in all else; otherwise 0.
int64_t declared_batch(const runtime::Feed& feed) {
  const auto* array = std::get_if<Array>(&feed.datum);
  const std::optional<Dims>& shape = feed.value->type.shape;
  if (array == nullptr || !shape || shape->empty() || shape->size() != array->rank()) return 0;
  if (!feed.value->node->is(ops::kPlaceholder)) return 0;
  for (size_t axis = 1; axis < shape->size(); ++axis) {
    if ((*shape)[axis] != kUnknown && (*shape)[axis] != array->shape[axis]) return 0;
  }
  // A vector of fixed length is more likely one example than a batch of numbers.
  return shape->size() == 1 && (*shape)[0] > 1 ? 0 : (*shape)[0];
}

}  // namespace

MicroBatches::MicroBatches(std::span<const runtime::Feed> feeds) : feeds_(feeds) {
  for (const runtime::Feed& feed : feeds) {
    const int64_t declared = declared_batch(feed);
    if (declared <= 0) continue;
    const int64_t given = std::get<Array>(feed.datum).shape[0];
    if (given == declared || given == 0) continue;
    rows_ = given;
    length_ = declared;
    return;
  }
}

int64_t MicroBatches::rows_in(int64_t index) const {
  return std::min(length_, rows_ - index * length_);
}

bool MicroBatches::cuts(const runtime::Feed& feed) const {
  const auto* array = std::get_if<Array>(&feed.datum);
  if (whole() || array == nullptr || array->rank() == 0 || array->shape[0] != rows_) return false;
  const std::optional<Dims>& shape = feed.value->type.shape;
  return !shape || shape->empty() || (*shape)[0] != rows_;
}

Array MicroBatches::part(const Array& array, int64_t index) const {
  return whole() ? array : array.narrowed(0, index * length_, rows_in(index));
}

std::vector<runtime::Feed> MicroBatches::feeds(int64_t index) const {
  std::vector<runtime::Feed> result(feeds_.begin(), feeds_.end());
  for (runtime::Feed& feed : result) {
    if (!cuts(feed)) continue;
    const Array rows = part(std::get<Array>(feed.datum), index);
    const int64_t present = rows.shape[0];
    feed.datum = rows;
    if (present == length_) continue;
    // Zeros might give NaN, which a weight of zero would not keep out of the gradient.
    const Array filled = Array::empty(rows.dtype, pullback::join({length_}, rows.shape.sub(1)));
    copy(rows, filled.narrowed(0, 0, present));
    copy(rows.narrowed(0, present - 1, 1), filled.narrowed(0, present, length_ - present));
    feed.datum = filled;
  }
  return result;
}

Array MicroBatches::join(const ir::Value* value, const std::vector<Array>& results) const {
  const Array& first = results.front();
  if (whole()) return first;
  const bool batched = first.rank() > 0 && first.shape[0] == length_;
  const bool alike = std::ranges::all_of(
      results, [&](const Array& result) { return result.shape == first.shape; });
  if (!alike || (!batched && length_ != 1)) {
    fail("the model takes {} examples at a time, and its results for {}, {}, cannot be joined",
         length_, describe(value), describe(first));
  }
  Array joined =
      Array::empty(first.dtype, pullback::join({rows_}, first.shape.sub(batched ? 1 : 0)));
  for (int64_t index = 0; index < count(); ++index) {
    const Array& result = results[index];
    copy(batched ? result.narrowed(0, 0, rows_in(index)) : result, part(joined, index));
  }
  if (joined.dtype == DType::kString) own_strings(joined);
  return joined;
}

std::vector<Datum> run_in_micro_batches(runtime::Runner& runner, std::span<runtime::Feed> feeds,
                                        const ir::Values& fetches,
                                        const runtime::RunOptions& options) {
  const MicroBatches micro_batches(feeds);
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
  ir::Values cut;
  for (const runtime::Feed& feed : feeds) {
    if (micro_batches.cuts(feed)) cut.push_back(feed.value);
  }
  std::vector<Datum> results(fetches.size());
  for (size_t i = 0; i < fetches.size(); ++i) {
    if (std::ssize(parts[i]) != micro_batches.count()) continue;
    results[i] = analysis::depends_on(fetches[i], cut) ? micro_batches.join(fetches[i], parts[i])
                                                       : parts[i].front();
  }
  return results;
}

}  // namespace pullback::dataset
