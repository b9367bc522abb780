#pragma once

#include "formats/keras/call.h"

// What the importers of `keras.ops` and of TFOpLambda share. One serves both where it can, so it
// reads an argument under each name that it has.
namespace pullback::keras {

/// The arguments as tensors of one dtype. As in Keras 3, a plain number takes that of the others,
/// unless it is a float beside integers.
Tensors promoted(const LayerCall& call, const std::vector<LayerArgument>& arguments);

/// An argument of integers, which the graph may compute, as int64.
Tensor indices_of(const LayerCall& call, Names names, size_t position = LayerCall::kByName);

/// The dtype that the argument "dtype" or "out_type" names.
DType dtype_argument(const LayerCall& call, DType otherwise);

}  // namespace pullback::keras
