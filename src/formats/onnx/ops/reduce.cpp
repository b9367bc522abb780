// Reductions, and other ops along an axis.
#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "pullback/control.h"
#include "pullback/ops/math.h"
#include "pullback/ops/search.h"

namespace pullback::onnx {
namespace {

using ReduceFunction = Tensor (*)(const Tensor&, const Axes&, bool);

/// No axes mean all of them, unless `noop_with_empty_axes` is set.
Axes reduced_axes(const OnnxNode& node) {
  const Tensor axes = node.input_or_ints(1, "axes");
  if (node.flag("noop_with_empty_axes")) return axes.defined() ? Axes(axes) : Axes(Ints(Shape()));
  if (!axes.defined() || axes.size() == 0) return {};
  if (axes.size() != kUnknown) return axes;
  return joined({axes, arange(0, where(equal(size_of(axes), 0), rank_of(node.input()), 0))});
}

template <ReduceFunction kFunction>
OpOutputs reduce(const OnnxNode& node) {
  return kFunction(node.input(), reduced_axes(node), node.flag("keepdims", true));
}

/// For a composite whose inner values need the range of a wide float.
template <ReduceFunction kFunction>
OpOutputs reduce_as_float(const OnnxNode& node) {
  const DType dtype = node.input().dtype();
  const Tensor x = astype(node.input(), is_float(dtype) ? compute_type(dtype) : DType::kFloat64);
  return astype(kFunction(x, reduced_axes(node), node.flag("keepdims", true)), dtype);
}

Tensor l1_norm(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(abs(x), axes, keepdims);
}

Tensor sum_square(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(square(x), axes, keepdims);
}

/// At zero the gradient is zero, as in PyTorch, rather than NaN.
Tensor l2_norm(const Tensor& x, const Axes& axes, bool keepdims) {
  const Tensor total = sum_square(x, axes, keepdims);
  const Tensor is_zero = equal(total, 0);
  return where(is_zero, 0, sqrt(where(is_zero, 1, total)));
}

Tensor log_sum(const Tensor& x, const Axes& axes, bool keepdims) {
  return log(sum(x, axes, keepdims));
}

template <Tensor (*kFunction)(const Tensor&, int64_t, bool)>
OpOutputs search(const OnnxNode& node) {
  const Tensor x = node.input();
  const int64_t axis = node.integer("axis", 0);
  const bool keepdims = node.flag("keepdims", true);
  if (!node.flag("select_last_index")) return kFunction(x, axis, keepdims);
  return size_of(x, axis) - 1 - kFunction(flip(x, axis), axis, keepdims);
}

template <Tensor (*kFunction)(const Tensor&, int64_t, const CumulativeOptions&)>
OpOutputs running(const OnnxNode& node) {
  const CumulativeOptions options{node.flag("exclusive"), node.flag("reverse")};
  const Tensor axis = node.scalar_input(1);
  return swap_axes(kFunction(swap_axes(node.input(), axis, -1), -1, options), axis, -1);
}

/// Each step doubles the span that an element sums, so rounding errors grow with the logarithm of
/// the length.
OpOutputs LogCumSumExp(const OnnxNode& node) {
  const Tensor axis = axis_of(node.input(), node.integer("axis", 0));
  const Tensor x = swap_axes(widened(node.input()), axis, -1);
  const auto unfinished = [&](const Tensors& now) { return now[0] < size_of(x, -1); };
  const auto doubled = [&](const Tensors& now) -> Tensors {
    const Tensor& span = now[0];
    const Tensor& sums = now[1];
    const Tensor later = logaddexp(slice(sums, 0, -span, -1), slice(sums, span, INT64_MAX, -1));
    return {2 * span, reshape(concatenate({slice(sums, 0, span, -1), later}, -1), shape_of(x))};
  };
  const Tensor sums = while_loop(unfinished, doubled, {node.literal(1), x})[1];
  return astype(swap_axes(sums, axis, -1), node.input().dtype());
}

/// Before opset 13 these ops took the axes from `axis` on as one.
template <Tensor (*kFunction)(const Tensor&, int64_t)>
OpOutputs normalizing(const OnnxNode& node) {
  const Tensor x = node.input();
  const int64_t axis = node.integer("axis", node.opset() < 13 ? 1 : -1);
  const bool is_last = axis == -1 || (x.has_rank() && axis == x.rank() - 1);
  if (node.opset() >= 13 || is_last) return kFunction(x, axis);
  return reshape(kFunction(merge_from_axis(x, axis), -1), shape_of(x));
}

Tensor hardmax(const Tensor& x, int64_t axis) {
  return astype(equal(argmax(x, axis, true), ops::positions_along(x, axis)), x.dtype());
}

OpOutputs LpNormalization(const OnnxNode& node) {
  const int64_t order = node.integer("p", 2);
  if (order != 1 && order != 2) throw Unsupported(fmt::format("p={}", order));
  const Tensor x = widened(node.input());
  const Tensor norm = (order == 1 ? l1_norm : l2_norm)(x, node.integer("axis", -1), true);
  return astype(x / where(equal(norm, 0), 1, norm), node.input().dtype());
}

OpOutputs TopK(const OnnxNode& node) {
  const Operand count = node.opset() < 10 ? Operand(node.integer("k")) : node.scalar_input(1);
  node.ignore("sorted");
  const auto best =
      top_k(node.input(), count, node.integer("axis", -1), node.flag("largest", true));
  return {best.values, best.indices};
}

OpOutputs Unique(const OnnxNode& node) {
  const auto axis = node.has("axis") ? std::optional(node.integer("axis")) : std::nullopt;
  const auto found = unique(node.input(), axis, node.flag("sorted", true));
  return {found.values, found.first, ravel(found.inverse), found.counts};
}

}  // namespace

void add_reduce_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"ArgMax", search<argmax>, &ops::kArgmax},
                                {"ArgMin", search<argmin>, &ops::kArgmin},
                                {"CumProd", running<cumprod>},
                                {"CumSum", running<cumsum>},
                                {"Hardmax", normalizing<hardmax>},
                                {"LogCumSumExp", LogCumSumExp},
                                {"LogSoftmax", normalizing<log_softmax>, &ops::kLogSoftmax},
                                {"LpNormalization", LpNormalization},
                                {"ReduceL1", reduce<l1_norm>},
                                {"ReduceL2", reduce_as_float<l2_norm>},
                                {"ReduceLogSum", reduce_as_float<log_sum>},
                                {"ReduceLogSumExp", reduce_as_float<logsumexp>},
                                {"ReduceMax", reduce<max>, &ops::kMax},
                                {"ReduceMean", reduce<mean>, &ops::kMean},
                                {"ReduceMin", reduce<min>, &ops::kMin},
                                {"ReduceProd", reduce<prod>, &ops::kProd},
                                {"ReduceSum", reduce<sum>, &ops::kSum},
                                {"ReduceSumSquare", reduce<sum_square>},
                                {"Softmax", normalizing<softmax>, &ops::kSoftmax},
                                {"TopK", TopK},
                                {"Unique", Unique},
                            });
}

}  // namespace pullback::onnx
