// Attention, a band of one head's queries at a time. The weights of a band stay in the cache, and
// the backward pass computes them again. A band skips the keys that its mask shuts out.
#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/dense/attention_loops.h"
#include "backends/cpu/dense/attention_mask.h"
#include "backends/cpu/dense/cache_products.h"
#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/dense/pairs.h"
#include "backends/cpu/kernels.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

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

/// How many heads, of one query each, have the same keys and values, as in a step of a decoder with
/// grouped queries. They are taken as the queries of one head, which reads its cache once.
int64_t group_of(const Call& call) {
  const Dims& shape = call.shape();
  if (call.op.is(ops::kAttentionBackward) || shape.size() < 3 || shape[shape.size() - 2] != 1)
    return 1;
  for (const size_t i : {1, 2}) {
    const Array& x = call.input(i);
    if (x.rank() >= 3 && x.shape[x.rank() - 3] != 1 && x.strides[x.rank() - 3] != 0) return 1;
  }
  return std::max<int64_t>(shape[shape.size() - 3], 1);
}

/// Some queries of one head, and the keys that they attend to.
struct QueryBand {
  int64_t head;
  int64_t row;
  int64_t rows;
  int64_t key;
  int64_t keys;
  int64_t step;  ///< Between its rows of weights.
};

template <class T>
struct AttentionPlan {
  static constexpr int64_t kNarrowBand = 6 * kTileRows;
  static constexpr int64_t kWideBand = 16 * kTileRows;

  AttentionPlan(Call& call, bool may_round)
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
        rounds(may_round && band >= kLeastUses),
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
    // For a few queries, looking at the keys would cost as much as attending to them.
    constexpr int64_t kLeastSkipping = 32;
    if (std::min(length, positions) < kLeastSkipping || heads == 0) return;
    ranges = key_ranges<T>(call.input(3), *call.environment.scratch);
    if (!ranges.defined()) return;
    ranges_of = {ranges, join(batch, {length / group, 3}), group > 1};
    // The queries of a narrow band agree on more keys, but its products are less efficient.
    if (ranges.rank() > 1 && ranges.shape[ranges.rank() - 2] > 1)
      band = even_part(length, std::clamp(length / 8, kNarrowBand, kWideBand), kTileRows);
  }

  /// Of an array with a row for each query.
  [[nodiscard]] Heads<T> rows_of(const Array& array, int64_t columns) const {
    return {array, join(batch, {length / group, columns}), group > 1};
  }

  /// Of the keys or the values.
  template <class Stored = T>
  [[nodiscard]] Heads<Stored> shared_by_group(const Array& array) const {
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
    const int64_t exact = largest_workspace<T>(std::max({depth, width, positions, band}));
    if (!rounds) return exact;
    const int64_t side = std::max(depth, width);
    return std::max({exact, pairs_workspace_size(band, positions, side),
                     pairs_workspace_size(band, side, positions),
                     pairs_workspace_size(positions, side, band)});
  }

  /// Writes a product, or with `adds` adds it, to the rows of `c`.
  void multiply_into(StridedMatrix<T> c, bool adds, Gemm<T> product, T* workspace) const {
    product.c = const_cast<T*>(c.data);
    product.c_step = c.row_step;
    product.epilogue.addend = adds ? c.data : nullptr;
    if constexpr (std::is_same_v<T, float>) {
      if (rounds && gains_from_pairs_alone(product))
        return multiply_in_pairs_alone(product, workspace);
    }
    if (adds || !multiply_with_cache(product)) multiply_alone(product, workspace);
  }

  /// What no score of a head exceeds, if its mask lets it skip keys. It is NaN if any operand is
  /// not finite, since that would reach the result even through a weight of zero.
  [[nodiscard]] double score_bound(int64_t head, StridedMatrix<T> cotangent = {}) const {
    if (!ranges.defined()) return NAN;
    const auto magnitude = attention_loops<T>().magnitude;
    T trace = 0 * magnitude(values[head], positions, width);
    if (cotangent.data != nullptr) trace *= magnitude(cotangent, length, width);
    const T largest = magnitude(queries[head], length, depth) *
                      magnitude(keys[head], depth, positions) * static_cast<T>(depth);
    return largest * std::abs(scale) + trace;
  }

  [[nodiscard]] QueryBand band_at(int64_t head, int64_t row, double score_bound) const {
    // A score so far below the largest has a weight of exactly zero.
    constexpr double kUnderflow = 1000;
    constexpr int64_t kLine = kAlignment / sizeof(T);
    const int64_t rows = std::min(band, length - row);
    if (std::isfinite(score_bound)) {
      const KeyRange range = covering(ranges_of[head].at(row, 0), rows);
      const int64_t first = range.first / kLine * kLine;
      const int64_t padded = round_up(range.last - first, kLine);
      if (range.margin > 2 * score_bound + kUnderflow)
        return {head, row, rows, first, std::min(padded, positions - first), padded};
    }
    return {head, row, rows, 0, positions, step};
  }

  /// Writes a band's weights.
  void weigh(const QueryBand& part, T* weights, T* workspace) const {
    multiply_into({weights, part.step}, false,
                  {part.rows, part.keys, depth, queries[part.head].at(part.row, 0),
                   keys[part.head].at(0, part.key)},
                  workspace);
    attention_loops<T>().weigh(weights, part.rows, part.keys, part.step, scale,
                               mask[part.head].at(part.row, part.key), dtype, zero_nan);
  }

  Dims batch;
  int64_t group;
  int64_t heads;
  int64_t length;  ///< The number of queries.
  int64_t depth;
  int64_t positions;
  int64_t width;  ///< Of a value.
  int64_t step;   ///< Between rows of weights, at most.
  int64_t band;   ///< The rows of weights that exist at a time.
  T scale;
  DType dtype;  ///< To which masked scores are rounded.
  bool zero_nan;
  bool rounds;  ///< Whether products may round their operands to bfloat16.
  Heads<T> queries;
  Heads<T> keys;
  Heads<T> values;
  Heads<T> mask;
  Array ranges;  ///< Undefined unless the mask shuts keys out.
  Heads<double> ranges_of;
};

