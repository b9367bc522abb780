// A convolution and its two adjoints. Each is a matrix product if its filter is 1 x 1, and
// otherwise goes to the depthwise kernels or to tiles. Results have their channels last.
#include "backends/gpu/conv.h"

#include "backends/gpu/copy.h"
#include "backends/gpu/kernels.h"
#include "backends/gpu/matmul.h"
#include "backends/gpu/tiles.h"
#include "backends/gpu/windows.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;
using ops::WindowAxis;
using enum ConvPass;

/// The taps, then the input channels, then the output channels.
Dims taps_first_order(size_t rank) { return join(iota(rank).sub(2), {1, 0}); }

/// The three arrays of the forward convolution, of which the pass computes one.
template <class T>
struct ConvTriple {
  T input;
  T filter;
  T output;
};

template <class T>
ConvTriple<T> triple_of(ConvPass pass, const T& first, const T& second, const T& result) {
  if (pass == kForward) return {first, second, result};
  return pass == kTransposed ? ConvTriple<T>{result, second, first}
                             : ConvTriple<T>{first, result, second};
}

struct ConvSetup {
  ConvPass pass;
  int64_t groups;
  ops::Geometry geometry;  ///< A single axis becomes two, which saves variants.
  LayerResult result;
  std::optional<DeviceWindow> depthwise;
};

/// The result's shape, before an addend can enlarge it.
Dims result_shape(const Call& call, ConvPass pass) {
  if (pass == kWeightGrad) return call.shape();
  const Dims& image = call.input().shape;
  const Dims& filter = call.input(1).shape;
  if (pass == kTransposed)
    return join({image[0], filter[1] * call.attributes.integer("groups")}, call.input(2).to_ints());
  return join({image[0], filter[0]}, ops::output_lengths(ops::resolve_window(
                                         call.attributes, image.sub(2), filter.sub(2))));
}

bool is_pointwise(const ConvSetup& setup) {
  return setup.groups == 1 && ops::is_pointwise(setup.geometry);
}

ConvSetup setup_of(const Call& call, ConvPass pass) {
  const Dims result = result_shape(call, pass);
  const auto shapes = triple_of(pass, call.input().shape, call.input(1).shape, result);
  const Dims& filter = shapes.filter;
  ConvSetup setup{pass, call.attributes.integer("groups"),
                  with_spatial_axes(
                      ops::resolve_window(call.attributes, shapes.input.sub(2), filter.sub(2)), 2),
                  LayerResult(call, result, channels_last_order(result.size()))};
  if (filter[1] == 1 && filter[0] == setup.groups) {
    setup.depthwise.emplace(setup.geometry, shapes.input[0], setup.groups, pass == kTransposed);
  }
  // A trainer keeps each weight in its gradient's layout.
  if (pass == kWeightGrad)
    setup.result = LayerResult(call, result, taps_first_order(result.size()));
  return setup;
}

/// An image as a matrix with a row for each pixel, if its strides allow that.
std::optional<Array> pixel_rows(const Array& image) {
  const Array moved = image.transposed(channels_last_order(image.rank()));
  const Dims shape{image.size() / image.shape[1], image.shape[1]};
  const std::optional<Dims> strides = reshape_strides(moved.shape, moved.strides, shape);
  return strides ? std::optional(image.view(shape, *strides)) : std::nullopt;
}

bool run_pointwise(Call& call, ConvPass pass, const ConvTriple<Array>& arrays,
                   const DeviceEpilogue& epilogue) {
  const std::optional<Array> input = pixel_rows(arrays.input);
  const std::optional<Array> output = pixel_rows(arrays.output);
  if (!input || !output) return false;
  const Array filter =
      arrays.filter.view(arrays.filter.shape.sub(0, 2), arrays.filter.strides.sub(0, 2));
  const auto turned = [](const Array& matrix) { return matrix.transposed({1, 0}); };
  if (pass == kForward) multiply_into(call, *input, turned(filter), *output, epilogue);
  if (pass == kTransposed) multiply_into(call, *output, filter, *input, epilogue);
  if (pass == kWeightGrad) multiply_into(call, turned(*input), *output, turned(filter), epilogue);
  return true;
}

void run_depthwise(Call& call, const ConvSetup& setup, const ConvTriple<Array>& arrays,
                   const DeviceEpilogue& epilogue) {
  const bool transposed = setup.pass == kTransposed;
  const DeviceWindow& window = *setup.depthwise;
  const Array& y = transposed ? arrays.input : arrays.output;
  const WindowOperand x(transposed ? arrays.output : arrays.input);
  const WindowOperand filter(arrays.filter, 0);
  launch(gpu_of(call), kernel_named("depthwise"), groups_for(window.quads()),
         joined(joined(epilogue.arguments(y), window.arguments()),
                {transposed, x.array, x.strides, x.channel_step, filter.array, filter.strides,
                 filter.channel_step}),
         {{"WHOLE", x.is_whole && filter.is_whole && epilogue.is_aligned(y)},
          {"ACTIVATION", epilogue.activation}});
}

