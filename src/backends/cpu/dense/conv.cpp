// The kernels of convolutions: each lays out its operands and chooses an algorithm.
#include <algorithm>
#include <cstring>

#include "backends/cpu/dense/convolution.h"
#include "backends/cpu/dense/depthwise_rows.h"
#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/dense/pairs.h"
#include "backends/cpu/kernels.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

enum class ConvAlgorithm : std::uint8_t {
  kPointwise,
  kDepthwise,
  kSmallGroups,
  kWinograd,
  kDirect,
  kPaired  ///< Direct, with both operands rounded to bfloat16.
};

Dims channels_last(const Dims& shape) {
  return strides_in_order(shape, channels_last_order(shape.size()));
}

Dims with_channels(Dims shape, int64_t channels) {
  shape[1] = channels;
  return shape;
}

bool is_depthwise(const Dims& weight, int64_t groups) { return groups > 1 && weight[1] == 1; }

/// Whether several whole groups fit in a vector, of which a product would fill only a part.
bool has_small_groups(const Dims& weight, int64_t groups, DType dtype) {
  const int64_t lanes = tiles<float>().lanes;
  return dtype == DType::kFloat32 && groups > 1 && weight[0] == groups * weight[1] &&
         weight[1] > 1 && weight[1] < lanes && lanes % weight[1] == 0;
}

Convolution convolution_of(const Call& call, const Dims& input, const Dims& weight) {
  return {input[0], call.attributes.integer("groups"), input[1], weight[0],
          ops::resolve_window(call.attributes, input.sub(2), weight.sub(2))};
}

ConvAlgorithm method_for(const Convolution& shape, const Dims& weight, DType dtype) {
  if (is_depthwise(weight, shape.groups)) return ConvAlgorithm::kDepthwise;
  if (has_small_groups(weight, shape.groups, dtype)) return ConvAlgorithm::kSmallGroups;
  if (shape.groups == 1 && ops::is_pointwise(shape.geometry)) return ConvAlgorithm::kPointwise;
  return dtype == DType::kFloat32 && suits_winograd(shape) ? ConvAlgorithm::kWinograd
                                                           : ConvAlgorithm::kDirect;
}

/// The axis of a weight that a convolution sums over.
size_t summed_axis(ConvDirection direction) { return direction == ConvDirection::kForward ? 1 : 0; }

/// Whether a filter's sums are long enough for pairs of channels, and no pair would span two
/// groups.
bool suits_pairs(const Dims& weight, int64_t groups, ConvDirection direction) {
  const int64_t sources = direction == ConvDirection::kForward ? weight[1] : weight[0] / groups;
  return sources > 1 && weight[0] > 0 && sources * product(weight.sub(2)) >= kLeastPairedDepth &&
         (groups == 1 || sources % 2 == 0);
}

bool pairs_are_faster(const Convolution& shape, ConvAlgorithm method) {
  return method == ConvAlgorithm::kDirect ||
         (method == ConvAlgorithm::kWinograd && !suits_winograd(shape, pair_speedup()));
}

Dims with_pairs(Dims shape, size_t axis) {
  shape[axis] = pairs_in(shape[axis]);
  return shape;
}

Array paired_filter(const Array& flat, ConvDirection direction, Allocator& allocator) {
  return direction == ConvDirection::kForward
             ? paired(flat.transposed({2, 0, 1}), allocator).transposed({1, 2, 0})
             : paired(flat.transposed({2, 1, 0}), allocator).transposed({2, 1, 0});
}

/// Operand `i`, an image, with its channels last and no gaps.
template <class T>
const T* image_input(Call& call, size_t i) {
  const Array& image = call.input(i);
  const Dims strides = channels_last(image.shape);
  if (same_layout(image.shape, image.strides, strides)) return image.as<T>();
  Array result = Array::empty(image.dtype, image.shape, strides, *call.environment.scratch);
  const int64_t channels = image.shape[1];
  const int64_t pixels = product(image.shape.sub(2));
  if (const auto steps =
          reshape_strides(image.shape, image.strides, {image.shape[0], channels, pixels})) {
    constexpr int64_t kBand = 256;
    const int64_t bands = divide_up(pixels, kBand);
    parallel_for(image.shape[0] * bands, kBand * channels, [&](const Share& share) {
      for (int64_t band = share.begin; band < share.end; ++band) {
        const int64_t first = band % bands * kBand;
        const StridedMatrix<T> from{image.as<T>() + band / bands * (*steps)[0], (*steps)[2],
                                    (*steps)[1]};
        tiles<T>().gather(from.at(first, 0), std::min(kBand, pixels - first), channels,
                          result.as<T>() + (band / bands * pixels + first) * channels, channels);
      }
    });
  } else {
    copy(image, result);
  }
  return call.inputs[i].emplace<Array>(std::move(result)).as<T>();
}