template <class T, bool kRounds = false>
void attention(Call& call) {
  const AttentionPlan<T> a(call, kRounds);
  const Array& output = output_like(call, 0, call.input(0), a.batch.size() + 1);
  if (output.size() == 0) return;
  const Heads<T> results = a.rows_of(output, a.width);
  const int64_t bands = divide_up(a.length, a.band);
  const int workers = a.workers(a.heads * bands);
  const int64_t size = a.band * a.step;
  const Workspace<T> workspace(*call.environment.scratch, workers, size + a.product_workspace());
  parallel(workers, a.heads * bands, [&](const Share& share) {
    T* const weights = workspace[share.worker];
    double bound = 0;
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t head = i / bands;
      // Under a causal mask later bands take longer, so a share gets early and late ones in turn.
      const int64_t turn = i % bands;
      const int64_t row = (turn % 2 == 0 ? turn / 2 : bands - 1 - turn / 2) * a.band;
      if (i == share.begin || turn == 0) bound = a.score_bound(head);
      const QueryBand band = a.band_at(head, row, bound);
      a.weigh(band, weights, weights + size);
      a.multiply_into(
          results[head].at(row, 0), false,
          {band.rows, a.width, band.keys, {weights, band.step}, a.values[head].at(band.key, 0)},
          weights + size);
    }
  });
}

