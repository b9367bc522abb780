#include "graph/all_ops.h"
#include "ops/batching.h"
#include "ops/rules.h"
#include "pullback/grad.h"
#include "pullback/ops/subscript.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

using namespace ops;

Types reduced_type(const Inference& in) {
  const DType dtype = in.common_dtype(0, 0);
  const bool keepdims = in.attributes.flag("keepdims");
  const std::optional<Dims> axes = in.partial_ints(1);
  std::optional<Dims> shape = in.shape(0);
  if (!shape || (!axes && !keepdims)) return {{dtype}};
  if (!axes || axes->contains(ir::kUnknownEntry)) {
    const size_t dropped = keepdims ? 0 : axes->size();
    if (dropped > shape->size())
      fail("cannot reduce {} axes of {}", dropped, to_string(in.type(0)));
    return {{dtype, Dims(shape->size() - dropped, kUnknown)}};
  }
  const Dims reduced = normalize_axes(*axes, shape->size());
  for (size_t axis = shape->size(); axis-- > 0;) {
    if (!reduced.contains(static_cast<int64_t>(axis))) continue;
    (*shape)[axis] = 1;
    if (!keepdims) shape->erase(axis);
  }
  return {{dtype, shape}};
}

OpSpec reduction(std::string_view name, ir::DTypes dtypes, Tensor (*vjp)(Vjp&),
                 ir::Flags flags = {}) {
  return {.name = name,
          .attributes = {{"keepdims", kInt}},
          .dtypes = dtypes,
          .flags = flags,
          .infer = reduced_type,
          .vjp = vjp,
          .batch = batch_along_axes};
}

/// Something shaped like the reduction's output, with the reduced axes put back at length 1.
Tensor restored(const Vjp& v, const Tensor& reduced) {
  return v.attributes.flag("keepdims") ? reduced : expand_dims(reduced, v.input(1));
}

Tensor extremum_vjp(Vjp& v) {
  const Tensor chosen = equal(v.input(), restored(v, v.output())) | isnan(v.input());
  const Tensor ties = sum(astype(chosen, v.input().dtype()), v.input(1), true);
  return where(chosen, restored(v, v.cotangent()) / ties, 0);
}

OpSpec search(std::string_view name) {
  return {.name = name,
          .attributes = {{"axis", kInt}},
          .dtypes = kOrdered,
          .flags = kStopsGradient,
          .infer = [](const Inference& in) -> Types {
            in.common_dtype();
            std::optional<Dims> shape = in.shape(0);
            if (shape) {
              const size_t axis = normalize_axis(in.attributes.integer("axis"), shape->size());
              if ((*shape)[axis] == 0) fail("{} of an empty axis has no answer", in.op.name);
              shape->erase(axis);
            }
            return {{DType::kInt64, shape}};
          },
          .batch = batch_leading};
}

Types along_axis_type(const Inference& in) {
  const std::optional<Dims> shape = broadcast_shape(in);
  if (shape) normalize_axis(in.attributes.integer("axis"), shape->size());
  return {{in.common_dtype(), shape}};
}

/// The running ops leave each element out of its own result, which makes their rules short.
OpSpec running(std::string_view name, Tensor (*vjp)(Vjp&)) {
  return {.name = name,
          .attributes = {{"axis", kInt}, {"reverse", kInt}},
          .dtypes = kNumbers,
          .infer = along_axis_type,
          .vjp = vjp,
          .batch = batch_leading};
}

Attributes reversed(const Vjp& v) {
  return v.attributes.with("reverse", !v.attributes.flag("reverse"));
}

Tensor reduce(const Op& op, const Tensor& x, const Axes& axes, bool keepdims) {
  return op({x, resolve_axes(x, axes)}, {{"keepdims", keepdims}});
}

Tensor locate(const Op& op, const Tensor& x, int64_t axis, bool keepdims) {
  const Tensor indices = op({x}, {{"axis", axis}});
  return keepdims ? expand_dims(indices, axis) : indices;
}

}  // namespace

const Op ops::kSum(reduction(
    "sum", kNumbers,
    [](Vjp& v) { return broadcast_to(restored(v, v.cotangent()), shape_of(v.input())); },
    kNeverFails));

// Each element's slope is the product of those before it and those after it: zeros need no care.
const Op ops::kProd(reduction("prod", kNumbers, [](Vjp& v) {
  const Tensor shape = shape_of(v.input());
  const Tensor is_reduced = scatter(zeros_like(shape), v.input(1), scalar(1, DType::kInt64));
  const Tensor order = argsort(is_reduced);
  const Tensor moved = transpose(v.input(), order);
  const Tensor rows = reshape(moved, stack({size_of(v.output()), prod(take(shape, v.input(1)))}));
  const Tensor others = cumprod(rows, 1, {.exclusive = true}) *
                        cumprod(rows, 1, {.exclusive = true, .reverse = true});
  return restored(v, v.cotangent()) * transpose(reshape(others, shape_of(moved)), argsort(order));
}));

const Op ops::kMax(reduction("max", kOrdered, extremum_vjp));
const Op ops::kMin(reduction("min", kOrdered, extremum_vjp));

// It stays a node so that the planner can recognise a normalisation.
const Op ops::kMean({.name = "mean",
                     .attributes = {{"keepdims", kInt}},
                     .dtypes = kNumbers,
                     .infer = reduced_type,
                     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                       const DType wide = compute_type(in[0].dtype());
                       const Tensor total =
                           sum(astype(in[0], wide), in[1], attributes.flag("keepdims"));
                       const Tensor count = astype(prod(take(shape_of(in[0]), in[1])), wide);
                       const Tensor ratio = is_float(wide)
                                                ? total / count
                                                : truncate_divide(total, maximum(count, 1));
                       return {astype(ratio, in[0].dtype())};
                     },
                     .batch = batch_along_axes});

