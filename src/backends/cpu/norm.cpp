// Softmax, cross-entropy, standardisation and RMS norm, a row at a time.
#include "backends/cpu/norm.h"

#include <cmath>
#include <tuple>

#include "backends/cpu/kernels.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/targets.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using ir::Call;

/// A vector's worth of a row: every lane, or those at the row's end.
template <class T, bool kWhole>
struct Piece {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;

  HWY_INLINE V load(const T* row) const {
    return kWhole ? hn::LoadU(D(), row + start) : math::load_first(D(), row + start, count);
  }
  HWY_INLINE void store(V x, T* row) const {
    kWhole ? hn::StoreU(x, D(), row + start) : math::store_first(x, D(), row + start, count);
  }
  /// `x`, with `beyond` in the lanes that are not part of the row.
  HWY_INLINE V only(V x, V beyond) const {
    return kWhole ? x : hn::IfThenElse(hn::FirstN(D(), count), x, beyond);
  }

  int64_t start;
  int64_t count;
};

template <class T>
struct RowKernels {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());

  template <class Body>
  static HWY_INLINE void each(int64_t length, Body body) {
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) body(Piece<T, true>{i, kLanes});
    if (kLanes > 1 && i < length) body(Piece<T, false>{i, length - i});
  }

  /// The sum of what `term` gives for each piece, in every lane. It is taken in runs, which keeps
  /// the rounding error of a long row small.
  template <class Term>
  static HWY_INLINE V sum(int64_t length, Term term) {
    const V zero = hn::Zero(D());
    V total = zero;
    int64_t i = 0;
    while (i + kLanes <= length) {
      V run = zero;
      for (int steps = 0; steps < 128 && i + kLanes <= length; ++steps, i += kLanes) {
        run = run + term(Piece<T, true>{i, kLanes});
      }
      total = total + run;
    }
    if (kLanes > 1 && i < length) {
      const Piece<T, false> last{i, length - i};
      total = total + last.only(term(last), zero);
    }
    return hn::SumOfLanes(D(), total);
  }

  static HWY_INLINE V mean_of(const T* x, int64_t length) {
    return sum(length, [&](auto piece) HWY_ATTR { return piece.load(x); }) /
           hn::Set(D(), static_cast<T>(length));
  }

  /// NaN is passed over here, and reaches every result through the sum.
  static HWY_INLINE V largest(const T* x, int64_t length) {
    V most = hn::Set(D(), -std::numeric_limits<T>::infinity());
    each(length, [&](auto piece)
                     HWY_ATTR { most = math::at_least(most, piece.only(piece.load(x), most)); });
    return hn::MaxOfLanes(D(), most);
  }

  static void softmax(const T* x, T* y, int64_t length) {
    const V most = largest(x, length);
    const V factor = hn::Set(D(), 1) / sum(length, [&](auto piece) HWY_ATTR {
                       const V weight = math::exp_bounded(piece.only(piece.load(x), most) - most);
                       piece.store(weight, y);
                       return weight;
                     });
    each(length, [&](auto piece) HWY_ATTR { piece.store(piece.load(y) * factor, y); });
  }

  /// The sum of exp(x - most), less 1. The largest terms are 1, beside which a sum would lose the
  /// small ones. With `kStores`, the terms are written to `terms`.
  template <bool kStores>
  static HWY_INLINE V sum_beyond_largest(const T* x, V most, T* terms, int64_t length) {
    const V one = hn::Set(D(), 1);
    V ones = hn::Zero(D());
    const V rest = sum(length, [&](auto piece) HWY_ATTR {
      const V shifted = piece.only(piece.load(x) - most, hn::Neg(one));
      const auto is_largest = shifted == hn::Zero(D());
      ones = ones + hn::IfThenElseZero(is_largest, one);
      const V term = math::exp_bounded(shifted);
      if constexpr (kStores) piece.store(term, terms);
      return hn::IfThenZeroElse(is_largest, term);
    });
    return rest + (hn::SumOfLanes(D(), ones) - one);
  }

  static void log_softmax(const T* x, T* y, int64_t length) {
    const V most = largest(x, length);
    const V shift = math::log1p(sum_beyond_largest<false>(x, most, nullptr, length));
    each(length, [&](auto piece) HWY_ATTR { piece.store(piece.load(x) - most - shift, y); });
  }

  static RowLoss<T> cross_entropy(T* x, int64_t length, int64_t label) {
    const V most = largest(x, length);
    const T shortfall = hn::GetLane(most) - x[label];
    const T rest = hn::GetLane(sum_beyond_largest<true>(x, most, x, length));
    x[label] = (x[label] - 1) - rest;
    return {shortfall + std::log1p(rest), rest + 1};
  }

  /// The same for a row with NaN in it. A weight of NaN counts as 0 if its cotangent is 0.
  static void nan_softmax_backward(const T* y, const T* g, T* result, int64_t length) {
    const auto weight = [&](int64_t i) { return std::isnan(y[i]) && g[i] == 0 ? T{0} : y[i]; };
    T dot = 0;
    for (int64_t i = 0; i < length; ++i) dot += weight(i) * g[i];
    for (int64_t i = 0; i < length; ++i) result[i] = weight(i) * (g[i] - dot);
  }

  static void softmax_backward(const T* y, const T* g, T* result, int64_t length) {
    const V dot = sum(length, [&](auto piece) HWY_ATTR { return piece.load(y) * piece.load(g); });
    if (std::isnan(hn::GetLane(dot))) return nan_softmax_backward(y, g, result, length);
    each(length,
         [&](auto piece) HWY_ATTR { piece.store(piece.load(y) * (piece.load(g) - dot), result); });
  }

  /// Without `kCenters`, this is RMS norm.
  template <bool kCenters>
  static T standardize(const T* x, T* y, int64_t length, T epsilon) {
    const V count = hn::Set(D(), static_cast<T>(length));
    const V mean = kCenters ? mean_of(x, length) : hn::Zero(D());
    const V variance = sum(length,
                           [&](auto piece) HWY_ATTR {
                             const V centered = piece.load(x) - mean;
                             return centered * centered;
                           }) /
                       count;
    const T factor = 1 / std::sqrt(hn::GetLane(variance) + epsilon);
    each(length, [&](auto piece)
                     HWY_ATTR { piece.store((piece.load(x) - mean) * hn::Set(D(), factor), y); });
    return factor;
  }

  template <bool kCenters>
  static void standardize_backward(const T* y, T factor, const T* g, T* result, int64_t length) {
    const V count = hn::Set(D(), static_cast<T>(length));
    const V mean = kCenters ? mean_of(g, length) : hn::Zero(D());
    const V along =
        sum(length, [&](auto piece) HWY_ATTR { return piece.load(g) * piece.load(y); }) / count;
    each(length, [&](auto piece) HWY_ATTR {
      piece.store(hn::NegMulAdd(piece.load(y), along, piece.load(g) - mean) * hn::Set(D(), factor),
                  result);
    });
  }
};

