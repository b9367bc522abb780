// Attention, a band of one head's queries at a time. The weights of a band stay in the cache, and
// the backward pass computes them again.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#include "backends/cpu/dense/cache_products.h"
#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/targets.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"
#include "backends/cpu/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

// Rows of scores are `step` apart, and have room for whole vectors.

/// Turns scores into weights. Each pass goes over all rows, whose sums can then overlap.
template <class T>
void weigh(T* scores, int64_t rows, int64_t length, int64_t step, T scale, StridedMatrix<T> mask,
           DType dtype, bool zero_nan) {
  constexpr int64_t kLanes = kLanesOf<T>;
  constexpr int64_t kGroup = 4;
  const Full<T> d;
  const auto lowest = hn::Set(d, -Epilogue<T>::kInfinity);
  for (int64_t first = 0; first < rows; first += kGroup) {
    const int64_t count = std::min(kGroup, rows - first);
    VectorOf<T> per_row[kGroup];
    for (int64_t r = 0; r < count; ++r) {
      T* row = scores + (first + r) * step;
      auto largest = lowest;
      for (int64_t i = 0; i < length; i += kLanes) {
        auto score = load_up_to(row + i, length - i) * hn::Set(d, scale);
        if (mask.data != nullptr)
          score = rounded_to(dtype, score + load_up_to(mask.at(first + r, i).data, length - i));
        if (length - i < kLanes) score = hn::IfThenElse(hn::FirstN(d, length - i), score, lowest);
        hn::StoreU(score, d, row + i);
        largest = math::at_least(largest, score);  // A NaN reaches the sum by itself.
      }
      per_row[r] = hn::MaxOfLanes(d, largest);
    }
    for (int64_t r = 0; r < count; ++r) {
      T* row = scores + (first + r) * step;
      auto total = hn::Zero(d);
      for (int64_t i = 0; i < length; i += kLanes) {
        const auto weight = math::exp_bounded(hn::LoadU(d, row + i) - per_row[r]);
        hn::StoreU(weight, d, row + i);
        total += weight;
      }
      per_row[r] = hn::Set(d, 1) / hn::SumOfLanes(d, total);
    }
    for (int64_t r = 0; r < count; ++r) {
      T* row = scores + (first + r) * step;
      for (int64_t i = 0; i < length; i += kLanes) {
        hn::StoreU(hn::LoadU(d, row + i) * per_row[r], d, row + i);
      }
      if (zero_nan && std::isnan(row[0])) std::fill_n(row, step, T{0});
    }
  }
}

template <class T>
bool all_zero(const T* row, int64_t length) {
  return std::all_of(row, row + length, [](T x) { return x == 0; });
}

/// Turns the cotangent of the weights into that of the scores before they were scaled.
template <class T>
void weigh_backward(T* cotangent, int64_t rows, int64_t length, int64_t step, T scale,
                    const T* weights) {
  const Full<T> d;
  for (int64_t r = 0; r < rows; ++r, cotangent += step, weights += step) {
    auto mean = hn::Zero(d);
    for (int64_t i = 0; i < length; i += kLanesOf<T>) {
      mean = hn::MulAdd(hn::LoadU(d, weights + i), load_up_to(cotangent + i, length - i), mean);
    }
    mean = hn::SumOfLanes(d, mean);
    // A row without weights passes nothing on: if they were made zeros, or nothing reads them.
    if (std::isnan(hn::GetLane(mean)) &&
        (all_zero(weights, length) || all_zero(cotangent, length))) {
      std::fill_n(cotangent, step, T{0});
      continue;
    }
    for (int64_t i = 0; i < length; i += kLanesOf<T>) {
      const auto excess = load_up_to(cotangent + i, length - i) - mean;
      hn::StoreU(hn::LoadU(d, weights + i) * excess * hn::Set(d, scale), d, cotangent + i);
    }
  }
}

