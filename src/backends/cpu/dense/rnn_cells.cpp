#include "backends/cpu/dense/rnn_cells.h"

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/rnn_cells.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

/// One vector of hidden units, in rows that hold them once for each gate.
template <class T>
struct Units : UnitRange {
  HWY_INLINE VectorOf<T> load(const T* row, int64_t gate = 0) const {
    return load_up_to(row + gate * width + first, last - first);
  }
  HWY_INLINE void store(VectorOf<T> value, T* row, int64_t gate = 0) const {
    store_up_to(value, row + gate * width + first, last - first);
  }
};

template <class V>
HWY_INLINE V sigmoid_slope(V y) {
  return y * (math::splat<V>(1) - y);
}

template <class V>
HWY_INLINE V tanh_slope(V y) {
  return hn::NegMulAdd(y, y, math::splat<V>(1));
}

// The forward cells take several passes, whose short chains of operations the processor can
// overlap.

template <class T>
HWY_INLINE void open_gates(UnitRange units, int64_t count, const T* given, const T* recalled,
                           T* gates) {
  for (int64_t gate = 0; gate < count; ++gate) {
    for (Units<T> u{units}; u.first < u.last; u.first += kLanesOf<T>) {
      u.store(math::sigmoid(u.load(given, gate) + u.load(recalled, gate)), gates, gate);
    }
  }
}

template <class T>
void lstm(UnitRange units, const T* given, const T* recalled, const T* cell_before, T* gates,
          T* cell, T* hidden) {
  open_gates(units, 3, given, recalled, gates);
  for (Units<T> u{units}; u.first < u.last; u.first += kLanesOf<T>) {
    const auto candidate = math::tanh(u.load(given, 3) + u.load(recalled, 3));
    u.store(candidate, gates, 3);
    u.store(hn::MulAdd(u.load(gates, 2), u.load(cell_before), u.load(gates, 0) * candidate), cell);
  }
  for (Units<T> u{units}; u.first < u.last; u.first += kLanesOf<T>) {
    u.store(u.load(gates, 1) * math::tanh(u.load(cell)), hidden);
  }
}

template <class T>
void lstm_backward(int64_t width, const T* d_output, const T* d_cell_output, const T* gates,
                   const T* cell, const T* cell_before, const T* d_hidden, T* d_cell, T* d_raw) {
  for (Units<T> u{{width, 0, width}}; u.first < u.last; u.first += kLanesOf<T>) {
    const auto input = u.load(gates, 0);
    const auto output = u.load(gates, 1);
    const auto forget = u.load(gates, 2);
    const auto candidate = u.load(gates, 3);
    const auto squashed = math::tanh(u.load(cell));
    const auto d_h = u.load(d_hidden) + u.load(d_output);
    const auto d_c =
        hn::MulAdd(d_h * output, tanh_slope(squashed), u.load(d_cell) + u.load(d_cell_output));
    u.store(d_c * u.load(cell_before) * sigmoid_slope(forget), d_raw, 2);
    u.store(d_c * candidate * sigmoid_slope(input), d_raw, 0);
    u.store(d_h * squashed * sigmoid_slope(output), d_raw, 1);
    u.store(d_c * input * tanh_slope(candidate), d_raw, 3);
    u.store(d_c * forget, d_cell);
  }
}

template <class T>
void gru(UnitRange units, const T* given, const T* recalled, const T* bias, const T* before,
         T* gates, T* hidden) {
  open_gates(units, 2, given, recalled, gates);
  for (Units<T> u{units}; u.first < u.last; u.first += kLanesOf<T>) {
    const auto memory = u.load(recalled, 2) + u.load(bias);
    const auto candidate = math::tanh(hn::MulAdd(u.load(gates, 1), memory, u.load(given, 2)));
    u.store(candidate, gates, 2);
    u.store(memory, gates, 3);
    u.store(hn::MulAdd(u.load(gates, 0), u.load(before) - candidate, candidate), hidden);
  }
}

template <class T>
void gru_backward(int64_t width, const T* d_output, const T* gates, const T* before, T* d_hidden,
                  T* d_given, T* d_recalled) {
  for (Units<T> u{{width, 0, width}}; u.first < u.last; u.first += kLanesOf<T>) {
    const auto update = u.load(gates, 0);
    const auto reset = u.load(gates, 1);
    const auto candidate = u.load(gates, 2);
    const auto d_h = u.load(d_hidden) + u.load(d_output);
    const auto d_candidate = hn::NegMulAdd(d_h, update, d_h) * tanh_slope(candidate);
    const auto d_update = d_h * (u.load(before) - candidate) * sigmoid_slope(update);
    const auto d_reset = d_candidate * u.load(gates, 3) * sigmoid_slope(reset);
    for (T* row : {d_given, d_recalled}) {
      u.store(d_update, row, 0);
      u.store(d_reset, row, 1);
    }
    u.store(d_candidate, d_given, 2);
    u.store(d_candidate * reset, d_recalled, 2);
    u.store(d_h * update, d_hidden);
  }
}

template <class T>
constexpr CellLoops<T> kCells{lstm<T>, lstm_backward<T>, gru<T>, gru_backward<T>};

const CellLoops<float>* float_cells() { return &kCells<float>; }
const CellLoops<double>* double_cells() { return &kCells<double>; }

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(float_cells);
HWY_EXPORT(double_cells);

template <>
const CellLoops<float>& cells() {
  return *HWY_DYNAMIC_DISPATCH(float_cells)();
}

template <>
const CellLoops<double>& cells() {
  return *HWY_DYNAMIC_DISPATCH(double_cells)();
}

}  // namespace pullback::cpu
#endif
