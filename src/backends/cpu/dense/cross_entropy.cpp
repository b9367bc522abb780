// The cross-entropy of a last layer, a band of rows at a time. The band's logits turn into their
// own cotangent in place. Rows that count for nothing, such as padding, are left out of the bands.
#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/dense/pairs.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/norm.h"
#include "graph/rounding_backend.h"
#include "ops/cross_entropy.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using At = ops::CrossEntropyOperands;

/// The most logits that exist at a time, unless that would leave a band fewer than `kLeastBand`
/// rows. With fewer, the products would wait for their matrices to arrive from memory.
constexpr int64_t kBandBytes = 32 << 20;
constexpr int64_t kLeastBand = 16 * kTileRows;

Array swapped(const Array& matrix) { return matrix.transposed({1, 0}); }

template <class T>
class CrossEntropyKernel {
 public:
  CrossEntropyKernel(Call& call, const ir::Backend& backend)
      : call_(call),
        backend_(backend),
        is_backward_(call.op.is(ops::kLinearCrossEntropyBackward)),
        at_(call.inputs.size(), is_backward_),
        classes_(ir::type_of(call.inputs[At::matrix(0)]).shape->back()),
        labels_(call.contiguous_input(At::kLabels).template as<int64_t>()),
        weights_(call.contiguous_input(At::kWeights).template as<T>()),
        cotangents_(is_backward_ ? call.contiguous_input(at_.cotangent()).template as<T>()
                                 : nullptr),
        results_(call.outputs.size()) {
    for (size_t i = 0; i < at_.products; ++i) call.contiguous_input(At::rows(i));
  }