/// Calls `body(row, offset)` for each row, which takes `cycles` for every 16 elements.
template <class Body>
void for_rows(const AxisRows& rows, int64_t cycles, Body body) {
  parallel_for(rows.count, 60 + rows.length * cycles / 16, [&](const Share& share) HWY_ATTR {
    for (int64_t row = share.begin; row < share.end; ++row) body(row, row * rows.length);
  });
}

template <class T>
void run(Call& call) {
  using K = RowKernels<T>;
  const ir::Op& op = call.op;
  const bool has_axis = op.is(ops::kSoftmax, ops::kLogSoftmax, ops::kSoftmaxBackward);
  const bool centers = op.is(ops::kStandardize, ops::kStandardizeBackward);
  const AxisRows& rows = AxisRows::of(call, has_axis ? call.attributes.integer("axis") : -1);
  const int64_t length = rows.length;
  const T* x = rows.read<T>(call, 0);
  if (op.is(ops::kSoftmax, ops::kLogSoftmax)) {
    const auto kernel = op.is(ops::kSoftmax) ? K::softmax : K::log_softmax;
    T* y = rows.overwrite<T>(call, 0);
    for_rows(rows, 24, [&](int64_t, int64_t at) HWY_ATTR { kernel(x + at, y + at, length); });
  } else if (op.is(ops::kSoftmaxBackward)) {
    const T* g = rows.read<T>(call, 1);
    T* result = rows.overwrite<T>(call, call.owns(1) ? 1 : 0);
    for_rows(rows, 10, [&](int64_t, int64_t at) HWY_ATTR {
      K::softmax_backward(x + at, g + at, result + at, length);
    });
  } else if (op.is(ops::kStandardize, ops::kRmsNorm)) {
    const auto kernel =
        std::array{K::template standardize<false>, K::template standardize<true>}[centers];
    const auto epsilon = static_cast<T>(call.attributes.get<double>("epsilon"));
    T* y = rows.overwrite<T>(call, 0);
    T* factors = rows.allocate<T>(call, 1);
    for_rows(rows, 12, [&](int64_t row, int64_t at) HWY_ATTR {
      factors[row] = kernel(x + at, y + at, length, epsilon);
    });
  } else {
    const auto kernel = std::array{K::template standardize_backward<false>,
                                   K::template standardize_backward<true>}[centers];
    const T* factors =
        with_strides(call, 1, strides_in_order(call.input(1).shape, rows.order)).as<T>();
    const T* g = rows.read<T>(call, 2);
    T* result = rows.overwrite<T>(call, call.owns(2) ? 2 : 0);
    for_rows(rows, 14, [&](int64_t row, int64_t at) HWY_ATTR {
      kernel(x + at, factors[row], g + at, result + at, length);
    });
  }
}

}  // namespace

void normalize(Call& call) {
  call.input().dtype == DType::kFloat32 ? run<float>(call) : run<double>(call);
}

auto cross_entropies() {
  return std::tuple(&RowKernels<float>::cross_entropy, &RowKernels<double>::cross_entropy);
}

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

HWY_EXPORT(normalize);
HWY_EXPORT(cross_entropies);

void dispatch(ir::Call& call) { HWY_DYNAMIC_DISPATCH(normalize)(call); }

}  // namespace

template <class T>
RowLoss<T> cross_entropy_of_row(T* logits, int64_t length, int64_t label) {
  using Loop = RowLoss<T> (*)(T*, int64_t, int64_t);
  return std::get<Loop>(HWY_DYNAMIC_DISPATCH(cross_entropies)())(logits, length, label);
}

template RowLoss<float> cross_entropy_of_row(float*, int64_t, int64_t);
template RowLoss<double> cross_entropy_of_row(double*, int64_t, int64_t);

ir::Kernels norm_kernels() {
  return {
      {ops::kSoftmax, dispatch, ir::kComputes},
      {ops::kLogSoftmax, dispatch, ir::kComputes},
      {ops::kSoftmaxBackward, dispatch, ir::kComputes},
      {ops::kRmsNorm, dispatch, ir::kComputes},
      {ops::kRmsNormBackward, dispatch, ir::kComputes},
      {ops::kStandardize, dispatch, ir::kComputes},
      {ops::kStandardizeBackward, dispatch, ir::kComputes},
  };
}

}  // namespace pullback::cpu
#endif
