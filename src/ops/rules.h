#pragma once

#include "graph/op.h"
#include "ops/internal.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

// What the files that declare ops share.
namespace pullback::ops {

using enum ir::AttributeKind;
using enum ir::DTypes;
using enum ir::Flags;
using ir::Attributes;
using ir::Inference;
using ir::Op;
using ir::OpSpec;
using ir::RunShapes;
using ir::Type;
using ir::Types;
using ir::Vjp;

/// The shape to which operands `first` and later broadcast.
std::optional<Dims> broadcast_shape(const Inference& in, size_t first = 0);

/// One result with the operands' common dtype and broadcast shape.
Types broadcast_type(const Inference& in);

/// One result with the type of operand 0, whose dtype all operands share.
Types first_type(const Inference& in);

/// An elementwise op that never fails. Without a rule, it has no derivative by nature.
OpSpec elementwise(std::string_view name, ir::DTypes dtypes, Tensor (*vjp)(Vjp&) = nullptr);

/// The same for an op that fails for some integers, such as a divisor of zero.
OpSpec fails_on_integers(OpSpec spec);

/// An elementwise op that gives bools.
OpSpec predicate(std::string_view name, ir::DTypes dtypes);

/// A shape from an integer operand, with `kUnknown` where its entry is not known.
std::optional<Dims> shape_operand(const Inference& in, size_t i);

/// `rank_of(x)`, as data if the rank is known. Arithmetic on axes then happens at once, and is left
/// to the graph only for a value of unknown rank.
Tensor early_rank(const Tensor& x);

/// The axes of `x` that are meant, as an int64 vector.
Tensor resolve_axes(const Tensor& x, const Axes& axes = {});

/// `shape_of(x)[start:stop]`.
Tensor shape_part(const Tensor& x, const Ints& start, const Ints& stop = INT64_MAX);

/// The axes that undo `transpose(x, axes)`.
Tensor inverse_axes(const Tensor& axes);

/// Each matrix in the last two axes, transposed.
Tensor transposed(const Tensor& x);

/// a / b in the dtype of the operands: integers are rounded toward zero.
Tensor quotient(const Operand& a, const Operand& b);

/// The lowest and highest finite values of a dtype of numbers.
std::pair<double, double> finite_range(DType dtype);

/// `op` of `x`, whose node is put where `x` is made if that is a region which a gradient reverses.
/// The loop or branch then saves the result, a shape or a size, rather than `x`.
Tensor measure_beside(const Op& op, const Tensor& x);

/// `x` with all axes but the last made into one.
Tensor as_matrix(const Tensor& x);

}  // namespace pullback::ops