auto softmaxes() {
  return std::tuple(&weigh<float>, &weigh<double>, &weigh_backward<float>, &weigh_backward<double>);
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

using ir::Call;

HWY_EXPORT(softmaxes);

/// The forward loop if `Rest` is a mask, a dtype and a flag, and the backward one if it points to
/// weights.
template <class T, class... Rest>
auto softmax_loop() {
  return std::get<void (*)(T*, int64_t, int64_t, int64_t, T, Rest...)>(
      HWY_DYNAMIC_DISPATCH(softmaxes)());
}

/// A matrix for each head.
template <class T>
class Heads {
 public:
  Heads() = default;
  /// With `by_group`, the last axis of the batch changes places with the rows.
  Heads(const Array& array, const Dims& shape, bool by_group = false)
      : data_(array.as<T>()),
        shape_(shape),
        strides_(broadcast_strides(array.shape, array.strides, shape)) {
    if (!by_group) return;
    const size_t rows = shape.size() - 2;
    std::swap(shape_[rows - 1], shape_[rows]);
    std::swap(strides_[rows - 1], strides_[rows]);
  }

  StridedMatrix<T> operator[](int64_t head) const {
    if (data_ == nullptr) return {nullptr, 0, 0};
    const size_t rank = shape_.size();
    int64_t offset = 0;
    for (size_t i = rank - 2; i-- > 0; head /= shape_[i]) offset += head % shape_[i] * strides_[i];
    return {data_ + offset, strides_[rank - 2], strides_[rank - 1]};
  }

 private:
  const T* data_ = nullptr;
  Dims shape_;
  Dims strides_;
};

/// Output `i`, with the axes of the batch where `model` has them in memory and `innermost` last.
/// Heads that were views of one projection are then joined again without a copy.
const Array& output_like(Call& call, size_t i, const Array& model, size_t innermost) {
  const Dims& shape = call.shape(i);
  Dims order =
      model.rank() == shape.size() ? memory_order(model.shape, model.strides) : iota(shape.size());
  order.erase(std::ranges::find(order, innermost) - order.begin());
  order.push_back(static_cast<int64_t>(innermost));
  return call.allocate(i, strides_in_order(shape, order));
}

/// Writes a product, or with `adds` adds it, to the rows of `c`.
template <class T>
void multiply_into(StridedMatrix<T> c, bool adds, Gemm<T> product, T* workspace) {
  product.c = const_cast<T*>(c.data);
  product.c_step = c.row_step;
  product.epilogue.addend = adds ? c.data : nullptr;
  if (adds || !multiply_with_cache(product)) multiply_alone(product, workspace);
}

/// How many heads, of one query each, have the same keys and values, as in a step of a decoder with
/// grouped queries. They are taken as the queries of one head, which reads its cache once.
int64_t group_of(const Call& call) {
  const Dims& shape = call.shape();
  if (!call.op.is(ops::kAttention) || shape.size() < 3 || shape[shape.size() - 2] != 1) return 1;
  for (const size_t i : {1, 2}) {
    const Array& x = call.input(i);
    if (x.rank() >= 3 && x.shape[x.rank() - 3] != 1 && x.strides[x.rank() - 3] != 0) return 1;
  }
  return std::max<int64_t>(shape[shape.size() - 3], 1);
}

template <class T>
struct AttentionPlan {
  explicit AttentionPlan(Call& call)
      : batch(call.shape().sub(0, call.shape().size() - 2)),
        group(group_of(call)),
        heads(product(batch) / group),
        length(call.shape()[batch.size()] * group),
        depth(call.input(0).shape.back()),
        positions(call.input(1).shape.back()),
        width(call.input(2).shape.back()),
        step(round_up(positions, kAlignment / sizeof(T))),
        band(even_part(length, std::max(8 * kTileRows, block_bytes() / 2 / bytes_of<T>(step + 1)),
                       kTileRows)),
        scale(static_cast<T>(call.attributes.get<double>("scale"))),
        dtype(call.attributes.get<DType>("dtype")),
        zero_nan(call.attributes.flag("zero_nan")),
        queries(rows_of(call.input(0), depth)),
        keys(shared_by_group(call.input(1))),
        values(shared_by_group(call.input(2))) {
    if (!call.attributes.flag("masked")) return;
    const Array& given = call.input(3);
    if (given.rank() == 0 || given.shape.back() != positions || given.strides.back() != 1) {
      const Dims rows = ir::broadcast(given.shape, {positions});
      call.inputs[3] = clone(given.broadcast(rows), {}, *call.environment.scratch);
    }
    mask = rows_of(call.input(3), positions);
  }

  /// Of an array with a row for each query.
  [[nodiscard]] Heads<T> rows_of(const Array& array, int64_t columns) const {
    return {array, join(batch, {length / group, columns}), group > 1};
  }

  /// Of the keys or the values.
  [[nodiscard]] Heads<T> shared_by_group(const Array& array) const {
    const Dims shape = join(batch, array.shape.sub(array.rank() - 2));
    if (group == 1) return {array, shape};
    const Array first = array.broadcast(shape).at(batch.size() - 1, 0);
    return {first, first.shape};
  }

  /// The workers worth waking for `parts` parts.
  [[nodiscard]] int workers(int64_t parts) const {
    constexpr int64_t kExponential = 24;
    const auto scores = static_cast<double>(heads * (length + 2)) * static_cast<double>(positions);
    return workers_for_sums(scores * static_cast<double>(depth + width + kExponential), parts);
  }

  [[nodiscard]] int64_t product_workspace() const {
    return largest_workspace<T>(std::max({depth, width, positions, band}));
  }

  /// Writes the weights of `rows` queries from `row`.
  void weigh(int64_t head, int64_t row, int64_t rows, T* weights, T* workspace) const {
    multiply_into<T>({weights, step}, false,
                     {rows, positions, depth, queries[head].at(row, 0), keys[head]}, workspace);
    softmax_loop<T, StridedMatrix<T>, DType, bool>()(weights, rows, positions, step, scale,
                                                     mask[head].at(row, 0), dtype, zero_nan);
  }

  Dims batch;
  int64_t group;
  int64_t heads;
  int64_t length;  ///< The number of queries.
  int64_t depth;
  int64_t positions;
  int64_t width;  ///< Of a value.
  int64_t step;   ///< Between rows of weights.
  int64_t band;   ///< The rows of weights that exist at a time.
  T scale;
  DType dtype;  ///< To which masked scores are rounded.
  bool zero_nan;
  Heads<T> queries;
  Heads<T> keys;
  Heads<T> values;
  Heads<T> mask;
};

template <class T>
void attention(Call& call) {
  const AttentionPlan<T> a(call);
  const Array& output = output_like(call, 0, call.input(0), a.batch.size() + 1);
  if (output.size() == 0) return;
  const Heads<T> results = a.rows_of(output, a.width);
  const int64_t bands = divide_up(a.length, a.band);
  const int workers = a.workers(a.heads * bands);
  const int64_t size = a.band * a.step;
  const Workspace<T> workspace(*call.environment.scratch, workers, size + a.product_workspace());
  parallel(workers, a.heads * bands, [&](const Share& share) {
    T* const weights = workspace[share.worker];
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t head = i / bands;
      const int64_t row = i % bands * a.band;
      const int64_t rows = std::min(a.band, a.length - row);
      a.weigh(head, row, rows, weights, weights + size);
      multiply_into<T>(results[head].at(row, 0), false,
                       {rows, a.width, a.positions, {weights, a.step}, a.values[head]},
                       weights + size);
    }
  });
}

