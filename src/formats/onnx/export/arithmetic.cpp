// Elementwise ops, reductions, cumulative ops, determinants and Fourier transforms.
#include <numbers>

#include "formats/onnx/export/exporters.h"
#include "formats/onnx/tensors.h"
#include "graph/all_ops.h"
#include "pullback/ops/nn.h"
#include "tensor/convert.h"

namespace pullback::onnx {
namespace {

using ops::early_rank;
using ops::shape_part;

bool of_floats(const Export& e) { return is_float(e.input().dtype()); }
bool is_scalar(const Tensor& x) { return x.has_rank() && x.rank() == 0; }

Form cast_form(const Export& e) {
  const DType dtype = e.type().dtype;
  const ir::Attributes target{{"to", to_data_type(dtype)}};
  if (dtype == DType::kFloat8E8M0) {
    return Operator{"Cast", target.with("saturate", 0).with("round_mode", "nearest")};
  }
  return Operator{"Cast", is_float8(dtype) ? target.with("saturate", 0) : target};
}

Form expm1_form(const Export& e) { return tanh(e.input() / 2) * (exp(e.input()) + 1); }

/// Subtracts the rounding error of 1 + x, which dominates near zero.
Form log1p_form(const Export& e) {
  const Tensor small = where(abs(e.input()) < 0.5, e.input(), 0);
  const Tensor rounded = 1 + small;
  return log(1 + e.input()) - (rounded - 1 - small) / rounded;
}

/// In the tail, where 1 - erf(x) has lost its digits, Laplace's continued fraction converges fast.
Form erfc_form(const Export& e) {
  const bool is_double = e.type().dtype == DType::kFloat64;
  const double start = is_double ? 2.5 : 1.5;
  const Tensor x = maximum(e.input(), start);
  Tensor fraction = x;
  for (int term = is_double ? 40 : 20; term > 0; --term) fraction = x + (term / 2.0) / fraction;
  return where(e.input() > start, exp(-square(x)) * std::numbers::inv_sqrtpi / fraction,
               1 - erf(e.input()));
}

Form gelu_slope_form(const Export& e) {
  constexpr double kRootHalf = std::numbers::sqrt2 / 2;
  const Tensor& x = e.input();
  return 0.5 * (1 + erf(x * kRootHalf)) +
         x * exp(-0.5 * square(x)) * (std::numbers::inv_sqrtpi * kRootHalf);
}

Form relu_form(const Export& e) {
  return of_floats(e) ? Form(Operator{"Relu"}) : maximum(e.input(), 0);
}

Form truncate_divide_form(const Export& e) {
  if (!of_floats(e)) return Operator{"Div"};
  const Tensor ratio = e.input(0) / e.input(1);
  return where(ratio < 0, ceil(ratio), floor(ratio));
}

/// Whether a remainder has the other sign than its divisor.
Tensor opposes(const Tensor& rest, const Tensor& divisor) {
  return not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0));
}

Form floor_divide_form(const Export& e) {
  if (!of_floats(e)) {
    const Tensor toward_zero = truncate_divide(e.input(0), e.input(1));
    if (e.type().dtype == DType::kUInt64) return toward_zero;
    const Tensor rest = e.input(0) - toward_zero * e.input(1);
    return where(opposes(rest, e.input(1)), toward_zero - 1, toward_zero);
  }
  const Tensor rest = fmod(e.input(0), e.input(1));
  const Tensor whole = round((e.input(0) - rest) / e.input(1));
  return where(isfinite(whole), where(opposes(rest, e.input(1)), whole - 1, whole),
               floor(e.input(0) / e.input(1)));
}

Form remainder_form(const Export& e) {
  if (!of_floats(e)) return Operator{"Mod"};
  const Tensor rest = fmod(e.input(0), e.input(1));
  return where(opposes(rest, e.input(1)), rest + e.input(1), rest);
}

// Runtimes take the remainder of integers as doubles, which lack their last bits.
Form fmod_form(const Export& e) {
  if (of_floats(e)) return Operator{"Mod", {{"fmod", 1}}};
  return e.input(0) - truncate_divide(e.input(0), e.input(1)) * e.input(1);
}

