#pragma once

#include "pullback/tensor.h"

// The sigmoid and the tanh of integer LSTMs. They are approximations in 16-bit fixed point, whose
// errors a recurrence carries on. Each is an int16 table for all inputs from the lowest up, and its
// results have 15 bits behind the point.
namespace pullback::tflite {

/// For inputs with 3 bits before the point.
Tensor sigmoid_table();

/// For inputs with from 0 to 6 bits before the point.
Tensor tanh_table(int integer_bits);

}  // namespace pullback::tflite
