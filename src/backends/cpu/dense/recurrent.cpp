// LSTMs and GRUs over whole sequences, with the recurrent weight packed once.
#include <algorithm>
#include <cstring>

#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/dense/pairs.h"
#include "backends/cpu/dense/rnn_cells.h"
#include "backends/cpu/kernels.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// The contiguous rows of a [steps, batch, width] or a [batch, width].
template <class T>
struct Sequence {
  T* data;
  int64_t time_step;
  int64_t row_step;

  explicit Sequence(const Array& array)
      : data(array.as<T>()),
        time_step(array.rank() == 3 ? array.strides[0] : 0),
        row_step(array.strides[array.rank() - 2]) {}

  T* operator()(int64_t t, int64_t row) const { return data + t * time_step + row * row_step; }
};

template <class T>
Sequence<T> sequence_input(Call& call, size_t i) {
  const Array& given = call.input(i);
  if (given.strides.back() != 1 && given.size() != 0) {
    Array distinct = given;  // A cotangent is often one zero, broadcast.
    for (size_t axis = 0; axis + 1 < given.rank(); ++axis) {
      if (given.strides[axis] == 0) distinct.shape[axis] = 1;
    }
    call.inputs[i] = clone(distinct, {}, *call.environment.scratch).broadcast(given.shape);
  }
  return Sequence<T>(call.input(i));
}

template <class T>
Sequence<T> zeros_output(Call& call, size_t i) {
  const Array& output = call.allocate(i);
  std::memset(output.data, 0, output.byte_size());
  return Sequence<T>(output);
}

/// Output `i`, which takes the place of input `reused` if nothing else needs that.
template <class T>
Sequence<T> output_over(Call& call, size_t i, size_t reused) {
  if (!call.owns(reused)) return Sequence<T>(call.allocate(i));
  return Sequence<T>(call.outputs[i].emplace<Array>(call.input(reused)));
}

/// The next step's input may lie in another core's cache, and can travel during the product.
template <class T>
void fetch_gates(const T* row, int64_t gates, UnitRange units) {
  for (; gates > 0; --gates, row += units.width) {
    for (int64_t i = units.first; i < units.last; i += kLineBytes / sizeof(T))
      __builtin_prefetch(row + i, 0, 2);
  }
}

Array packed_weight(const Array& matrix, bool rounds, Allocator& allocator, Allocator& scratch) {
  return rounds && std::min(matrix.shape[0], matrix.shape[1]) >= kLeastPairedDepth
             ? packed_pairs(matrix, allocator, scratch)
             : packed_matrix(matrix, allocator);
}

/// The product that each step takes with the recurrent weight, or with its transpose.
template <class T>
class Recurrence {
 public:
  Recurrence(const Call& call, size_t weight, bool transposed, bool rounds) {
    const Packed* packed = packed_input(call, weight);
    const Dims& shape = packed != nullptr ? packed->shape : call.input(weight).shape;
    depth_ = shape[transposed ? 1 : 0];
    columns_ = shape[transposed ? 0 : 1];
    if (packed != nullptr) {
      panels_ = packed->storage;
    } else {
      const Array& given = call.input(weight);
      Allocator& scratch = *call.environment.scratch;
      panels_ =
          packed_weight(transposed ? given.transposed({1, 0}) : given, rounds, scratch, scratch);
    }
    height_ = panels_.dtype == kPairs ? pairs_in(depth_) : depth_;
  }

  /// Calls `run` with ranges of the batch. Examples are independent, so workers that each have
  /// enough of them need never wait for one another.
  void over_batch(int64_t steps, int64_t batch, FunctionRef<void(const Share&)> run) const {
    const double work = static_cast<double>(steps * batch) * static_cast<double>(depth_ * columns_);
    const int workers = workers_for_sums(work, batch);
    const bool small_weight = bytes_of<T>(height_ * columns_) <= 2 * block_bytes();
    parallel(small_weight || batch >= 2 * kTileRows * workers ? workers : 1, batch, run);
  }

  /// c = a W for `rows` examples; with `adds`, c += a W.
  void multiply(int64_t step, int64_t rows, StridedMatrix<T> a, T* c, bool adds = false) const {
    const int64_t width = tiles<T>().width;
    const int64_t panels = divide_up(columns_, width);
    const int64_t piece =
        std::max<int64_t>(1, block_bytes() / 2 / bytes_of<T>(height_ * width + 1));
    parallel(workers_for_step(rows, panels), panels, [&](const Share& share) {
      const int64_t count = share.end - share.begin;
      const int64_t pieces = rows > 2 ? 1 : divide_up(count, piece);
      for (int64_t i = 0; i < pieces; ++i) {
        const int64_t at = in_turn(step, i, pieces);
        multiply_columns(rows, a, c, (share.begin + count * at / pieces) * width,
                         (share.begin + count * (at + 1) / pieces) * width, adds);
      }
    });
  }

