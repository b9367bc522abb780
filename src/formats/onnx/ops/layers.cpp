// Products, convolutions and pools.
#include <algorithm>

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/matrix.h"

namespace pullback::onnx {
namespace {

OpOutputs MatMul(const OnnxNode& node) { return matmul(node.input(0), node.input(1)); }
OpOutputs Einsum(const OnnxNode& node) { return einsum(node.text("equation"), node.inputs()); }
OpOutputs Gemm(const OnnxNode& node) { return gemm(node); }

/// Multiplies each group's rows at once, since a matrix for each row would not fit in memory.
OpOutputs GroupedMatMul(const OnnxNode& node) {
  const Tensor x = with_rank(node.input(0), 2);
  const Tensor given = with_rank(node.input(1), 3);
  const Tensor weights = node.flag("transB") ? swapaxes(given, 1, 2) : given;
  const Tensor chosen = astype(with_rank(node.input(2), 2), DType::kInt64);
  const Tensor count = size_of(weights, 0);
  const Tensor groups = ops::checked(
      ravel(chosen), (chosen >= 0) & (chosen < count) & equal(size_of(chosen, 0), size_of(x, 0)),
      "group_indices must have a row for each row of the input, and name groups of the weights");
  const Tensor per_row = maximum(size_of(chosen, 1), 1);
  const auto fill_group = [&](const Tensor& group, const Tensors& state) -> Tensors {
    const Tensor places = ravel(argwhere(equal(groups, group)));
    Tensor rows = matmul(take(x, floor_divide(places, per_row)), take(weights, group));
    if (node.has_input(3)) rows = rows + take(node.input(3), group);
    return {scatter(state[0], places, rows)};
  };
  const Tensor empty = zeros(joined({size_of(groups), size_of(weights, 2)}), x.dtype());
  return reshape(ops::scan_steps(count, {empty}, {}, {}, fill_group)[0],
                 joined({shape_of(chosen), size_of(weights, 2)}));
}

OpOutputs Conv(const OnnxNode& node) {
  return convolve(node, node.input(0), node.input(1), node.optional_input(2));
}

/// A list of a window as a vector, or the number that stands for an empty one.
Tensor each_or(const Shape& values, int64_t otherwise) {
  return values.empty() ? scalar(otherwise, DType::kInt64) : Tensor::from(values);
}

/// The size of the smallest image from which a window gives an image like `x`.
Tensor size_before(const Tensor& x, const Tensor& kernel, const Window& window) {
  return (shape_part(x, 2) - 1) * each_or(window.strides, 1) +
         (kernel - 1) * each_or(window.dilations, 1) + 1 - each_or(window.before, 0) -
         each_or(window.after, 0);
}

OpOutputs ConvTranspose(const OnnxNode& node) {
  const Tensor x = node.input(0);
  const Tensor weight = checked_weight(node, node.input(1));
  const int64_t groups = node.integer("group", 1);
  const Shape extra = node.integers("output_padding");
  const Shape wanted = node.integers("output_shape");
  Window window = window_of(node);
  const Padding padding = std::exchange(window.padding, Padding::kExplicit);
  const bool cropped = !wanted.empty() || padding != Padding::kExplicit;
  if (cropped) window.before = window.after = {};

  const Tensor size = size_before(x, shape_part(weight, 2), window) + each_or(extra, 0);
  // Extra elements beyond a stride would make room for another window, unless they are cut off.
  for (size_t i = 0; i < extra.size(); ++i) {
    if (extra[i] < (i < window.strides.size() ? window.strides[i] : 1)) continue;
    window.after.resize(extra.size());
    if (__builtin_sub_overflow(window.after[i], extra[i], &window.after[i])) {
      fail("output_padding cannot be {}", list_text(extra));
    }
  }
  Tensor y = conv_transpose(x, weight, size, window, groups);
  if (cropped) {
    // Some files list the batch and the channels in `output_shape` too.
    const Tensor target = wanted.empty()
                              ? shape_part(x, 2) * each_or(window.strides, 1)
                              : slice(Tensor::from(wanted), -size_of(size), INT64_MAX, 0);
    const Tensor surplus = size - target;
    const Tensor before =
        floor_divide(maximum(surplus, 0) + (padding == Padding::kSameUpper ? 0 : 1), 2);
    y = pad(y, joined({0, 0, -before}), joined({0, 0, before - surplus}));
  }
  return node.has_input(2) ? y + per_channel(node.input(2), y) : y;
}

Window pool_window_of(const OnnxNode& node) {
  Window window = window_of(node);
  window.ceil_mode = node.flag("ceil_mode");
  return window;
}

Shape kernel_of(const OnnxNode& node) {
  Shape kernel = node.integers("kernel_shape");
  if (kernel.empty()) fail("attribute \"kernel_shape\" is missing");
  return kernel;
}

/// Where each element lies in `ravel(x)`, or would if the spatial axes were reversed.
Tensor flat_positions(const Tensor& x, bool column_major) {
  const Tensor positions = arange(0, size_of(x));
  if (!column_major) return reshape(positions, shape_of(x));
  const Tensor order = joined({0, 1, arange(early_rank(x) - 1, 1, -1)});
  return transpose(reshape(positions, take(shape_of(x), order)), order);
}

OpOutputs MaxPool(const OnnxNode& node) {
  const Tensor x = node.input();
  const Window window = pool_window_of(node);
  const bool column_major = node.flag("storage_order");
  const Tensor y = max_pool(x, kernel_of(node), window);
  if (!node.wants(1)) return y;
  return {y, ops::max_select(x, flat_positions(x, column_major), kernel_of(node), window)};
}

OpOutputs MaxUnpool(const OnnxNode& node) {
  const Tensor x = node.input();
  const Tensor natural = joined({shape_part(x, 0, 2), size_before(x, Tensor::from(kernel_of(node)),
                                                                  explicit_window_of(node))});
  // The indices count the elements of the output, which is MaxPool's input.
  const Tensor shape = node.has_input(2) ? node.input(2) : natural;
  return reshape(scatter(zeros(prod(shape), x.dtype()), node.input(1), x), shape);
}

OpOutputs AveragePool(const OnnxNode& node) { return average_windows(node, node.input()); }

/// The p-norm, of what `total` adds up. At zero the gradient is zero.
Tensor lp_norm(const OnnxNode& node, FunctionRef<Tensor(const Tensor&)> total) {
  const double order =
      node.opset() < 2 ? node.number("p", 2) : static_cast<double>(node.count("p", 2));
  const Tensor sums = total(power(abs(widened(node.input())), order));
  const Tensor is_zero = equal(sums, 0);
  return astype(where(is_zero, 0, power(where(is_zero, 1, sums), 1 / order)), node.input().dtype());
}

OpOutputs LpPool(const OnnxNode& node) {
  return lp_norm(node, [&](const Tensor& x) {
    return ops::sum_pool(x, kernel_of(node), pool_window_of(node));
  });
}

Tensor spatial_axes(const Tensor& x) { return arange(2, early_rank(x)); }
Tensor global_max_pool(const Tensor& x) { return max(x, spatial_axes(x), true); }

OpOutputs GlobalLpPool(const OnnxNode& node) {
  return lp_norm(node, [](const Tensor& x) { return sum(x, spatial_axes(x), true); });
}

/// A transposed convolution, in which each tap of a block has a filter that is 1 at that tap.
OpOutputs Col2Im(const OnnxNode& node) {
  const Tensor x = with_rank(node.input(0), 3);
  const Tensor size = node.input(1);
  const Tensor block = node.input(2);
  const Window window = explicit_window_of(node);
  const Tensor taps = prod(block);
  const Tensor room = size + each_or(window.before, 0) + each_or(window.after, 0) -
                      (block - 1) * each_or(window.dilations, 1) - 1;
  const Tensor channels = floor_divide(size_of(x, 1), taps);
  const Tensor columns = reshape(x, joined({size_of(x, 0) * channels, taps,
                                            floor_divide(room, each_or(window.strides, 1)) + 1}));
  const DType dtype = is_float(x.dtype()) ? x.dtype() : DType::kFloat64;
  const Tensor filters = reshape(one_hot(arange(0, taps), taps, dtype), joined({taps, 1, block}));
  const Tensor images = conv_transpose(astype(columns, dtype), filters, size, window);
  return reshape(astype(images, x.dtype()), joined({size_of(x, 0), channels, size}));
}

}  // namespace

void add_layers_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"AveragePool", AveragePool},
                                {"Col2Im", Col2Im},
                                {"Conv", Conv, &ops::kConv},
                                {"ConvTranspose", ConvTranspose, &ops::kConvTranspose},
                                {"Det", unary<linalg::det>},
                                {"Einsum", Einsum},
                                {"Gemm", Gemm},
                                {"GlobalAveragePool", unary<global_average_pool>},
                                {"GlobalLpPool", GlobalLpPool},
                                {"GlobalMaxPool", unary<global_max_pool>},
                                {"GroupedMatMul", GroupedMatMul},
                                {"LpPool", LpPool},
                                {"MatMul", MatMul, &ops::kMatmul},
                                {"MaxPool", MaxPool, &ops::kMaxPool},
                                {"MaxUnpool", MaxUnpool},
                            });
}

