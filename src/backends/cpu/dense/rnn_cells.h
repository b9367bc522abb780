#pragma once

#include "tensor/dims.h"

// What LSTMs and GRUs do between their products, for one example of `width` hidden units. The
// expansions in ops/recurrent.cpp define the arithmetic and the order of the gates.
namespace pullback::cpu {

/// Some of the `width` hidden units.
struct UnitRange {
  int64_t width;
  int64_t first;
  int64_t last;
};

template <class T>
struct CellLoops {
  /// `gates` may be `given`.
  void (*lstm)(UnitRange units, const T* given, const T* recalled, const T* cell_before, T* gates,
               T* cell, T* hidden);
  /// `d_cell` holds what flows back from the next step, and receives what flows on.
  void (*lstm_backward)(int64_t width, const T* d_output, const T* d_cell_output, const T* gates,
                        const T* cell, const T* cell_before, const T* d_hidden, T* d_cell,
                        T* d_raw);
  void (*gru)(UnitRange units, const T* given, const T* recalled, const T* bias, const T* before,
              T* gates, T* hidden);
  /// `d_hidden` holds what flows back from the next step, and receives what bypasses the product.
  void (*gru_backward)(int64_t width, const T* d_output, const T* gates, const T* before,
                       T* d_hidden, T* d_given, T* d_recalled);
};

template <class T>
const CellLoops<T>& cells();
template <>
const CellLoops<float>& cells();
template <>
const CellLoops<double>& cells();

}  // namespace pullback::cpu
