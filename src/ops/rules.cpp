#include "ops/rules.h"

#include <cfloat>
#include <cmath>

#include "tensor/convert.h"

namespace pullback::ops {

std::optional<Dims> broadcast_shape(const Inference& in, size_t first) {
  std::optional<Dims> shape = Dims();
  for (size_t i = first; i < in.size(); ++i) {
    shape =
        shape && in.shape(i) ? std::optional(ir::broadcast(*shape, *in.shape(i))) : std::nullopt;
  }
  return shape;
}

Types broadcast_type(const Inference& in) { return {{in.common_dtype(), broadcast_shape(in)}}; }

Types first_type(const Inference& in) { return {{in.common_dtype(), in.shape(0)}}; }

OpSpec elementwise(std::string_view name, ir::DTypes dtypes, Tensor (*vjp)(Vjp&)) {
  return {.name = name,
          .dtypes = dtypes,
          .flags = kElementwise | kNeverFails | (vjp == nullptr ? kStopsGradient : ir::Flags()),
          .infer = broadcast_type,
          .vjp = vjp};
}

OpSpec fails_on_integers(OpSpec spec) {
  spec.flags = (spec.flags & ~kNeverFails) | kNeverFailsOnFloats;
  return spec;
}

OpSpec predicate(std::string_view name, ir::DTypes dtypes) {
  OpSpec spec = elementwise(name, dtypes);
  spec.infer = [](const Inference& in) -> Types {
    in.common_dtype();
    return {{DType::kBool, broadcast_shape(in)}};
  };
  return spec;
}

std::optional<Dims> shape_operand(const Inference& in, size_t i) {
  std::optional<Dims> shape = in.partial_ints(i);
  if (!shape) return shape;
  for (int64_t& length : *shape) {
    if (length == ir::kUnknownEntry) {
      length = kUnknown;
    } else if (length < 0) {
      fail("{} was given a shape with the length {}", in.op.name, length);
    }
  }
  return shape;
}

Tensor early_rank(const Tensor& x) {
  return x.has_rank() ? scalar(x.rank(), DType::kInt64) : rank_of(x);
}

Tensor shape_part(const Tensor& x, const Ints& start, const Ints& stop) {
  return slice(shape_of(x), start, stop, 0);
}

Tensor inverse_axes(const Tensor& axes) {
  return argsort(where(axes < 0, axes + size_of(axes, 0), axes));
}

Tensor transposed(const Tensor& x) { return swapaxes(x, -1, -2); }

Tensor quotient(const Operand& a, const Operand& b) {
  return is_float(ir::unify({a, b})[0].dtype()) ? a / b : truncate_divide(a, b);
}

std::pair<double, double> finite_range(DType dtype) {
  if (item_size(dtype) == 1) {
    std::pair<double, double> range{HUGE_VAL, -HUGE_VAL};
    for (int code = 0; code <= UINT8_MAX; ++code) {
      const auto byte = static_cast<std::uint8_t>(code);
      double value = 0;
      convert(&byte, dtype, &value, DType::kFloat64, 1);
      if (std::isfinite(value))
        range = {std::min(range.first, value), std::max(range.second, value)};
    }
    return range;
  }
  if (is_integer(dtype)) {
    const double count = std::ldexp(1.0, 8 * static_cast<int>(item_size(dtype)));
    return is_signed_integer(dtype) ? std::pair(-count / 2, count / 2 - 1)
                                    : std::pair(0.0, count - 1);
  }
  if (dtype == DType::kFloat16) return {-0x1.ffcp15, 0x1.ffcp15};
  if (dtype == DType::kBFloat16) return {-0x1.fep127, 0x1.fep127};
  const double largest = dtype == DType::kFloat32 ? FLT_MAX : DBL_MAX;
  return {-largest, largest};
}

Tensor measure_beside(const Op& op, const Tensor& x) {
  if (x.has_data()) return op({x});
  const ir::Value* value = ir::value_of(x);
  ir::Region& home = *value->node->region;
  if (home.encloses(&ir::current_region(*home.module))) return op({x});
  // What is known already need not be saved at all.
  if (value->type.is_static()) {
    const Array stand_in = Array::scalar(0, DType::kInt64).broadcast(*value->type.shape);
    return ir::literal(*home.module, ir::array_of(op({ir::wrap(stand_in)})));
  }
  const ir::Scope beside(home);
  return op({x});
}

Tensor as_matrix(const Tensor& x) {
  if (x.has_rank() && x.rank() == 2) return x;
  return reshape(x, concatenate({prod(shape_part(x, 0, -1), 0, true), shape_part(x, -1)}));
}

}  // namespace pullback::ops