Form atan2_form(const Export& e) {
  const Tensor& y = e.input(0);
  const Tensor& x = e.input(1);
  const auto has_sign = [](const Tensor& value) { return (value < 0) | (1 / value < 0); };
  const Tensor slope = where(equal(y, 0), y, y / x);
  const Tensor angle = atan(where(isinf(x) & isinf(y), sign(x) * sign(y), slope));
  return where(has_sign(x), where(has_sign(y), angle - std::numbers::pi, angle + std::numbers::pi),
               angle);
}

Form clip_form(const Export& e) {
  if (is_scalar(e.input(1)) && is_scalar(e.input(2))) return Operator{"Clip"};
  return minimum(maximum(e.input(0), e.input(1)), e.input(2));
}

Form bitwise(const Export& e, std::string_view of_bools, std::string_view of_integers) {
  const DType dtype = e.type().dtype;
  return Operator{dtype == DType::kBool ? of_bools : of_integers};
}

/// BitShift takes only unsigned operands, and counts below their width.
Tensor shifted_bits(const Export& e, const Tensor& x, const char* direction) {
  const Tensor count = astype(e.input(1), DType::kInt64);
  const Tensor fits = (count >= 0) & (count < 64);
  const Tensor bits =
      e.emit({"BitShift", {{"direction", direction}}},
             {astype(x, DType::kUInt64), astype(where(fits, count, 0), DType::kUInt64)},
             {DType::kUInt64, e.type().shape});
  return astype(where(fits, bits, 0), e.type().dtype);
}

Form right_shift_form(const Export& e) {
  if (!is_signed_integer(e.type().dtype)) return shifted_bits(e, e.input(), "RIGHT");
  const Tensor signs = -astype(e.input() < 0, e.type().dtype);
  return shifted_bits(e, e.input() ^ signs, "RIGHT") ^ signs;
}

Form wrap_index_form(const Export& e) {
  return where(e.input(0) < 0, e.input(0) + e.input(1), e.input(0));
}

Form reduction(const Export& e, std::string_view type) {
  if (ir::known_ints(e.input(1)) == Dims()) return e.input();
  return Operator{type, {{"keepdims", e.integer("keepdims")}, {"noop_with_empty_axes", 1}}};
}

/// An empty reduction must give the narrow type's limit, not that of the widened one.
Form extremum(const Export& e, std::string_view type,
              Tensor (*reduce)(const Tensor&, const Axes&, bool),
              Tensor (*pick)(const Operand&, const Operand&)) {
  const DType dtype = e.type().dtype;
  if (is_float(dtype) && dtype != DType::kFloat16 && item_size(dtype) < 4) {
    return astype(reduce(astype(e.input(), DType::kFloat32), e.input(1), e.integer("keepdims")),
                  dtype);
  }
  if (is_float(dtype) || dtype == DType::kInt32 || dtype == DType::kInt64)
    return reduction(e, type);
  // Flipping the top bit keeps the order of u64 among i64.
  const int64_t flip = dtype == DType::kUInt64 ? INT64_MIN : 0;
  const auto ordered = [&](const Tensor& x) { return flip != 0 ? x ^ flip : x; };
  const Tensor wide =
      reduce(ordered(astype(e.input(), DType::kInt64)), e.input(1), e.integer("keepdims"));
  const Tensor bound = ordered(astype(reduce(zeros({0}, dtype), {}, false), DType::kInt64));
  return astype(ordered(pick(wide, bound)), dtype);
}

Form mean_form(const Export& e) { return of_floats(e) ? reduction(e, "ReduceMean") : e.expanded(); }

/// The axes to sum, if the types tell them.
std::optional<Shape> static_axes(const std::optional<Dims>& from, const std::optional<Dims>& to) {
  if (!from || !to || to->size() > from->size()) return std::nullopt;
  const Dims target = join(Dims(from->size() - to->size(), 1), *to);
  Shape axes;
  for (size_t i = 0; i < target.size(); ++i) {
    if ((*from)[i] == 1) continue;
    if (target[i] == kUnknown) return std::nullopt;
    if (target[i] == 1) axes.push_back(static_cast<int64_t>(i));
  }
  return axes;
}

