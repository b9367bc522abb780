#pragma once

#include <span>
#include <vector>

#include "runtime/runner.h"

namespace pullback::dataset {

/// A batch of any size, cut into micro-batches for a graph whose inputs have a fixed batch size.
class MicroBatches {
 public:
  /// The feeds must outlive this object.
  explicit MicroBatches(std::span<const runtime::Feed> feeds);

  /// Whether the graph takes the feeds as they are. They are then the only micro-batch.
  [[nodiscard]] bool whole() const { return length_ == 0; }
  [[nodiscard]] int64_t count() const { return whole() ? 1 : divide_up(rows_, length_); }
  /// The examples in the batch, unless it is whole.
  [[nodiscard]] int64_t rows() const { return rows_; }
  /// The graph's batch size, unless the batch is whole.
  [[nodiscard]] int64_t length() const { return length_; }
  /// The examples in one micro-batch: `length`, or fewer in the last.
  [[nodiscard]] int64_t rows_in(int64_t index) const;
  /// Whether a feed is cut, rather than given whole to each micro-batch.
  [[nodiscard]] bool cuts(const runtime::Feed& feed) const;

  /// The feeds of one micro-batch. A short one is padded with copies of its last example.
  [[nodiscard]] std::vector<runtime::Feed> feeds(int64_t index) const;
  /// One micro-batch's rows of an array that has a row for each example.
  [[nodiscard]] Array part(const Array& array, int64_t index) const;
  /// The results of all micro-batches for `value` as one array, without the rows of the padding.
  [[nodiscard]] Array join(const ir::Value* value, const std::vector<Array>& results) const;

 private:
  std::span<const runtime::Feed> feeds_;
  int64_t rows_ = 0;
  int64_t length_ = 0;
};

/// `Runner::run`, in micro-batches if need be.
std::vector<Datum> run_in_micro_batches(runtime::Runner& runner, std::span<runtime::Feed> feeds,
                                        const ir::Values& fetches,
                                        const runtime::RunOptions& options = {});

}  // namespace pullback::dataset