void run_depthwise_weight_grad(Call& call, const DeviceWindow& window,
                               const ConvTriple<Array>& arrays) {
  // As kernels/depthwise.cl has them.
  constexpr int64_t kRun = 3;
  constexpr int64_t kAcross = 8;
  constexpr int64_t kGroupsInUnit = 8;
  constexpr int64_t kLeastPixelsInGroup = 4 * kGroup / kAcross;
  Gpu& gpu = gpu_of(call);
  const WindowOperand x(arrays.input);
  const WindowOperand cotangent(arrays.output);
  const Dims& kernel = window.kernel;
  const int64_t groups =
      kernel[1] * kernel[2] * divide_up(kernel[3], kRun) * divide_up(window.channels, 4 * kAcross);
  const int64_t parts = std::min(divide_up(kGroupsInUnit * gpu.properties().units, groups),
                                 divide_up(product(window.pixels), kLeastPixelsInGroup));
  sum_in_parts(call, parts, arrays.filter, {}, [&](const Array& y, const DeviceEpilogue&) {
    launch(gpu, kernel_named("depthwise_weight_grad"), groups * parts,
           joined(joined({y}, window.arguments()),
                  {x.array, x.strides, x.channel_step, cotangent.array, cotangent.strides,
                   cotangent.channel_step, parts}),
           {{"WHOLE", x.is_whole && cotangent.is_whole}, {"ACTIVATION", 0}});
  });
}

/// `image` is read through the windows, and `other` has a pixel for each row or step.
Contraction contraction_of(const ConvSetup& setup, const ConvTriple<Array>& arrays) {
  const ops::Geometry& axes = setup.geometry;
  const bool transposed = setup.pass == kTransposed;
  const Array image = with_spatial_axes(transposed ? arrays.output : arrays.input, axes.size());
  const Array other = with_spatial_axes(transposed ? arrays.input : arrays.output, axes.size());
  const Array filter = with_spatial_axes(arrays.filter, axes.size());
  const Dims in_image = effective_strides(image);
  const Dims in_other = effective_strides(other);
  const Dims in_filter = effective_strides(filter);
  const int64_t channels = image.shape[1] / setup.groups;
  const int64_t columns = other.shape[1] / setup.groups;
  const auto of_pixels = [](Dims values) {
    values.erase(1);
    return values;
  };
  const Contraction::Nest pixels{of_pixels(other.shape), of_pixels(in_image), of_pixels(in_other),
                                 each_axis(axes, &WindowAxis::stride)};
  const Contraction::Nest taps{join(filter.shape.sub(2), {channels}),
                               join(in_image.sub(2), {in_image[1]}),
                               join(in_filter.sub(2), {in_filter[transposed ? 0 : 1]}),
                               each_axis(axes, &WindowAxis::dilation)};
  const auto per_group = [&](int64_t step) { return Dims{setup.groups > 1 ? step : 0}; };
  Contraction p{.a = image,
                .b = filter,
                .y = other,
                .batch = {setup.groups},
                .a_batch = per_group(channels * in_image[1]),
                .b_batch = per_group(filter.shape[0] / setup.groups * in_filter[0]),
                .y_batch = per_group(columns * in_other[1]),
                .rows = pixels,
                .depth = taps,
                .columns = columns,
                .b_column = in_filter[transposed ? 1 : 0],
                .y_column = in_other[1],
                .bias_step = columns,
                .pass = setup.pass,
                .image = image.shape.sub(2),
                .origin = each_axis(axes, &WindowAxis::before)};
  for (int64_t& position : p.origin) position = -position;
  if (setup.pass == kWeightGrad) {
    std::swap(p.b, p.y);
    std::swap(p.b_batch, p.y_batch);
    std::swap(p.rows, p.depth);
    std::swap(p.b_column, p.y_column);
  }
  return p;
}

/// The filter, or its copy if that lets kernels read whole quads. Frozen ones and a trainer's do.
Array with_whole_quads(const Call& call, const Array& filter) {
  const Dims& shape = filter.shape;
  if (has_whole_quads(filter, 0) || has_whole_quads(filter, 1) ||
      (shape[0] % 4 != 0 && shape[1] % 4 != 0))
    return filter;
  return laid_out(call, filter, shape, strides_in_order(shape, filter_order(shape)));
}

void compute(Call& call, const ConvSetup& setup, const Array& y, const DeviceEpilogue& epilogue) {
  const ConvPass pass = setup.pass;
  if (call.input(0).size() == 0 || call.input(1).size() == 0) {
    fill_on(gpu_of(call), y);
    return finish_sums(gpu_of(call), y, y, epilogue);
  }
  const auto arrays = triple_of(pass, with_near_channels(call, call.input(0)),
                                pass == kWeightGrad ? with_near_channels(call, call.input(1))
                                                    : with_whole_quads(call, call.input(1)),
                                y);
  if (setup.depthwise) {
    return pass == kWeightGrad ? run_depthwise_weight_grad(call, *setup.depthwise, arrays)
                               : run_depthwise(call, setup, arrays, epilogue);
  }
  if (is_pointwise(setup) && run_pointwise(call, pass, arrays, epilogue)) return;
  multiply_tiles(call, contraction_of(setup, arrays), epilogue);
}

template <ConvPass kPass>
void convolution(Call& call) {
  const ConvSetup& setup = call.cached([&] { return setup_of(call, kPass); });
  setup.result.make(call, [&](const Array& y, const DeviceEpilogue& epilogue) {
    compute(call, setup, y, epilogue);
  });
}

}  // namespace

Dims filter_order(const Dims& shape) {
  return shape[1] % 4 == 0 ? channels_last_order(shape.size()) : taps_first_order(shape.size());
}

ir::Kernels conv_kernels() {
  ir::Kernels kernels{{ops::kConv, convolution<kForward>},
                      {ops::kConvLayer, convolution<kForward>},
                      {ops::kConvTranspose, convolution<kTransposed>},
                      {ops::kConvTransposeLayer, convolution<kTransposed>},
                      {ops::kConvWeightGrad, convolution<kWeightGrad>}};
  for (ir::Kernel& kernel : kernels) kernel.accepts = has_few_spatial_axes;
  return kernels;
}

}  // namespace pullback::gpu
