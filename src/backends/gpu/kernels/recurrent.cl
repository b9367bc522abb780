// One step of an LSTM or a GRU. The expansions in ops/recurrent.cpp define the arithmetic and the
// order of the gates. All arrays are row-major.
//
// A step starts with the product of `state` and the transposed `weight`. If the kernel does not
// HAVE that `product`, it takes it itself, with 32 lanes for each unit of each example. That saves
// a launch, and a small step costs little more than its launches.
#include "group.cl"

DEFINE_REDUCTION(lanes_sum, Real, PLUS)

#define LANES (HAVE(product) ? 1 : 32)

// Declares `example`, `unit` and `recalled`, with COUNT sums of `depth` terms, and lets only one
// thread of each unit go on. Neighbours have the same unit if they read its weights.
#define RECALL(COUNT, depth)                                                               \
  const Index item = MIN(THREAD_ID / LANES, batch * units - 1);                            \
  const Index example = HAVE(product) ? item / units : item % batch;                       \
  const Index unit = HAVE(product) ? item % units : item / batch;                          \
  Real recalled[COUNT];                                                                    \
  UNROLL for (int g = 0; g < COUNT; ++g) recalled[g] =                                     \
      HAVE(product) ? product[(example * COUNT + g) * units + unit] : 0;                   \
  if (!HAVE(product)) {                                                                    \
    UNROLL_BY_8 for (Index k = LANE % 32; k < depth; k += 32) {                            \
      const Real x = state[example * depth + k];                                           \
      UNROLL for (int g = 0; g < COUNT; ++g) recalled[g] =                                 \
          fma(x, weight[(g * units + unit) * depth + k], recalled[g]);                     \
    }                                                                                      \
    UNROLL for (int g = 0; g < COUNT; ++g) recalled[g] = lanes_sum(recalled[g], 32, room); \
  }                                                                                        \
  if (THREAD_ID != item * LANES) return

DEVICE Real sigmoid(Real x) {
  const Real odds = exp(x > 40 ? (Real)40 : x);
  return odds / (1 + odds);
}

// Where a unit lies in an array with `gates` entries for each, in the first gate.
#define AT(gates) (example * (gates)*units + unit)

KERNEL void lstm_step(IN(product), IN(state), IN(weight), Index batch, Index units, IN(given),
                      IN(cell_before), OUT(hidden), OUT(cell), OUT(gates)) {
  SHARED Real room[GROUP];
  RECALL(4, units);
  Real gate[4];
  UNROLL for (int g = 0; g < 4; ++g) gate[g] = given[AT(4) + g * units] + recalled[g];
  const Real before = cell_before[AT(1)];
  UNROLL for (int g = 0; g < 4; ++g) gates[AT(4) + g * units] = gate[g] =
      g < 3 ? sigmoid(gate[g]) : tanh(gate[g]);
  const Real now = fma(gate[2], before, gate[0] * gate[3]);
  cell[AT(1)] = now;
  hidden[AT(1)] = gate[1] * tanh(now);
}

// `state` is the next step's `d_raw`, of which `depth` entries count. `d_cell` flows from step to
// step.
KERNEL void lstm_step_backward(IN(product), IN(state), IN(weight), Index batch, Index units,
                               Index depth, IN(d_output), IN(d_cell_output), IN(gates), IN(cell),
                               IN(cell_before), OUT(d_cell), OUT(d_raw)) {
  SHARED Real room[GROUP];
  RECALL(1, depth);
  const Real input = gates[AT(4)];
  const Real output = gates[AT(4) + units];
  const Real forget = gates[AT(4) + 2 * units];
  const Real candidate = gates[AT(4) + 3 * units];
  const Real before = cell_before[AT(1)];
  const Real squashed = tanh(cell[AT(1)]);
  const Real d_h = recalled[0] + d_output[AT(1)];
  const Real d_c =
      fma(d_h * output, fma(-squashed, squashed, (Real)1), d_cell[AT(1)] + d_cell_output[AT(1)]);
  d_raw[AT(4)] = d_c * candidate * (input * (1 - input));
  d_raw[AT(4) + units] = d_h * squashed * (output * (1 - output));
  d_raw[AT(4) + 2 * units] = d_c * before * (forget * (1 - forget));
  d_raw[AT(4) + 3 * units] = d_c * input * fma(-candidate, candidate, (Real)1);
  d_cell[AT(1)] = d_c * forget;
}

KERNEL void gru_step(IN(product), IN(state), IN(weight), Index batch, Index units, IN(given),
                     IN(bias), OUT(hidden), OUT(gates)) {
  SHARED Real room[GROUP];
  RECALL(3, units);
  const Real update = sigmoid(given[AT(3)] + recalled[0]);
  const Real reset = sigmoid(given[AT(3) + units] + recalled[1]);
  const Real memory = recalled[2] + bias[unit];
  const Real candidate = tanh(fma(reset, memory, given[AT(3) + 2 * units]));
  hidden[AT(1)] = fma(update, state[AT(1)] - candidate, candidate);
  gates[AT(4)] = update;
  gates[AT(4) + units] = reset;
  gates[AT(4) + 2 * units] = candidate;
  gates[AT(4) + 3 * units] = memory;
}

// `state` is the next step's `d_recalled`. `d_hidden` carries what bypasses the product.
KERNEL void gru_step_backward(IN(product), IN(state), IN(weight), Index batch, Index units,
                              Index depth, IN(d_output), IN(gates), IN(before), OUT(d_hidden),
                              OUT(d_given), OUT(d_recalled)) {
  SHARED Real room[GROUP];
  RECALL(1, depth);
  const Real update = gates[AT(4)];
  const Real reset = gates[AT(4) + units];
  const Real candidate = gates[AT(4) + 2 * units];
  const Real d_h = d_hidden[AT(1)] + recalled[0] + d_output[AT(1)];
  const Real d_candidate = fma(-d_h, update, d_h) * fma(-candidate, candidate, (Real)1);
  const Real d_update = d_h * (before[AT(1)] - candidate) * (update * (1 - update));
  const Real d_reset = d_candidate * gates[AT(4) + 3 * units] * (reset * (1 - reset));
  d_given[AT(3)] = d_recalled[AT(3)] = d_update;
  d_given[AT(3) + units] = d_recalled[AT(3) + units] = d_reset;
  d_given[AT(3) + 2 * units] = d_candidate;
  d_recalled[AT(3) + 2 * units] = d_candidate * reset;
  d_hidden[AT(1)] = d_h * update;
}