Form sum_to_shape_form(const Export& e) {
  const Tensor& x = e.input(0);
  const Tensor& shape = e.input(1);
  if (const std::optional<Shape> axes = static_axes(ir::type_of(x).shape, e.type().shape)) {
    return reshape(sum(x, Ints(*axes), true), shape);
  }
  const Tensor missing = ones(early_rank(x) - size_of(shape, 0), DType::kInt64);
  return reshape(sum(x, argwhere(equal(concatenate({missing, shape}), 1)), true), shape);
}

Form search(const Export& e, std::string_view type) {
  if (e.input().dtype() == DType::kUInt64) {
    return e.node.op->apply({astype(e.input(), DType::kInt64) ^ INT64_MIN}, e.node.attributes);
  }
  return Operator{type, {{"axis", e.integer("axis")}, {"keepdims", 0}}};
}

/// TopK puts the first of equal elements first, as a stable sort does.
Form top_form(const Export& e) {
  const int64_t axis = e.integer("axis");
  Tensor keys = e.input();
  if (keys.dtype() == DType::kUInt64) keys = astype(keys, DType::kInt64) ^ INT64_MIN;
  const Tensor count = e.inputs.size() > 1 ? e.input(1) : size_of(keys, axis);
  return e.emit({"TopK", {{"axis", axis}, {"largest", e.integer("descending")}}},
                {keys, reshape(count, 1)}, ir::Types{{keys.dtype(), e.type().shape}, e.type()})[1];
}

Form cumsum_form(const Export& e) {
  return e.emit({"CumSum", {{"exclusive", 1}, {"reverse", e.integer("reverse")}}},
                {e.input(), index(e.integer("axis"))});
}

/// s[0] = `first` and s[i + 1] = a[i] * s[i] + b[i], where `b` may be missing.
Tensor running(const Export& e, int first) {
  const int64_t axis = e.integer("axis");
  const auto ordered = [&](const Tensor& x) { return e.integer("reverse") != 0 ? flip(x, 0) : x; };
  Tensors rows;
  for (const Tensor& input : e.inputs) rows.push_back(ordered(moveaxis(input, axis, 0)));
  const Tensor shape = shape_part(rows[0], 1);
  const Tensor start = full(shape, first, e.type().dtype);
  const Tensors results =
      ops::scan_steps(size_of(rows[0], 0), {start}, {ir::type_of(start)}, {shape},
                      [&](const Tensor& i, const Tensors& state) -> Tensors {
                        const Tensor scaled = take(rows[0], i) * state[0];
                        return {rows.size() > 1 ? scaled + take(rows[1], i) : scaled, state[0]};
                      });
  return moveaxis(ordered(results[1]), 0, axis);
}

Form cumprod_form(const Export& e) {
  // Short vectors, such as shapes whose strides are computed, are not worth a loop.
  const Tensor& x = e.input();
  if (!x.has_rank() || x.rank() != 1 || x.size() == kUnknown || x.size() > 16) return running(e, 1);
  const Tensor positions = arange(0, x.size());
  const Tensor own = expand_dims(positions, 1);
  return prod(where(e.integer("reverse") != 0 ? positions > own : positions < own, x, 1), 1);
}

/// DFT scales its inverse, and wants one batch axis.
Form fourier_form(const Export& e) {
  const Tensor& x = e.input();
  const Tensor length = size_of(x, -2);
  const Tensor rows = reshape(x, ops::joined({prod(ops::shape_part(x, 0, -2)), length, 2}));
  const Tensor result =
      reshape(e.emit({"DFT", e.node.attributes}, {rows, Tensor(), index(1)}, ir::type_of(rows)),
              shape_of(x));
  return e.integer("inverse") != 0 ? result * astype(length, x.dtype()) : result;
}

}  // namespace