  void run() {
    if (wants(At::kLosses)) start_with_zeros(At::kLosses);
    for (size_t i = 0; i < at_.products; ++i) {
      if (wants(At::rows_output(i))) start_with_zeros(At::rows_output(i));
    }
    const std::vector<int64_t> counted = counted_rows();
    const int64_t most = std::max(kLeastBand, kBandBytes / bytes_of<T>(classes_ + 1));
    const size_t band = even_part(std::ssize(counted), most, kTileRows);
    for (size_t first = 0; first < counted.size(); first += band)
      run_band(std::span(counted).subspan(first, std::min(band, counted.size() - first)));
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!results_[i].defined()) results_[i] = Array::scalar(0, dtype_of<T>());
      const Dims& shape = call_.shape(i);
      const bool is_bias = i == at_.bias_output() && results_[i].rank() == 2;
      call_.outputs[i] = is_bias ? results_[i].at(0, 0) : results_[i].broadcast(shape);
    }
  }

 private:
  [[nodiscard]] bool wants(size_t output) const {
    if (!is_backward_) return output == At::kLosses;
    return output < results_.size() &&
           !call_.attributes.template get<Dims>("unused").contains(static_cast<int64_t>(output));
  }

  void start_with_zeros(size_t output) {
    results_[output] = Array::zeros(dtype_of<T>(), call_.shape(output), call_.allocator);
  }

  /// Row `row` of a row-major array.
  static std::span<T> row_of(const Array& rows, int64_t row) {
    return {rows.as<T>() + row * rows.shape.back(), static_cast<size_t>(rows.shape.back())};
  }

  /// A row that is not finite counts even with a weight of 0, since it gives NaN.
  [[nodiscard]] std::vector<int64_t> counted_rows() const {
    const bool wants_losses = wants(At::kLosses);
    std::vector<int64_t> counted;
    for (int64_t row = 0; row < call_.input(At::kLabels).size() && classes_ > 0; ++row) {
      bool counts = weights_[row] != 0 && (wants_losses || cotangents_[row] != 0);
      for (size_t i = 0; i < at_.products && !counts; ++i) {
        counts = !std::ranges::all_of(row_of(call_.input(At::rows(i)), row),
                                      [](T x) { return std::isfinite(x); });
      }
      if (counts) counted.push_back(row);
    }
    return counted;
  }

  /// a b + bias + addend, by the kernel of any other layer. The last two may be undefined, and the
  /// result takes the addend's place.
  [[nodiscard]] Array layer(Array a, Datum b, Array addend = {}, Array bias = {}) const {
    const ir::Attributes attributes{{"bias", bias.defined()},
                                    {"slopes", false},
                                    {"addend", addend.defined()},
                                    {"gate", false},
                                    {"low", -Epilogue<double>::kInfinity},
                                    {"activation", int64_t{-1}},
                                    {"high", Epilogue<double>::kInfinity}};
    std::vector<Datum> operands{std::move(a), std::move(b)};
    if (bias.defined()) operands.emplace_back(std::move(bias));
    if (addend.defined()) operands.emplace_back(std::move(addend));
    ir::Invocation product(ops::kMatmulLayer, attributes, backend_);
    return std::get<Array>(
        std::move(product.run(operands, *call_.environment.scratch, call_.environment)[0]));
  }

  void run_band(std::span<const int64_t> band) {
    const int64_t count = std::ssize(band);
    std::vector<Array> rows;
    Array logits;
    for (size_t i = 0; i < at_.products; ++i) {
      const Array& all = call_.input(At::rows(i));
      rows.push_back(call_.scratch(all.dtype, {count, all.shape.back()}));
      for (int64_t r = 0; r < count; ++r)
        std::ranges::copy(row_of(all, band[r]), row_of(rows[i], r).begin());
      logits = layer(rows[i], call_.inputs[At::matrix(i)], std::move(logits),
                     i == 0 && at_.has_bias ? call_.input(at_.bias()) : Array());
    }
    const Array factors = take_losses(band, logits);
    for (size_t i = 0; i < at_.products; ++i) {
      if (wants(At::rows_output(i))) {
        const Array part = layer(logits, call_.inputs[At::transposed(i)]);
        for (int64_t r = 0; r < count; ++r)
          scale(row_of(part, r), factors.as<T>()[r], row_of(results_[At::rows_output(i)], band[r]));
      }
      if (!wants(At::matrix_output(i))) continue;
      for (int64_t r = 0; r < count; ++r)
        scale(row_of(rows[i], r), factors.as<T>()[r], row_of(rows[i], r));
      add_to_matrix(i, rows[i], logits);
    }
    if (wants(at_.bias_output())) {
      Array& sums = results_[at_.bias_output()];
      sums = layer(factors, logits, std::move(sums));
    }
  }

  /// Writes the band's losses. The cotangent of a row of logits is then what is left in its place,
  /// times the row's entry in the result.
  Array take_losses(std::span<const int64_t> band, const Array& logits) {
    Array factors = call_.scratch(logits.dtype, {1, std::ssize(band)});
    T* const losses = results_[At::kLosses].template as<T>();
    parallel_for(std::ssize(band), 2 * classes_, [&](const Share& share) {
      for (int64_t r = share.begin; r < share.end; ++r) {
        const int64_t row = band[r];
        const bool has_class = labels_[row] >= 0 && labels_[row] < classes_;
        const RowLoss<T> found =
            cross_entropy_of_row(row_of(logits, r).data(), classes_, has_class ? labels_[row] : 0);
        if (losses != nullptr) losses[row] = (has_class ? found.loss : 0) * weights_[row];
        if (is_backward_)
          factors.as<T>()[r] = has_class ? cotangents_[row] * weights_[row] / found.total : 0;
      }
    });
    return factors;
  }

  static void scale(std::span<const T> from, T factor, std::span<T> to) {
    std::ranges::transform(from, to.begin(), [factor](T x) { return x * factor; });
  }

  /// The cotangent gets the matrix's own layout, which for a tied embedding is column-major.
  void add_to_matrix(size_t product, const Array& rows, const Array& d_logits) {
    Array& sums = results_[At::matrix_output(product)];
    const auto* matrix = std::get_if<Array>(&call_.inputs[At::matrix(product)]);
    if (matrix == nullptr || matrix->contiguous()) {
      sums = layer(swapped(rows), d_logits, std::move(sums));
      return;
    }
    if (sums.defined()) sums = swapped(sums);
    sums = swapped(layer(swapped(d_logits), rows, std::move(sums)));
  }

  Call& call_;
  const ir::Backend& backend_;
  bool is_backward_;
  At at_;
  int64_t classes_;
  const int64_t* labels_;
  const T* weights_;
  const T* cotangents_;
  std::vector<Array> results_;  ///< Undefined where they are zero.
};

template <class T, const ir::Backend& (*kBackend)()>
void cross_entropy(Call& call) {
  CrossEntropyKernel<T>(call, kBackend()).run();
}

template <const ir::Backend& (*kBackend)()>
ir::Kernels kernels_with() {
  constexpr auto kKernel =
      by_float_type<cross_entropy<float, kBackend>, cross_entropy<double, kBackend>>;
  return {{ops::kLinearCrossEntropy, kKernel, ir::kComputes},
          {ops::kLinearCrossEntropyBackward, kKernel, ir::kComputes}};
}

}  // namespace

ir::Kernels cross_entropy_kernels() { return kernels_with<ir::cpu_backend>(); }
ir::Kernels rounding_cross_entropy_kernels() { return kernels_with<ir::rounding_cpu_backend>(); }

}  // namespace pullback::cpu
