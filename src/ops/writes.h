#pragma once

#include "graph/op.h"
#include "pullback/tensor.h"
#include "tensor/array.h"
#include "tensor/function_ref.h"

// Writing into the user's arrays.
namespace pullback::ops {

/// False only if the two surely share no memory.
bool may_overlap(const Array& a, const Array& b);

/// Fails for an array that is read-only or broadcast.
void require_writable(const Array& destination);

/// Writes the result of `compute`, which must have the dtype of `out` and broadcast to its shape,
/// and returns `out`. If `compute` only applies an op to `operands`, pass that as `op`: a large
/// result then goes there directly.
Tensor compute_into(const Tensor& out, const ir::Op* op, const Tensors& operands,
                    FunctionRef<Tensor()> compute);

/// `x = function(x, y)`: in place if both hold data.
Tensor& update(Tensor& x, const Operand& y, const ir::Op& op,
               Tensor (*function)(const Operand&, const Operand&));

}  // namespace pullback::ops
