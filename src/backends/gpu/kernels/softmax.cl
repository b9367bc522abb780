// Softmax, its backward pass, and the cross-entropy of rows of logits.
#include "lines.cl"

DEFINE_REDUCTION(largest_of, Real, fmax)

// The sum of exp(x - most) over some elements, in two parts: the terms that are 1, and the rest,
// which a sum beside those would lose. NaN never becomes `most`, and spreads through `rest`.
typedef struct {
  Real most;
  Real ones;
  Real rest;
} Exponentials;

DEVICE Exponentials raised_to(Exponentials sum, Real most) {
  if (most > sum.most) {
    sum.rest = (sum.rest + sum.ones) * exp(sum.most - most);
    sum.ones = 0;
    sum.most = most;
  }
  return sum;
}

DEVICE Exponentials with_batch(Exponentials sum, const Real* values) {
  Real most = values[0];
  FOR_EACH most = fmax(most, values[k]);
  sum = raised_to(sum, most);
  Real part = 0;
  FOR_EACH {
    sum.ones += values[k] == sum.most ? 1 : 0;
    part += values[k] == sum.most ? 0 : exp(values[k] - sum.most);
  }
  sum.rest += part;
  return sum;
}

// The whole line's sum, with all but one of the ones in its rest. That is NaN if `most` is
// infinite.
DEVICE Exponentials over_line(Exponentials sum, Line line, LOCAL Real* room) {
  sum = raised_to(sum, OVER_LINE(largest_of, sum.most, room));
  const Real ties = OVER_LINE(sum_of, sum.ones, room) - 1;
  sum.rest = OVER_LINE(sum_of, sum.rest, room) + ties + (sum.most - sum.most);
  sum.ones = 1;
  return sum;
}

KERNEL void softmax_lines(Axes tiling, Axes lengths, IN(x), Axes x_strides, OUT(y), Axes y_strides,
                          int takes_log) {
  SHARED Real room[GROUP];
  const Line line = line_of(tiling, lengths);
  Real values[BATCH];
  Exponentials sum = {-INFINITY, 0, 0};
  FOR_BATCHES {
    FOR_EACH values[k] = READ(x, -INFINITY);
    sum = with_batch(sum, values);
  }
  sum = over_line(sum, line, room);
  const Real normalizer = takes_log ? log1p(sum.rest) : 1 / (1 + sum.rest);
  FOR_BATCHES {
    if (REREADS) FOR_EACH values[k] = READ(x, 0);
    FOR_EACH {
      const Real shifted = values[k] - sum.most;
      WRITE(y, takes_log ? shifted - normalizer : exp(shifted) * normalizer);
    }
  }
}

// A weight of NaN counts as 0 if its cotangent is 0.
#define WEIGHT (weights[k] != weights[k] && cotangents[k] == 0 ? 0 : weights[k])

KERNEL void softmax_backward_lines(Axes tiling, Axes lengths, IN(y), Axes y_strides, IN(g),
                                   Axes g_strides, OUT(dx), Axes dx_strides) {
  SHARED Real room[GROUP];
  const Line line = line_of(tiling, lengths);
  Real weights[BATCH], cotangents[BATCH];
  Real along = 0;
  FOR_BATCHES {
    FOR_EACH weights[k] = READ(y, 0), cotangents[k] = READ(g, 0);
    Real part = 0;
    FOR_EACH part += WEIGHT * cotangents[k];
    along += part;
  }
  along = OVER_LINE(sum_of, along, room);
  FOR_BATCHES {
    if (REREADS) FOR_EACH weights[k] = READ(y, 0), cotangents[k] = READ(g, 0);
    FOR_EACH WRITE(dx, WEIGHT * (cotangents[k] - along));
  }
}

#define LOGIT (READ(logits, -INFINITY) + (HAVE(bias) ? READ(bias, 0) : 0))

// With the cotangents of the losses, the logits turn into their own cotangent.
KERNEL void cross_entropy_lines(Axes tiling, Axes lengths, OUT(logits), Axes logits_strides,
                                IN(bias), Axes bias_strides, IN(labels), Axes labels_strides,
                                IN(weights), Axes weights_strides, IN(g), Axes g_strides,
                                OUT(losses), Axes losses_strides) {
  SHARED Real room[GROUP];
  const Line line = line_of(tiling, lengths);
  const i64 label = ELEMENT(labels, 0);
  const int has_class = label >= 0 && label < line.length;
  const Real weight = ELEMENT(weights, 0);
  Real values[BATCH];
  Exponentials sum = {-INFINITY, 0, 0};
  Real chosen = 0;
  int has_chosen = 0;
  FOR_BATCHES {
    FOR_EACH values[k] = LOGIT;
    FOR_EACH if (has_class && POSITION == (Index)label) chosen = values[k], has_chosen = 1;
    sum = with_batch(sum, values);
  }
  sum = over_line(sum, line, room);
  if (has_chosen) SET(losses, 0, (sum.most - chosen + log1p(sum.rest)) * weight);
  if (line.leads && !has_class) SET(losses, 0, 0 * weight);
  if (!HAVE(g)) return;
  const Real factor = has_class ? ELEMENT(g, 0) * weight / (1 + sum.rest) : 0;
  FOR_BATCHES {
    if (REREADS) FOR_EACH values[k] = LOGIT;
    FOR_EACH {
      const Real term = exp(values[k] - sum.most);
      WRITE(logits, (POSITION == label ? term - 1 - sum.rest : term) * factor);
    }
  }
}
