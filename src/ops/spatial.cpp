#include "pullback/ops/spatial.h"

#include <algorithm>
#include <limits>

#include "ops/ranked.h"
#include "ops/rules.h"
#include "ops/shapes.h"

namespace pullback {
namespace {

using namespace ops;

Shape spatial_axes(const Tensor& x) {
  if (x.rank() < 3) fail("an image needs at least 3 axes, but is {}", to_string(ir::type_of(x)));
  return iota(x.rank()).sub(2).to_vector();
}

/// An array whose `axes` are each cut into (blocks, position in a block), and the order that puts
/// the positions in front of the axis `target`.
struct Blocks {
  Blocks(int64_t rank, const Shape& axes, int64_t target) : cut(normalize_axes(axes, rank)) {
    Shape positions(cut.size());
    int64_t next = 0;
    for (int64_t axis = 0; axis < rank; ++axis) {
      order.push_back(next++);
      if (!cut.contains(axis)) continue;
      if (axis <= target) fail("axis {} cannot be cut into blocks", axis);
      positions[std::ranges::find(cut, axis) - cut.begin()] = next++;
    }
    order.insert(order.begin() + target, positions.begin(), positions.end());
  }

  Dims cut;
  Shape order;
};

Tensor blocks_to_axis(const Tensor& x, const Tensor& lengths, const Shape& axes, int64_t target) {
  const Blocks blocks(x.rank(), axes, target);
  Tensors apart;
  Tensors result;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto i = std::ranges::find(blocks.cut, axis) - blocks.cut.begin();
    const bool is_cut = i < std::ssize(axes);
    const Tensor length =
        is_cut ? floor_divide(size_of(x, axis), take(lengths, i)) : size_of(x, axis);
    apart.push_back(length);
    if (is_cut) apart.push_back(take(lengths, i));
    result.push_back(axis == target ? length * prod(lengths) : length);
  }
  return reshape(transpose(reshape(x, stack(apart)), blocks.order), stack(result));
}

Tensor axis_to_blocks(const Tensor& x, const Tensor& lengths, const Shape& axes, int64_t source) {
  const Blocks blocks(x.rank(), axes, source);
  Tensors result;
  for (int64_t axis = 0; axis < x.rank(); ++axis) result.push_back(size_of(x, axis));
  result[source] = floor_divide(result[source], prod(lengths));
  const Tensor apart = reshape(
      x, joined({shape_part(x, 0, source), lengths, result[source], shape_part(x, source + 1)}));
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    result[blocks.cut[i]] = result[blocks.cut[i]] * take(lengths, i);
  }
  return reshape(transpose(apart, inverse_axes(Tensor::from(blocks.order))), stack(result));
}

Tensor square_block(const Tensor& x, int64_t block) {
  if (block < 1) fail("a block cannot have the length {}", block);
  return Tensor::from(Shape(spatial_axes(x).size(), block));
}

Tensor patches(Tensor x, const Shape& kernel, const Window& window, const Operand& padding) {
  const int64_t count = std::ssize(kernel);
  if (!x.has_rank()) x = ensure_shape(x, Dims(count + 2, kUnknown));
  if (x.rank() != count + 2)
    fail("a window of {} axes cannot slide over {}", count, to_string(ir::type_of(x)));
  if (window.ceil_mode) fail("patches have no ceil_mode");
  for (const Shape* given : {&window.strides, &window.dilations, &window.before, &window.after}) {
    if (!given->empty() && given->size() != kernel.size())
      fail("a window of {} axes was given {}", count, list_text(*given));
  }
  Shape order{0, 1};
  for (int64_t i = 0; i < 2 * count; ++i)
    order.push_back(i < count ? 2 + 2 * i : 3 + 2 * (i - count));
  for (int64_t i = count; i-- > 0;) {
    const auto entry = [&](const Shape& given, int64_t otherwise) {
      return given.empty() ? otherwise : given[i];
    };
    const int64_t stride = entry(window.strides, 1);
    const int64_t dilation = entry(window.dilations, 1);
    if (std::min({kernel[i], stride, dilation}) < 1)
      fail("a window's size, stride and dilation must be positive");
    const int64_t span = product({kernel[i] - 1, dilation}) + 1;
    const Tensor length = size_of(x, i + 2);
    Tensor before = scalar(entry(window.before, 0), DType::kInt64);
    Tensor after = scalar(entry(window.after, 0), DType::kInt64);
    if (window.padding != Padding::kExplicit) {
      const Tensor total = maximum(floor_divide(length - 1, stride) * stride + span - length, 0);
      before = floor_divide(total + (window.padding == Padding::kSameLower ? 1 : 0), 2);
      after = total - before;
    }
    const Tensor here = one_hot(scalar(i + 2, DType::kInt64), x.rank(), DType::kInt64);
    const Tensor starts = arange(0, length + before + after - span + 1, stride);
    x = take(pad(x, here * before, here * after, {.value = padding}),
             expand_dims(arange(0, span, dilation), 1) + starts, i + 2);
  }
  return transpose(x, order);
}

