// Attention, a band of queries at a time, so that its memory grows only linearly with the length.
// The products are the vendor's, and the backward pass computes the weights again.
#include <algorithm>

#include "backends/gpu/kernels.h"
#include "backends/gpu/launch.h"
#include "backends/gpu/product.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

/// The weights that exist at a time, unless the fewest rows of a band have more.
constexpr int64_t kMostWeights = int64_t{1} << 25;
constexpr int64_t kFewestRows = 64;

Array transposed(Array x) {
  const size_t last = x.rank() - 1;
  std::swap(x.shape[last - 1], x.shape[last]);
  std::swap(x.strides[last - 1], x.strides[last]);
  return x;
}

class Attention {
 public:
  explicit Attention(Call& call)
      : call_(call),
        batch_(call.shape().sub(0, call.shape().size() - 2)),
        queries_(heads_of(call.input(0))),
        keys_(heads_of(call.input(1))),
        values_(heads_of(call.input(2))),
        length_(queries_.shape[batch_.size()]),
        positions_(keys_.shape.back()),
        step_(round_up(positions_, 4)),  // Tensor cores need rows of whole 16 bytes.
        band_(std::max(kFewestRows, kMostWeights / std::max<int64_t>(product(batch_) * step_, 1))) {
  }

  void forward() {
    const Array& result = output(0, 1);
    if (result.size() == 0) return;
    if (positions_ == 0) return fill_zeros(result);
    for (row_ = 0; row_ < length_; row_ += band_) {
      const Array weights = scores(band_of(queries_), keys_);
      weigh(weights, {});
      multiply(call_, weights, values_, band_of(result));
    }
  }

  void backward() {
    const Array& d_queries = output(0, 1);
    const Array& d_keys = output(1, 0);
    const Array& d_values = output(2, 1);
    if (length_ == 0 || positions_ == 0 || batch_.contains(0)) {
      for (const Array* result : {&d_queries, &d_keys, &d_values}) fill_zeros(*result);
      return;
    }
    const Array cotangent = call_.input(call_.inputs.size() - 1)
                                .broadcast(join(batch_, {length_, values_.shape.back()}));
    for (row_ = 0; row_ < length_; row_ += band_) {
      const Array weights = scores(band_of(queries_), keys_);
      const Array d_scores = scores(band_of(cotangent), transposed(values_));
      weigh(weights, d_scores);
      multiply(call_, d_scores, transposed(keys_), band_of(d_queries));
      sum_over_queries(d_scores, band_of(queries_), transposed(d_keys));
      sum_over_queries(weights, band_of(cotangent), d_values);
    }
  }

 private:
  [[nodiscard]] Array heads_of(const Array& x) const {
    return x.broadcast(join(batch_, x.shape.sub(x.rank() - 2)));
  }

  [[nodiscard]] Array band_of(const Array& x) const {
    return x.narrowed(batch_.size(), row_, std::min(band_, length_ - row_));
  }

  /// Output `i`, with the axes of the batch where input `i` has them in memory, and the first or
  /// the second axis of its matrices last. Heads that were views of one projection are then joined
  /// again without a copy.
  const Array& output(size_t i, size_t innermost) {
    const Dims& shape = call_.shape(i);
    const Array& model = call_.input(i);
    Dims order = model.rank() == shape.size() ? memory_order(model.shape, model.strides)
                                              : iota(shape.size());
    const auto axis = static_cast<int64_t>(batch_.size() + innermost);
    order.erase(std::ranges::find(order, axis) - order.begin());
    order.push_back(axis);
    return call_.allocate(i, strides_in_order(shape, order));
  }

  [[nodiscard]] Array scores(const Array& a, const Array& b) const {
    const Array padded = call_.scratch(a.dtype, join(batch_, {a.shape[batch_.size()], step_}));
    Array result = padded.narrowed(batch_.size() + 1, 0, positions_);
    multiply(call_, a, b, result);
    return result;
  }

  void weigh(const Array& scores, const Array& cotangent) const {
    const Dims rows = scores.shape.sub(0, scores.rank() - 1);
    Array mask;
    Dims strides(rows.size(), 0);
    if (call_.attributes.flag("masked")) {
      mask = band_of(call_.input(3).broadcast(join(batch_, {length_, positions_})));
      strides = mask.strides.sub(0, rows.size());
    }
    const Walk walk(rows, {&strides, 1}, iota(rows.size()), 1);
    const auto dtype = call_.attributes.get<DType>("dtype");
    const int rounding = dtype == DType::kFloat16    ? 1
                         : dtype == DType::kBFloat16 ? 2
                         : dtype == DType::kFloat32  ? 3
                                                     : 0;
    const int64_t count = product(rows);
    const int64_t width =
        positions_ > 1024 || (positions_ > 128 && count < 4 * gpu_of(call_).properties().units)
            ? kGroup
            : 32;
    launch(gpu_of(call_), "attention_weights", groups_for(count * width),
           {scores, cotangent, mask, count, positions_, step_, width, walk.extents, walk.strides[0],
            mask.defined() ? mask.strides.back() : 0, call_.attributes.get<double>("scale"),
            rounding, call_.attributes.flag("zero_nan")});
  }

  /// Adds a' b to `sums`, or in the first band writes it. The heads of a group that shares its keys
  /// count as more queries.
  void sum_over_queries(Array a, Array b, const Array& sums) const {
    if (call_.attributes.flag("grouped")) {
      for (Array* x : {&a, &b}) {
        Dims shape = x->shape;
        shape[batch_.size()] *= std::exchange(shape[batch_.size() - 1], 1);
        *x = x->reshaped(shape, *call_.environment.scratch);
      }
    }
    multiply(call_, transposed(a), b, sums, {.accumulates = row_ > 0});
  }

  Call& call_;
  Dims batch_;
  Array queries_;
  Array keys_;
  Array values_;
  int64_t length_;  ///< The number of queries.
  int64_t positions_;
  int64_t step_;  ///< Between rows of weights.
  int64_t band_;
  int64_t row_ = 0;  ///< Where the current band starts.
};

}  // namespace

ir::Kernels attention_kernels() {
  return {{ops::kAttention, [](Call& call) { Attention(call).forward(); }, ir::kComputes},
          {ops::kAttentionBackward, [](Call& call) { Attention(call).backward(); }, ir::kComputes}};
}

}  // namespace pullback::gpu