/// Operand 0, the input of a depthwise convolution, with a channel for each output channel.
template <class T>
const T* repeated_input(Call& call, const Convolution& shape) {
  const T* input = image_input<T>(call, 0);
  const int64_t copies = shape.outputs / shape.inputs;
  if (copies == 1) return input;
  Array result = call.scratch(dtype_of<T>(), {shape.input_pixels() * shape.outputs});
  parallel_for(shape.input_pixels() * shape.inputs, copies, [&](const Share& share) {
    tiles<T>().gather({input + share.begin, 1, 0}, share.end - share.begin, copies,
                      result.as<T>() + share.begin * copies, copies);
  });
  return call.inputs[0].emplace<Array>(std::move(result)).as<T>();
}

/// A depthwise filter with a row for each tap. Each channel's `copies` become rows of their own.
template <class T>
void pack_depthwise(const Array& flat, int64_t copies, T* packed) {
  const int64_t channels = flat.shape[0] / copies;
  for (int64_t i = 0; i < copies; ++i) {
    tiles<T>().gather(
        {flat.as<T>() + i * flat.strides[0], flat.strides[2], copies * flat.strides[0]},
        flat.shape[2], channels, packed + i * channels, flat.shape[0]);
  }
}

/// A filter of small groups, with a row for each tap and each member of the source's group.
template <class T>
void pack_small_groups(const Array& flat, ConvDirection direction, T* packed) {
  const int64_t size = flat.shape[1];
  const Dims& steps = flat.strides;
  const bool forward = direction == ConvDirection::kForward;
  const Dims shape{flat.shape[2], size, flat.shape[0] / size, size};
  copy(
      flat.view(shape, {steps[2], steps[forward ? 1 : 0], size * steps[0], steps[forward ? 0 : 1]}),
      {flat.dtype, shape, row_major_strides(shape), reinterpret_cast<std::byte*>(packed)});
}

struct ConvPlan {
  EpilogueSpec epilogue_spec;
  ConvDirection direction;
  Convolution shape;
  ConvAlgorithm method;
  Dims result_strides;
  FilterLayout layout;
  std::vector<PixelBox> boxes;
};

template <class T>
ConvPlan plan_of(const Call& call, ConvDirection direction, bool rounds) {
  const bool forward = direction == ConvDirection::kForward;
  const Packed* packed = packed_input(call, 1);
  const Dims& weight = packed != nullptr ? packed->shape : call.input(1).shape;
  const Convolution shape =
      convolution_of(call, forward ? call.input().shape : call.shape(), weight);
  ConvPlan plan{EpilogueSpec(call, forward ? 2 : 3),
                direction,
                shape,
                method_for(shape, weight, dtype_of<T>()),
                channels_last(call.shape()),
                filter_layout<T>(weight, shape.groups, direction)};
  const bool pairs = packed != nullptr ? packed->storage.dtype == kPairs &&
                                             plan.method != ConvAlgorithm::kPointwise
                                       : rounds && pairs_are_faster(shape, plan.method) &&
                                             suits_pairs(weight, shape.groups, direction);
  if (pairs) {
    plan.method = ConvAlgorithm::kPaired;
    plan.layout =
        filter_layout<T>(with_pairs(weight, summed_axis(direction)), shape.groups, direction);
  }
  if (pairs || plan.method == ConvAlgorithm::kDirect) {
    const Dims source = pairs ? with_pairs(call.input().shape, 1) : call.input().shape;
    plan.boxes = boxes_of(shape.geometry, direction, shape.batch, channels_last(source),
                          plan.result_strides);
    bind_to_filter(plan.boxes, plan.layout);
  } else if (plan.method == ConvAlgorithm::kDepthwise ||
             plan.method == ConvAlgorithm::kSmallGroups) {
    const Dims source_strides = channels_last(with_channels(call.input().shape, shape.outputs));
    plan.boxes =
        boxes_of(shape.geometry, direction, shape.batch, source_strides, plan.result_strides);
    // Going backward, the outputs of one input channel are so many more taps.
    const int64_t copies = forward ? 1 : shape.outputs / shape.inputs;
    for (PixelBox& box : plan.boxes) {
      std::vector<Segment> taps;
      for (const Segment& tap : box.taps) {
        for (int64_t i = 0; i < copies; ++i)
          taps.push_back({tap.a + i * shape.inputs, tap.b * copies + i});
      }
      box.taps = std::move(taps);
    }
  }
  return plan;
}

