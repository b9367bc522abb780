// The cross-entropy of a last layer, a band of rows at a time. The band's logits turn into their
// own cotangent in place.
#include <algorithm>

#include "backends/gpu/copy.h"
#include "backends/gpu/kernels.h"
#include "backends/gpu/product.h"
#include "backends/gpu/reduce.h"
#include "ops/cross_entropy.h"

namespace pullback::gpu {
namespace {

using ir::Call;
using At = ops::CrossEntropyOperands;

/// The logits that exist at a time, for each of the device's units. A larger device needs more rows
/// in a product to be busy.
constexpr int64_t kBandBytesPerUnit = 2 << 20;
constexpr int64_t kRowsPerTile = 128;
/// Libraries are faster on rows that start at a multiple of this.
constexpr int64_t kRowAlignment = 16;

Array swapped(const Array& matrix) { return matrix.transposed({1, 0}); }

class CrossEntropyBands {
 public:
  explicit CrossEntropyBands(Call& call)
      : call_(call),
        is_backward_(call.op.is(ops::kLinearCrossEntropyBackward)),
        at_(call.inputs.size(), is_backward_),
        count_(call.input(At::kLabels).size()),
        classes_(call.input(At::matrix(0)).shape[1]),
        dtype_(call.types[At::kLosses].dtype) {}

  void run() {
    for (size_t i = 0; i < call_.outputs.size(); ++i) allocate(i);
    for (const size_t i : {At::kLabels, At::kWeights}) call_.inputs[i] = as_rows(call_.input(i));
    if (is_backward_) call_.inputs[at_.cotangent()] = as_rows(call_.input(at_.cotangent()));
    for (size_t i = 0; i < at_.products; ++i)
      call_.inputs[At::rows(i)] = as_rows(call_.input(At::rows(i)));

    const int64_t pitch = round_up(classes_, kRowAlignment);
    const int64_t most = kBandBytesPerUnit * gpu_of(call_).properties().units /
                         (pitch * static_cast<int64_t>(item_size(dtype_)));
    const int64_t bands = divide_up(count_, std::max(most, kRowsPerTile));
    const int64_t band = std::min(count_, round_up(divide_up(count_, bands), kRowsPerTile));
    const Array logits = call_.scratch(dtype_, {band, pitch}).narrowed(1, 0, classes_);
    for (int64_t first = 0; first < count_; first += band)
      run_band(first, logits.narrowed(0, 0, std::min(band, count_ - first)));
  }

 private:
  [[nodiscard]] bool wants(size_t output) const {
    return output == At::kLosses ||
           (output < call_.outputs.size() &&
            !call_.attributes.get<Dims>("unused").contains(static_cast<int64_t>(output)));
  }

  [[nodiscard]] const Array& output(size_t i) const { return std::get<Array>(call_.outputs[i]); }

  [[nodiscard]] Array as_rows(const Array& array) const {
    return array.reshaped({count_, array.size() / count_}, *call_.environment.scratch);
  }

  void allocate(size_t i) {
    const Dims& shape = call_.shape(i);
    if (!wants(i)) {
      call_.outputs[i] = Array::scalar(0, dtype_).broadcast(shape);
    } else if (i != At::kLosses && i == At::matrix_output((i - 1) / 2)) {
      // The cotangent gets the matrix's own layout, which for a tied embedding is column-major.
      call_.allocate(i, strides_like(shape, call_.input(At::matrix((i - 1) / 2))));
    } else {
      call_.allocate(i);
    }
  }

  void run_band(int64_t first, const Array& logits) {
    const int64_t count = logits.shape[0];
    const auto band_of = [&](const Array& array) {
      return as_rows(array).narrowed(0, first, count);
    };
    const auto input = [&](size_t i) { return band_of(call_.input(i)); };
    for (size_t i = 0; i < at_.products; ++i) {
      multiply(call_, input(At::rows(i)), call_.input(At::matrix(i)), logits,
               {.accumulates = i > 0});
    }
    Lines(gpu_of(call_), logits, 1)
        .launch(
            "cross_entropy_lines",
            std::array{logits, at_.has_bias ? call_.input(at_.bias()) : Array(), input(At::kLabels),
                       input(At::kWeights), is_backward_ ? input(at_.cotangent()) : Array(),
                       band_of(output(At::kLosses))});
    const ProductOptions summed{.accumulates = first > 0};
    for (size_t i = 0; i < at_.products; ++i) {
      if (wants(At::rows_output(i))) {
        multiply(call_, logits, call_.input(At::transposed(i)),
                 band_of(output(At::rows_output(i))));
      }
      if (wants(At::matrix_output(i)))
        multiply(call_, swapped(input(At::rows(i))), logits, output(At::matrix_output(i)), summed);
    }
    if (!wants(at_.bias_output())) return;
    const Array& total = output(at_.bias_output());
    const Array sums = first == 0 ? total : call_.scratch(dtype_, {classes_});
    reduce_into(call_, Combine::kAdd, logits, sums);
    if (first > 0) add_on(gpu_of(call_), sums, total);
  }

  Call& call_;
  bool is_backward_;
  At at_;
  int64_t count_;
  int64_t classes_;
  DType dtype_;
};

void cross_entropy(Call& call) { CrossEntropyBands(call).run(); }

}  // namespace

ir::Kernels cross_entropy_kernels() {
  return {
      {ops::kLinearCrossEntropy, cross_entropy, ir::kComputes, all_have_elements},
      {ops::kLinearCrossEntropyBackward, cross_entropy, ir::kComputes, all_have_elements},
  };
}

}  // namespace pullback::gpu