const Op ops::kSumToShape(
    {.name = "sum_to_shape",
     .dtypes = kNumbers,
     .infer = [](const Inference& in) -> Types {
       const std::optional<Dims> shape = shape_operand(in, 1);
       if (shape && in.shape(0) &&
           !ir::compatible(ir::broadcast(*shape, *in.shape(0)), in.shape(0))) {
         fail("cannot sum {} to {}", to_string(in.type(0)), to_string(*shape));
       }
       return {{in.common_dtype(0, 0), shape}};
     },
     .vjp = [](Vjp& v) { return broadcast_to(v.cotangent(), shape_of(v.input())); },
     .batch = [](Batching& b) -> Tensors {
       if (!b.shares_from(1)) return {};
       const Tensor& shape = b.inputs[1];
       const Tensor kept = pad(shape, b.row_rank(0) - length_of(shape), 0, {.value = 1});
       return {reshape(sum_to_shape(b.inputs[0], b.leading(kept)), b.leading(shape))};
     }});

const Op ops::kArgmax(search("argmax"));
const Op ops::kArgmin(search("argmin"));

const Op ops::kArgsort({.name = "argsort",
                        .attributes = {{"axis", kInt}, {"descending", kInt}},
                        .dtypes = kOrdered,
                        .flags = kStopsGradient,
                        .infer = [](const Inference& in) -> Types {
                          return {{DType::kInt64, along_axis_type(in)[0].shape}};
                        },
                        .batch = batch_leading});

const Op ops::kSort({.name = "sort",
                     .attributes = {{"axis", kInt}, {"descending", kInt}},
                     .dtypes = kOrdered,
                     .infer = along_axis_type,
                     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                       return {take_along_axis(in[0], kArgsort(in, attributes),
                                               attributes.integer("axis"))};
                     }});

/// s[0] = 0 and s[i + 1] = a[i] * s[i] + b[i], for `a` and `b` of one shape.
const Op ops::kRecurrence(running("recurrence", [](Vjp& v) {
  const Tensor later = v.once([&] {
    return kRecurrence.apply({v.input(0), v.cotangent()}, reversed(v));
  })[0];
  return v.operand == 0 ? later * v.output() : later;
}));

const Op ops::kExclusiveCumsum(running("exclusive_cumsum", [](Vjp& v) {
  return kExclusiveCumsum({v.cotangent()}, reversed(v));
}));

const Op ops::kExclusiveCumprod(running("exclusive_cumprod", [](Vjp& v) {
  return v.output() * kRecurrence({v.input(), v.cotangent()}, reversed(v));
}));

const std::optional<Ints>& detail::Access::listed(const Axes& axes) { return axes.axes_; }

Tensor ops::resolve_axes(const Tensor& x, const Axes& axes) {
  if (const std::optional<Ints>& listed = detail::Access::listed(axes)) return listed->tensor();
  return x.has_rank() ? ir::wrap(Array::from_ints(iota(x.rank()))) : arange(0, rank_of(x));
}

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(kSum, x, axes, keepdims);
}
Tensor prod(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(kProd, x, axes, keepdims);
}
Tensor max(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(kMax, x, axes, keepdims);
}
Tensor min(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(kMin, x, axes, keepdims);
}
Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(kMean, x, axes, keepdims);
}

Tensor var(const Tensor& x, const Axes& axes, bool keepdims) {
  return mean(square(x - mean(x, axes, true)), axes, keepdims);
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdims) {
  const Tensor largest = stop_gradient(max(x, axes, true));
  const Tensor shift = where(isfinite(largest), largest, 0);
  const Tensor result = log(sum(exp(x - shift), axes, true)) + shift;
  return keepdims ? result : squeeze(result, resolve_axes(x, axes));
}

Tensor all(const Tensor& x, const Axes& axes, bool keepdims) {
  return min(astype(x, DType::kBool), axes, keepdims);
}
Tensor any(const Tensor& x, const Axes& axes, bool keepdims) {
  return max(astype(x, DType::kBool), axes, keepdims);
}

Tensor sum_to_shape(const Tensor& x, const Ints& shape) { return kSumToShape({x, shape.tensor()}); }

Tensor argmax(const Tensor& x, int64_t axis, bool keepdims) {
  return locate(kArgmax, x, axis, keepdims);
}
Tensor argmin(const Tensor& x, int64_t axis, bool keepdims) {
  return locate(kArgmin, x, axis, keepdims);
}

Tensor cumsum(const Tensor& x, int64_t axis, const CumulativeOptions& options) {
  Tensor earlier = kExclusiveCumsum({x}, {{"axis", axis}, {"reverse", options.reverse}});
  return options.exclusive ? earlier : earlier += x;
}

Tensor cumprod(const Tensor& x, int64_t axis, const CumulativeOptions& options) {
  Tensor earlier = kExclusiveCumprod({x}, {{"axis", axis}, {"reverse", options.reverse}});
  return options.exclusive ? earlier : earlier *= x;
}

Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  return kArgsort({x}, {{"axis", axis}, {"descending", descending}});
}

Tensor sort(const Tensor& x, int64_t axis, bool descending) {
  return kSort({x}, {{"axis", axis}, {"descending", descending}});
}

}  // namespace pullback
