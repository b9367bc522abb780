// Rotary position embedding, a row at a time. The result lies in memory as its operand does, so
// heads that are views of one projection stay so.
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/rows.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// `y` may be `x`.
template <class T, bool kInterleaved>
void turn_row(const T* x, const T* cosines, const T* sines, T* y, int64_t pairs, bool transposed) {
  constexpr int64_t kStep = kInterleaved ? 2 : 1;
  const int64_t gap = kInterleaved ? 1 : pairs;
  const T* const first_sines = transposed ? sines + gap : sines;
  const T* const second_sines = transposed ? sines : sines + gap;
  const T sign = transposed ? -1 : 1;
#pragma omp simd
  for (int64_t i = 0; i < pairs * kStep; i += kStep) {
    const T a = x[i];
    const T b = x[i + gap];
    y[i] = a * cosines[i] - sign * b * first_sines[i];
    y[i + gap] = b * cosines[i + gap] + sign * a * second_sines[i];
  }
}

template <class T>
void rope(Call& call) {
  const Dims& shape = call.shape();
  const size_t last = shape.size() - 1;
  if (shape.contains(0)) {
    call.allocate();
    return;
  }
  for (Datum& input : call.inputs) {
    const Array& given = std::get<Array>(input);
    if (given.rank() > 0 && given.shape.back() == shape[last] && given.strides.back() == 1)
      continue;
    const Array rows = given.broadcast(ir::broadcast(given.shape, {shape[last]}));
    input = clone(rows, {}, *call.environment.scratch);
  }
  const bool in_place = call.input().shape == shape && call.owns(0);
  const Array in[] = {call.input(0).broadcast(shape), call.input(1).broadcast(shape),
                      call.input(2).broadcast(shape)};
  const AxisRows rows(in[0], -1);
  const Array& y =
      in_place ? call.outputs[0].emplace<Array>(in[0]) : call.allocate(0, rows.strides);
  const Dims strides[] = {in[0].strides.sub(0, last), in[1].strides.sub(0, last),
                          in[2].strides.sub(0, last), y.strides.sub(0, last)};
  const Walk walk(shape.sub(0, last), strides, rows.order.sub(0, last), 1);
  const size_t outer = walk.extents.size() - 1;
  const int64_t run = walk.extents[outer];
  const auto turn = call.attributes.flag("interleaved") ? turn_row<T, true> : turn_row<T, false>;
  const bool transposed = call.attributes.flag("transposed");
  parallel_for(rows.count / run, run * (10 + rows.length / 2), [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      T* at[4];
      for (size_t k = 0; k < 4; ++k) at[k] = (k < 3 ? in[k] : y).as<T>() + walk.offset(k, i, outer);
      for (int64_t j = 0; j < run; ++j) {
        turn(at[0], at[1], at[2], at[3], rows.length / 2, transposed);
        for (size_t k = 0; k < 4; ++k) at[k] += walk.strides[k][outer];
      }
    }
  });
}

}  // namespace

ir::Kernels rope_kernels() {
  return {{ops::kRope, by_float_type<rope<float>, rope<double>>, ir::kComputes}};
}

}  // namespace pullback::cpu
