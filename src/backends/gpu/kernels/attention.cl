#include "group.cl"

DEFINE_REDUCTION(row_sum, Real, PLUS)
DEFINE_REDUCTION(row_max, Real, LARGER)

// Turns rows of scores into weights, in place, with `width` lanes for each row. Masked scores are
// first rounded: `rounding` is 1 for float16, 2 for bfloat16 and 3 for float32.
//
// If there is a `cotangent` of the weights, it becomes that of the products of queries and keys.
KERNEL void attention_weights(OUT(scores), OUT(cotangent), IN(mask), Index count, Index length,
                              Index step, int width, Axes rows, Axes mask_strides, Index mask_step,
                              Real scale, int rounding, int zero_nan) {
  SHARED Real room[GROUP];
  const Index row = MIN(THREAD_ID / width, count - 1);
  const Index first = THREAD_ID / width < count ? LANE % width : length;
  scores += row * step;
  const Index masked = offset_of(unravel(row, rows), mask_strides);

  Real largest = -INFINITY;
  for (Index i = first; i < length; i += width) {
    Real score = scores[i] * scale;
#if HAVE(mask)
    score += mask[masked + i * mask_step];
    if (rounding == 1) score = load_f16(store_f16(score));
    if (rounding == 2) score = load_bf16(store_bf16(score));
    if (rounding == 3) score = (f32)score;
#endif
    scores[i] = score;
    largest = LARGER(largest, score);
  }
  largest = row_max(largest, width, room);
  Real total = 0;
  for (Index i = first; i < length; i += width) total += scores[i] = exp(scores[i] - largest);
  total = row_sum(total, width, room);
  const int is_zeroed = zero_nan && total != total;
  const Real share = 1 / total;
  for (Index i = first; i < length; i += width) scores[i] = is_zeroed ? 0 : scores[i] * share;

#if HAVE(cotangent)
  cotangent += row * step;
  Real mean = 0;
  Real size = 0;
  for (Index i = first; i < length; i += width) {
    mean = fma(scores[i], cotangent[i], mean);
    size += fabs(cotangent[i]);
  }
  mean = row_sum(mean, width, room);
  size = row_sum(size, width, room);
  // A row without weights passes nothing on: if they were made zeros, or nothing reads them.
  for (Index i = first; i < length; i += width)
    cotangent[i] = is_zeroed || size == 0 ? 0 : scores[i] * (cotangent[i] - mean) * scale;
#endif
}