  /// c = a W, and then `apply_gates` for the hidden units, which have a column in each gate. A
  /// worker that has all the gates of its own units passes nothing to the others but its result.
  void advance(int64_t step, int64_t rows, StridedMatrix<T> a, T* c,
               FunctionRef<void(UnitRange)> apply_gates) const {
    const int64_t width = tiles<T>().width;
    const int workers = depth_ % width == 0 ? workers_for_step(rows, depth_ / width) : 1;
    if (workers == 1) {
      multiply(step, rows, a, c);
      return apply_gates({depth_, 0, depth_});
    }
    parallel(workers, depth_ / width, [&](const Share& share) {
      const UnitRange units{depth_, share.begin * width, share.end * width};
      for (int64_t i = 0, gates = columns_ / depth_; i < gates; ++i) {
        const int64_t start = in_turn(step, i, gates) * depth_;
        multiply_columns(rows, a, c, start + units.first, start + units.last, false);
      }
      apply_gates(units);
    });
  }

 private:
  /// Each step starts where the last one ended, with the part that the cache still holds.
  static int64_t in_turn(int64_t step, int64_t i, int64_t count) {
    return step % 2 == 0 ? i : count - 1 - i;
  }

  [[nodiscard]] int workers_for_step(int64_t rows, int64_t parts) const {
    return workers_for_sums(static_cast<double>((rows + 2) * height_ * columns_), parts);
  }

  void multiply_columns(int64_t rows, StridedMatrix<T> a, T* c, int64_t first, int64_t last,
                        bool adds) const {
    multiply_alone<T>({.rows = rows,
                       .columns = std::min(last, columns_) - first,
                       .depth = depth_,
                       .a = a,
                       .packed = WeightPointer<T>(panels_.data, panels_.dtype) + first * height_,
                       .c = c + first,
                       .c_step = columns_,
                       .epilogue = {.addend = adds ? c + first : nullptr}},
                      nullptr);
  }

  int64_t depth_;
  int64_t columns_;
  int64_t height_;  ///< Of a panel.
  Array panels_;
};

template <class T, bool kRounds = false>
void lstm(Call& call) {
  const int64_t steps = call.shape()[0];
  const int64_t batch = call.shape()[1];
  const int64_t width = call.shape()[2];
  const Recurrence<T> recurrence(call, 1, true, kRounds);
  const Sequence<T> given = sequence_input<T>(call, 0);
  const Sequence<T> first_hidden = sequence_input<T>(call, 2);
  const Sequence<T> first_cell = sequence_input<T>(call, 3);
  const Sequence<T> hidden(call.allocate(0));
  const Sequence<T> cell(call.allocate(1));
  const Sequence<T> gates = output_over<T>(call, 2, 0);
  const Array products = call.scratch(dtype_of<T>(), {batch, 4 * width});
  const Sequence<T> recalled(products);
  recurrence.over_batch(steps, batch, [&](const Share& share) {
    for (int64_t t = 0; t < steps; ++t) {
      const Sequence<T>& before = t == 0 ? first_hidden : hidden;
      const Sequence<T>& cell_before = t == 0 ? first_cell : cell;
      const auto apply_gates = [&](UnitRange units) {
        for (int64_t i = share.begin; i < share.end; ++i) {
          cells<T>().lstm(units, given(t, i), recalled(0, i), cell_before(t - 1, i), gates(t, i),
                          cell(t, i), hidden(t, i));
        }
        if (t + 1 < steps) fetch_gates(given(t + 1, share.begin), 4, units);
      };
      recurrence.advance(t, share.end - share.begin, {before(t - 1, share.begin), before.row_step},
                         recalled(0, share.begin), apply_gates);
    }
  });
}