/// Few queries read the keys and the values as they are. For others those are converted first.
template <bool kRounds>
void attention_over_halves(Call& call) {
  const Array& all_keys = call.input(1);
  const Array& all_values = call.input(2);
  const int64_t lanes = tiles<float>().lanes;
  const auto is_in_vectors = [&](const Array& x, size_t axis) {
    return x.strides[axis] == 1 && x.shape[axis] % lanes == 0 && x.size() > 0;
  };
  const Dims& shape = call.shape();
  if (shape[shape.size() - 2] * group_of(call) > kFewQueries || shape.contains(0) ||
      call.input().strides.back() != 1 || all_keys.strides.back() == 1 ||
      !is_in_vectors(all_keys, all_keys.rank() - 2) ||
      !is_in_vectors(all_values, all_values.rank() - 1)) {
    for (const size_t i : {1, 2}) {
      const Array& x = call.input(i);
      const Dims strides = strides_in_order(x.shape, memory_order(x.shape, x.strides));
      Array wide = Array::empty(DType::kFloat32, x.shape, strides, *call.environment.scratch);
      copy(x, wide);
      call.inputs[i] = std::move(wide);
    }
    return attention<float, kRounds>(call);
  }
  const AttentionPlan<float> a(call, false);
  const Heads<std::uint16_t> keys = a.shared_by_group<std::uint16_t>(all_keys);
  const Heads<std::uint16_t> values = a.shared_by_group<std::uint16_t>(all_values);
  const Heads<float> results =
      a.rows_of(output_like(call, 0, call.input(0), a.batch.size() + 1), a.width);
  const int workers = a.workers(a.heads);
  const Workspace<float> workspace(*call.environment.scratch, workers, a.length * a.step);
  parallel(workers, a.heads, [&](const Share& share) {
    float* const weights = workspace[share.worker];
    for (int64_t head = share.begin; head < share.end; ++head) {
      multiply_with_half_cache(
          {a.length, a.positions, a.depth, a.queries[head], {}, {}, weights, a.step}, keys[head],
          all_keys.dtype);
      attention_loops<float>().weigh(weights, a.length, a.positions, a.step, a.scale, a.mask[head],
                                     a.dtype, a.zero_nan);
      const StridedMatrix<float> y = results[head];
      multiply_with_half_cache({a.length,
                                a.width,
                                a.positions,
                                {weights, a.step},
                                {},
                                {},
                                const_cast<float*>(y.data),
                                y.row_step},
                               values[head], all_values.dtype);
    }
  });
}

/// Where the cotangents of one head's keys and values are summed, with a row for each position.
template <class T>
struct KeySums {
  StridedMatrix<T> keys;
  StridedMatrix<T> values;
};

template <class T>
T* row_of(StridedMatrix<T> matrix, int64_t row) {
  return const_cast<T*>(matrix.at(row, 0).data);
}

/// Writes the cotangent of a head's queries, and adds to `sums` unless they are `fresh`.
template <class T>
void backward_head(const AttentionPlan<T>& a, int64_t head, StridedMatrix<T> cotangents,
                   StridedMatrix<T> d_queries, const KeySums<T>& sums, bool fresh, T* weights) {
  T* const d_scores = weights + a.band * a.step;
  T* const rest = d_scores + a.band * a.step;
  const double bound = a.score_bound(head, cotangents);
  for (int64_t row = 0; row < a.length; row += a.band, fresh = false) {
    const QueryBand band = a.band_at(head, row, bound);
    const int64_t rows = band.rows;
    if (fresh && band.keys < a.positions) {
      for (int64_t i = 0; i < a.positions; ++i) {
        std::fill_n(row_of(sums.keys, i), a.depth, T{0});
        std::fill_n(row_of(sums.values, i), a.width, T{0});
      }
    }
    const StridedMatrix<T> cotangent = cotangents.at(row, 0);
    a.weigh(band, weights, rest);
    a.multiply_into(sums.values.at(band.key, 0), !fresh,
                    {band.keys, a.width, rows, {weights, 1, band.step}, cotangent}, rest);
    a.multiply_into(
        {d_scores, band.step}, false,
        {rows, band.keys, a.width, cotangent, a.values[head].at(band.key, 0).transposed()}, rest);
    attention_loops<T>().weigh_backward(d_scores, rows, band.keys, band.step, a.scale, weights);
    a.multiply_into(d_queries.at(row, 0), false,
                    {rows,
                     a.depth,
                     band.keys,
                     {d_scores, band.step},
                     a.keys[head].at(0, band.key).transposed()},
                    rest);
    a.multiply_into(
        sums.keys.at(band.key, 0), !fresh,
        {band.keys, a.depth, rows, {d_scores, 1, band.step}, a.queries[head].at(row, 0)}, rest);
  }
}