/// Operand 0, the cotangent of a depthwise convolution, with its channels sorted by their place
/// among the outputs of one input channel.
template <class T>
const T* sorted_cotangent(Call& call, const Convolution& shape) {
  const T* cotangent = image_input<T>(call, 0);
  const int64_t copies = shape.outputs / shape.inputs;
  if (copies == 1) return cotangent;
  const Array sorted =
      call.input().view({shape.output_pixels(), copies, shape.inputs}, {shape.outputs, 1, copies});
  return call.inputs[0].emplace<Array>(clone(sorted, {}, *call.environment.scratch)).as<T>();
}

void run_depthwise_rows(const Convolution& shape, const ConvOperands<float>& pass) {
  const int64_t height = shape.geometry[0].output;
  const int64_t row_size = shape.geometry[1].output * shape.outputs;
  const int64_t image_size = shape.input_pixels() / shape.batch * shape.outputs;
  const int64_t work = divide_up(row_size, tiles<float>().lanes) * (shape.taps() + 2);
  parallel_for(shape.batch * height, work, [&](const Share& share) {
    for (int64_t image = share.begin / height; image * height < share.end; ++image) {
      const int64_t offset = image * height * row_size;
      convolve_depthwise_rows(shape.geometry, shape.outputs,
                              std::max<int64_t>(share.begin - image * height, 0),
                              std::min(share.end - image * height, height),
                              {pass.source + image * image_size, pass.filter, pass.result + offset,
                               pass.epilogue.at(offset, 0)});
    }
  });
}

template <class T>
void run_depthwise(Call& call, const ConvPlan& plan, ConvOperands<T> pass) {
  const bool forward = plan.direction == ConvDirection::kForward;
  const Convolution& shape = plan.shape;
  Allocator& scratch = *call.environment.scratch;
  pass.group = shape.inputs / shape.groups;
  const Workspace<T> filter(scratch, 1, pass.filter != nullptr ? 0 : call.input(1).size());
  if (pass.filter == nullptr) {
    const Array flat = flat_filter(call.input(1), scratch);
    pass.group > 1 ? pack_small_groups(flat, plan.direction, filter[0])
                   : pack_depthwise(flat, forward ? 1 : shape.outputs / shape.inputs, filter[0]);
    pass.filter = filter[0];
  }
  pass.source = forward ? repeated_input<T>(call, shape) : sorted_cotangent<T>(call, shape);
  if constexpr (std::is_same_v<T, float>) {
    // The images of a training step are too large for the cache, so its loops read ahead instead.
    if (packed_input(call, 1) != nullptr && pass.group == 1 && suits_depthwise_rows(shape.geometry))
      return run_depthwise_rows(shape, pass);
  }
  convolve_depthwise(plan.boxes, forward ? shape.outputs : shape.inputs, call.input().size(), pass);
}

template <class T>
void run_pointwise(Call& call, const ConvPlan& plan, const ConvOperands<T>& pass, bool rounds) {
  StridedMatrix<T> weight;
  if (pass.filter == nullptr) {
    const Array& given = call.input(1);
    weight = {given.as<T>(), given.strides[0], given.strides[1]};
    if (plan.direction == ConvDirection::kForward) weight = weight.transposed();
  }
  const FilterLayout& layout = plan.layout;
  multiply_rounding_if<T>(rounds,
                          {plan.shape.output_pixels(),
                           layout.results,
                           layout.sources,
                           {pass.source, layout.sources},
                           weight,
                           pass.filter,
                           pass.result,
                           layout.results,
                           pass.epilogue},
                          *call.environment.scratch);
}

void run_paired(Call& call, const ConvPlan& plan, ConvOperands<float> pass) {
  Allocator& scratch = *call.environment.scratch;
  const Workspace<float> filter(scratch, 1, pass.filter != nullptr ? 0 : plan.layout.size());
  if (pass.filter == nullptr) {
    pack_filter(paired_filter(flat_filter(call.input(1), scratch), plan.direction, scratch),
                plan.layout, plan.direction, filter[0]);
    pass.filter = {filter[0], kPairs};
  }
  const int64_t channels = call.input().shape[1];
  const int64_t pixels = call.input().size() / channels;
  // An even number of channels needs no padding, so whole lines of the image are rounded at once.
  const int64_t line = channels % 2 == 0 ? call.input().shape.back() : 1;
  const Array image =
      paired({pass.source, line * channels}, pixels / line, line * channels, scratch);
  pass.source = image.as<float>();
  convolve_directly(plan.shape, plan.boxes, plan.layout, pass);
}

