#include "ops/rules.h"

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
          .flags = static_cast<std::uint16_t>(kElementwise | (vjp == nullptr ? kStopsGradient : 0)),
          .infer = broadcast_type,
          .vjp = vjp};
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

Tensor as_matrix(const Tensor& x) {
  if (x.has_rank() && x.rank() == 2) return x;
  return reshape(x, concatenate({prod(shape_part(x, 0, -1), 0, true), shape_part(x, -1)}));
}

}  // namespace pullback::ops