Window explicit_window_of(const OnnxNode& node) {
  const Shape pads = node.integers("pads");
  if (pads.size() % 2 != 0) fail("pads {} must hold two counts for each axis", list_text(pads));
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  Window window{node.integers("strides"), node.integers("dilations"), Shape(pads.begin(), middle),
                Shape(middle, pads.end())};
  const size_t axes = std::max({window.strides.size(), window.dilations.size(), pads.size() / 2});
  const auto fits = [&](const Shape& values, int64_t least) {
    return (values.empty() || values.size() == axes) &&
           std::ranges::all_of(values, [&](int64_t n) { return n >= least && n <= INT32_MAX; });
  };
  if (!fits(window.strides, 1) || !fits(window.dilations, 1) || !fits(window.before, -INT32_MAX) ||
      !fits(window.after, -INT32_MAX)) {
    fail("a window cannot have the strides {}, the dilations {} and the pads {}",
         list_text(window.strides), list_text(window.dilations), list_text(pads));
  }
  return window;
}

Window window_of(const OnnxNode& node) {
  Window window = explicit_window_of(node);
  const size_t mode = node.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode >= 2) window.before = window.after = {};
  if (mode >= 3) window.padding = mode == 3 ? Padding::kSameUpper : Padding::kSameLower;
  return window;
}