template <class T>
void convolve(Call& call, ConvDirection direction, bool rounds) {
  const ConvPlan& plan = call.cached([&] { return plan_of<T>(call, direction, rounds); });
  const int64_t channels = call.shape()[1];
  const LayerOutput target(call, plan.epilogue_spec, plan.result_strides, channels);
  if (call.shape().contains(0)) return;
  Allocator& scratch = *call.environment.scratch;
  const Packed* packed = packed_input(call, 1);
  ConvOperands<T> pass{nullptr, elements_of<T>(packed), target.data<T>(), target.epilogue<T>()};
  if (call.input().size() == 0) {
    return multiply<T>({.rows = product(call.shape()) / channels,
                        .columns = channels,
                        .c = pass.result,
                        .c_step = channels,
                        .epilogue = pass.epilogue},
                       scratch);
  }
  if (plan.method == ConvAlgorithm::kDepthwise || plan.method == ConvAlgorithm::kSmallGroups)
    return run_depthwise(call, plan, pass);
  pass.source = image_input<T>(call, 0);
  if (plan.method == ConvAlgorithm::kPointwise) return run_pointwise(call, plan, pass, rounds);
  if constexpr (std::is_same_v<T, float>) {
    if (plan.method == ConvAlgorithm::kPaired) return run_paired(call, plan, pass);
  }
  const Workspace<T> filter(scratch, 1, packed != nullptr ? 0 : plan.layout.size());
  if (packed == nullptr) {
    pack_filter(flat_filter(call.input(1), scratch), plan.layout, direction, filter[0]);
    pass.filter = filter[0];
  }
  if constexpr (std::is_same_v<T, float>) {
    if (plan.method == ConvAlgorithm::kWinograd)
      return convolve_by_winograd(plan.shape, direction, plan.layout, pass, scratch);
  }
  convolve_directly(plan.shape, plan.boxes, plan.layout, pass);
}

struct WeightPlan {
  Convolution shape;
  ConvAlgorithm method;
  std::vector<PixelBox> boxes;
};

WeightPlan weight_plan_of(const Call& call, bool rounds) {
  const Convolution shape = convolution_of(call, call.input().shape, call.shape());
  WeightPlan plan{shape, method_for(shape, call.shape(), call.input().dtype)};
  if (rounds && shape.batch > 1 && shape.output_pixels() >= kLeastPairedDepth &&
      pairs_are_faster(shape, plan.method))
    plan.method = ConvAlgorithm::kPaired;
  if (plan.method == ConvAlgorithm::kDepthwise) {
    plan.boxes = boxes_of(shape.geometry, ConvDirection::kForward, shape.batch,
                          channels_last(with_channels(call.input().shape, shape.outputs)),
                          channels_last(call.input(1).shape));
  }
  return plan;
}

/// Each pixel is paired with the same pixel of the next example, which halves the batch.
void weight_gradient_in_pairs(Convolution shape, const WeightGradOperands<float>& pass,
                              Allocator& scratch) {
  const auto paired_examples = [&](const float* images, int64_t size) {
    return paired({images, 1, size / shape.batch}, size / shape.batch, shape.batch, scratch);
  };
  const Array input = paired_examples(pass.input, shape.input_pixels() * shape.inputs);
  const Array cotangent = paired_examples(pass.cotangent, shape.output_pixels() * shape.outputs);
  shape.batch = pairs_in(shape.batch);
  weight_gradient_directly<float>(
      shape, {input.as<float>(), cotangent.as<float>(), pass.gradient, true}, scratch);
}

