#pragma once

#include "formats/tflite/model.h"
#include "pullback/tensor.h"
#include "tensor/array.h"

namespace pullback::ir {
class Module;
}

// The values of a file's constants.
namespace pullback::tflite {

/// A constant with its whole shape: sparse ones are filled in, and 4-bit ones take a byte each.
/// Throws `Unsupported` for a type without a `DType`.
Array read_constant(const Model& model, const TensorDef& tensor);

/// What the buffer of `tensor` holds for `values`, which have its shape.
std::string encode_constant(const TensorDef& tensor, const Array& values);

/// The `Slot::key` by which a save finds a constant.
std::string slot_key(TensorId id);
/// Empty for any other key.
std::optional<TensorId> parse_slot_key(std::string_view key);

/// `read_constant` in a new slot, without a name.
Tensor stored_constant(ir::Module& module, const Model& model, TensorId id);

/// What an op reads of the `stored` constant. A sparse one of floats is multiplied by its pattern,
/// so that training moves only the elements for which the file has a place.
Tensor within_pattern(const Tensor& stored, const TensorDef& tensor);

}  // namespace pullback::tflite