template <class T>
void attention_backward(Call& call) {
  const AttentionPlan<T> a(call);
  const auto output = [&](size_t i, size_t innermost) {
    const Array& array = output_like(call, i, call.input(i), a.batch.size() + innermost);
    if (a.length == 0) std::memset(array.data, 0, array.byte_size());
    return Heads<T>(array, array.shape);
  };
  const Heads<T> d_queries = output(0, 1);
  const Heads<T> d_keys = output(1, 0);
  const Heads<T> d_values = output(2, 1);
  const Heads<T> cotangents = a.rows_of(call.input(call.inputs.size() - 1), a.width);
  const int workers = a.workers(a.heads);
  const int64_t size = a.band * a.step;

  const Workspace<T> workspace(*call.environment.scratch, workers,
                               2 * size + a.product_workspace());
  parallel(workers, a.heads, [&](const Share& share) {
    T* const weights = workspace[share.worker];
    T* const d_scores = weights + size;
    T* const rest = d_scores + size;
    for (int64_t head = share.begin; head < share.end; ++head) {
      for (int64_t row = 0; row < a.length; row += a.band) {
        const int64_t rows = std::min(a.band, a.length - row);
        const StridedMatrix<T> cotangent = cotangents[head].at(row, 0);
        a.weigh(head, row, rows, weights, rest);
        multiply_into<T>(d_values[head], row > 0,
                         {a.positions, a.width, rows, {weights, 1, a.step}, cotangent}, rest);
        multiply_into<T>({d_scores, a.step}, false,
                         {rows, a.positions, a.width, cotangent, a.values[head].transposed()},
                         rest);
        softmax_loop<T, const T*>()(d_scores, rows, a.positions, a.step, a.scale, weights);
        multiply_into<T>(
            d_queries[head].at(row, 0), false,
            {rows, a.depth, a.positions, {d_scores, a.step}, a.keys[head].transposed()}, rest);
        multiply_into<T>(
            d_keys[head].transposed(), row > 0,
            {a.positions, a.depth, rows, {d_scores, 1, a.step}, a.queries[head].at(row, 0)}, rest);
      }
    }
  });
}

}  // namespace

ir::Kernels attention_kernels() {
  return {{ops::kAttention, by_float_type<attention<float>, attention<double>>, ir::kComputes},
          {ops::kAttentionBackward,
           by_float_type<attention_backward<float>, attention_backward<double>>, ir::kComputes}};
}

}  // namespace pullback::cpu
#endif