template <class T, bool kRounds = false>
void weight_gradient(Call& call) {
  // A trainer keeps each weight in its gradient's layout, and this one is the quickest to pack.
  const Dims order = join(iota(call.shape().size()).sub(2), {1, 0});
  const Array& gradient = call.allocate(0, strides_in_order(call.shape(), order));
  if (call.input(0).size() == 0 || call.input(1).size() == 0) {
    std::memset(gradient.data, 0, gradient.byte_size());
    return;
  }
  const WeightPlan& plan = call.cached([&] { return weight_plan_of(call, kRounds); });
  const Convolution& shape = plan.shape;
  Allocator& scratch = *call.environment.scratch;
  const bool depthwise = plan.method == ConvAlgorithm::kDepthwise;
  const WeightGradOperands<T> pass{
      depthwise ? repeated_input<T>(call, shape) : image_input<T>(call, 0), image_input<T>(call, 1),
      gradient.as<T>()};
  if (depthwise) return weight_gradient_depthwise(shape, plan.boxes, pass, scratch);
  if (plan.method == ConvAlgorithm::kPointwise) {
    return multiply_rounding_if<T>(kRounds,
                                   {shape.inputs,
                                    shape.outputs,
                                    shape.output_pixels(),
                                    {pass.input, 1, shape.inputs},
                                    {pass.cotangent, shape.outputs},
                                    nullptr,
                                    pass.gradient,
                                    shape.outputs},
                                   scratch);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (plan.method == ConvAlgorithm::kWinograd)
      return weight_gradient_by_winograd(shape, pass, scratch);
    if (plan.method == ConvAlgorithm::kPaired)
      return weight_gradient_in_pairs(shape, pass, scratch);
  }
  weight_gradient_directly(shape, pass, scratch);
}

/// A filter in float16 or bfloat16 stays so, unless it is a depthwise one and small anyway.
template <class T>
Array packed_weight(const Array& flat, int64_t groups, DType stored, Allocator& allocator) {
  const bool depthwise = is_depthwise(flat.shape, groups);
  if (depthwise || has_small_groups(flat.shape, groups, flat.dtype)) {
    Array storage = Array::empty(flat.dtype, {flat.size()}, allocator);
    depthwise ? pack_depthwise(flat, 1, storage.as<T>())
              : pack_small_groups(flat, ConvDirection::kForward, storage.as<T>());
    return storage;
  }
  const FilterLayout layout = filter_layout<T>(flat.shape, groups, ConvDirection::kForward);
  const bool narrows = stored != flat.dtype;
  Array storage = Array::empty(flat.dtype, {layout.size()}, narrows ? heap() : allocator);
  pack_filter(flat, layout, ConvDirection::kForward, storage.as<T>());
  return narrows ? clone(storage, stored, allocator) : storage;
}

void pack_weight(Call& call) {
  const Array flat = flat_filter(weight_to_pack(call), heap());
  const auto pack = flat.dtype == DType::kFloat32 ? packed_weight<float> : packed_weight<double>;
  set_packed_output(call, pack(flat, call.attributes.integer("groups"), call.input().dtype,
                               allocator_for_packing(call)));
}

void pack_rounded_weight(Call& call) {
  constexpr ConvDirection kForward = ConvDirection::kForward;
  const Dims& shape = call.input().shape;
  const int64_t groups = call.attributes.integer("groups");
  if (call.attributes.flag("exact") || !suits_pairs(shape, groups, kForward) ||
      has_small_groups(shape, groups, DType::kFloat32))
    return pack_weight(call);
  const Array flat = paired_filter(flat_filter(weight_to_pack(call), heap()), kForward, heap());
  const FilterLayout layout = filter_layout<float>(flat.shape, groups, kForward);
  Array storage = Array::empty(DType::kFloat32, {layout.size()}, allocator_for_packing(call));
  pack_filter(flat, layout, kForward, storage.as<float>());
  storage.dtype = kPairs;
  set_packed_output(call, std::move(storage));
}

template <ConvDirection kDirection, bool kRounds = false>
void convolution(Call& call) {
  call.types[0].dtype == DType::kFloat32 ? convolve<float>(call, kDirection, kRounds)
                                         : convolve<double>(call, kDirection, false);
}

}  // namespace

ir::Kernels conv_kernels() {
  using enum ConvDirection;
  return {{ops::kConv, convolution<kForward>, ir::kComputes},
          {ops::kConvLayer, layer_kernel<convolution<kForward>>, ir::kComputes},
          {ops::kConvTranspose, convolution<kBackward>, ir::kComputes},
          {ops::kConvTransposeLayer, layer_kernel<convolution<kBackward>>, ir::kComputes},
          {ops::kConvWeightGrad, by_float_type<weight_gradient<float>, weight_gradient<double>>,
           ir::kComputes},
          {ops::kPackFilter, pack_weight}};
}

ir::Kernels rounding_conv_kernels() {
  using enum ConvDirection;
  return {{ops::kConvLayer, layer_kernel<convolution<kForward, true>>, ir::kComputes},
          {ops::kConvTransposeLayer, layer_kernel<convolution<kBackward, true>>, ir::kComputes},
          {ops::kConvWeightGrad,
           by_float_type<weight_gradient<float, true>, weight_gradient<double>>, ir::kComputes},
          {ops::kPackFilter, pack_rounded_weight}};
}

}  // namespace pullback::cpu
