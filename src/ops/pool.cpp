#include "graph/all_ops.h"
#include "ops/batching.h"
#include "ops/quantize.h"
#include "ops/rules.h"
#include "ops/window.h"
#include "pullback/ops/search.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

using namespace ops;

size_t rank_of_image(const Inference& in) { return in.attributes.get<Dims>("kernel").size() + 2; }

Dims pooled_shape(const Inference& in, const Dims& image) {
  const auto& kernel = in.attributes.get<Dims>("kernel");
  if (kernel.contains(kUnknown)) fail("a window cannot have the size {}", list_text(kernel));
  return join(image.sub(0, 2), output_lengths(resolve_window(in.attributes, image.sub(2), kernel)));
}

void require_shape(const Inference& in, size_t i, const Dims& shape) {
  if (!ir::compatible(in.shape(i), shape)) {
    fail("operand {} of {} must have the shape {}, but is {}", i, in.op.name, to_string(shape),
         to_string(in.type(i)));
  }
}

Types pooled_type(const Inference& in) {
  const Dims image = image_shape(in, 0, rank_of_image(in));
  require_shape(in, in.size() - 1, image);
  return {{in.common_dtype(), pooled_shape(in, image)}};
}

Tensors batch_pool(Batching& b) {
  const bool has_two_images = b.inputs.size() == 2 && is_float(b.inputs[1].dtype());
  return has_two_images ? batch_merged(b, {0, 0}, {0}) : batch_images(b);
}

OpSpec pool(std::string_view name, Types (*infer)(const Inference&), Tensor (*vjp)(Vjp&)) {
  return {.name = name,
          .attributes = window_specs({"kernel", kInts}),
          .dtypes = kFloats,
          .infer = infer,
          .vjp = vjp,
          .batch = batch_pool};
}

// `max_select` and `max_unpool` are linear in their second operand, and each other's transpose.
// The first operand only says where, so its gradient is zero.

Attributes attributes_of(const Shape& kernel, const Window& window) {
  return window_attributes(window).with("kernel", Dims(kernel));
}

/// How many elements each window of `sums` averages.
Tensor window_counts(const Tensor& x, const Tensor& sums, const Shape& kernel, Window window,
                     bool count_padding) {
  const bool is_explicit = window.padding == Padding::kExplicit;
  const bool overhangs = is_explicit && window.ceil_mode;
  if (count_padding && !overhangs) return scalar(product(kernel), sums.dtype());
  Tensor size = shape_part(x, 2);
  for (Shape* counts : {&window.before, &window.after}) {
    if (count_padding && !counts->empty()) size = size + Tensor::from(std::exchange(*counts, {}));
  }
  const Tensor plane = ones(concatenate({Tensor::from(Shape{1, 1}), size}), sums.dtype());
  const Tensor lengths = shape_part(sums, 2);
  return slice(sum_pool(plane, kernel, window), zeros_like(lengths), lengths,
               arange(2, kernel.size() + 2));
}

/// Whether no float holds all values of `x`.
bool exceeds_floats(const Tensor& x) { return is_integer(x.dtype()) && item_size(x.dtype()) > 4; }

/// Each element's place among all of them in ascending order, which is one place for equals.
Tensor ranks_of(const Tensor& x) {
  return astype(searchsorted(sort(ravel(x)), x), DType::kFloat64);
}

}  // namespace

const Op ops::kMaxSelect(pool("max_select", pooled_type, [](Vjp& v) {
  return v.operand == 0 ? Tensor() : kMaxUnpool({v.input(0), v.cotangent()}, v.attributes);
}));

const Op ops::kMaxUnpool(pool(
    "max_unpool",
    [](const Inference& in) -> Types {
      const Dims image = image_shape(in, 0, rank_of_image(in));
      require_shape(in, 1, pooled_shape(in, image));
      return {{in.common_dtype(), image}};
    },
    [](Vjp& v) {
      return v.operand == 0 ? Tensor() : kMaxSelect({v.input(0), v.cotangent()}, v.attributes);
    }));

const Op ops::kMaxPool(pool("max_pool", pooled_type, [](Vjp& v) {
  return kMaxUnpool({v.input(), v.cotangent()}, v.attributes);
}));

const Op ops::kSumPool(pool("sum_pool", pooled_type, [](Vjp& v) {
  return kSumUnpool({v.cotangent(), shape_part(v.input(), 2)}, v.attributes);
}));

const Op ops::kSumUnpool(pool(
    "sum_unpool",
    [](const Inference& in) -> Types {
      const size_t rank = rank_of_image(in);
      const Dims image = join(image_shape(in, 0, rank).sub(0, 2),
                              shape_operand(in, 1).value_or(Dims(rank - 2, kUnknown)));
      if (image.size() != rank) fail("sum_unpool needs {} lengths", rank - 2);
      require_shape(in, 0, pooled_shape(in, image));
      return {{in.common_dtype(0, 0), image}};
    },
    [](Vjp& v) { return kSumPool({v.cotangent()}, v.attributes); }));

Tensor max_pool(const Tensor& x, const Shape& kernel, const Window& window) {
  if (!is_integer(x.dtype())) return kMaxPool({x}, attributes_of(kernel, window));
  if (exceeds_floats(x)) {
    // A window of nothing but padding has the rank -infinity, and gives the lowest integer.
    const Tensor lowest = full(1, x.dtype() == DType::kInt64 ? INT64_MIN : 0, x.dtype());
    const Tensor places = maximum(max_pool(ranks_of(x), kernel, window) + 1, 0);
    return take(concatenate({lowest, sort(ravel(x))}), astype(places, DType::kInt64));
  }
  const DType exact = item_size(x.dtype()) < 4 ? DType::kFloat32 : DType::kFloat64;
  // A window of nothing but padding gives -infinity, and must give the lowest integer. The cast
  // drops the margin, which keeps a straight-through gradient whole at that integer.
  const double lowest = finite_range(x.dtype()).first - 0.25;
  return as_quantized(maximum(max_pool(astype(x, exact), kernel, window), lowest), x.dtype());
}

Tensor average_pool(const Tensor& x, const Shape& kernel, const Window& window,
                    bool count_padding) {
  const Tensor sums = sum_pool(astype(x, compute_type(x.dtype())), kernel, window);
  return astype(sums / window_counts(x, sums, kernel, window, count_padding), x.dtype());
}

Tensor ops::max_select(const Tensor& x, const Tensor& values, const Shape& kernel,
                       const Window& window) {
  if (x.dtype() == values.dtype() && is_float(x.dtype()))
    return kMaxSelect({x, values}, attributes_of(kernel, window));
  const Tensor order = exceeds_floats(x) ? ranks_of(x) : astype(x, DType::kFloat64);
  const Tensor chosen = max_select(order, astype(values, DType::kFloat64), kernel, window);
  return astype(chosen, values.dtype());
}

Tensor ops::sum_pool(const Tensor& x, const Shape& kernel, const Window& window) {
  return kSumPool({x}, attributes_of(kernel, window));
}

}  // namespace pullback
