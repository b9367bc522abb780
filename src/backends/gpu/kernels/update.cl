// An optimizer's step for eight parameters at a time; ops/update.h has the rules. Array k has
// sizes.at[k] elements, and its groups follow those of the arrays before it.
#include "group.cl"

#define PER_THREAD 8

// Says which array this group works on, how large that is, and where this thread starts in it.
DEVICE int find_share(Axes sizes, Index* size, Index* first) {
  Index group = GROUP_ID;
  int found = -1;
  UNROLL for (int k = 0; k < RANK; ++k) {
    const Index groups = (sizes.at[k] + GROUP * PER_THREAD - 1) / (GROUP * PER_THREAD);
    if (found < 0 && group < groups) {
      found = k;
      *size = sizes.at[k];
      *first = group * (GROUP * PER_THREAD) + LANE;
    }
    group -= groups;
  }
  return found;
}

DEFINE_REDUCTION(group_sum, Real, PLUS)

// Writes one sum for each group.
KERNEL void sum_squares(SEVERAL(x), Axes sizes, OUT(sums)) {
  SHARED Real room[GROUP];
  Index size = 0, first = 0;
  const int which = find_share(sizes, &size, &first);
  PICK(x, which);
  Real sum = 0;
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    const Real value = first + k * GROUP < size ? x[first + k * GROUP] : 0;
    sum = fma(value, value, sum);
  }
  sum = group_sum(sum, GROUP, room);
  if (LANE == 0) sums[GROUP_ID] = sum;
}

// For one group.
KERNEL void add_up(IN(x), Index size, OUT(total)) {
  SHARED Real room[GROUP];
  Real sum = 0;
  for (Index i = LANE; i < size; i += GROUP) sum += x[i];
  sum = group_sum(sum, GROUP, room);
  if (LANE == 0) total[0] = sum;
}

enum { kPlain, kMomentum, kScaled, kAdam, kAmsGrad, kAdaBelief, kAdaMax, kAdaDelta };

// As on the CPU, an average below `tiny` becomes zero.
DEVICE Real average(Real old, Real decay, Real gain, Real value, Real tiny) {
  const Real result = fma(decay, old, gain * value);
  return fabs(result) < tiny ? 0 : result;
}

// The rule keeps STATES arrays of state. The others are not touched.
KERNEL void update_weights(SEVERAL(gradient), SEVERAL(weight), SEVERAL(state_a), SEVERAL(state_b),
                           SEVERAL(state_c), Axes sizes, Real scale, Real limit, Real l2, Real l1,
                           Real m_decay, Real m_gain, Real v_decay, Real v_gain, Real a, Real b,
                           Real c, Real epsilon, Real keep, Real tiny) {
  Index size = 0, first = 0;
  const int which = find_share(sizes, &size, &first);
  PICK(gradient, which);
  PICK(weight, which);
  PICK(state_a, which);
  PICK(state_b, which);
  PICK(state_c, which);
  Real read[PER_THREAD][2 + STATES];
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    const Index i = first + k * GROUP;
    if (i >= size) continue;
    read[k][0] = gradient[i];
    read[k][1] = weight[i];
    UNROLL for (int s = 0; s < STATES; ++s) read[k][2 + s] = (s == 0   ? state_a
                                                              : s == 1 ? state_b
                                                                       : state_c)[i];
  }
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    const Index i = first + k * GROUP;
    if (i >= size) continue;
    const Real w = read[k][1];
    const Real* old = read[k] + 2;
    Real g = fma(l2, w, fmin(fmax(scale * read[k][0], -limit), limit));
    if (l1 != 0 && w != 0) g += copysign(l1, w);
    Real change = a * g;
    if (RULE == kScaled) {
      change /= sqrt(state_a[i] = average(old[0], v_decay, v_gain, g * g, tiny)) + epsilon;
    } else if (RULE == kAdaDelta) {
      const Real v = state_b[i] = average(old[1], v_decay, v_gain, g * g, tiny);
      const Real stride = g * sqrt((old[0] + epsilon) / (v + epsilon));
      state_a[i] = average(old[0], v_decay, v_gain, stride * stride, tiny);
      change = a * stride;
    } else if (RULE != kPlain) {
      const Real m = state_a[i] = average(old[0], m_decay, m_gain, g, tiny);
      change = fma(b, m, change);
      if (RULE == kAdaMax) {
        change /= state_b[i] = fmax(v_decay * old[1], fabs(g) + epsilon);
      } else if (RULE != kMomentum) {
        const Real spread = RULE == kAdaBelief ? fma(g - m, g - m, epsilon / v_gain) : g * g;
        Real v = state_b[i] = average(old[1], v_decay, v_gain, spread, tiny);
        if (RULE == kAmsGrad) v = state_c[i] = fmax(v, old[2]);
        change /= fma(c, sqrt(v), epsilon);
      }
    }
    weight[i] = fma(keep, w, -change);
  }
}
