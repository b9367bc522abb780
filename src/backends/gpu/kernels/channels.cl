// Sums over all but the channels: a batch's statistics, and the gradients of a scale and a shift.
#include "lines.cl"

// Some elements' number, their mean, and the sum of their squared distances from it.
typedef struct {
  Real count;
  Real mean;
  Real squares;
} Moments;

// Chan's rule, which never subtracts large sums from each other.
DEVICE Moments merged(Moments a, Moments b) {
  const Real shift = b.mean - a.mean;
  const Real share = b.count == 0 ? 0 : b.count / (a.count + b.count);
  a.squares += b.squares + shift * share * a.count * shift;
  a.mean += shift * share;
  a.count += b.count;
  return a;
}

DEVICE Moments over_line(Moments own, Line line, LOCAL Real* room) {
  Moments all;
  all.count = OVER_LINE(sum_of, own.count, room);
  all.mean = OVER_LINE(sum_of, own.count * own.mean, room) / all.count;
  const Real shift = own.mean - all.mean;
  all.squares = OVER_LINE(sum_of, own.squares + own.count * shift * shift, room);
  return all;
}

KERNEL void moments_of_pieces(Axes tiling, Axes lengths, IN(x), Axes x_strides, OUT(counts),
                              Axes counts_strides, OUT(means), Axes means_strides, OUT(squares),
                              Axes squares_strides) {
  SHARED Real room[GROUP];
  const Line line = line_of(tiling, lengths);
  Moments moments = {0, 0, 0};
  FOR_BATCHES {
    Real values[BATCH];
    FOR_EACH values[k] = READ(x, 0);
    Moments batch = {0, 0, 0};
    FOR_EACH batch.count += INSIDE, batch.mean += values[k];
    batch.mean /= batch.count;
    FOR_EACH if (INSIDE) {
      batch.squares = fma(values[k] - batch.mean, values[k] - batch.mean, batch.squares);
    }
    moments = merged(moments, batch);
  }
  moments = over_line(moments, line, room);
  if (line.leads) {
    SET(counts, line.piece, moments.count);
    SET(means, line.piece, moments.mean);
    SET(squares, line.piece, moments.squares);
  }
}

// The outputs of the op "batch_statistics", from the moments of each channel's pieces.
KERNEL void finish_statistics(Axes tiling, Axes lengths, IN(counts), Axes counts_strides, IN(means),
                              Axes means_strides, IN(squares), Axes squares_strides, IN(old_mean),
                              Axes old_mean_strides, IN(old_variance), Axes old_variance_strides,
                              OUT(sums), Axes sums_strides, OUT(center), Axes center_strides,
                              OUT(factor), Axes factor_strides, Real epsilon) {
  SHARED Real room[GROUP];
  const Line line = line_of(tiling, lengths);
  Moments moments = {0, 0, 0};
  FOR_BATCHES {
    Moments parts[BATCH];
    FOR_EACH {
      parts[k].count = READ(counts, 0);
      parts[k].mean = READ(means, 0);
      parts[k].squares = READ(squares, 0);
    }
    FOR_EACH moments = merged(moments, parts[k]);
  }
  moments = over_line(moments, line, room);
  if (!line.leads) return;
  const int varies = moments.count > 1;
  const Real count = varies ? moments.count : 0;
  const Real mean = varies ? moments.mean : ELEMENT(old_mean, 0);
  const Real variance = varies ? moments.squares / count : ELEMENT(old_variance, 0);
  SET(sums, 0, count);
  SET(sums, 1, count * mean);
  SET(sums, 2, count * (variance + mean * mean));
  SET(center, 0, mean);
  SET(factor, 0, 1 / sqrt(variance + epsilon));
}

// The sums of g and of g * x, with (x - center) * factor for x if those are there.
KERNEL void sum_with_product(Axes tiling, Axes lengths, IN(x), Axes x_strides, IN(g),
                             Axes g_strides, IN(center), Axes center_strides, IN(factor),
                             Axes factor_strides, OUT(sums), Axes sums_strides, OUT(products),
                             Axes products_strides) {
  SHARED Real room[GROUP];
  const Line line = line_of(tiling, lengths);
  const Real mean = HAVE(center) ? ELEMENT(center, 0) : 0;
  Real sum = 0, along = 0;
  FOR_BATCHES {
    Real values[BATCH], cotangents[BATCH];
    FOR_EACH values[k] = READ(x, mean), cotangents[k] = READ(g, 0);
    Real part = 0, part_along = 0;
    FOR_EACH part += cotangents[k], part_along = fma(cotangents[k], values[k] - mean, part_along);
    sum += part;
    along += part_along;
  }
  sum = OVER_LINE(sum_of, sum, room);
  along = OVER_LINE(sum_of, along, room);
  if (line.leads) {
    SET(sums, line.piece, sum);
    SET(products, line.piece, HAVE(factor) ? along * ELEMENT(factor, 0) : along);
  }
}

// `share` is one over the number of values in a channel, or 0 if the statistics were not theirs.
KERNEL void training_norm_backward(Axes tiling, Axes lengths, IN(x), Axes x_strides, IN(g),
                                   Axes g_strides, IN(scale), Axes scale_strides, IN(center),
                                   Axes center_strides, IN(factor), Axes factor_strides,
                                   IN(of_bias), Axes of_bias_strides, IN(of_scale),
                                   Axes of_scale_strides, OUT(dx), Axes dx_strides, Real share) {
  const Line line = line_of(tiling, lengths);
  const Real mean = ELEMENT(center, 0);
  const Real through_mean = ELEMENT(of_bias, 0) * share;
  const Real through_variance = ELEMENT(of_scale, 0) * ELEMENT(factor, 0) * share;
  const Real gain = ELEMENT(factor, 0) * ELEMENT(scale, 0);
  FOR_BATCHES {
    Real values[BATCH], cotangents[BATCH];
    FOR_EACH values[k] = READ(x, 0), cotangents[k] = READ(g, 0);
    FOR_EACH {
      WRITE(dx, (cotangents[k] - fma(values[k] - mean, through_variance, through_mean)) * gain);
    }
  }
}

KERNEL void update_statistics(IN(sums), OUT(means), OUT(variances), Index channels, Real momentum,
                              int is_unbiased) {
  const Index i = THREAD_ID;
  if (i >= channels || sums[i] == 0) return;
  const Real count = sums[i];
  const Real mean = sums[channels + i] / count;
  Real variance = sums[2 * channels + i] / count - mean * mean;
  variance = LARGER(variance, 0) * (is_unbiased ? count / (count - 1) : 1);
  STORE(means, i, mean + momentum * (LOAD(means, i) - mean));
  STORE(variances, i, variance + momentum * (LOAD(variances, i) - variance));
}