template <class T, bool kRounds = false>
void attention_backward(Call& call) {
  const AttentionPlan<T> a(call, kRounds);
  const auto output = [&](size_t i, size_t innermost) {
    const Array& array = output_like(call, i, call.input(i), a.batch.size() + innermost);
    if (a.length == 0 || a.heads == 0) fill_zeros(array);
    return Heads<T>(array, array.shape);
  };
  const Heads<T> d_queries = output(0, 1);
  const Heads<T> d_keys = output(1, 0);
  const Heads<T> d_values = output(2, 1);
  if (a.length == 0 || a.heads == 0) return;
  const Heads<T> cotangents = a.rows_of(call.input(call.inputs.size() - 1), a.width);
  const int64_t sharing = call.attributes.flag("grouped") ? a.batch.back() : 1;
  const auto sums_of = [&](int64_t head) {
    return KeySums<T>{d_keys[head / sharing].transposed(), d_values[head / sharing]};
  };
  const int workers = a.workers(a.heads);
  Allocator& scratch = *call.environment.scratch;
  const Workspace<T> workspace(scratch, workers, 2 * a.band * a.step + a.product_workspace());

  // A worker whose share starts within a group keeps its sums for that group apart.
  const int64_t step = a.depth + a.width;
  const Workspace<T> apart(scratch, workers, workers > 1 && sharing > 1 ? a.positions * step : 0);
  std::vector<int64_t> starts(workers);
  parallel(workers, a.heads, [&](const Share& share) {
    starts[share.worker] = share.begin;
    T* const own = apart[share.worker];
    for (int64_t head = share.begin; head < share.end; ++head) {
      const bool is_apart = head - head % sharing < share.begin;
      backward_head(a, head, cotangents[head], d_queries[head],
                    is_apart ? KeySums<T>{{own, step}, {own + a.depth, step}} : sums_of(head),
                    head == share.begin || head % sharing == 0, workspace[share.worker]);
    }
  });
  for (int worker = 0; worker < workers; ++worker) {
    if (starts[worker] % sharing == 0) continue;
    const KeySums<T> sums = sums_of(starts[worker]);
    for (int64_t i = 0; i < a.positions; ++i) {
      const T* const part = apart[worker] + i * step;
      T* const key = row_of(sums.keys, i);
      T* const value = row_of(sums.values, i);
      std::transform(key, key + a.depth, part, key, std::plus());
      std::transform(value, value + a.width, part + a.depth, value, std::plus());
    }
  }
}

}  // namespace

ir::Kernels attention_kernels() {
  return {{ops::kAttention, by_float_type<attention<float>, attention<double>>, ir::kComputes},
          {ops::kAttentionOverHalves, attention_over_halves<false>},
          {ops::kAttentionBackward,
           by_float_type<attention_backward<float>, attention_backward<double>>, ir::kComputes}};
}

ir::Kernels rounding_attention_kernels() {
  return {
      {ops::kAttention, by_float_type<attention<float, true>, attention<double>>, ir::kComputes},
      {ops::kAttentionOverHalves, attention_over_halves<true>},
      {ops::kAttentionBackward,
       by_float_type<attention_backward<float, true>, attention_backward<double>>, ir::kComputes}};
}

}  // namespace pullback::cpu