void add_arithmetic_exporters(ExporterTable& table) {
  table.add(Takes::kAll,
            {
                {ops::kAstype, cast_form},
                {ops::kBitwiseAnd, [](const Export& e) { return bitwise(e, "And", "BitwiseAnd"); }},
                {ops::kBitwiseOr, [](const Export& e) { return bitwise(e, "Or", "BitwiseOr"); }},
                {ops::kBitwiseXor, [](const Export& e) { return bitwise(e, "Xor", "BitwiseXor"); }},
                {ops::kLogicalNot, "Not"},
                {ops::kMax, [](const Export& e) { return extremum(e, "ReduceMax", max, maximum); }},
                {ops::kMin, [](const Export& e) { return extremum(e, "ReduceMin", min, minimum); }},
            });

  table.add(Takes::kSigned,
            {
                {ops::kAdd, "Add"},
                {ops::kBitwiseNot, "BitwiseNot"},
                {ops::kEqual, "Equal"},
                {ops::kExclusiveCumprod, cumprod_form},
                {ops::kExclusiveCumsum, cumsum_form},
                {ops::kMatmul, "MatMul"},
                {ops::kMultiply, "Mul"},
                {ops::kNegative, "Neg"},
                {ops::kPower, "Pow"},
                {ops::kProd, [](const Export& e) { return reduction(e, "ReduceProd"); }},
                {ops::kRecurrence, [](const Export& e) -> Form { return running(e, 0); }},
                {ops::kSubtract, "Sub"},
                {ops::kSum, [](const Export& e) { return reduction(e, "ReduceSum"); }},
                {ops::kSumToShape, sum_to_shape_form},
                {ops::kWhere, "Where"},
            });

  table.add(Takes::kNumbers,
            {
                {ops::kAbs, "Abs"},
                {ops::kAcos, "Acos"},
                {ops::kAcosh, "Acosh"},
                {ops::kArgmax, [](const Export& e) { return search(e, "ArgMax"); }},
                {ops::kArgmin, [](const Export& e) { return search(e, "ArgMin"); }},
                {ops::kArgsort, top_form},
                {ops::kAsin, "Asin"},
                {ops::kAsinh, "Asinh"},
                {ops::kAtan, "Atan"},
                {ops::kAtan2, atan2_form},
                {ops::kAtanh, "Atanh"},
                {ops::kCeil, "Ceil"},
                {ops::kClip, clip_form},
                {ops::kCos, "Cos"},
                {ops::kCosh, "Cosh"},
                {ops::kDivide, "Div"},
                {ops::kErf, "Erf"},
                {ops::kErfc, erfc_form},
                {ops::kExp, "Exp"},
                {ops::kExpm1, expm1_form},
                {ops::kFloor, "Floor"},
                {ops::kFloorDivide, floor_divide_form},
                {ops::kFmod, fmod_form},
                {ops::kGelu, "Gelu"},
                {ops::kGeluSlope, gelu_slope_form},
                {ops::kIsinf, "IsInf"},
                {ops::kIsnan, "IsNaN"},
                {ops::kLeftShift,
                 [](const Export& e) -> Form { return shifted_bits(e, e.input(), "LEFT"); }},
                {ops::kLess, "Less"},
                {ops::kLessEqual, "LessOrEqual"},
                {ops::kLog, "Log"},
                {ops::kLog1p, log1p_form},
                {ops::kMaximum, "Max"},
                {ops::kMean, mean_form},
                {ops::kMinimum, "Min"},
                {ops::kRelu, relu_form},
                {ops::kRemainder, remainder_form},
                {ops::kRightShift, right_shift_form},
                {ops::kRound, "Round"},
                {ops::kSigmoid, "Sigmoid"},
                {ops::kSign, "Sign"},
                {ops::kSin, "Sin"},
                {ops::kSinh, "Sinh"},
                {ops::kSoftplus, "Softplus"},
                {ops::kSqrt, "Sqrt"},
                {ops::kTan, "Tan"},
                {ops::kTanh, "Tanh"},
                {ops::kTopIndices, top_form},
                {ops::kTruncateDivide, truncate_divide_form},
                {ops::kWrapIndex, wrap_index_form},
            });

  table.add(Takes::kNumbers, {{ops::kDet, "Det"}, {ops::kFourier, fourier_form}});
}

}  // namespace pullback::onnx