template <class T, bool kRounds = false>
void lstm_backward(Call& call) {
  const int64_t steps = call.shape()[0];
  const int64_t batch = call.shape()[1];
  const int64_t width = call.shape(1)[1];
  const Recurrence<T> recurrence(call, 5, false, kRounds);
  const Sequence<T> d_output = sequence_input<T>(call, 0);
  const Sequence<T> d_cell_output = sequence_input<T>(call, 1);
  const Sequence<T> gates = sequence_input<T>(call, 2);
  const Sequence<T> cell = sequence_input<T>(call, 3);
  const Sequence<T> first_cell = sequence_input<T>(call, 4);
  const Sequence<T> d_raw = output_over<T>(call, 0, 2);
  const Sequence<T> d_hidden = zeros_output<T>(call, 1);
  const Sequence<T> d_cell = zeros_output<T>(call, 2);
  recurrence.over_batch(steps, batch, [&](const Share& share) {
    for (int64_t t = steps; t-- > 0;) {
      const Sequence<T>& cell_before = t == 0 ? first_cell : cell;
      for (int64_t i = share.begin; i < share.end; ++i) {
        cells<T>().lstm_backward(width, d_output(t, i), d_cell_output(t, i), gates(t, i),
                                 cell(t, i), cell_before(t - 1, i), d_hidden(0, i), d_cell(0, i),
                                 d_raw(t, i));
      }
      recurrence.multiply(t, share.end - share.begin, {d_raw(t, share.begin), d_raw.row_step},
                          d_hidden(0, share.begin));
    }
  });
}

template <class T, bool kRounds = false>
void gru(Call& call) {
  const int64_t steps = call.shape()[0];
  const int64_t batch = call.shape()[1];
  const int64_t width = call.shape()[2];
  const Recurrence<T> recurrence(call, 1, true, kRounds);
  const Sequence<T> given = sequence_input<T>(call, 0);
  const T* bias = call.contiguous_input(2).as<T>();
  const Sequence<T> first = sequence_input<T>(call, 3);
  const Sequence<T> hidden(call.allocate(0));
  const Sequence<T> gates(call.allocate(1));
  const Array products = call.scratch(dtype_of<T>(), {batch, 3 * width});
  const Sequence<T> recalled(products);
  recurrence.over_batch(steps, batch, [&](const Share& share) {
    for (int64_t t = 0; t < steps; ++t) {
      const Sequence<T>& before = t == 0 ? first : hidden;
      const auto apply_gates = [&](UnitRange units) {
        for (int64_t i = share.begin; i < share.end; ++i) {
          cells<T>().gru(units, given(t, i), recalled(0, i), bias, before(t - 1, i), gates(t, i),
                         hidden(t, i));
        }
        if (t + 1 < steps) fetch_gates(given(t + 1, share.begin), 3, units);
      };
      recurrence.advance(t, share.end - share.begin, {before(t - 1, share.begin), before.row_step},
                         recalled(0, share.begin), apply_gates);
    }
  });
}

template <class T, bool kRounds = false>
void gru_backward(Call& call) {
  const int64_t steps = call.shape()[0];
  const int64_t batch = call.shape()[1];
  const int64_t width = call.shape(2)[1];
  const Recurrence<T> recurrence(call, 3, false, kRounds);
  const Sequence<T> d_output = sequence_input<T>(call, 0);
  const Sequence<T> gates = sequence_input<T>(call, 1);
  const Sequence<T> before = sequence_input<T>(call, 2);
  const Sequence<T> d_given(call.allocate(0));
  const Sequence<T> d_recalled(call.allocate(1));
  const Sequence<T> d_hidden = zeros_output<T>(call, 2);
  recurrence.over_batch(steps, batch, [&](const Share& share) {
    for (int64_t t = steps; t-- > 0;) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        cells<T>().gru_backward(width, d_output(t, i), gates(t, i), before(t, i), d_hidden(0, i),
                                d_given(t, i), d_recalled(t, i));
      }
      recurrence.multiply(t, share.end - share.begin,
                          {d_recalled(t, share.begin), d_recalled.row_step},
                          d_hidden(0, share.begin), true);
    }
  });
}

template <bool kRounds>
void pack_recurrent(Call& call) {
  set_packed_output(call, packed_weight(weight_to_pack(call).transposed({1, 0}), kRounds,
                                        allocator_for_packing(call), heap()));
}

template <bool kRounds>
ir::Kernels kernels() {
  return {{ops::kLstm, by_float_type<lstm<float, kRounds>, lstm<double>>, ir::kComputes},
          {ops::kLstmBackward, by_float_type<lstm_backward<float, kRounds>, lstm_backward<double>>,
           ir::kComputes},
          {ops::kGru, by_float_type<gru<float, kRounds>, gru<double>>, ir::kComputes},
          {ops::kGruBackward, by_float_type<gru_backward<float, kRounds>, gru_backward<double>>,
           ir::kComputes},
          {ops::kPackRecurrent, pack_recurrent<kRounds>}};
}

}  // namespace

ir::Kernels recurrent_kernels() { return kernels<false>(); }
ir::Kernels rounding_recurrent_kernels() { return kernels<true>(); }

}  // namespace pullback::cpu