/// Where the pixels of each crop lie along one axis of an image, as [boxes, pixels].
Tensor crop_positions(const Tensor& first, const Tensor& last, const Tensor& count,
                      const Tensor& length) {
  const DType dtype = first.dtype();
  const Tensor extent = astype(length - 1, dtype);
  const Tensor step = (last - first) * extent / astype(maximum(count - 1, 1), dtype);
  const Tensor start = where(count > 1, first, (first + last) / 2) * extent;
  return expand_dims(start, 1) + expand_dims(step, 1) * astype(arange(0, count), dtype);
}

}  // namespace

Tensor space_to_depth(const Tensor& x, int64_t block) {
  return once_ranked({x}, x.dtype(), [=](const Tensors& in) {
    return blocks_to_axis(in[0], square_block(in[0], block), spatial_axes(in[0]), 1);
  });
}

Tensor depth_to_space(const Tensor& x, int64_t block) {
  return once_ranked({x}, x.dtype(), [=](const Tensors& in) {
    return axis_to_blocks(in[0], square_block(in[0], block), spatial_axes(in[0]), 1);
  });
}

Tensor space_to_batch(const Tensor& x, const Ints& blocks, const Shape& axes) {
  return once_ranked({x, reshape(blocks.tensor(), axes.size())}, x.dtype(),
                     [=](const Tensors& in) { return blocks_to_axis(in[0], in[1], axes, 0); });
}

Tensor batch_to_space(const Tensor& x, const Ints& blocks, const Shape& axes) {
  return once_ranked({x, reshape(blocks.tensor(), axes.size())}, x.dtype(),
                     [=](const Tensors& in) { return axis_to_blocks(in[0], in[1], axes, 0); });
}

Tensor extract_patches(const Tensor& x, const Shape& kernel, const Window& window) {
  return patches(x, kernel, window, 0);
}

Tensor dilation(const Tensor& x, const Tensor& filter, const Window& window) {
  if ((x.has_rank() && filter.rank() != x.rank() - 1) ||
      Dims(filter.shape()).sub(1).contains(kUnknown)) {
    fail("cannot dilate {} by {}", to_string(ir::type_of(x)), to_string(ir::type_of(filter)));
  }
  const Shape kernel = Dims(filter.shape()).sub(1).to_vector();
  const DType exact = is_float(x.dtype()) ? x.dtype() : DType::kFloat64;
  const Tensor seen =
      patches(astype(x, exact), kernel, window, -std::numeric_limits<double>::infinity());
  const Tensor sums = seen + with_trailing_axes(astype(filter, exact), kernel.size());
  return astype(max(sums, arange(2, filter.rank() + 1)), x.dtype());
}

Tensor local_response_norm(const Tensor& x, int64_t size, const ResponseNormOptions& options) {
  const Tensor planes = expand_dims(merge_from(square(x), 2), 1);
  const Tensor sums =
      sum_pool(planes, {size, 1}, {.before = {(size - 1) / 2, 0}, .after = {size / 2, 0}});
  const Tensor mean_square = reshape(sums, shape_of(x)) / size;
  return x / power(options.bias + options.alpha * mean_square, options.beta);
}

Tensor crop_and_resize(const Tensor& x, const Tensor& boxes, const Tensor& images, const Ints& size,
                       const CropOptions& options) {
  if (options.interpolation == Interpolation::kCubic)
    fail("a crop is read by nearest or linear interpolation");
  const Tensor lengths = reshape(size.tensor(), 2);
  const Tensor corners = ensure_shape(boxes, {kUnknown, 4});
  const Tensor pixels = moveaxis(astype(ensure_shape(x, Dims(4, kUnknown)), boxes.dtype()), 1, -1);
  const Tensor height = size_of(x, 2);
  const Tensor width = size_of(x, 3);
  const auto positions = [&](int64_t i, const Tensor& length) {
    return crop_positions(take(corners, i, 1), take(corners, i + 2, 1), take(lengths, i), length);
  };
  const Tensor rows = expand_dims(positions(0, height), 2);
  const Tensor columns = expand_dims(positions(1, width), 1);
  const Tensor first_rows = expand_dims(wrap_index(images, size_of(x, 0)), {1, 2}) * height;
  const auto read = [&](const Tensor& row, const Tensor& column) {
    const auto index = [](const Tensor& at, const Tensor& length) {
      return clip(astype(at, DType::kInt64), 0, length - 1);
    };
    return take(as_matrix(pixels),
                (first_rows + index(row, height)) * width + index(column, width));
  };
  const auto nearest = [](const Tensor& at) {
    return where(at - floor(at) < 0.5, floor(at), ceil(at));
  };
  const auto between = [](const Tensor& at, FunctionRef<Tensor(const Tensor&)> value) {
    const Tensor low = value(floor(at));
    return low + (value(ceil(at)) - low) * expand_dims(at - floor(at), -1);
  };
  const Tensor values =
      options.interpolation == Interpolation::kNearest
          ? read(nearest(rows), nearest(columns))
          : between(rows, [&](const Tensor& row) {
              return between(columns, [&](const Tensor& column) { return read(row, column); });
            });
  const auto within = [](const Tensor& at, const Tensor& length) {
    return (at >= 0) & (at <= astype(length - 1, at.dtype()));
  };
  const Tensor inside = expand_dims(within(rows, height) & within(columns, width), -1);
  return moveaxis(where(inside, values, options.outside), -1, 1);
}

}  // namespace pullback