Tensor checked_weight(const OnnxNode& node, const Tensor& weight) {
  if (!node.has("kernel_shape")) return weight;
  const Dims declared = join({kUnknown, kUnknown}, node.integers("kernel_shape"));
  if (!ir::compatible(ir::type_of(weight).shape, declared)) {
    fail("kernel_shape {} does not fit the weight {}", list_text(declared.sub(2)),
         to_string(ir::type_of(weight)));
  }
  return weight.has_rank() ? weight : ops::ensure_shape(weight, declared);
}

Tensor average_windows(const OnnxNode& node, const Tensor& x) {
  return average_pool(x, kernel_of(node), pool_window_of(node), node.flag("count_include_pad"));
}

Tensor global_average_pool(const Tensor& x) { return mean(x, spatial_axes(x), true); }

Tensor convolve(const OnnxNode& node, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor y = conv(x, checked_weight(node, weight), window_of(node), node.integer("group", 1));
  return bias.defined() ? y + per_channel(bias, y) : y;
}

Tensor gemm(const OnnxNode& node) {
  const auto matrix = [&](size_t i, std::string_view transposed) {
    const Tensor operand = with_rank(node.input(i), 2);
    return node.flag(transposed) ? transpose(operand) : operand;
  };
  node.ignore("broadcast");
  const double beta = node.number("beta", 1);
  // From opset 29 on, the first operand may be a vector or have more leading axes.
  const auto of_any_rank = [&] {
    const Tensor a = node.input(0);
    return node.flag("transA") ? swap_axes(a, maximum(early_rank(a) - 2, 0), -1) : a;
  };
  const Tensor a = node.opset() < 29 ? matrix(0, "transA") : of_any_rank();
  const Tensor y = scaled(matmul(a, matrix(1, "transB")), node.number("alpha", 1));
  return node.has_input(2) && beta != 0 ? y + scaled(node.input(2), beta) : y;
}

}  // namespace pullback::onnx
