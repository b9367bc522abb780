#pragma once

#include <span>
#include <vector>

#include "analysis/batch_axes.h"
#include "runtime/runner.h"

namespace pullback::dataset {

/// A batch of any size, cut into micro-batches for a graph whose inputs have a fixed batch size.
class MicroBatches {
 public:
  /// Both must outlive this object. `axes` is only asked if a feed does not fit its input.
  MicroBatches(std::span<const runtime::Feed> feeds, const analysis::BatchAxes& axes);

  /// Whether the graph takes the feeds as they are. They are then the only micro-batch.
  [[nodiscard]] bool whole() const { return length_ == 0; }
  [[nodiscard]] int64_t count() const { return whole() ? 1 : divide_up(rows_, length_); }
  /// The examples in the batch, unless it is whole.
  [[nodiscard]] int64_t rows() const { return rows_; }
  /// The graph's batch size, unless the batch is whole.
  [[nodiscard]] int64_t length() const { return length_; }
  /// The examples in one micro-batch: `length`, or fewer in the last.
  [[nodiscard]] int64_t rows_in(int64_t index) const;
  /// The axis along which a feed is cut; nothing if each micro-batch gets all of it.
  [[nodiscard]] std::optional<size_t> cut_axis(const runtime::Feed& feed) const;
  /// Whether `value` differs between the micro-batches.
  [[nodiscard]] bool varies(const ir::Value* value) const;

  /// The feeds of one micro-batch. A short one is padded with copies of its last example.
  [[nodiscard]] std::vector<runtime::Feed> feeds(int64_t index) const;
  /// One micro-batch's part of an array that has the examples along `axis`.
  [[nodiscard]] Array part(const Array& array, int64_t index, size_t axis = 0) const;
  /// The same, padded as the feeds are.
  [[nodiscard]] Array padded_part(const Array& array, int64_t index, size_t axis) const;
  /// The results of all micro-batches for `value` as one array, without the padding. They have the
  /// examples along `axis`, by default that of the value.
  [[nodiscard]] Array join(const ir::Value* value, const std::vector<Array>& results,
                           std::optional<size_t> axis = {}) const;

 private:
  std::span<const runtime::Feed> feeds_;
  const analysis::BatchAxes& axes_;
  int64_t rows_ = 0;
  int64_t length_ = 0;
};

/// `Runner::run`, in micro-batches if need be. `axes` are those for computing `fetches`.
std::vector<Datum> run_in_micro_batches(runtime::Runner& runner, std::span<runtime::Feed> feeds,
                                        const ir::Values& fetches, const analysis::BatchAxes& axes,
                                        const runtime::RunOptions& options = {});

/// A view of `array` with one axis in another place, if it has that many axes.
Array with_axis_moved(const Array& array, size_t from, size_t to);

}  // namespace pullback::dataset
